"""kube-scheduler chooses victims of its own when CPU, memory or whole GPUs are short.

It may take them on one node, where the GPU will then fit too and no budget is broken, and the room is kept as
for our own. It knows nothing of groups, so where one preempts or is a victim, the evictions are ours.
They are ours too wherever there are queues.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

from gpuslice.core.admission._annotation_room import annotation_obstacle
from gpuslice.core.model.pods import NO_GPU, gpu_pod
from gpuslice.core.placement.choose import alias_rows
from gpuslice.core.placement.grid import Array
from gpuslice.core.placement.victims import Clearing
from gpuslice.core.scheduling import clearings, groups, preempt
from gpuslice.core.scheduling.decide import entry_as_asked
from gpuslice.core.scheduling.effects import CheckVictims, Effect, Reply, Review
from gpuslice.core.scheduling.events import VictimsChecked, VictimsProposed
from gpuslice.core.scheduling.lifecycle import UNDECIDED, Cause, State
from gpuslice.core.scheduling.offers import NO_ROWS
from gpuslice.core.scheduling.pods import Entry
from gpuslice.core.scheduling.queues import idle, turns
from gpuslice.core.scheduling.queues.suspects import circles
from gpuslice.core.scheduling.state import SchedulerState

_OUR_SEARCH_SECONDS = 2


def victims_proposed(state: SchedulerState, asked: VictimsProposed, now: float) -> list[Effect]:
    pod = gpu_pod(asked.manifest)
    if pod is None or (pod.request is not None and not pod.request.shares):
        return _allow(asked.call, asked.proposals)
    if pod.request is None or annotation_obstacle(asked.manifest, pod.request):
        return _allow(asked.call, {})
    entry = entry_as_asked(state, pod, now)
    lawful = {node: each for node, each in asked.proposals.items() if not each.get("NumPDBViolations")}
    proposals = {node: tuple(victim["UID"] for victim in each["Pods"] or ()) for node, each in lawful.items()}
    if not _may_take_victims(state, entry, now):
        return _allow(asked.call, {})
    if groups.must_gather(state, entry):
        _remember(state, entry, proposals, now)
        return _allow(asked.call, {})
    if _lets_our_search_go_first(state, entry, now):
        return _allow(asked.call, {})
    ranked = sorted(_clearings(state, entry, proposals, now), key=lambda clearing: clearing.harm)
    review = Review(
        asked.call,
        proposals,
        {node: each for node, each in lawful.items() if state.passes_through(pod, node)},
        tuple(clearing.placement.node for clearing in ranked[: preempt.MOST_SEARCHES]),
        state.node_changes.count,
    )
    return _check_the_best(state, entry, review, now)


def _allow(call: int, proposals: Mapping[str, object]) -> list[Effect]:
    return [Reply(call, {"NodeNameToMetaVictims": proposals})]


def _may_take_victims(state: SchedulerState, entry: Entry, now: float) -> bool:
    if entry.state not in UNDECIDED or state.waits_for_victims(entry, now) or entry.pod.terminating:
        return False
    if over_quota := bool(state.quota_obstacle(entry.pod)):
        state.move(entry, Cause.REFUSED_FOR_QUOTA, now)  # so that it is woken when the quota has room
    return not over_quota


def _lets_our_search_go_first(state: SchedulerState, entry: Entry, now: float) -> bool:
    """kube-scheduler knows only priorities, and idle pods and borrowers must go before those."""
    if not state.has_queues or entry.has_waited_for_our_search:
        return False
    if not turns.may_claim(state, entry) and not idle.giving_way(state, now):
        return False
    entry.has_waited_for_our_search, entry.wake_at = True, now + _OUR_SEARCH_SECONDS
    return True


def _remember(
    state: SchedulerState, entry: Entry, proposals: Mapping[str, tuple[str, ...]], now: float
) -> None:
    """For the search of its whole group. If no node passes its own filters, kube-scheduler asks only this."""
    was_filtered = entry.offer is not None and entry.offer.proposals is None
    offer = state.refuse_on(entry, _offered(state, entry) if was_filtered else NO_ROWS, now)
    offer.proposals = {
        row: proposals[state.cluster.grid.names[row]] for row in state.cluster.rows(proposals).tolist()
    }


def _offered(state: SchedulerState, entry: Entry) -> Array:
    return state.node_changes.still_good(entry.offer).offered if entry.offer else NO_ROWS


def _clearings(
    state: SchedulerState,
    entry: Entry,
    proposals: Mapping[str, tuple[str, ...]],
    now: float,
    among: Collection[str] | None = None,
) -> list[Clearing]:
    pod, cluster = entry.pod, state.cluster
    *_, suspects = circles(state, entry, now, among, idle_among=())
    leaving = state.leaving_at(now)
    rows = alias_rows(cluster, (pod.request or NO_GPU).constraints, cluster.rows(proposals))
    found = (
        clearings.clearing_with(state, pod, node, proposals[node], suspects, leaving)
        for node in (cluster.grid.names[row] for row in rows)
    )
    return [clearing for clearing in found if clearing]


def _check_the_best(state: SchedulerState, entry: Entry, review: Review, now: float) -> list[Effect]:
    for place, node in enumerate(review.nodes):
        for clearing in _clearings(state, entry, {node: review.proposals[node]}, now):
            victims = preempt.bound_among(state, clearing.victims)
            return [CheckVictims(entry.pod, victims, review=replace(review, nodes=review.nodes[place:]))]
    return _allow(review.call, review.passed_on)


def victims_checked(
    state: SchedulerState, result: VictimsChecked, review: Review, now: float
) -> list[Effect]:
    """The answers took time: our own preemption may have acted, and the pod or the node may have changed."""
    preempt.note_protected(state, result, now)
    if result.failure:
        return [Reply(review.call, failure=result.failure)]
    entry, node = state.entries.get(result.check.preemptor.uid), review.nodes[0]
    if entry is None or not _may_take_victims(state, entry, now) or groups.must_gather(state, entry):
        return _allow(review.call, {})
    checked = {victim.uid for victim in result.check.victims}
    if not result.protected and not state.has_changed(node, review.node_changes):
        for clearing in _clearings(state, entry, {node: review.proposals[node]}, now, checked):
            if all(victim.uid in checked for victim in preempt.bound_among(state, clearing.victims)):
                return _take(state, entry, clearing, review, now)
    return _check_the_best(state, entry, replace(review, nodes=review.nodes[1:]), now)


def _take(
    state: SchedulerState, entry: Entry, clearing: Clearing, review: Review, now: float
) -> list[Effect]:
    node, victims = clearing.placement.node, preempt.bound_among(state, clearing.victims)
    leaving = [uid for uid in review.proposals[node] if state.state_of(uid) is State.LEAVING]
    plan = clearings.Plan({entry.pod.uid: clearing.placement}, clearing.victims)
    if state.has_queues:
        *_, suspects = circles(state, entry, now, among=(), idle_among=())
        plan = plan._replace(terms=suspects.terms)
    if plan.terms or any(victim.node != node for victim in victims):
        if not entry.seen:  # kube-scheduler may be behind, and ask about a pod that has gone
            return _allow(review.call, {})
        effects = preempt.carry_out(state, entry.pod, plan, now) + _allow(review.call, {})
    else:
        preempt.nominate(state, plan, now)
        preempt.doom(state, victims, now + preempt.UNSEEN_EVICTION_SECONDS, now)
        uids = dict.fromkeys([*review.proposals[node], *(victim.uid for victim in victims)])
        effects = _allow(review.call, {node: {"Pods": [{"UID": uid} for uid in uids]}})
    entry.victims = tuple(dict.fromkeys([*entry.victims, *leaving]))
    return effects
