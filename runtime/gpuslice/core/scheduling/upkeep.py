"""Ending what has lasted too long, and placing pods that went round the scheduler.

kube-scheduler has no call to take back a reservation. So each ends in one of three ways: the watch shows the
pod bound or gone, it expires, or the API server is asked how a bind came out.
"""

from collections.abc import Sequence

from gpuslice.core.model.errors import Refusal
from gpuslice.core.scheduling import groups
from gpuslice.core.scheduling.binds import commit
from gpuslice.core.scheduling.effects import WRITE_SECONDS, Effect, LookUp, Report, WritePlacement
from gpuslice.core.scheduling.events import LookedUp
from gpuslice.core.scheduling.lifecycle import UNDECIDED, Cause, State
from gpuslice.core.scheduling.pods import Entry
from gpuslice.core.scheduling.state import SchedulerState

RESERVATION_SECONDS = 2 * WRITE_SECONDS
_UNSEEN_SECONDS = 60
_MOST_LOOK_UPS = 16  # at once
_PAUSE_SECONDS = 1  # after a call that failed, and between tries for a pod of another scheduler


def expire(state: SchedulerState, now: float) -> list[Effect]:
    for entry in state.those(State.RESERVED):
        if _has_lapsed(state, entry, now):
            state.doubt_reach(entry, now)
            state.give_up(entry, now)
    _expire_nominations(state, now)
    for entry in state.those(State.LEAVING):
        if now >= entry.leaves_by and not entry.pod.terminating:  # the watch never showed its eviction
            state.spare(entry, now)
    for entry in state.those(*UNDECIDED):  # a pod may come and go while our watch is broken
        if not entry.seen and now - entry.asked_at > _UNSEEN_SECONDS:
            state.remove(entry)
    effects: list[Effect] = []
    for uid, entry in state.by_state[State.SENT].items():
        is_due = now - entry.since >= RESERVATION_SECONDS and len(state.looking_up) < _MOST_LOOK_UPS
        if is_due and uid not in state.binding and uid not in state.looking_up:
            state.looking_up.add(uid)
            effects.append(LookUp(entry.pod, entry.version))
    return effects


def _has_lapsed(state: SchedulerState, entry: Entry, now: float) -> bool:
    return now - entry.since >= RESERVATION_SECONDS and not state.backlog.may_hold_up(entry, now)


def _expire_nominations(state: SchedulerState, now: float) -> None:
    """A group's last and lapse together, since a part of them is of no use."""
    together: dict[object, list[Entry]] = {}
    for uid, entry in state.by_state[State.NOMINATED].items():
        together.setdefault(entry.group if groups.must_gather(state, entry) else uid, []).append(entry)
    for entries in together.values():
        first = entries[0]
        is_whole = not groups.must_gather(state, first) or len(entries) >= groups.lacking(state, first)
        if is_whole and _still_wait(state, entries, now):
            first.since = now
        elif all(_has_lapsed(state, entry, now) for entry in entries) or (
            not is_whole and all(entry.offer for entry in entries)  # or else they are yet to be tried again
        ):
            for entry in entries:
                if entry.offer and is_whole:  # or it would keep GPUs again on nodes that it cannot use
                    entry.offer.rows_so_far = entry.offer.rows
                if is_whole:
                    state.doubt_reach(entry, now)
                state.give_up(entry, now)


def _still_wait(state: SchedulerState, entries: Sequence[Entry], now: float) -> bool:
    """A nomination without victims keeps GPUs for pods that starve. A group that has not started although
    they have all come free cannot use them."""
    first = entries[0]
    if not first.seen or first.victims:
        return first.seen and state.waits_for_victims(first, now)
    return first.offer is not None and (
        len(entries) == 1 or any(_is_occupied(state, each) for each in entries)
    )


def _is_occupied(state: SchedulerState, entry: Entry) -> bool:
    kept = state.held_placement(entry.pod.uid)
    return kept is not None and any(
        each.overbooked and each.gpu.uuid in kept.uuids for each in state.ledger.nodes.get(kept.node, ())
    )


def looked_up(state: SchedulerState, result: LookedUp, now: float) -> list[Effect]:
    uid = result.look_up.pod.uid
    state.looking_up.discard(uid)
    entry = state.by_state[State.SENT].get(uid)
    if entry is None or entry.version != result.look_up.version:
        return []
    if result.is_placed is None:
        entry.since = now - RESERVATION_SECONDS + _PAUSE_SECONDS
    elif result.is_placed:  # our watch is behind
        entry.since = now
    else:
        state.give_up(entry, now)
    return []


def place_strays(state: SchedulerState, now: float) -> list[Effect]:
    effects: list[Effect] = []
    for entry in state.those(State.STRAY):
        pod = entry.pod
        if (
            pod.phase != "Pending"
            or pod.node not in state.ledger.nodes
            or now - entry.tried_at < _PAUSE_SECONDS
        ):
            continue
        entry.tried_at = now
        try:
            effects.append(WritePlacement(pod, commit(state, entry, pod.node, now)))
        except Refusal as refusal:
            message = f"bound to {pod.node} without the gpuslice scheduler, and waiting: {refusal}"
            if entry.told != message:
                entry.told = message
                effects.append(Report(pod, "FailedPlacement", message))
    return effects


def step_down(state: SchedulerState, now: float) -> None:
    """Another replica may now decide. If the lead comes back, kube-scheduler is asked to offer anew."""
    for entry in state.those(State.NOMINATED, State.RESERVED):
        state.give_up(entry, now)
        state.wake(entry)
    for entry in state.those(State.WAITING, State.OVER_QUOTA):
        state.move(entry, Cause.OFFER_DROPPED, now)
        state.wake(entry)
    for entry in state.those(State.UNBOUND):
        if not entry.seen and now - entry.since > _UNSEEN_SECONDS:
            state.remove(entry)
    state.to_wake = {
        uid: None for uid in state.to_wake if state.state_of(uid) in (State.UNBOUND, State.GATHERING)
    }
