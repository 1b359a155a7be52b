"""Choosing victims for all the pods that a group needs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from gpuslice.core.model.ledger import Placement
from gpuslice.core.scheduling import groups
from gpuslice.core.scheduling.apart import Apart
from gpuslice.core.scheduling.clearings import MOST_COMPARED, Plan, Suspects, cheapest, rows_to_search
from gpuslice.core.scheduling.lifecycle import State
from gpuslice.core.scheduling.pods import Entry
from gpuslice.core.scheduling.state import SchedulerState

_MOST_COMPARED_FOR_A_GROUP = 400  # for all its members together
_MOST_PLACED_AGAIN = 256  # members, in all tries to spare a victim


def plan_for_group(
    state: SchedulerState, members: Sequence[Entry], suspects: Suspects, now: float
) -> Plan | None:
    """A later member's victims may free enough for an earlier one, whose own are then spared."""
    plan, terms = _plan(state, members, suspects, now), suspects.terms
    if plan is None and terms and terms.ground == "guarantee" and suspects.companions:
        suspects = suspects._replace(terms=replace(terms, groups_first=True))
        plan = _plan(state, members, suspects, now)
    if plan is None:
        return None
    parties = dict.fromkeys(tuple(suspects.companions.get(uid, [uid])) for uid in plan.victims)
    dearest_first = sorted(parties, key=lambda party: -state.entries[party[0]].pod.priority)
    for party in dearest_first[: _MOST_PLACED_AGAIN // len(members) * (len(parties) > 1)]:
        rest = set(plan.victims) - set(party)
        priorities = {uid: suspects.priorities[uid] for uid in rest if uid in suspects.priorities}
        fewer = suspects._replace(priorities=priorities, barred=state.entries.keys() - rest)
        if len(rest) < len(plan.victims) and (other := _plan(state, members, fewer, now)):
            plan = other
    return plan


def _plan(state: SchedulerState, members: Sequence[Entry], suspects: Suspects, now: float) -> Plan | None:
    """Room for all of them, or no victims at all."""
    placements: dict[str, Placement] = {}
    victims: list[str] = []
    leaving, apart = state.leaving_at(now), Apart(state.cluster)
    useless: dict[object, set[int]] = {}  # by what a member needs
    most_compared = min(MOST_COMPARED, max(_MOST_COMPARED_FOR_A_GROUP // len(members), 1))
    # Where pods are leaving, a member may need no more victims, so those nodes are tried first.
    emptying = dict.fromkeys(
        state.cluster.rows(sorted({state.entries[uid].pod.node for uid in leaving})).tolist()
    )
    with state.trial(members):
        for member in members:
            pod = member.pod
            offered = apart.open_to(member, groups.offered_to(state, member))
            placement = groups.place_member(
                state, member, offered, not suspects.terms or suspects.terms.may_borrow
            )
            if placement is None:
                spent = useless.setdefault(groups.needs_of(member), set())
                rows = _rows_to_clear(state, member, emptying, spent, apart, suspects)
                if (
                    clearing := cheapest(state, member, rows, suspects, leaving, most_compared, spent)
                ) is None:
                    return None
                placement = clearing.placement
                victims += clearing.victims
                leaving.update(clearing.victims)
                state.suppose_gone(clearing.victims)
                for row in state.cluster.rows(_node_of(state, uid) for uid in clearing.victims).tolist():
                    emptying[row] = None
                    for rows_spent in useless.values():
                        rows_spent.discard(row)
            placements[pod.uid] = placement
            apart.note(member, placement.node)
            state.ledger.book(pod.uid, pod.booking_at(placement))
        for node in dict.fromkeys(placement.node for placement in placements.values()):
            victims += _nominees_with_our_cpu(state, node, suspects, leaving)
    return Plan(placements, tuple(victims), suspects.terms)


def _nominees_with_our_cpu(
    state: SchedulerState, node: str, suspects: Suspects, leaving: set[str]
) -> list[str]:
    """A plan counts on the CPU and memory that are kept for lesser pods, so those must give them up."""
    staying = {
        uid: booking.host for uid, booking in state.ledger.bookings_on(node).items() if uid not in leaving
    }
    if all(
        sum(host[kind] for host in staying.values()) <= whole
        for kind, whole in enumerate(state.ledger.host(node))
    ):
        return []
    return [uid for uid in staying if uid in suspects.priorities and state.state_of(uid) is State.NOMINATED]


def _node_of(state: SchedulerState, uid: str) -> str:
    booking = state.ledger.booking(uid)
    return booking.placement.node if booking else ""


def _rows_to_clear(
    state: SchedulerState,
    entry: Entry,
    first: Iterable[int],
    spent: set[int],
    apart: Apart,
    suspects: Suspects,
) -> Iterator[int]:
    if entry.offer is None:
        return
    offer = state.node_changes.still_good(entry.offer)
    rows = apart.open_to(entry, np.union1d(offer.rows, offer.proposed_rows))
    allowed = dict.fromkeys(rows_to_search(state, entry, rows, suspects).tolist())
    for row in chain(first, list(allowed)):
        if row in allowed and row not in spent:
            del allowed[row]
            yield row
