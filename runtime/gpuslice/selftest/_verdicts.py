"""Whether what was measured keeps the guarantees. No I/O and no clock."""

import bisect
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from gpuslice.core.model.quantity import MIB
from gpuslice.selftest._results import Result, verdict

MEMORY_SLACK = 64 * MIB
SHARE_TOLERANCE = 0.02
MOST_LOST = 0.15  # of a shared card's time, to switches and to gaps between turns
MOST_LOST_ALONE = 0.01
LAUNCH_SLACK, LAUNCH_SLACK_NS = 0.1, 50  # two processes' launches differ by this much with no hook at all
WINDOWS, WINDOW_SPREAD = 3, 0.04
MOST_SLOWDOWN, MOST_GROWTH = 1.5, 1.25
MOST_DELAY, LEAST_LEFT_OVER = 1.15, 0.85
STEPS_TOGETHER, STEPS_JUDGED = 10, 40
NUMBER_TOLERANCE = 1e-4  # tuners may choose another algorithm, which rounds differently

Sample = tuple[float, float]  # a time, and the seconds of work that a tenant had completed by then
Line = Mapping[str, Any]


def mib(size: float) -> str:
    return f"{size / MIB:.0f} MiB"


def memory(limit: int, granted: int, nvml_bytes: int | None) -> Result:
    """A tenant took all that it was granted. NVML's figure, where there is one, includes its context."""
    held = max(granted, nvml_bytes or 0)
    detail = f"held {mib(held)} of {mib(limit)} by {'NVML' if nvml_bytes else 'its own count'}"
    too_little = held < limit // 2 if nvml_bytes else not granted
    detail += ", and was refused the rest" * too_little
    figures = {"limit_bytes": limit, "granted_bytes": granted, "nvml_bytes": nvml_bytes}
    return verdict(held <= limit + MEMORY_SLACK and not too_little, detail, **figures)


def rate_between(samples: Sequence[Sample], start: float, end: float) -> float:
    """The samples must begin by `start` and go on past `end`."""

    def work_at(moment: float) -> float:
        after = bisect.bisect_right(samples, (moment, math.inf))
        (earlier, done), (later, done_later) = samples[after - 1 : after + 1]
        return done + (done_later - done) * (moment - earlier) / (later - earlier)

    return (work_at(end) - work_at(start)) / (end - start)


def latest_rates(windows: Sequence[Sequence[float]]) -> list[float]:
    """Each window has one rate for each tenant."""
    return [statistics.fmean(rates) for rates in zip(*windows[-WINDOWS:], strict=True)]


def have_settled(windows: Sequence[Sequence[float]]) -> bool:
    spreads = (max(rates) - min(rates) for rates in zip(*windows[-WINDOWS:], strict=True))
    return len(windows) >= WINDOWS and all(spread <= WINDOW_SPREAD for spread in spreads)


def shares(rates: Sequence[float], whole: float, dues: Sequence[float]) -> Result:
    """`whole` is one unhooked tenant's rate. Tenants that fill the card divide what switches leave."""
    full = len(dues) > 1 and math.isclose(sum(dues), 1)
    parts = [rate / (sum(rates) if full else whole) for rate in rates]
    lost = max(1 - sum(rates) / whole, 0) if full else 0
    close = all(abs(part - due) <= SHARE_TOLERANCE for part, due in zip(parts, dues, strict=True))
    detail = ", ".join(f"{part:.1%} (due {due:.0%})" for part, due in zip(parts, dues, strict=True))
    detail += f"; switches took {lost:.1%}" * full
    figures = {"shares": parts, "due": list(dues), "lost": lost, "rates": list(rates), "unhooked_rate": whole}
    return verdict(close and lost <= MOST_LOST, detail, **figures)


def lone_tenant(rate: float, whole: float) -> Result:
    lost = 1 - rate / whole
    detail = f"a lone tenant lost {max(lost, 0):.2%} of its work"
    return verdict(lost < MOST_LOST_ALONE, detail, lost=lost, unhooked_rate=whole)


def latency(
    shared_runs: Sequence[tuple[Sequence[Line], float]], lone_runs: Sequence[Sequence[Line]]
) -> Result:
    """Each run has the same requests. A shared one comes with the batch work's part of the card, from the
    first request's end to the last one's."""

    def longest(lines: Sequence[Line]) -> float:
        return float(max(line["seconds"] for line in lines))

    beside, batch_part = min(shared_runs, key=lambda run: longest(run[0]))
    alone = min(lone_runs, key=longest)
    slowest, own = longest(beside), longest(alone)
    load = sum(line["served_seconds"] for line in alone[1:]) / (alone[-1]["time"] - alone[0]["time"])
    ratio, left_over = slowest / own, batch_part / (1 - load)
    detail = (
        f"the slowest request took {ratio:.2f} times as long as alone; "
        f"batch work got {left_over:.0%} of the rest"
    )
    figures = {"slowest_seconds": slowest, "alone_seconds": own, "load": load, "left_over": left_over}
    detail += f", in the best of {len(lone_runs)} runs" * (len(lone_runs) > 1)
    return verdict(ratio <= MOST_DELAY and left_over >= LEAST_LEFT_OVER, detail, **figures)


def launches(hooked_ns: float, unhooked_ns: float) -> Result:
    sound = hooked_ns <= unhooked_ns * (1 + LAUNCH_SLACK) + LAUNCH_SLACK_NS
    detail = f"a launch took {hooked_ns:.0f} ns, and {unhooked_ns:.0f} ns without the hook"
    return verdict(sound, detail, hooked_ns=hooked_ns, unhooked_ns=unhooked_ns)


def stall(steps: Sequence[float], give_up: float) -> Result | None:
    """A step that lasted until its wait gave up would have hung, had the wait been a real program's."""
    if max(steps, default=0) < give_up:
        return None
    return verdict(False, f"a step stalled until its wait gave up, after {give_up:g} s", steps=list(steps))


def paced_steps(steps: Sequence[float], implied: float) -> Result:
    """A share is paid in turns and rests that are longer than a step, so each run of ten is timed as one."""
    steps = list(steps[-STEPS_JUDGED:])
    runs = [
        statistics.fmean(steps[first : first + STEPS_TOGETHER])
        for first in range(len(steps) - STEPS_TOGETHER + 1)
    ]
    slowdown, half = max(runs) / implied, len(steps) // 2
    growth = statistics.fmean(steps[half:]) / max(statistics.fmean(steps[:half]), implied)
    detail = f"{slowdown:.2f} times what the share implies" + ", and growing" * (growth > MOST_GROWTH)
    figures = {"slowdown": slowdown, "implied_seconds": implied, "steps": steps}
    return verdict(slowdown <= MOST_SLOWDOWN and growth <= MOST_GROWTH, detail, **figures)


def captures(line: Line) -> Result:
    detail = f"{line['replayed']} of {line['captured']} graphs, captured beside other work, replayed"
    detail += f"; {line['ran_early']} ran before their launch" * bool(line["ran_early"])
    return verdict(line["replayed"] == line["captured"] and not line["ran_early"], detail, **line)


def forks(lines: Sequence[Line], unhooked: str | None) -> Result:
    """`unhooked` is what becomes of a child without the hook. Where that is unknown, it must not hang."""
    for fate in (line["child"] for line in lines):
        if fate != unhooked if unhooked else fate == "hung":
            detail = f"a forked child {fate}" + f"; without the hook it {unhooked}" * bool(unhooked)
            return verdict(False, detail, forks=list(lines))
    if any(line["used_bytes"] < line["held_bytes"] for line in lines):
        return verdict(False, "a child's exit freed its parent's part of the share", forks=list(lines))
    return verdict(True, f"each forked child {fate}, and the parent went on", forks=list(lines))


def same_numbers(hooked: Line, unhooked: Line, limit: int) -> Result:
    ours, theirs = hooked["numbers"], unhooked["numbers"]
    figures = {"hooked": hooked, "unhooked": unhooked}
    if not 0 < hooked["memory_bytes"] <= limit:
        seen = mib(hooked["memory_bytes"])
        return verdict(
            False, f"it saw {seen} in a share of {mib(limit)}, so it got round the hook", **figures
        )
    if len(ours) != len(theirs) or not ours:
        return verdict(False, f"{len(ours)} numbers, and {len(theirs)} without the hook", **figures)
    for one, other in zip(ours, theirs, strict=True):
        if not math.isclose(one, other, rel_tol=NUMBER_TOLERANCE):
            return verdict(False, f"it gave {one:.7g}, and {other:.7g} without the hook", **figures)
    how = "identical" if ours == theirs else f"equal to {NUMBER_TOLERANCE:g}"
    return verdict(
        True, f"{hooked['version']}: {len(ours)} numbers, {how} with and without the hook", **figures
    )


def slice_and_switch(intervals: Sequence[float]) -> tuple[float, float] | None:
    """From the times between the ends of short kernels, beside one busy process. In their unit.

    Each gap holds the other's slice and two switches, and between two gaps lies one slice of our own.
    """
    kernel = statistics.median(intervals)
    gaps = [index for index, interval in enumerate(intervals) if interval > 3 * kernel]
    if len(gaps) < 3:
        return None
    own = kernel * (gaps[-1] - gaps[0]) / (len(gaps) - 1)
    away = statistics.median(intervals[index] - kernel for index in gaps)
    return own, (away - own) / 2


def obstacle(processes: Sequence[int], used_bytes: int, busy_percent: int) -> str:
    """Why a card counts as in use; empty if it is idle. Other containers' processes may not be listed."""
    if processes:
        return f"process {', '.join(map(str, processes))} uses it"
    if used_bytes > 256 * MIB:
        return f"{mib(used_bytes)} of its memory is taken"
    return f"it is {busy_percent}% busy" if busy_percent > 5 else ""
