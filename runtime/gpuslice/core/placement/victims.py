"""Making room: which pods to evict for a more important one, and which cards to keep for one that starves."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import chain, groupby
from types import MappingProxyType
from typing import NamedTuple

from gpuslice.core.model.ledger import GpuState, Ledger, Placement, held_on
from gpuslice.core.model.manifest import Json
from gpuslice.core.model.quantity import FULL
from gpuslice.core.model.request import Request
from gpuslice.core.model.selectors import selects
from gpuslice.core.placement.fit import fit_node, hardest_first

_MOST_NODES_COMPARED = 50  # as kube-scheduler does, a large cluster settles for the best of a sample


class Clearing(NamedTuple):
    placement: Placement
    victims: tuple[str, ...]
    harm: tuple[float, ...]  # lower is better


def harm_of(priorities: Sequence[int]) -> tuple[float, int, int]:
    """The highest priority among the victims, their number, and their priorities' sum."""
    return max(priorities, default=float("-inf")), len(priorities), sum(priorities)


def cheapest_clearing(
    ledger: Ledger,
    request: Request,
    nodes: Iterable[str],
    evictable: Mapping[str, int],
    leaving: Collection[str],
) -> Clearing | None:
    """`evictable` gives the priority of each pod that may be a victim. Those `leaving` cost nothing."""
    found = []
    for node in nodes:
        if not any(uid in evictable or uid in leaving for uid in ledger.bookings_on(node)):
            continue
        if clearing := clearing_on(ledger, request, node, evictable, leaving):
            found.append(clearing)
            if not clearing.victims or len(found) == _MOST_NODES_COMPARED:
                break
    return min(found, key=lambda clearing: clearing.harm, default=None)


def clearing_on(
    ledger: Ledger,
    request: Request,
    node: str,
    evictable: Mapping[str, int],
    leaving: Collection[str],
    companions: Mapping[str, Sequence[str]] = MappingProxyType({}),
) -> Clearing | None:
    """A pod that has `companions`, among which it is itself, takes them all with it, on whatever node."""
    bookings = {uid: booking for uid, booking in ledger.bookings_on(node).items() if booking.placement.grants}
    gone = {uid for uid in bookings if uid in leaving}
    suspects = [uid for uid in bookings if uid in evictable and uid not in gone]

    def parties(uids: Iterable[str]) -> list[Sequence[str]]:
        return list({party[0]: party for party in (companions.get(uid, (uid,)) for uid in uids)}.values())

    def placement_without(uids: Iterable[str]) -> Placement | None:
        taken = {party[0] for party in parties(uids)}
        going = (uid for uid in suspects if companions.get(uid, (uid,))[0] in taken)
        option = fit_node(node, ledger.states_without(node, {*gone, *going}), request)
        return option.placement if option else None

    if placement_without(suspects) is None:
        return None

    def size(uid: str) -> tuple[int, int]:
        placement = bookings[uid].placement
        milligpu, memory = zip(*(held_on(uuid, placement.grants) for uuid in placement.uuids), strict=True)
        return sum(memory), sum(milligpu)

    def spared(victims: list[str]) -> list[str]:
        """Only the lowest priorities that will do; then without each that is not needed, highest first,
        then members of the largest groups, then the smallest."""
        victims = sorted(
            victims,
            key=lambda uid: (evictable[uid], len(companions.get(uid, "")), [-part for part in size(uid)]),
        )
        needed: list[str] = []
        for _, equals in groupby(victims, key=evictable.__getitem__):
            if placement_without(needed):
                break
            needed += equals
        for uid in needed[::-1]:
            if placement_without(other for other in needed if other != uid):
                needed.remove(uid)
        return needed

    def harm(victims: Sequence[str]) -> tuple[float, int, int]:
        return harm_of([evictable[uid] for party in parties(victims) for uid in party])

    # Sparing pods across the whole node may settle on a crowded GPU, so the least crowded are also tried
    # alone.
    tenants = [
        [uid for uid in suspects if state.gpu.uuid in bookings[uid].placement.uuids]
        for state in ledger.nodes[node]
    ]
    count = hardest_first(request)[0][1].gpus
    trials = tenants if count == 1 else [[*dict.fromkeys(chain(*sorted(tenants, key=harm)[:count]))]]
    victims = min((spared(trial) for trial in (*trials, suspects) if placement_without(trial)), key=harm)
    placement = placement_without(victims)
    return Clearing(placement, tuple(chain(*parties(victims))), harm(victims)) if placement else None


def protected_by_budgets(victims: Sequence[Json], budgets: Sequence[Json]) -> set[str]:
    """The UIDs of victims that the eviction API would refuse once those before them had gone."""
    spent: Counter[int] = Counter()
    protected = set()
    for pod in victims:
        metadata = pod["metadata"]
        covering = [
            index
            for index, budget in enumerate(budgets)
            if budget["metadata"]["namespace"] == metadata["namespace"]
            and selects(budget["spec"].get("selector"), metadata.get("labels") or {})
        ]
        if pod["status"].get("phase") == "Pending":  # the API lets these go whatever the budget
            continue
        spent.update(covering)
        if len(covering) > 1 or any(
            spent[i] > budgets[i].get("status", {}).get("disruptionsAllowed", 0) for i in covering
        ):
            protected.add(metadata["uid"])
    return protected


def cards_to_keep(
    ledger: Ledger, request: Request, nodes: Iterable[str], is_whole: Callable[[str], bool]
) -> Placement | None:
    """Where a pod of whole GPUs would soonest fit if no new share came. Cards that are held whole do not
    count, and nor do those of a closed node."""
    best: tuple[float, Placement] | None = None
    for node in nodes:
        bookings = ledger.bookings_on(node)
        shares = {uid for uid, booking in bookings.items() if not booking.fault and not is_whole(uid)}
        loads = {state.gpu.uuid: _load(state) for state in ledger.nodes[node]}
        if option := fit_node(node, ledger.states_without(node, shares), request, list(loads.values())):
            load = sum(loads[uuid] for uuid in option.placement.uuids)
            if best is None or load < best[0]:
                best = load, option.placement
    return best[1] if best else None


def _load(state: GpuState) -> float:
    return (len(state.tenants) + 1 - state.free_milligpu / FULL) / 100
