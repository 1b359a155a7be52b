"""Keeping GPUs for a pod or a group that small shares would otherwise pass for ever. Nobody is evicted."""

from collections.abc import Iterator, Sequence

from gpuslice.core.model.ledger import Placement
from gpuslice.core.model.pods import NO_GPU
from gpuslice.core.placement.choose import alias_rows
from gpuslice.core.placement.victims import cards_to_keep
from gpuslice.core.scheduling import groups
from gpuslice.core.scheduling.apart import Apart
from gpuslice.core.scheduling.lifecycle import ON_A_NODE, State
from gpuslice.core.scheduling.pods import Entry
from gpuslice.core.scheduling.queues import bounds
from gpuslice.core.scheduling.state import SchedulerState

_MOST_COMPARED_FOR_A_GROUP = 2000  # nodes, for all its members together


def starves(state: SchedulerState, entry: Entry, now: float) -> bool:
    if entry.offer is None or now - entry.offer.since < state.reserve_after:
        return False
    return groups.must_gather(state, entry) or all(s.whole for s in (entry.pod.request or NO_GPU).shares)


def keep_gpus(state: SchedulerState, together: Sequence[Entry], is_starving: bool, now: float) -> None:
    """For all of them, or for none. What was kept for them before is given up."""
    before = {entry.pod.uid: state.held_placement(entry.pod.uid) for entry in together}
    with state.trial(together):
        kept = _gpus_for(state, together) if is_starving else {}
    for entry in together:
        old, new = before[entry.pod.uid], kept.get(entry.pod.uid)
        if new is not None:
            state.nominate(entry, new, (), now)
        elif old is not None:
            state.give_up(entry, now)
        if new != old:
            state.room_appeared = True
            if len(together) == 1 or None in (old, new):
                state.wake(entry)  # so that its status says what it now waits for


def _gpus_for(state: SchedulerState, together: Sequence[Entry]) -> dict[str, Placement]:
    is_group = len(together) > 1

    def stays(uid: str) -> bool:
        """A GPU that is held whole comes free in one piece, which does for one pod but not for a group."""
        booking = state.ledger.booking(uid)
        is_whole = booking is not None and any(grant.whole for grant in booking.placement.grants)
        return state.state_of(uid) not in (State.RESERVED, State.SENT, *ON_A_NODE) or (
            is_whole and not is_group
        )

    kept: dict[str, Placement] = {}
    apart = Apart(state.cluster)
    spent: dict[object, set[str]] = {}  # by what a member needs, the nodes that have no more to keep
    for entry in together:
        pod, request = entry.pod, entry.pod.request or NO_GPU
        offered = apart.open_to(entry, groups.offered_to(state, entry))
        placement = groups.place_member(state, entry, offered) if is_group else None
        if placement is None:
            nodes = _candidates(
                state, entry, spent.setdefault(groups.needs_of(entry), set()), len(together), apart
            )
            for sample in nodes:
                if placement := cards_to_keep(state.ledger, request, sample, stays):
                    break
                spent[groups.needs_of(entry)].update(sample)
        if placement is None or not bounds.is_within(state, pod, placement):
            return {}
        kept[pod.uid] = placement
        apart.note(entry, placement.node)
        state.ledger.book(pod.uid, pod.booking_at(placement))
    return kept


def _candidates(
    state: SchedulerState, entry: Entry, spent: set[str], count: int, apart: Apart
) -> Iterator[list[str]]:
    """In samples, the least used nodes first."""
    if entry.offer is None:
        return
    grid, offer = state.cluster.grid, state.node_changes.still_good(entry.offer)
    rows = offer.rows if count == 1 else apart.open_to(entry, offer.rows_so_far)
    rows = alias_rows(state.cluster, (entry.pod.request or NO_GPU).constraints, rows[grid.served[rows]])
    size, sample = len(rows) if count == 1 else max(_MOST_COMPARED_FOR_A_GROUP // count, 1), []
    for row in rows[(-grid.free_gpus[rows]).argsort(kind="stable")].tolist():
        node = grid.names[row]
        if node not in spent and state.has_host_room(entry.pod, node, _with_gpus_on(state, node)):
            sample.append(node)
        if len(sample) == size:
            yield sample
            sample = []
    yield sample


def _with_gpus_on(state: SchedulerState, node: str) -> set[str]:
    return {uid for uid in state.ledger.bookings_on(node) if state.entries[uid].pod.placement}
