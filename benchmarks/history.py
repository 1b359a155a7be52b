"""A month's report from the history of 1,000 nodes with 8 GPUs each, behind a real API server."""

import json
import os
import random
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks._report import heading, median_seconds, row
from gpuslice.core.model.durations import DAY, HOUR
from gpuslice.core.teams import history
from gpuslice.core.teams.sheets import Account, Figures, Sheet, StoredSheet
from tests.cluster.services import deployed
from tests.lab.binaries import DEFAULT_KUBERNETES
from tests.lab.control_plane import loopback_control_plane
from tests.lab.shell import run

NAMESPACES, SERVICES, JOBS_A_DAY = 200, 4000, 20_000


def busy_day(chance: random.Random) -> Sheet:
    """The services run all day, and each job has a name and a label of its own."""
    sheet = Sheet(step=HOUR)
    for number in range(SERVICES + JOBS_A_DAY):
        is_service, team = number < SERVICES, number % NAMESPACES
        name = f"deployment/service-{number}" if is_service else f"job/run-{chance.getrandbits(40):x}"
        labels = ("app", name.partition("/")[2]), ("cost-centre", str(team % 30))
        account = Account(f"team-{team}", f"queue-{team % 40}", name, chance.choice(("A100", "T4")), labels)
        start, size = 0 if is_service else chance.uniform(0, DAY - 4 * HOUR), chance.choice((0.25, 0.5, 1, 2))
        end = DAY if is_service else start + chance.uniform(40, 4 * HOUR)
        sheet.add_evenly(account, start, end, Figures(size, size * chance.random(), 40 * size))
    return sheet


def main() -> None:
    began, day = time.process_time(), history.fitted(busy_day(random.Random(1)), history.RECENT_DAY_BYTES)
    print(
        f"A day of {SERVICES + JOBS_A_DAY} workloads keeps {len(day.rows)} rows; "
        f"{time.process_time() - began:.0f} s"
    )
    with (
        tempfile.TemporaryDirectory() as directory,
        loopback_control_plane(Path(directory), DEFAULT_KUBERNETES) as cluster,
        deployed(cluster),
    ):
        today, size = int(time.time() // DAY), 0
        for number in range(today - 31, today):
            rows = [(place, number * DAY + start, a, b, c, d) for place, start, a, b, c, d in day.rows]
            data = history.packed(history.Day(1, StoredSheet(day.step, day.accounts, rows)))
            cluster.kubectl("create", "-f-", input=json.dumps(history.manifest_of(number, data, None)))
            size += len(data)
        heading("Report of 31 days", "Seconds", "Stored")
        for by in ("namespace", "workload", "label:cost-centre"):
            command = [
                Path(sys.executable).with_name("gpuslice"),
                "report",
                "--since=31d",
                f"--by={by}",
                "-ocsv",
            ]
            environment = os.environ | {"KUBECONFIG": str(cluster.kubeconfig)}
            seconds = median_seconds(partial(run, command, env=environment))
            row(f"`--by {by}`", f"{seconds:.1f}", f"{size / (1 << 20):.1f} MiB")


if __name__ == "__main__":
    main()
