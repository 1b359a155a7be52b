"""Pods come and go as a trace says, and the scheduler's own code decides who starts and who is evicted.

Only the waiting is ours. A pod is put before the scheduler when something has changed that could let it
start, and not ten times a second. Victims end at once.
"""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from gpuslice.core.model.ledger import Placement
from gpuslice.core.model.pods import NO_GPU, GpuPod
from gpuslice.core.model.request import Constraints, Policy, Request
from gpuslice.core.offline.plan_input import PlanNode
from gpuslice.core.offline.replay_input import TracedPod
from gpuslice.core.placement.choose import place, with_host_room
from gpuslice.core.placement.grid import Array
from gpuslice.core.scheduling import preempt, waiting
from gpuslice.core.scheduling.events import NamespaceSeen, NodeSeen, PodSeen, QueueSeen
from gpuslice.core.scheduling.lifecycle import Cause, State
from gpuslice.core.scheduling.machine import Scheduler
from gpuslice.core.scheduling.queues import bounds, turns
from gpuslice.core.teams.charge import charges_on
from gpuslice.core.teams.queues import GpuQueue, NamespaceLabels, StoredQueue

_MOST_OF_A_KIND = 100  # before the scheduler at once, which is as many as it starts in one pass


class Happening(NamedTuple):
    time: float
    pod: TracedPod
    event: Literal["arrive", "start", "evict", "end"]
    queue: str
    node: str = ""
    gpus: tuple[int, ...] = ()
    charge: int = 0


@dataclass(eq=False)
class _Run:
    """One try of a traced pod. An evicted one comes again as a new pod."""

    traced: TracedPod
    pod: GpuPod
    seconds: float
    since: float


@dataclass(eq=False)
class _Kind:
    """Waiting pods that are alike."""

    pod: GpuPod
    queue: GpuQueue | None
    line: deque[_Run] = field(default_factory=deque)
    # When it last found nobody to evict: the number of changes to nodes, and what each queue had borrowed.
    vain_search: tuple[int, dict[str, int]] | None = None


class Replay:
    def __init__(
        self,
        nodes: Sequence[PlanNode],
        queues: Iterable[GpuQueue],
        labels: Iterable[NamespaceLabels],
        policy: Policy,
        spread_cpu_pods: bool,
    ) -> None:
        self._state = state = Scheduler(policy)
        for each in nodes:
            state.handle(NodeSeen(None, each.node), 0)
        for queue in queues:
            state.handle(QueueSeen(None, StoredQueue(queue, {})), 0)
        for its in labels:
            state.handle(NamespaceSeen(None, its), 0)
        self._rows = np.sort(state.cluster.rows().astype("int32"))
        self._without_gpu = Request((), Constraints(policy="spread")) if spread_cpu_pods else NO_GPU
        self._now, self._uids = 0.0, map(str, itertools.count())
        self._kinds: dict[object, _Kind] = {}
        self._running: dict[str, tuple[_Run, Happening]] = {}
        self._ends: list[tuple[float, int, str]] = []
        self._changed_nodes: list[str] = []
        # Since the waiting pods were last tried:
        self._new_kinds: dict[_Kind, None] = {}
        self._freed_nodes: set[str] = set()
        self._freed_queues: set[str] = set()

    def run(self, pods: Sequence[TracedPod]) -> Iterator[Happening]:
        arrivals = deque(sorted(pods, key=lambda pod: pod.created))
        while (now := min(arrivals[0].created if arrivals else math.inf, self._next_end())) < math.inf:
            turns.note_use(self._state, now - self._now)
            self._now = now
            while self._next_end() == now:
                yield self._stop(heapq.heappop(self._ends)[2], "end")
            while arrivals and arrivals[0].created == now:
                traced = arrivals.popleft()
                yield Happening(
                    now, traced, "arrive", self._state.usage.queue_name(self._add(traced, traced.seconds))
                )
            yield from self._start_those_that_fit()
            while happenings := self._reclaim():
                yield from happenings
                yield from self._start_those_that_fit()

    def _next_end(self) -> float:
        while self._ends and self._ends[0][2] not in self._running:
            heapq.heappop(self._ends)
        return self._ends[0][0] if self._ends else math.inf

    def _add(self, traced: TracedPod, seconds: float) -> GpuPod:
        pod = GpuPod(
            next(self._uids), traced.namespace, traced.name, "", "Pending", traced.request, host=traced.host
        )
        self._state.handle(PodSeen(None, pod), self._now)
        if (key := _key_of(pod)) not in self._kinds:
            kind = self._kinds[key] = _Kind(pod, self._state.usage.queue_of(pod))
            self._new_kinds[kind] = None
        self._kinds[key].line.append(_Run(traced, pod, seconds, self._now))
        return pod

    def _start(self, run: _Run, placement: Placement) -> Happening:
        state, kind, waited = self._state, self._kinds[key := _key_of(run.pod)], run.pod
        kind.line.remove(run)
        if not kind.line:
            del self._kinds[key]
        run.pod = replace(
            waited, node=placement.node, phase="Running", placement=placement if placement.grants else None
        )
        state.handle(PodSeen(waited, run.pod), self._now)
        self._changed_nodes.append(placement.node)
        heapq.heappush(self._ends, (self._now + run.seconds, int(waited.uid), waited.uid))
        cards = (each.gpu for each in state.ledger.nodes[placement.node])
        charges = sorted(
            charges_on(cards, {waited.uid: waited.booking_at(placement)}), key=lambda c: c.gpu.index
        )
        gpus, size = tuple(each.gpu.index for each in charges), sum(each.size for each in charges)
        start = Happening(
            self._now, run.traced, "start", state.usage.queue_name(waited), placement.node, gpus, size
        )
        self._running[waited.uid] = run, start
        return start

    def _stop(self, uid: str, event: Literal["evict", "end"]) -> Happening:
        run, start = self._running.pop(uid)
        self._state.handle(PodSeen(run.pod, None), self._now)
        self._changed_nodes.append(run.pod.node)
        self._freed_nodes.add(run.pod.node)
        self._freed_queues.add(start.queue)
        if event == "evict":
            self._add(run.traced, run.seconds - (self._now - start.time))
        return start._replace(time=self._now, event=event)

    def _start_those_that_fit(self) -> Iterator[Happening]:
        state, hopeful = self._state, self._hopeful_kinds()
        self._new_kinds, self._freed_nodes, self._freed_queues = {}, set(), set()
        for kind in [kind for kind in hopeful if kind.pod.request == NO_GPU]:
            del hopeful[kind]
            while kind.line and (
                placement := place(
                    state.cluster,
                    self._without_gpu,
                    kind.pod.host,
                    with_host_room(state.cluster, kind.pod.host, self._rows),
                )
            ):
                yield self._start(kind.line[0], placement)
        while runs := [run for kind, most in hopeful.items() for run in itertools.islice(kind.line, most)]:
            for run in runs:
                state.refuse_on(state.entries[run.pod.uid], self._rows, run.since)
            waiting.reserve_for_those_that_fit(state, self._now)
            is_cut_short, by_uid = state.room_appeared, {run.pod.uid: run for run in runs}
            for uid in list(state.by_state[State.RESERVED]):
                if placement := state.held_placement(uid):
                    yield self._start(by_uid[uid], placement)
            self._park()
            if not is_cut_short:
                break

    def _park(self) -> None:
        for entry in self._state.those(State.WAITING):
            self._state.move(entry, Cause.OFFER_DROPPED, self._now)
        self._state.to_wake.clear()

    def _hopeful_kinds(self) -> dict[_Kind, int]:
        """Each with the most of its pods that could start. A pod's end helps only on its node, or under its
        queue's limit."""
        hopeful, state = dict.fromkeys(self._new_kinds, _MOST_OF_A_KIND), self._state
        rooms = [(state.ledger.free_host(node), state.ledger.nodes[node]) for node in self._freed_nodes]
        by_request: dict[tuple[int, str], tuple[list[int], int, bool]] = {}
        for kind in self._kinds.values() if rooms else ():
            request, host = kind.pod.request or NO_GPU, kind.pod.host
            if (key := (id(request), kind.pod.namespace)) not in by_request:
                is_limited = kind.queue is not None and bool(kind.queue.limit.pools) and bool(request.shares)
                by_request[key] = (
                    [_copies_by_time(request, [gpu.free_milligpu for gpu in gpus]) for _, gpus in rooms],
                    self._copies_within_limit(kind.pod) if is_limited else _MOST_OF_A_KIND,
                    is_limited and state.usage.queue_name(kind.pod) in self._freed_queues,
                )
            copies, allowed, may_go_anywhere = by_request[key]
            fitting = (
                count
                for count, (free, _) in zip(copies, rooms, strict=True)
                if count and free.millicpu >= host.millicpu and free.memory_bytes >= host.memory_bytes
            )
            most = allowed if may_go_anywhere or not allowed else min(sum(fitting), allowed)
            if most:
                hopeful.setdefault(kind, most)
        return hopeful

    def _copies_within_limit(self, pod: GpuPod) -> int:
        """No fewer than there are. A limit by model may allow as many on each."""
        too_many = (n for n in (1, 2, 4, 8, 16) if bounds.narrowed(self._state, pod, True, copies=n) is None)
        queue = self._state.usage.queue_of(pod)
        return min(
            (next(too_many, _MOST_OF_A_KIND + 1) - 1) * len(queue.limit.pools if queue else ""),
            _MOST_OF_A_KIND,
        )

    def _reclaim(self) -> list[Happening]:
        """For the first pod whose guarantee lets it evict."""
        state, outlook = self._state, self._state.usage.now()
        borrowed = {name: outlook.borrowed_by(queue) for name, queue in state.usage.membership.queues.items()}
        may_claim: dict[tuple[int, str], bool] = {}
        heads = {}
        for kind in self._kinds.values() if any(borrowed.values()) else ():
            entry, key = state.entries[kind.line[0].pod.uid], (id(kind.pod.request), kind.pod.namespace)
            if key not in may_claim:
                others_borrow = kind.queue is not None and sum(borrowed.values()) > borrowed[kind.queue.name]
                may_claim[key] = (
                    others_borrow and kind.pod.request != NO_GPU and turns.may_claim(state, entry)
                )
            if may_claim[key]:
                heads[entry] = kind
        for entry, may_borrow in turns.in_turn(state, sorted(heads, key=lambda each: int(each.pod.uid))):
            if may_borrow:
                break
            kind = heads[entry]
            rows, among = self._worth_searching(kind, borrowed)
            state.refuse_on(entry, rows, kind.line[0].since)
            plan = preempt.search(state, entry, self._now, among) if len(rows) else None
            self._park()
            if plan is not None:
                run, kind.vain_search = kind.line[0], None
                evictions = [self._stop(uid, "evict") for uid in plan.victims]
                return [*evictions, self._start(run, plan.placements[entry.pod.uid])]
            levels = kind.vain_search[1] if kind.vain_search and among is not None else borrowed
            kind.vain_search = len(self._changed_nodes), levels
        return []

    def _worth_searching(self, kind: _Kind, borrowed: dict[str, int]) -> tuple[Array, set[str] | None]:
        """The rows, and the pods on them if they are not all."""
        if kind.vain_search is None or any(
            size > kind.vain_search[1][name] for name, size in borrowed.items()
        ):
            return self._rows, None
        nodes, ledger = set(self._changed_nodes[kind.vain_search[0] :]), self._state.ledger
        return self._state.cluster.rows(nodes), {uid for node in nodes for uid in ledger.bookings_on(node)}


def _key_of(pod: GpuPod) -> object:
    return pod.namespace, id(pod.request), pod.host  # the reader gives equal requests as one object


def _copies_by_time(request: Request, free_milligpu: Sequence[int]) -> int:
    if not request.shares:
        return 1
    (share,) = request.shares
    return sum(free // share.milligpu for free in free_milligpu) // share.gpus
