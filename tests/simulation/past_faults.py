"""Put each fault that the scheduler of release 0.1 had back in, and say how soon a history finds it."""

import argparse
import sys
import time

import pytest

from gpuslice.core.model import pods, records
from gpuslice.core.placement.no_fit import explain
from gpuslice.core.scheduling import decide, groups, observe, review, upkeep, waiting
from gpuslice.core.scheduling.lifecycle import State
from gpuslice.core.scheduling.state import SchedulerState
from tests.simulation.world import simulate


def around(patch, owner, name, wrapper):
    original = getattr(owner, name)
    patch.setattr(owner, name, lambda *arguments: wrapper(original, *arguments))


def _any_pod_leaves(state, node):
    return any(state.state_of(uid) is State.LEAVING for uid in state.ledger.bookings_on(node))


def a_stale_nomination_overwrites_a_bind(patch):
    """The nominations were copied before a look-up, and renewed from that copy after it."""
    copies = {}

    def copy_first(expire, state, now):
        look_ups = expire(state, now)
        nominees = [(e, state.held_placement(e.pod.uid)) for e in state.those(State.NOMINATED)]
        copies.update(((state, each.pod.uid), nominees) for each in look_ups)
        return look_ups

    def renew_afterwards(looked_up, state, result, now):
        for entry, placement in copies.pop((state, result.look_up.pod.uid), ()):
            is_sent = state.state_of(entry.pod.uid) is State.SENT and not entry.pod.node
            if is_sent and _any_pod_leaves(state, placement.node):
                placement = state.held_placement(entry.pod.uid)
                state.give_up(entry, now)
                state.nominate(entry, placement, (), now)
        return looked_up(state, result, now)

    around(patch, upkeep, "expire", copy_first)
    around(patch, upkeep, "looked_up", renew_afterwards)


def a_new_node_inherits_a_lost_nodes_offers(patch):
    def only_if_it_stays(doubt, state, node, stays, now):
        changes = state.node_changes
        with pytest.MonkeyPatch.context() as inner:
            inner.setattr(changes, "note", changes.note if stays else lambda _: None)
            doubt(state, node, stays, now)

    around(patch, observe, "_doubt_offers", only_if_it_stays)


def an_offer_outlives_a_cordon(patch):
    def only_if_it_leaves(doubt, state, node, stays, now):
        if not stays:
            doubt(state, node, stays, now)

    around(patch, observe, "_doubt_offers", only_if_it_leaves)


def an_unreadable_placement_counts_as_free(patch):
    patch.setattr(pods, "_may_hold_a_gpu", lambda _: False)


def a_long_queue_stops_searches(patch):
    """Pods that cannot preempt were never searched for, so they sorted first and used up a round's 10 ms."""

    def within_ten_milliseconds(make_room, state, now):
        lowest = waiting.clearings.lowest_priority(state)
        for entry in sorted(waiting._in_order(state), key=lambda each: each.tried_at):
            if time.monotonic() > now + 0.01:
                return []
            if (entry.pod.may_preempt and entry.pod.priority > lowest) or waiting.starving.starves(
                state, entry, now
            ):
                break
        return make_room(state, now)

    around(patch, waiting, "make_room", within_ten_milliseconds)


def a_groups_extra_pod_is_not_woken(patch):
    def wake_nobody(arrive, state, *arguments):
        before = dict(state.to_wake), state.room_appeared
        effects = arrive(state, *arguments)
        if not any(getattr(effect, "failure", None) for effect in effects):
            state.to_wake, state.room_appeared = before
        return effects

    around(patch, groups, "arrive", wake_nobody)


def a_pod_that_asks_for_no_gpus_has_victims_chosen(patch):
    def choose_anyway(victims_proposed, state, asked, now):
        if (pod := pods.gpu_pod(asked.manifest)) and pod.request and not pod.request.shares:
            proposals = {node: [v["UID"] for v in each["Pods"]] for node, each in asked.proposals.items()}
            review._clearings(state, decide.entry_as_asked(state, pod, now), proposals, now)
        return victims_proposed(state, asked, now)

    around(patch, review, "victims_proposed", choose_anyway)


def a_group_has_twenty_seconds_in_all(patch):
    patch.setattr(groups, "LONGEST_GATHERING_SECONDS", groups.GATHERING_SECONDS)


def a_stuck_neighbour_keeps_a_nomination(patch):
    def waits_for_anyone(state, entry, now):
        kept = state.held_placement(entry.pod.uid) if entry.victims else None
        return kept is not None and _any_pod_leaves(state, kept.node)

    patch.setattr(SchedulerState, "waits_for_victims", waits_for_anyone)


def a_group_starts_though_a_gpu_has_failed(patch):
    def unsound_too(can_start, state, uid, then):
        with pytest.MonkeyPatch.context() as inner:
            inner.setattr(state, "is_sound", lambda _: True)
            return can_start(state, uid, then)

    around(patch, groups, "_can_start", unsound_too)


def victims_go_for_a_pod_over_its_quota(patch):
    def whatever_the_quota(may_take_victims, state, entry, now):
        with pytest.MonkeyPatch.context() as inner:
            inner.setattr(state, "quota_obstacle", lambda _: "")
            return may_take_victims(state, entry, now)

    around(patch, review, "_may_take_victims", whatever_the_quota)


def a_pod_is_told_another_pods_reason(patch):
    def by_count(state, request, rows):
        key = records.encode(request), len(rows)
        return state.explanations.setdefault(key, explain(state.cluster, request, rows))

    patch.setattr(decide, "_explain", by_count)


PAST_FAULTS = {
    plant.__name__: plant
    for plant in (
        a_stale_nomination_overwrites_a_bind,
        a_new_node_inherits_a_lost_nodes_offers,
        an_offer_outlives_a_cordon,
        an_unreadable_placement_counts_as_free,
        a_long_queue_stops_searches,
        a_groups_extra_pod_is_not_woken,
        a_pod_that_asks_for_no_gpus_has_victims_chosen,
        a_group_has_twenty_seconds_in_all,
        a_stuck_neighbour_keeps_a_nomination,
        a_group_starts_though_a_gpu_has_failed,
        victims_go_for_a_pod_over_its_quota,
        a_pod_is_told_another_pods_reason,
    )
}


def first_violation(plant, seed, most_faults):
    """The first history that breaks only with the fault put in, or None; and how many faults struck."""
    struck = 0
    while struck < most_faults:
        with pytest.MonkeyPatch.context() as patch:
            plant(patch)
            outcome = simulate(seed)
        struck += outcome.faults.total()
        if outcome.violation and not simulate(seed).violation:
            return outcome, struck
        seed += 1
    return None, struck


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.simulation.past_faults", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PAST_FAULTS, default=PAST_FAULTS, metavar="NAME")
    parser.add_argument("--faults", type=int, default=100_000, help="after how many to give one up")
    parser.add_argument("--seed", type=int, default=0, help="the first")
    arguments, missed = parser.parse_args(), False
    for name in arguments.only:
        outcome, struck = first_violation(PAST_FAULTS[name], arguments.seed, arguments.faults)
        verdict = (
            f"seed {outcome.seed} breaks: {outcome.violation}".splitlines()[0] if outcome else "not found"
        )
        print(f"{name}, after {struck} faults: {verdict}", flush=True)
        missed |= outcome is None
    sys.exit(missed)
