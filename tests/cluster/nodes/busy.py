"""A share that always has work, and the GPU time that it says it got.

Its guarantee is well below its ceiling. Alone on a GPU it gets the ceiling from a working arbiter, only the
guarantee from a dead one, and all of the time without its hook.
"""

import itertools
import json
import time

from tests.lab.shell import wait_for

GUARANTEE, CEILING, TOLERANCE = 100, 350, 70  # milligpu
WINDOW_SECONDS, WINDOWS_IN_A_ROW = 2, 2
ANNOTATIONS = {"gpuslice.io/milligpu-limit": str(CEILING)}
COMMAND = [
    *("gpuslice-load", "spin", "--seconds=86400"),
    *("--kernel-us=20000", "--sync-every=2", "--report-seconds=0.25"),
]


def milligpu_by_window(space, name, since=0):
    """In windows that follow one another, from that time of day on."""
    lines = space.kubectl("logs", name, check=False).stdout.splitlines()
    reports = [json.loads(line) for line in lines if line.startswith("{") and line.endswith("}")]
    used, start = [], None
    for report in (each for each in reports if each["time"] >= since):
        start = start or report
        if (seconds := report["elapsed"] - start["elapsed"]) >= WINDOW_SECONDS:
            used.append(round(1000 * (report["work_seconds"] - start["work_seconds"]) / seconds))
            start = report
    return used


def _stays_at_ceiling(used):
    return len(used) >= WINDOWS_IN_A_ROW and min(used[-WINDOWS_IN_A_ROW:]) >= CEILING - TOLERANCE


def check_ceiling(space, *names):
    """Each pod settles at its ceiling from now on, and has not been above it since it started."""
    now = time.time()
    for name in names:
        wait_for(
            f"{name} to get its ceiling of {CEILING} milligpu",
            lambda name=name: _stays_at_ceiling(milligpu_by_window(space, name, now)),
            explain=lambda name=name: f"it got {milligpu_by_window(space, name, now)}",
        )
        used = wait_for(f"the log of {name}", lambda name=name: milligpu_by_window(space, name))
        print(f"{name} got {min(used)} to {max(used)} milligpu in {len(used)} windows")
        # A pod that was held up, as by a restart of the arbiter, may make some of that up in the next window.
        means = [(before + each) / 2 for before, each in itertools.pairwise([CEILING, *used])]
        assert max(means) <= CEILING + TOLERANCE, f"{name} got {used}"
