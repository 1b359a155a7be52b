"""Whom one search for room may evict, and which set of victims does the least harm."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from gpuslice.core.model.pods import NO_GPU, GpuPod
from gpuslice.core.scheduling.lifecycle import State
from gpuslice.core.scheduling.pods import group_of
from gpuslice.core.scheduling.queues import bounds
from gpuslice.core.scheduling.queues.usage import Outlook, View
from gpuslice.core.scheduling.state import SchedulerState
from gpuslice.core.teams.queues import GpuQueue

# Idle pods give way to any pod, borrowers to one within its guarantee, and others only to a higher priority.
Ground = Literal["idleness", "guarantee", "priority"]

_LEAST_WEIGHT = 1e-12
ROUNDING = 64  # charges are rounded down, so the pods that fill a guarantee may add up to a little less


def opts_out(pod: GpuPod) -> bool:
    return not (pod.request or NO_GPU).constraints.evictable


@dataclass(frozen=True)
class Terms:
    state: SchedulerState
    ground: Ground
    queue: GpuQueue | None  # of the pod that needs the room
    idle: Mapping[str, float]  # the pods that count as idle, each with its queue's idleAfter
    own_leaving: Collection[str]  # their end makes room under the queue's limit
    spare: float = math.inf  # no more than this can be taken from other queues' busy pods
    groups_first: bool = False  # for a second try, if single victims used up what a queue can spare

    @property
    def may_borrow(self) -> bool:
        return self.ground != "guarantee"

    def respects_guarantees(self, victims: Collection[str]) -> bool:
        """It judges the whole set, since each of two victims may be a borrower only while the other stays."""
        floors: dict[tuple[str, View, str], GpuQueue] = {}
        for pod in self._running(victims):
            if (queue := self.state.usage.queue_of(pod)) and pod.placement:
                for model in bounds.models_of(self.state, pod.placement):
                    if opts_out(pod):
                        floors[queue.name, "opted_out", model] = queue
                    if queue is not self.queue and pod.uid not in self.idle:
                        floors[queue.name, "running", model] = queue
        if not floors:
            return True
        outlook = self.state.usage.after(victims)
        return all(
            (queue.guarantee.left_on(model, outlook.of(view, name)) or 0) <= ROUNDING
            for (name, view, model), queue in floors.items()
        )

    def harm(self, victims: Collection[str]) -> tuple[float, ...]:
        """Lower is better. Of equals, the pods that started last lose the least work."""
        pods = self._running(victims)
        busy = [pod for pod in pods if pod.uid not in self.idle]
        priorities = [pod.priority for pod in busy]
        highest = max(priorities, default=float("-inf"))
        idle_since = max((pod.idle.since for pod in pods if pod.idle and pod.uid in self.idle), default=0)
        started = min((self.state.entries[pod.uid].since for pod in pods), default=0)
        rest = sum(priorities), idle_since, len(victims), -started
        if self.ground == "priority":
            return highest, len(busy), len(pods), *rest
        singles = sum(group_of(pod) is None for pod in busy) * self.groups_first
        return singles, len(busy), len(pods), -self._least_overdrawn(busy), highest, *rest

    def _least_overdrawn(self, victims: Sequence[GpuPod]) -> float:
        """The least by which a queue is over its due when the last of its victims is taken."""
        usage, by_queue = self.state.usage, defaultdict[str, int](int)
        for pod in victims:
            by_queue[usage.queue_name(pod)] += 1
        before = usage.now()
        after = usage.after([pod.uid for pod in victims]) if len(by_queue) < len(victims) else before
        return min(
            (
                (self.overdrawn(name, before) + self.overdrawn(name, after) * (count - 1)) / count
                for name, count in by_queue.items()
            ),
            default=0,
        )

    def overdrawn(self, name: str, outlook: Outlook) -> float:
        queue = self.state.usage.membership.queues.get(name)
        return outlook.borrowed_by(queue, "running") / max(float(queue.weight), _LEAST_WEIGHT) if queue else 0

    def _running(self, victims: Collection[str]) -> list[GpuPod]:
        entries = (self.state.entries[uid] for uid in victims)
        return [entry.pod for entry in entries if entry.state is not State.NOMINATED]
