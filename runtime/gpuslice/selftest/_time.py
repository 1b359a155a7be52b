"""Floors, ceilings and the hook's overhead, by the work that the tenants themselves complete."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from gpuslice.core.model.quantity import FULL
from gpuslice.selftest import _verdicts
from gpuslice.selftest._results import CheckError, Result
from gpuslice.selftest._rig import Rig
from gpuslice.selftest._tenant import Tenant

_WINDOW_SECONDS = 1
_LONG_BATCHES = "--sync-every=100"  # each late wake-up on a busy host would count as the hook's doing
_LAST_WINDOW_SECONDS = 3  # before the deadline, so that there is time to say what was seen


class Load(NamedTuple):
    request: int
    limit: int
    due: float
    options: tuple[str, ...] = ()


def _windows(rig: Rig, tenants: Sequence[Tenant]) -> Iterator[list[list[float]]]:
    """The tenants' rates in each window so far, once for each new window, while there is time."""
    windows: list[list[float]] = []
    start = max(tenant.lines[-1]["time"] for tenant in tenants)
    while rig.seconds_left > _LAST_WINDOW_SECONDS:
        end = start + _WINDOW_SECONDS
        time.sleep(max(end - time.time(), 0))
        windows.append([rate_of(tenant, start, end) for tenant in tenants])
        yield windows
        start = end
    if not windows:
        raise CheckError("its tenants took too long to start")


def rate_of(tenant: Tenant, start: float, end: float) -> float:
    lines = tenant.lines[:]
    while lines[-1]["time"] <= end:
        lines = tenant.first_lines(len(lines) + 1)
    return _verdicts.rate_between([(line["time"], line["work_seconds"]) for line in lines], start, end)


def unhooked_rate(rig: Rig, *options: str) -> float:
    """The best of several, since a busy host can only slow a tenant that has the card to itself."""
    with rig.spin("--report-seconds=0.1", *options) as tenant:
        samples: list[_verdicts.Sample] = [
            (it["elapsed"], it["work_seconds"]) for it in tenant.first_lines(7)
        ]
    return max((more - done) / (later - at) for (at, done), (later, more) in itertools.pairwise(samples))


def _once_settled(rig: Rig, tenants: Sequence[Tenant], judge: Callable[[list[float]], Result]) -> Result:
    """Passes when several windows in a row agree with one another and with the judge."""
    for windows in _windows(rig, tenants):
        result = judge(_verdicts.latest_rates(windows))
        result = msgspec.structs.replace(result, figures={**result.figures, "windows": windows})
        if not _verdicts.have_settled(windows):
            result = msgspec.structs.replace(result, outcome="failed", detail=f"{result.detail}; unsteady")
        if result.outcome == "passed":
            break
    return result


def is_shared(rig: Rig, *loads: Load) -> Result:
    shares = [rig.share(load.request, load.limit) for load in loads]
    whole = unhooked_rate(rig, *loads[0].options)
    tenants = [rig.spin(*load.options, share=share) for load, share in zip(loads, shares, strict=True)]
    return _once_settled(rig, tenants, lambda rates: _verdicts.shares(rates, whole, [it.due for it in loads]))


def lone_tenant(rig: Rig) -> Result:
    share, whole = rig.share(FULL), unhooked_rate(rig, _LONG_BATCHES)
    return _once_settled(
        rig, [rig.spin(_LONG_BATCHES, share=share)], lambda rates: _verdicts.lone_tenant(rates[0], whole)
    )


def launches(rig: Rig) -> Result:
    """Each side's quickest so far, since one process can be slower than the next throughout."""
    share, hooked, unhooked = rig.share(FULL), math.inf, math.inf
    while True:
        began = rig.seconds_left
        unhooked = min(unhooked, rig.report_of("_launches", "--seconds=0.3")["launch_ns"])
        hooked = min(hooked, rig.report_of("_launches", "--seconds=0.5", share=share)["launch_ns"])
        result = _verdicts.launches(hooked, unhooked)
        if result.outcome == "passed" or rig.seconds_left < 2 * (began - rig.seconds_left):
            return result
