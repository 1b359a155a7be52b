"""What the watches of pods and nodes change."""

from gpuslice.core.model.nodes import GpuNode
from gpuslice.core.model.pods import GpuPod
from gpuslice.core.scheduling.effects import Effect, Log
from gpuslice.core.scheduling.events import NamespaceSeen
from gpuslice.core.scheduling.lifecycle import State
from gpuslice.core.scheduling.pods import Entry
from gpuslice.core.scheduling.queues import idle, status
from gpuslice.core.scheduling.state import SchedulerState

_OVERDUE_SECONDS = 10  # past its grace period, a pod is stuck and nobody waits for it


def node_seen(state: SchedulerState, old: GpuNode | None, new: GpuNode | None, now: float) -> list[Effect]:
    if old is not None:
        state.shunned.discard(old.name)
        if new is None or new.rules_digest != old.rules_digest:
            _doubt_offers(state, old.name, new is not None, now)
        if new is None:
            state.ledger.set_node(old.name, None, old.host)
            state.vacated_at.pop(old.name, None)
            state.reaches.observe_node(old.name, b"")
    if new is None:
        return []
    state.ledger.set_node(new.name, new.inventory, new.host)
    state.reaches.observe_node(new.name, new.rules if new.inventory else b"")
    state.shunned.update([new.name] * new.shunned)
    state.room_appeared = True
    return [Log(f"node {new.name}: {new.fault}")] if new.fault else []


def _doubt_offers(state: SchedulerState, node: str, stays: bool, now: float) -> None:
    """Most changes are harmless, so room that has cost victims stays kept."""
    state.node_changes.note(state.cluster.rows([node]))
    for uid in list(state.ledger.bookings_on(node)):
        if (entry := state.by_state[State.NOMINATED].get(uid)) is None:
            continue
        if stays and entry.victims:
            state.wake(entry)
        else:
            state.give_up(entry, now)


def pod_seen(state: SchedulerState, old: GpuPod | None, new: GpuPod | None, now: float) -> list[Effect]:
    if new is None:
        if old is not None:
            _forget(state, old, now)
        return []
    if old is None and new.request:
        state.cluster.mix.observe(new.request, new.host)
    entry = state.entry_for(new, now)
    last = entry.pod if entry.seen else None
    _count(state, last, new)
    state.quotas.note(new, new.placement.surplus if new.placement else (0, 0))
    state.update(entry, new)
    # A retry of room that appeared before our watch showed the pod would otherwise be missed.
    state.room_appeared |= not entry.seen and entry.offer is not None
    entry.seen = True
    state.show(entry, now)
    _note_for_queues(state, entry, last is None, now)
    if new.terminating:
        overdue_at = now + new.grace_seconds + _OVERDUE_SECONDS
        entry.leaves_by = min(entry.leaves_by, overdue_at) if last and last.terminating else overdue_at
    if new.unreadable and not (last and last.unreadable):
        return [Log(f"{new.node} takes no new GPU pods: pod {new.namespace}/{new.name}: {new.fault}")]
    return []


def _note_for_queues(state: SchedulerState, entry: Entry, is_new: bool, now: float) -> None:
    pod = entry.pod
    if pod.idle and pod.placement:
        state.said_to_be_idle[pod.uid] = None
    else:
        state.said_to_be_idle.pop(pod.uid, None)
    if state.has_queues and idle.missing_marks(state, entry):
        state.to_mark[pod.uid] = None
    if is_new and not pod.node and state.has_queues:
        idle.note_arrival(state, entry, now)
        if pod.request and pod.request.constraints.queue:
            state.with_a_queue_label[pod.uid] = None


def namespace_seen(state: SchedulerState, seen: NamespaceSeen) -> None:
    membership, name = state.usage.membership, next(each.name for each in (seen.old, seen.new) if each)
    before = membership.open_to(name)
    membership.observe_namespace(seen.old, seen.new)
    if seen.new is not None and membership.open_to(name) != before:
        status.note_change(state)


def _forget(state: SchedulerState, pod: GpuPod, now: float) -> None:
    state.said_to_be_idle.pop(pod.uid, None)
    state.to_mark.pop(pod.uid, None)
    idle.note_end(state, pod, now)
    if pod.node in state.ledger.nodes:
        state.vacated_at[pod.node] = now
    state.quotas.note(pod, (0, 0))
    if entry := state.entries.get(pod.uid):
        _count(state, entry.pod if entry.seen else None, None)
        state.remove(entry)


def _count(state: SchedulerState, old: GpuPod | None, new: GpuPod | None) -> None:
    if new is not None and new.placement:
        state.priorities[new.priority] += 1
    if old is not None and old.placement:
        state.priorities[old.priority] -= 1
        if not state.priorities[old.priority]:
            del state.priorities[old.priority]
