"""Choosing victims for one pod."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gpuslice.core.model.ledger import Placement
from gpuslice.core.model.pods import NO_GPU, GpuPod
from gpuslice.core.placement.choose import alias_rows
from gpuslice.core.placement.fit import fit_node
from gpuslice.core.placement.grid import Array
from gpuslice.core.placement.victims import Clearing, clearing_on, harm_of
from gpuslice.core.scheduling.lifecycle import RUNNING, WITH_RESERVATION, State
from gpuslice.core.scheduling.pods import Entry
from gpuslice.core.scheduling.queues import bounds, own_offers
from gpuslice.core.scheduling.queues.terms import Terms
from gpuslice.core.scheduling.queues.victims import NodeSearch
from gpuslice.core.scheduling.state import SchedulerState

MOST_COMPARED = 50  # as kube-scheduler does, a large cluster settles for the best of a sample of nodes
_NOT_YET_RUNNING = -(2**32)  # below any priority: taking room that is only kept harms no one who runs


class Suspects(NamedTuple):
    priorities: Mapping[str, int]  # of those that may be victims
    companions: Mapping[str, Sequence[str]]  # for a member of a group, all that would go with it
    barred: Collection[str]  # not victims even if kube-scheduler proposes them
    terms: Terms | None = None  # where there are queues


class Plan(NamedTuple):
    placements: dict[str, Placement]  # for each pod that gets room
    victims: tuple[str, ...]
    terms: Terms | None = None

    @property
    def idle(self) -> dict[str, float]:
        return {uid: self.terms.idle[uid] for uid in self.victims if self.terms and uid in self.terms.idle}


def lowest_priority(state: SchedulerState) -> float:
    """Of the pods that hold GPUs, or have them kept."""
    kept_for = (entry.pod.priority for entry in state.by_state[State.NOMINATED].values())
    return min([*state.priorities, *kept_for], default=math.inf)


def suspects_of(
    state: SchedulerState,
    pod: GpuPod,
    now: float,
    among: Collection[str] | None = None,
    is_suspect: Callable[[GpuPod], bool] | None = None,
) -> Suspects:
    """A group may be a victim only if all of it may be."""
    state.protected_until = {uid: until for uid, until in state.protected_until.items() if until > now}
    running = (
        state.those(*RUNNING)
        if among is None
        else [state.entries[uid] for uid in sorted(among) if state.state_of(uid) in RUNNING]
    )
    priorities = {
        entry.pod.uid: entry.pod.priority
        for entry in running
        if entry.pod.placement
        and (is_suspect(entry.pod) if is_suspect else entry.pod.priority < pod.priority)
        and entry.pod.uid not in state.protected_until
    }
    companions: dict[str, Sequence[str]] = {}
    own = state.entries[pod.uid].group if pod.uid in state.entries else None
    for key, members in state.members.items():
        started = [uid for uid, entry in members.items() if entry.state in (State.SENT, *RUNNING)]
        if key != own and key not in state.starts and all(uid in priorities for uid in started):
            companions.update(dict.fromkeys(started, started))
        else:
            for uid in started:
                priorities.pop(uid, None)
    return Suspects(priorities, companions, state.protected_until.keys())


def with_lesser_nominees(state: SchedulerState, entry: Entry, suspects: Suspects) -> Suspects:
    lesser = (
        uid
        for uid, other in state.by_state[State.NOMINATED].items()
        if other.pod.priority < entry.pod.priority and (other.group is None or other.group != entry.group)
    )
    return with_nominees(suspects, lesser)


def with_nominees(suspects: Suspects, uids: Iterable[str]) -> Suspects:
    return suspects._replace(priorities={**suspects.priorities, **dict.fromkeys(uids, _NOT_YET_RUNNING)})


def clearing_with(
    state: SchedulerState,
    pod: GpuPod,
    node: str,
    theirs: Sequence[str],
    suspects: Suspects,
    leaving: set[str],
) -> Clearing | None:
    """`theirs` are kube-scheduler's victims on the node, to which any more that the GPU needs are added."""
    going: dict[str, int] = {}
    for uid in theirs:
        if (entry := state.entries.get(uid)) is None or entry.state is State.LEAVING or uid in leaving:
            continue
        if uid in suspects.barred or entry.state in WITH_RESERVATION:  # a write of ours may be on its way
            return None
        if (entry.group or (suspects.terms and entry.pod.placement)) and uid not in suspects.priorities:
            return None
        going.update((each, state.entries[each].pod.priority) for each in suspects.companions.get(uid, [uid]))
    here = state.ledger.bookings_on(node)
    gone = {uid for uid in here if uid == pod.uid or uid in leaving or uid in going}
    if suspects.terms:
        return NodeSearch(
            suspects.terms, pod, node, suspects.priorities, suspects.companions, gone, going
        ).best()
    ours = clearing_on(
        state.ledger, pod.request or NO_GPU, node, suspects.priorities, gone, suspects.companions
    )
    if ours is None:
        return None
    going.update((uid, suspects.priorities[uid]) for uid in ours.victims)
    return Clearing(ours.placement, tuple(going), harm_of([*going.values()]))


def cheapest(
    state: SchedulerState,
    entry: Entry,
    rows: Iterable[int],
    suspects: Suspects,
    leaving: set[str],
    most_compared: int = MOST_COMPARED,
    useless: set[int] | None = None,
) -> Clearing | None:
    """The rows on which no victims would help are added to `useless`."""
    pod, grid, found = entry.pod, state.cluster.grid, []
    proposals = (entry.offer.proposals if entry.offer else None) or {}
    terms, is_at_its_limit = suspects.terms, False
    if terms:
        proposals = proposals if terms.ground == "priority" else {}
        is_at_its_limit = terms.may_borrow and bounds.narrowed(state, pod, may_borrow=True) is None
        if not (suspects.priorities or leaving or proposals):
            return None
        if is_at_its_limit and not _can_get_under_its_limit(state, pod, suspects, terms):
            return None
    is_unbeatable = _unbeatable(state, pod, suspects, leaving)
    for row in rows:
        node, clearing = grid.names[row], None
        here = state.ledger.bookings_on(node)
        if grid.served[row] and (
            is_at_its_limit or row in proposals or any(u in suspects.priorities or u in leaving for u in here)
        ):
            clearing = clearing_with(state, pod, node, proposals.get(row, ()), suspects, leaving)
        if clearing and state.has_host_room(pod, node, {*clearing.victims, *leaving.intersection(here)}):
            found.append(clearing)
            if not clearing.victims or len(found) == most_compared or is_unbeatable(clearing):
                break
        elif useless is not None:
            useless.add(row)
    return min(found, key=lambda clearing: clearing.harm, default=None)


def _unbeatable(
    state: SchedulerState, pod: GpuPod, suspects: Suspects, leaving: set[str]
) -> Callable[[Clearing], bool]:
    """One victim of the lowest priority, from the queue furthest over its due, where none comes for free."""
    terms, lowest = suspects.terms, min(suspects.priorities.values(), default=0)
    if terms is None or terms.ground != "guarantee" or terms.idle or leaving or lowest == _NOT_YET_RUNNING:
        return lambda _: False
    outlook, names = state.usage.now(), state.usage.membership.queues.keys() - {state.usage.queue_name(pod)}
    furthest = max((terms.overdrawn(name, outlook) for name in names), default=0)
    return lambda clearing: (
        len(clearing.victims) == 1
        and (
            suspects.priorities[victim := clearing.victims[0]] == lowest
            and terms.overdrawn(state.usage.queue_name(state.entries[victim].pod), outlook) == furthest
        )
    )


def _can_get_under_its_limit(state: SchedulerState, pod: GpuPod, suspects: Suspects, terms: Terms) -> bool:
    own = (uid for uid in suspects.priorities if state.usage.queue_of(state.entries[uid].pod) is terms.queue)
    return bounds.narrowed(state, pod, True, [*own, *terms.own_leaving]) is not None


def rows_to_search(state: SchedulerState, entry: Entry, rows: Array, suspects: Suspects) -> Array:
    """Only a sample may be compared, so the nodes of the queues furthest over their due come first,
    and of those the ones where a pod started last."""
    rows = alias_rows(state.cluster, (entry.pod.request or NO_GPU).constraints, rows)
    if (terms := suspects.terms) is None or entry.offer is None:
        return rows
    rows = own_offers.safe_to_clear(state, entry, entry.offer, rows)
    if terms.ground != "guarantee":
        return rows
    outlook, names = state.usage.now(), state.cluster.grid.names
    overdrawn = {name: terms.overdrawn(name, outlook) for name in state.usage.membership.queues}
    ranks: dict[str, tuple[float, float]] = {}
    for each in map(state.entries.__getitem__, suspects.priorities):
        rank = -overdrawn.get(state.usage.queue_name(each.pod), 0), -each.since
        ranks[each.pod.node] = min(ranks.get(each.pod.node, rank), rank)
    return np.array(sorted(rows.tolist(), key=lambda row: ranks.get(names[row], (0, 0))), rows.dtype)


def plan_for_one(
    state: SchedulerState, entry: Entry, rows: Array, suspects: Suspects, now: float
) -> Plan | None:
    rows = rows_to_search(state, entry, rows, suspects)
    clearing = cheapest(state, entry, rows.tolist(), suspects, state.leaving_at(now))
    return Plan({entry.pod.uid: clearing.placement}, clearing.victims, suspects.terms) if clearing else None


def is_clearing_for(state: SchedulerState, entry: Entry, now: float) -> bool:
    """Whether the room that is kept for the pod will be free once those that are leaving have gone."""
    uid, kept = entry.pod.uid, state.held_placement(entry.pod.uid)
    if kept is None or kept.node not in state.ledger.nodes:
        return False
    going = {
        uid,
        *(other for other in state.ledger.bookings_on(kept.node) if state.is_leaving_at(other, now)),
    }
    gpus = state.ledger.states_without(kept.node, going)
    if (
        (entry.group or state.has_queues)
        and not entry.victims
        and not state.has_host_room(entry.pod, kept.node, going)
    ):
        return False
    if state.has_queues and not bounds.is_within(state, entry.pod, kept, ending=state.leaving_at(now)):
        return False
    return fit_node(kept.node, gpus, entry.pod.request or NO_GPU) is not None
