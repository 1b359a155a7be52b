"""What a replay came to, for each queue: waits, evictions and allocation."""

import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from gpuslice.core.model.durations import HOUR
from gpuslice.core.offline.replay import Happening
from gpuslice.core.teams.charge import GPU


class QueueSummary(msgspec.Struct):
    name: str  # empty for the pods that are in none
    pods: int
    never_started: int
    evictions: int
    median_wait_seconds: float | None  # from a pod's arrival to its first start
    p95_wait_seconds: float | None
    longest_wait_seconds: float | None
    gpu_hours: float
    allocated_percent: float  # of the cluster, over the whole replay


class ReplaySummary(msgspec.Struct):
    seconds: float
    pods: int
    never_started: int
    evictions: int
    allocated_percent: float
    waiting_seconds: float  # in which a GPU pod waited that did start in the end
    allocated_while_waiting_percent: float | None
    queues: list[QueueSummary]


class Moment(NamedTuple):
    """How things stand from a time on, by queue."""

    time: float
    charges: Counter[str]
    waiting: Counter[str]


def moments(happenings: Sequence[Happening]) -> list[Moment]:
    """A pod that can never start does not count as waiting, or it would hide what the others met."""
    started = {id(each.pod) for each in happenings if each.event == "start"}
    found, charges, waiting = list[Moment](), Counter[str](), Counter[str]()
    for each, following in zip(happenings, [*happenings[1:], None], strict=True):
        if each.pod.request.shares and id(each.pod) in started:
            charges[each.queue] += each.charge * (1 if each.event == "start" else -1)
            waiting[each.queue] += {"start": -1, "end": 0}.get(each.event, 1)
        if following is None or following.time != each.time:
            found.append(Moment(each.time, charges.copy(), waiting.copy()))
    return found


def summarize_replay(happenings: Sequence[Happening], gpus: int) -> ReplaySummary:
    held, held_while_waiting, waiting_seconds = Counter[str](), 0.0, 0.0
    course = moments(happenings)
    for moment, following in itertools.pairwise(course):
        seconds = following.time - moment.time
        held.update({queue: round(charge * seconds) for queue, charge in moment.charges.items()})
        if moment.waiting.total():
            waiting_seconds += seconds
            held_while_waiting += moment.charges.total() * seconds
    length = course[-1].time - course[0].time

    def percent(charge_seconds: float, seconds: float) -> float:
        return round(100 * charge_seconds / (GPU * gpus * seconds), 2) if gpus and seconds else 0

    events = Counter((each.queue, each.event) for each in happenings)
    waits: defaultdict[str, dict[int, float]] = defaultdict(dict)
    for each in happenings:
        if each.event == "start":
            waits[each.queue].setdefault(id(each.pod), each.time - each.pod.created)
    queues = [
        QueueSummary(
            name,
            events[name, "arrive"],
            events[name, "arrive"] - len(its := sorted(waits[name].values())),
            events[name, "evict"],
            statistics.median(its) if its else None,
            its[-(len(its) // 20) - 1] if its else None,
            its[-1] if its else None,
            round(held[name] / GPU / HOUR, 3),
            percent(held[name], length),
        )
        for name in sorted({queue for queue, _ in events})
    ]
    return ReplaySummary(
        length,
        sum(each.pods for each in queues),
        sum(each.never_started for each in queues),
        sum(each.evictions for each in queues),
        percent(held.total(), length),
        waiting_seconds,
        percent(held_while_waiting, waiting_seconds) if waiting_seconds else None,
        queues,
    )
