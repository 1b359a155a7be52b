"""One process on one GPU, as its reports and its silences show it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from gpuslice.arbiter.protocol import Mode, Report, Work
from gpuslice.core.timeshare import TURN, Tenant

SILENCE_SECONDS = 0.35  # three missed heartbeats: the process is stopped
ANSWER_SECONDS = 0.002
_OLD_ANSWER_SECONDS = 0.005
_OLD_QUEUE_SECONDS = 0.005
_BRIEF_BURST_SECONDS, _LONG_SLEEP_SECONDS = 0.001, 0.005


@dataclass(eq=False)
class Process:
    share: str
    pid: int
    send: Callable[[bytes], None]
    mode: Mode = Mode.CLOSED
    wants: bool = False
    busy: bool = False
    heard: float = 0.0
    ordered: float = 0.0
    measures: bool = False  # its hook says when it had the card; an older one is charged while it is busy
    busy_until: float = math.inf
    overdue_since: float = math.inf
    stalled: bool = False  # it is stopped, short of CPU or copying, so the GPU is not kept for it
    may_borrow: bool = False
    queue_seconds: float = math.inf  # how much work it queued in its last turn
    served: float = -math.inf
    claimed_until: float = 0.0
    waiting_since: float = math.inf
    needs_order: bool = False  # its hook may have left its mode by itself
    reports_seldom: bool = False
    slept_at: float = -math.inf
    burst_seconds: float = math.inf  # of its latest work, if that came after a long sleep


def is_busy(process: Process, now: float) -> bool:
    return process.busy and now < process.busy_until


def stalls_at(process: Process, patience: float) -> float:
    is_expected = process.mode not in (Mode.CLOSED, Mode.BRIEF, Mode.FINISH)
    if not process.measures or not is_expected or (process.mode is Mode.FIRST and not process.wants):
        return math.inf
    return max(
        process.ordered + patience, process.busy_until + patience - ANSWER_SECONDS if process.busy else 0
    )


def lapses_at(process: Process, patience: float) -> float:
    """When it will count as stalled or stopped, if nothing more is heard."""
    silent_at = process.heard + SILENCE_SECONDS if process.wants or process.busy else math.inf
    return silent_at if process.stalled else min(silent_at, stalls_at(process, patience))


def update(process: Process, now: float, patience: float) -> None:
    process.stalled = now >= stalls_at(process, ANSWER_SECONDS if process.stalled else patience)
    if not process.measures:
        # A turn is charged from its acknowledgement, which lags as the news of its end does.
        process.busy |= process.mode is not Mode.CLOSED and now - process.ordered > _OLD_ANSWER_SECONDS
    if now - process.heard > SILENCE_SECONDS:
        process.wants = process.busy = False
        process.overdue_since = math.inf


def sum_up(tenant: Tenant, processes: list[Process], now: float) -> None:
    tenant.wants = tenant.overdue = False
    tenant.busy, active = 0, False
    for process in processes:
        tenant.wants |= process.wants
        tenant.busy += is_busy(process, now)
        tenant.overdue |= process.may_borrow
        active |= process.wants and not process.stalled
    tenant.stalled = tenant.wants and not active


def few_enough(wanting: list[Process], most_queued: float, now: float) -> list[Process]:
    """Whatever an open gate lets through cannot be called back, so processes with long queues take turns.
    One with an overdue kernel takes none: it is lent the card, and may be waiting for another of them."""
    chosen, queued = [], 0.0

    def precedence(process: Process) -> tuple[bool, float]:
        return process.mode in (Mode.CLOSED, Mode.LENT) or now - process.served > TURN, process.served

    for process in sorted(wanting, key=precedence):
        seconds = process.queue_seconds if process.measures else _OLD_QUEUE_SECONDS
        if process.stalled:
            chosen.append(process)
        elif process.overdue_since == math.inf and (not queued or queued + seconds <= most_queued):
            chosen.append(process)
            queued += seconds
    return chosen


def note_burst(process: Process, report: Report, work: Work, now: float) -> None:
    """Call it before the report's wish is noted."""
    if process.mode is Mode.BRIEF and (report.wants or work.length):
        process.mode, process.needs_order = Mode.CLOSED, True
    if report.wants and not process.wants:
        process.burst_seconds = 0.0 if now - process.slept_at > _LONG_SLEEP_SECONDS else math.inf
    if report.wants or process.wants:
        process.burst_seconds += work.length
        process.slept_at = now


def is_light(process: Process) -> bool:
    """A turn for each of its bursts would cost the GPU and the arbiter more than the burst itself."""
    return process.burst_seconds < _BRIEF_BURST_SECONDS and not process.wants and not process.busy
