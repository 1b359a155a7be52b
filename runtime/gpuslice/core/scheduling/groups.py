"""Groups, which start all together or not at all.

Members hold nothing while they wait. Once enough have come, room is reserved for all of them in one step, so
two groups never hold part of what the other needs. Their binds then wait for one another, and the last
to come checks and commits them all, again in one step.
"""

from collections.abc import Sequence

import numpy as np

from gpuslice.core.model import records
from gpuslice.core.model.ledger import Host, Placement
from gpuslice.core.model.pods import NO_GPU
from gpuslice.core.placement.choose import alias_rows, most_copies, with_host_room
from gpuslice.core.placement.fit import fit_node, largest_first
from gpuslice.core.placement.grid import Array
from gpuslice.core.placement.no_fit import explain
from gpuslice.core.scheduling.apart import Apart
from gpuslice.core.scheduling.effects import Bind, Effect, Failure, Reply
from gpuslice.core.scheduling.lifecycle import RUNNING, Cause, State
from gpuslice.core.scheduling.offers import NO_ROWS
from gpuslice.core.scheduling.pods import Entry, GroupKey
from gpuslice.core.scheduling.queues import bounds
from gpuslice.core.scheduling.state import GroupStart, SchedulerState

GATHERING_SECONDS = 20  # from one member's bind to the next
LONGEST_GATHERING_SECONDS = 600  # below the httpTimeout in kube-scheduler's configuration
_REST_SECONDS = 10  # after a failed start, so that a group that cannot gather does not keep the room
_MOST_PLACED_AFRESH = 32  # for each member's question; a larger group is tried again by the next tick


def lacking(state: SchedulerState, entry: Entry) -> int:
    """How many pods of its group have yet to start."""
    counts = state.member_counts[entry.group] if entry.group else {}
    started = sum(counts.get(each, 0) for each in (State.SENT, *RUNNING))
    return (entry.pod.request or NO_GPU).constraints.group_size - started


def must_gather(state: SchedulerState, entry: Entry) -> bool:
    """A pod that joins a group which already runs needs no one."""
    if entry.group is None or entry.state is State.GATHERING:
        return False
    return entry.group in state.starts or lacking(state, entry) > 1


def is_busy(state: SchedulerState, key: GroupKey | None, now: float) -> bool:
    return key in state.starts or (key is not None and now < state.resting_until.get(key, 0))


def waiting_members(state: SchedulerState, entry: Entry) -> list[Entry]:
    """Those that would start if there were room, in the order of placing. None if too few wait."""
    needed = lacking(state, entry)
    if entry.group is None or _count_waiting(state, entry.group) < needed:
        return []
    ready = [
        (member.state is not State.NOMINATED, member is not entry, member.offer.since, place, member)
        for place, member in enumerate(state.members[entry.group].values())
        if member.offer and not member.pod.terminating
    ]
    chosen = [member for *_, member in sorted(ready)[:needed]] if len(ready) >= needed else []
    return sorted(chosen, key=lambda m: (largest_first(m.pod.request or NO_GPU), len(offered_to(state, m))))


def _count_waiting(state: SchedulerState, key: GroupKey) -> int:
    return state.member_counts[key][State.WAITING] + state.member_counts[key][State.NOMINATED]


def needs_of(entry: Entry) -> tuple[str, Host]:
    """The same for members that would fit in the same places."""
    return records.encode(entry.pod.request or NO_GPU), entry.pod.host


def offered_to(state: SchedulerState, entry: Entry) -> Array:
    return state.offered_rows(entry.offer) if entry.offer else NO_ROWS


def start_when_asked(state: SchedulerState, entry: Entry, now: float) -> str:
    """As `start`, for a member that kube-scheduler asks about. It asks about every one at each change."""
    key = entry.group or ("", "")
    if key in state.group_refusals and not is_busy(state, key, now):
        return state.group_refusals[key]
    reason = start(state, entry, now)
    if (
        reason
        and not is_busy(state, key, now)
        and _count_waiting(state, key) >= lacking(state, entry) > _MOST_PLACED_AFRESH
    ):
        state.group_refusals[key] = reason
    return reason or ("" if entry.state is State.GATHERING else _busy_text(key))


def start(state: SchedulerState, entry: Entry, now: float) -> str:
    """Reserve room for the waiting pod's whole group, or say why not."""
    key = entry.group or ("", "")
    if is_busy(state, key, now):
        return _busy_text(key)
    if not (members := waiting_members(state, entry)):
        needed = lacking(state, entry)
        count = min(_count_waiting(state, key), needed - 1)
        return f"group {key[1]} starts when {needed} of its pods can be scheduled, and so far {count} can"
    placements, reason = _place_all(state, members)
    if reason := reason or quota_obstacle(state, members):
        if entry.state is State.NOMINATED and entry.offer:
            entry.offer.reason = "being_vacated"
            return f"group {key[1]} is waiting for other pods to leave its GPUs, which take no new ones"
        return f"group {key[1]} {reason}"
    for member in members:
        state.move(member, Cause.GROUP_RESERVED, now, placements[member.pod.uid])
        state.wake(member)
    state.to_wake.pop(entry.pod.uid, None)
    state.group_refusals.pop(key, None)
    # A large group takes seconds to place, and those have passed when its first member is woken.
    deadline = now + GATHERING_SECONDS + len(members) / 200
    state.starts[key] = GroupStart(dict.fromkeys(placements), deadline, now + LONGEST_GATHERING_SECONDS)
    return ""


def _busy_text(key: GroupKey) -> str:
    return f"group {key[1]} is starting, or has just failed to; this pod is tried again shortly"


def _place_all(state: SchedulerState, members: Sequence[Entry]) -> tuple[dict[str, Placement], str]:
    kept = {member.pod.uid: state.held_placement(member.pod.uid) for member in members}
    placements: dict[str, Placement] = {}
    apart = Apart(state.cluster)

    def take(member: Entry, placement: Placement | None) -> None:
        if placement is not None:
            placements[member.pod.uid] = placement
            apart.note(member, placement.node)
            state.ledger.book(member.pod.uid, member.pod.booking_at(placement))

    with state.trial(members):
        if len(members) > _MOST_PLACED_AFRESH and (most := _most_that_fit(state, members)) < len(members):
            return {}, f"has room for no more than {most} of its {len(members)} pods"
        for member in members:  # placed one by one, they might not find the room that was made for them
            take(member, _as_nominated(state, member, kept[member.pod.uid]))
        for member in (member for member in members if member.pod.uid not in placements):
            offered = offered_to(state, member)
            take(member, place_member(state, member, rows := apart.open_to(member, offered)))
            if member.pod.uid not in placements:
                why = why_no_room(state, member, rows)
                if len(rows) < len(offered):
                    why = f"needs a node of its own, and {why}" if len(rows) else "needs a node of its own"
                return {}, f"has room for only {len(placements)} of its {len(members)} pods; the next {why}"
    return placements, ""


def _most_that_fit(state: SchedulerState, members: Sequence[Entry]) -> int:
    """Placing thousands takes seconds, and a group that waits is tried again whenever any pod ends."""
    kinds: dict[object, list[Entry]] = {}
    for member in members:
        kinds.setdefault(needs_of(member), []).append(member)
    most = 0
    for alike in kinds.values():
        pod, offered = alike[0].pod, np.zeros(len(state.cluster.grid.served), bool)
        for member in alike:
            offered[offered_to(state, member)] = True
        most += min(
            len(alike), most_copies(state.cluster, pod.request or NO_GPU, pod.host, np.flatnonzero(offered))
        )
    return most


def _as_nominated(state: SchedulerState, entry: Entry, kept: Placement | None) -> Placement | None:
    if kept is None:
        return None
    request = entry.pod.request or NO_GPU
    rows = np.intersect1d(state.cluster.rows([kept.node]), offered_to(state, entry))
    if not len(
        alias_rows(state.cluster, request.constraints, with_host_room(state.cluster, entry.pod.host, rows))
    ):
        return None
    gpus = state.ledger.nodes[kept.node]
    option = fit_node(kept.node, gpus, request, [float(each.gpu.uuid not in kept.uuids) for each in gpus])
    return option.placement if option and bounds.is_within(state, entry.pod, option.placement) else None


def place_member(
    state: SchedulerState, entry: Entry, rows: Array, may_borrow: bool = True
) -> Placement | None:
    """kube-scheduler judged each member alone, so their CPU and memory together are ours to check."""
    return bounds.place_within(
        state, entry.pod, with_host_room(state.cluster, entry.pod.host, rows), may_borrow
    )


def why_no_room(state: SchedulerState, entry: Entry, rows: Array) -> str:
    roomy = with_host_room(state.cluster, entry.pod.host, rows)
    if reason := bounds.obstacle(state, entry.pod, roomy):
        return reason
    if len(rows) and not len(roomy):
        return "finds no node with enough CPU and memory"
    return explain(state.cluster, entry.pod.request or NO_GPU, roomy).text


def quota_obstacle(state: SchedulerState, members: Sequence[Entry]) -> str:
    reason = state.quota_obstacle(members[-1].pod, [member.pod for member in members])
    return reason and f"is over quota: {reason}"


def note_offer_to_nominee(state: SchedulerState, entry: Entry, rows: Array, now: float) -> None:
    """A large group's room stays kept for as long as kube-scheduler takes to offer it to all members."""
    kept = state.held_placement(entry.pod.uid)
    row = state.cluster.rows([kept.node] if kept else [])
    if np.isin(row, rows).any() and not np.isin(row, offered_to(state, entry)).any():
        entry.since = now


def arrive(state: SchedulerState, entry: Entry, then: Bind | Reply, now: float) -> list[Effect]:
    """kube-scheduler has asked for a member's bind, which waits until it has asked for all."""
    key = entry.group or ("", "")
    start = state.starts[key]
    start.arrived[entry.pod.uid] = then
    start.deadline = min(now + GATHERING_SECONDS, start.last_deadline)
    if len(start.arrived) < len(start.members):
        return []
    is_enough = len(start.members) >= lacking(state, entry)  # members that ran may have ended meanwhile
    if not is_enough or not all(_can_start(state, uid, then) for uid, then in start.arrived.items()):
        return call_off(state, key, now)
    del state.starts[key]
    state.preemptions.pop(key, None)
    effects: list[Effect] = []
    for uid, each in start.arrived.items():
        if isinstance(each, Bind):
            state.move(state.entries[uid], Cause.COMMITTED, now)
            state.member_binds.unsent.append(each)
        else:  # the caller binds it
            state.move(state.entries[uid], Cause.RESERVED, now)
            effects.append(each)
    state.member_binds.succeeded_at = now
    for other in state.members[key].values():
        if other.offer:  # it was told to wait for this start
            state.wake(other)
            state.room_appeared = True
    return effects


def _can_start(state: SchedulerState, uid: str, then: Bind | Reply) -> bool:
    entry, placement = state.by_state[State.GATHERING].get(uid), state.held_placement(uid)
    if entry is None or placement is None or entry.pod.terminating:
        return False
    return state.is_sound(placement) and (isinstance(then, Reply) or then.placement == placement)


def call_off(state: SchedulerState, key: GroupKey | None, now: float) -> list[Effect]:
    if key is None or (start := state.starts.pop(key, None)) is None:
        return []
    state.resting_until[key] = now + _REST_SECONDS
    for uid in start.members:
        if entry := state.by_state[State.GATHERING].get(uid):
            state.give_up(entry, now)
    state.binding -= start.arrived.keys()
    failure = Failure(f"not every pod of group {key[1]} could be scheduled, so none starts")
    return [Reply(each.call, failure=failure) for each in start.arrived.values()]


def _absent(state: SchedulerState, start: GroupStart) -> list[Entry]:
    gathering = state.by_state[State.GATHERING]
    return [gathering[uid] for uid in start.members if uid in gathering and uid not in start.arrived]


def _is_late(state: SchedulerState, start: GroupStart, now: float) -> bool:
    if now <= start.deadline:
        return False
    return not any(state.backlog.may_hold_up(entry, now) for entry in _absent(state, start))


def upkeep(state: SchedulerState, now: float) -> list[Effect]:
    effects: list[Effect] = []
    gathering = state.by_state[State.GATHERING]
    for key, start in list(state.starts.items()):
        if is_late := _is_late(state, start, now):
            # kube-scheduler now refuses these without asking us, so the group must not count on them again.
            for absent in _absent(state, start):
                state.move(absent, Cause.OFFER_DROPPED, now)
                state.doubt_reach(absent, now)
                state.wake(absent)
        if is_late or not start.members.keys() <= gathering.keys():
            effects += call_off(state, key, now)
    for key in state.preemptions.keys() - state.members.keys():
        del state.preemptions[key]
    for key in [key for key, until in state.resting_until.items() if now >= until]:
        del state.resting_until[key]
        state.room_appeared = True
    return effects
