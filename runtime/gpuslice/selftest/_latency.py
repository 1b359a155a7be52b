"""A service of the latency class beside batch work, against the same requests alone."""

import itertools
import random
from pathlib import Path
from typing import Any

from gpuslice.selftest import _time, _verdicts
from gpuslice.selftest._results import Result
from gpuslice.selftest._rig import Rig

_REQUESTS, _REQUESTS_A_SECOND, _KERNELS = 40, 11, 20  # of 1 ms, so about a quarter of the card's time
_SERVICE = ("--sync-every=5", "--pause-us=700")
_BATCH = ("--kernel-us=2000", "--sync-every=50")


def keeps_its_speed(rig: Rig) -> Result:
    """One hiccup of the host makes the slowest request, so each side's best run so far counts."""
    requests, draw = rig.directory / "requests", random.Random(0)
    arrivals = itertools.accumulate(draw.expovariate(_REQUESTS_A_SECOND) for _ in range(_REQUESTS))
    requests.write_text("".join(f"{arrival:.6f} {_KERNELS}\n" for arrival in arrivals))

    def serve(share: Path | None) -> list[dict[str, Any]]:
        return rig.load("_serve", f"--requests={requests}", *_SERVICE, share=share).all_lines()

    shares = rig.share(600, latency=True), rig.share(400)
    whole, alone, beside = _time.unhooked_rate(rig, *_BATCH), [], []
    while True:
        began = rig.seconds_left
        alone.append(serve(None))
        with rig.spin(*_BATCH, share=shares[1]) as batch:
            lines = serve(shares[0])
            beside.append((lines, _time.rate_of(batch, lines[0]["time"], lines[-1]["time"]) / whole))
        result = _verdicts.latency(beside, alone)
        if result.outcome == "passed" or rig.seconds_left < 1.3 * (began - rig.seconds_left):
            return result
