"""The two ways into the scheduler. Neither waits, reads a clock or calls anyone: each returns effects.

The result of an effect comes back as an event. It is dropped if the pod's state has moved on by then.
"""

from gpuslice.core.scheduling import binds, decide, groups, observe, preempt, resize, review, upkeep, waiting
from gpuslice.core.scheduling.effects import (
    AnswerResize,
    Bind,
    Effect,
    Evict,
    Failure,
    Log,
    Mark,
    Report,
    Wake,
    Write,
    WritePlacement,
    WriteQueueStatus,
)
from gpuslice.core.scheduling.events import (
    BindAsked,
    Event,
    FilterAsked,
    LookedUp,
    NamespaceSeen,
    NodeSeen,
    PodSeen,
    QueueSeen,
    ScoresAsked,
    StorageSeen,
    VictimsChecked,
    VictimsProposed,
    WriteEnded,
)
from gpuslice.core.scheduling.queues import status
from gpuslice.core.scheduling.state import SchedulerState

_UPKEEP_SECONDS = 0.2


class Scheduler(SchedulerState):
    def handle(self, event: Event, now: float) -> list[Effect]:
        match event:
            case PodSeen(old, new):
                return observe.pod_seen(self, old, new, now)
            case FilterAsked():
                if self.room_appeared and self.has_queues:  # or room would go to whoever is tried first
                    waiting.reserve_for_those_that_fit(self, now)
                return decide.filter_nodes(self, event, now)
            case BindAsked():
                return binds.bind_asked(self, event, now)
            case WriteEnded(write, failure):
                return self._write_ended(write, failure, now)
            case NodeSeen(old_node, new_node):
                return observe.node_seen(self, old_node, new_node, now)
            case ScoresAsked():
                return decide.score_nodes(self, event)
            case VictimsProposed():
                return review.victims_proposed(self, event, now)
            case VictimsChecked(check):
                if check.review:
                    return review.victims_checked(self, event, check.review, now)
                return preempt.victims_checked(self, event, now)
            case LookedUp():
                return upkeep.looked_up(self, event, now)
            case QueueSeen(old_queue, new_queue):
                status.queue_seen(self, old_queue, new_queue, now)
            case NamespaceSeen():
                observe.namespace_seen(self, event)
            case StorageSeen():
                self.reaches.observe_storage(event.old, event.new)
        return []

    def tick(self, now: float, leading: bool = True) -> list[Effect]:
        """To be called about ten times a second."""
        effects = binds.send_for_members(self, now)
        if now >= self.upkeep_due:
            self.upkeep_due = now + _UPKEEP_SECONDS
            effects += groups.upkeep(self, now) + status.upkeep(self, now, leading)
            if leading:
                effects += upkeep.expire(self, now) + upkeep.place_strays(self, now)
                waiting.wake_those_within_quota(self, now)
            else:
                upkeep.step_down(self, now)
        if not leading:
            return effects
        effects += resize.answer_requests(self, now)
        if self.room_appeared:
            waiting.reserve_for_those_that_fit(self, now)
        if now >= self.search_due and not self.preempting:
            effects += waiting.make_room(self, now)
        return effects + waiting.wake_some(self, now)

    def _write_ended(self, write: Write, failure: Failure | None, now: float) -> list[Effect]:
        match write:
            case Bind():
                return binds.bind_ended(self, write, failure, now)
            case Wake():
                return waiting.wake_ended(self, write, failure, now)
            case Evict():
                return preempt.eviction_ended(self, write, failure, now)
            case AnswerResize():
                return resize.answer_ended(self, write, failure, now)
            case WritePlacement():  # if it failed, a look-up will find that out
                return [Log(failure.message)] if failure else []
            case Mark():
                if failure and failure.may_pass:
                    self.to_mark[write.pod.uid] = None
                return []
            case WriteQueueStatus():  # if it failed, the status still differs at the next count
                self.writing_status.discard(write.name)
                return []
            case Report():
                if failure and (entry := self.entries.get(write.pod.uid)) and entry.told == write.message:
                    entry.told = ""
                return (
                    [Log(f"cannot record {write.reason} on {write.pod.name}: {failure.message}")]
                    if failure
                    else []
                )
