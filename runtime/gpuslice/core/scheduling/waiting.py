"""The pods that we refused: reserve room for those that now fit, make room for others, and wake them."""

from collections import Counter
from collections.abc import Hashable

from gpuslice.core.model import records
from gpuslice.core.model.ledger import Host
from gpuslice.core.model.pods import NO_GPU
from gpuslice.core.placement.choose import place
from gpuslice.core.scheduling import clearings, groups, preempt, starving
from gpuslice.core.scheduling.decide import reserve
from gpuslice.core.scheduling.effects import Effect, Failure, Wake
from gpuslice.core.scheduling.lifecycle import ON_A_NODE, WITH_RESERVATION, Cause, State
from gpuslice.core.scheduling.offers import Waiting
from gpuslice.core.scheduling.pods import Entry, GroupKey
from gpuslice.core.scheduling.queues import idle, turns
from gpuslice.core.scheduling.state import SchedulerState

_SEARCH_AGAIN_SECONDS = 5
_LOOK_AGAIN_SECONDS = 0.5  # for pods whose search is due
_MOST_SEARCHES = 4  # in a tick
_MOST_WOKEN = 100  # at once
_WAKE_PAUSE_SECONDS = 1  # after one has failed
_PAUSE_SECONDS_A_MEMBER = 0.02  # more, between searches for a group; each takes a fifth of that
_MOST_STARTS_TRIED = 8  # for one group in a tick, each with other members
_MOST_QUOTA_CHECKS = 20  # in a tick; each reads every pod


def _in_order(state: SchedulerState) -> list[Entry]:
    waiting = [(e, e.offer) for e in state.those(State.WAITING, State.NOMINATED) if e.offer and e.seen]
    return [entry for entry, _ in sorted(waiting, key=lambda each: (-each[0].pod.priority, each[1].since))]


def reserve_for_those_that_fit(state: SchedulerState, now: float) -> None:
    """kube-scheduler may have retried a pod before we saw the room, and would then wait five minutes.
    The room is reserved, so that it goes to the first in the queue and no others are woken for it."""
    count = 0
    state.room_appeared = False
    state.host_room_matters = any(
        e.group or state.has_queues for e in state.those(State.WAITING, State.NOMINATED)
    )
    hopeless: dict[Hashable, list[Host]] = {}  # a pod that needs more CPU and memory fares no better
    fits_on_changed: dict[Hashable, bool] = {}
    starts_tried: Counter[GroupKey | None] = Counter()
    for entry, may_borrow in turns.in_turn(state, _in_order(state)):
        if (offer := entry.offer) is None or entry.state is State.GATHERING or entry.pod.terminating:
            continue
        pod, request, gathers = entry.pod, entry.pod.request or NO_GPU, groups.must_gather(state, entry)
        rows, changed = state.node_changes.split(offer.rows, offer.node_changes)
        shape = records.encode(request)
        # We check the CPU and memory of members only. A pod with room of its own is a kind of its own.
        own = (entry.group, pod.host) if gathers else entry.state is State.NOMINATED and pod.uid
        team = state.has_queues and (pod.namespace, may_borrow or gathers)
        in_vain, host = (
            hopeless.setdefault((shape, own, team, rows.tobytes()), []),
            pod.host if team else Host(),
        )
        if not any(
            each.millicpu <= host.millicpu and each.memory_bytes <= host.memory_bytes for each in in_vain
        ):
            if gathers:
                starts_tried[entry.group] += 1
                fits = starts_tried[entry.group] <= _MOST_STARTS_TRIED and not groups.start(state, entry, now)
            else:
                fits = _reserve_alone(state, entry, now, may_borrow)
            if fits:
                count += 1
                state.wake(entry)
            else:
                in_vain.append(host)
        if len(changed) and entry.state in (State.WAITING, State.NOMINATED):
            if (question := (shape, changed.tobytes())) not in fits_on_changed:
                fits_on_changed[question] = place(state.cluster, request, pod.host, changed) is not None
            if fits_on_changed[question]:
                state.ask_for_a_new_offer(entry)
        if count == _MOST_WOKEN:
            state.room_appeared = True
            break


def _reserve_alone(state: SchedulerState, entry: Entry, now: float, may_borrow: bool) -> bool:
    """If kube-scheduler now refuses the pod, the reservation lapses and is not renewed."""
    return reserve(state, entry, groups.offered_to(state, entry), now, may_borrow) is not None


def make_room(state: SchedulerState, now: float) -> list[Effect]:
    """Searches are dear, so a tick makes few, for the pods that have gone longest without one. One preemption
    is under way at a time, since two could each pass a disruption budget that allows only one of them."""
    lowest, searches = clearings.lowest_priority(state), 0
    due = [entry for entry in _in_order(state) if now - entry.tried_at >= _SEARCH_AGAIN_SECONDS]
    has_idle_pods = state.has_queues and bool(due) and bool(idle.giving_way(state, now))
    may_evict: dict[Entry, bool] = {}
    for entry, may_borrow in turns.in_turn(state, due):
        has_ground = not may_borrow or has_idle_pods or entry.pod.priority > lowest
        may_evict.setdefault(entry, entry.pod.may_preempt and has_ground)
    candidates = [
        entry
        for entry in may_evict
        if may_evict[entry] or starving.starves(state, entry, now) or entry.state is State.NOMINATED
    ]
    # One fruitless search answers for all pods of its kind, also once the tick's searches are spent.
    hopeless: list[tuple[object, list[bytes]]] = []
    for entry in sorted(candidates, key=lambda entry: entry.tried_at):
        if entry.tried_at >= now or entry.offer is None:
            continue
        pod, is_starving = entry.pod, starving.starves(state, entry, now)
        own = (entry.state is State.NOMINATED or entry.group) and pod.uid
        team = state.has_queues and (
            pod.owner * has_idle_pods,
            pod.rules,
            state.replaces_idle(pod),
        )
        kind = pod.request, pod.host, pod.namespace, pod.priority, pod.may_preempt, is_starving, own, team
        offers_in_vain = [offer for other, offer in hopeless if other == kind]
        if offers_in_vain and _comparable(state, entry.offer) in offers_in_vain:
            entry.tried_at = now
        elif searches < _MOST_SEARCHES:
            offer = _comparable(state, entry.offer)
            members = state.members[entry.group].values() if entry.group else [entry]
            for each in (each for each in members if each.offer):
                each.tried_at = now + _PAUSE_SECONDS_A_MEMBER * (len(members) - 1)
            if not (together := preempt.needing_room(state, entry, now) or _over_quota(state, entry, now)):
                continue
            searches += 1
            if effects := _make_room_for(state, entry, together, may_evict[entry], now):
                return effects
            if entry.state is State.WAITING and pod.uid not in state.to_wake:
                hopeless.append((kind, offer))
        elif not hopeless:
            return []
    state.search_due = now + _LOOK_AGAIN_SECONDS * (searches < _MOST_SEARCHES)
    return []


def _over_quota(state: SchedulerState, entry: Entry, now: float) -> list[Entry]:
    if state.quota_obstacle(entry.pod):
        state.move(entry, Cause.REFUSED_FOR_QUOTA, now)
        state.wake(entry)  # so that its status says what it now waits for
    return []


def _comparable(state: SchedulerState, offer: Waiting) -> list[bytes]:
    """It is dear in a large cluster."""
    return [rows.tobytes() for rows in state.node_changes.split(offer.rows, offer.node_changes)]


def _make_room_for(
    state: SchedulerState, entry: Entry, together: list[Entry], outranks: bool, now: float
) -> list[Effect]:
    is_starving = starving.starves(state, entry, now)
    if outranks and len(together) == 1 and preempt.prefers_a_changed_node(state, entry, now):
        state.ask_for_a_new_offer(entry)
        return []
    if len(together) > 1 or (is_starving and entry.state is State.WAITING):
        for each in together:
            state.ask_for_a_new_offer(each)
    if outranks and (effects := preempt.begin(state, entry, now)):
        return effects
    # If its node changed between two evictions, it keeps what the first has freed until it has a new offer.
    awaits_an_offer = any(each.victims and each.pod.uid in state.to_wake for each in together)
    if not awaits_an_offer and preempt.needing_room(state, entry, now):
        starving.keep_gpus(state, together, is_starving, now)
    return []


def wake_those_within_quota(state: SchedulerState, now: float) -> None:
    for entry in sorted(state.those(State.OVER_QUOTA), key=lambda entry: entry.tried_at)[:_MOST_QUOTA_CHECKS]:
        if now - entry.tried_at >= 1:
            entry.tried_at = now
            if not state.quota_obstacle(entry.pod):
                state.move(entry, Cause.OFFER_DROPPED, now)
                state.wake(entry)


def wake_some(state: SchedulerState, now: float) -> list[Effect]:
    """Reservations expire, so the pods that have one go first."""
    if now < state.wakes_due:
        return []
    due = sorted(state.to_wake, key=lambda uid: state.state_of(uid) not in WITH_RESERVATION)
    effects: list[Effect] = []
    for uid in due[: _MOST_WOKEN - state.wakes_under_way]:
        del state.to_wake[uid]
        if state.state_of(uid) not in (None, State.SENT, *ON_A_NODE):
            effects.append(Wake(state.entries[uid].pod))
    state.wakes_under_way += len(effects)
    return effects


def wake_ended(state: SchedulerState, wake: Wake, failure: Failure | None, now: float) -> list[Effect]:
    state.wakes_under_way -= 1
    if failure and failure.may_pass:
        state.to_wake[wake.pod.uid] = None
        state.wakes_due = now + _WAKE_PAUSE_SECONDS
    return []
