"""Whose turn it is when room comes free: first within guarantees, and then by weight and recent use."""

import heapq
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from gpuslice.core.scheduling import groups
from gpuslice.core.scheduling.pods import Entry
from gpuslice.core.scheduling.queues import bounds
from gpuslice.core.scheduling.queues.usage import NO_QUEUE
from gpuslice.core.scheduling.state import SchedulerState

HALF_LIFE_SECONDS = 7 * 86_400


def decayed(average: float, borrowed: float, seconds: float) -> float:
    return average - (borrowed - average) * math.expm1(-math.log(2) * max(seconds, 0) / HALF_LIFE_SECONDS)


def note_use(state: SchedulerState, seconds: float) -> None:
    usage, outlook = state.usage, state.usage.now()
    usage.recently_borrowed = {
        name: decayed(
            usage.recently_borrowed.get(name, 0),
            outlook.borrowed_by(usage.membership.queues.get(name), "running"),
            seconds,
        )
        for name in (*usage.membership.queues, NO_QUEUE)
    }


def _place_in_line(state: SchedulerState, name: str) -> tuple[float, float]:
    """Pods in no queue take turns as one queue of weight 1. Of two equals, the heavier is first."""
    queue = state.usage.membership.queues.get(name)
    had = state.usage.now().borrowed_by(queue) + state.usage.recently_borrowed.get(name, 0)
    weight = float(queue.weight) if queue else 1
    return (had / weight, -weight) if weight else (math.inf, had)


def _part_of_guarantee(state: SchedulerState, name: str) -> tuple[float, float]:
    guarantee = sum(size for _, size in state.usage.membership.queues[name].guarantee.pools)
    return sum(state.usage.now().of("promised", name).values()) / max(guarantee, 1), 0


def may_claim(state: SchedulerState, entry: Entry) -> bool:
    """Whether the pod, or all that must start with it, may be within its queue's guarantee."""
    copies = groups.lacking(state, entry) if groups.must_gather(state, entry) else 1
    if copies > 1 and not _are_alike(state, entry):
        copies = 1
    return bounds.narrowed(state, entry.pod, may_borrow=False, copies=copies) is not None


def _are_alike(state: SchedulerState, entry: Entry) -> bool:
    request = entry.pod.request
    members = state.members[entry.group].values() if entry.group else ()
    return bool(request and not request.constraints.exclusion) and all(
        m.pod.request == request for m in members
    )


def in_turn(state: SchedulerState, waiting: Sequence[Entry]) -> Iterator[tuple[Entry, bool]]:
    """Each pod with whether it may borrow. The order follows what the caller reserves on the way, and within
    a queue it is that of `waiting`."""
    if not state.has_queues:
        yield from ((entry, True) for entry in waiting)
        return
    lines: dict[str, list[Entry]] = {}
    for entry in waiting:
        lines.setdefault(state.usage.queue_name(entry.pod), []).append(entry)
    # Nothing that is reserved on the way brings a pod within its guarantee.
    beyond: set[object] = set()
    for entry in _merged(
        state, {name: lines[name] for name in lines if name != NO_QUEUE}, _part_of_guarantee
    ):
        if (kind := (entry.pod.namespace, id(entry.pod.request), entry.group)) not in beyond:
            if may_claim(state, entry):
                yield entry, False
            else:
                beyond.add(kind)
    yield from ((entry, True) for entry in _merged(state, lines, _place_in_line))


def _merged(
    state: SchedulerState,
    lines: dict[str, list[Entry]],
    rank: Callable[[SchedulerState, str], tuple[float, float]],
) -> Iterator[Entry]:
    heap = [(rank(state, name), first, name, deque(lines[name])) for first, name in enumerate(lines)]
    heapq.heapify(heap)
    while heap:
        its_rank, first, name, line = heapq.heappop(heap)
        entry = line.popleft()
        version = entry.version
        yield entry
        if line:
            heapq.heappush(
                heap, (its_rank if entry.version == version else rank(state, name), first, name, line)
            )
