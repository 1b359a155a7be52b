"""Following the GpuQueues, and writing their status. All of it but recent use can be rebuilt from pods."""

import math
from collections import Counter

from gpuslice.core.model.manifest import Json
from gpuslice.core.model.pods import NO_GPU
from gpuslice.core.scheduling.effects import Effect, Report, WriteQueueStatus
from gpuslice.core.scheduling.lifecycle import WITHOUT_ROOM, State
from gpuslice.core.scheduling.queues import idle, own_offers, turns
from gpuslice.core.scheduling.queues.usage import NO_QUEUE
from gpuslice.core.scheduling.state import SchedulerState
from gpuslice.core.teams.charge import GPU
from gpuslice.core.teams.queues import StoredQueue
from gpuslice.core.teams.standing import shortfalls, status_of

_PERIOD_SECONDS = 1
_RECENT_USE_KEPT_EVERY_SECONDS = 600
_MOST_WRITES = 16  # in a period
_RECENT, _RECENT_AT = "recentlyBorrowed", "recentlyBorrowedAt"


def queue_seen(state: SchedulerState, old: StoredQueue | None, new: StoredQueue | None, now: float) -> None:
    usage = state.usage
    if old is not None:
        state.queue_statuses.pop(old.queue.name, None)
    if new is not None:
        state.queue_statuses[new.queue.name] = new.status
        average, at = new.status.get(_RECENT, 0), new.status.get(_RECENT_AT, 0)
        if old is None:
            usage.recently_borrowed[new.queue.name] = turns.decayed(average * GPU, 0, now + state.epoch - at)
    if old is None or new is None or old.queue != new.queue:
        usage.membership.observe_queue(old.queue if old else None, new.queue if new else None)
        note_change(state)


def note_change(state: SchedulerState) -> None:
    """Thousands may come at once, so what takes a look at every pod is left to the next tick."""
    state.usage.count_again()
    state.queues_changed = True


def _reconsider(state: SchedulerState, now: float) -> None:
    state.queues_changed = False
    state.room_appeared, state.search_due = True, now
    state.explanations, state.group_refusals = {}, {}
    state.to_mark.update((uid, None) for uid, entry in state.entries.items() if entry.pod.placement)
    for entry in state.those(State.WAITING):
        entry.tried_at = -math.inf
        if entry.offer and len(entry.offer.reach) and not state.has_queues:
            entry.offer.widen(state.reach_of(entry, now))


def upkeep(state: SchedulerState, now: float, leading: bool) -> list[Effect]:
    if state.queues_changed:
        _reconsider(state, now)
    if leading and state.has_queues:
        own_offers.renew(state, now)
    if now < state.queues_counted_at + _PERIOD_SECONDS:
        return []
    seconds, state.queues_counted_at = min(now - state.queues_counted_at, _RECENT_USE_KEPT_EVERY_SECONDS), now
    labelled, state.with_a_queue_label = state.with_a_queue_label, {}
    if not state.has_queues:
        return []
    turns.note_use(state, seconds)
    if not leading:
        return []
    pods = (state.entries[uid].pod for uid in labelled if uid in state.entries)
    wrong: list[Effect] = [
        Report(pod, "WrongQueue", complaint)
        for pod in pods
        if (
            complaint := state.usage.membership.complaint(
                pod.namespace, (pod.request or NO_GPU).constraints.queue
            )
        )
    ]
    return wrong + idle.warnings(state, now) + idle.marks(state, now) + _status_writes(state, now)


def statuses(state: SchedulerState) -> dict[str, Json]:
    usage, outlook = state.usage, state.usage.now()
    waiting = Counter(
        usage.queue_name(entry.pod)
        for entry in state.those(*WITHOUT_ROOM, State.NOMINATED)
        if entry.seen and not entry.pod.terminating
    )
    short = shortfalls(usage.membership.queues.values(), outlook.of("capacity", NO_QUEUE))
    return {
        name: status_of(queue, outlook.of("running", name), waiting[name], short.get(name, ""))
        for name, queue in usage.membership.queues.items()
    }


def _status_writes(state: SchedulerState, now: float) -> list[Effect]:
    effects: list[Effect] = []
    for name, status in statuses(state).items():
        stored, recent = state.queue_statuses.get(name, {}), state.usage.recently_borrowed.get(name, 0) / GPU
        is_old = (
            recent > 0 and now + state.epoch - stored.get(_RECENT_AT, 0) >= _RECENT_USE_KEPT_EVERY_SECONDS
        )
        is_due = is_old or any(stored.get(key) != value for key, value in status.items())
        if is_due and name not in state.writing_status and len(state.writing_status) < _MOST_WRITES:
            state.writing_status.add(name)
            effects.append(
                WriteQueueStatus(name, status | {_RECENT: recent, _RECENT_AT: int(now + state.epoch)})
            )
    return effects
