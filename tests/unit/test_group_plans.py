"""A group's plan holds once it is carried out, costs no more than it must, and keeps nobody out in vain."""

import asyncio
import time
from unittest import mock

import pytest

from gpuslice.core.model import names
from gpuslice.core.scheduling import decide, groups
from gpuslice.core.scheduling.lifecycle import ImpossibleTransition
from gpuslice.scheduler.eviction import Preemptor
from tests.unit.scheduling import RESERVE_AFTER_SECONDS, stored_pod
from tests.unit.test_group_room import WHOLE, end_the_victims, fill, of_group, run_a_group, start, submit

HOSTNAME = "kubernetes.io/hostname"


def propose(scheduler, name, **victims):
    proposals = {node: {"Pods": [{"UID": uid}]} for node, uid in victims.items()}
    review = Preemptor(scheduler.api, scheduler.books).review(scheduler.api.pods[name], proposals)
    return scheduler.finish(review)["NodeNameToMetaVictims"]


def avoiding(app):
    term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": app}}}
    rules = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    return {"labels": {"app": "job"}, "affinity": rules}


def with_a_host_port():
    resources = {"limits": {names.MILLIGPU: 1000}}
    return {"containers": [{"name": "main", "resources": resources, "ports": [{"hostPort": 29500}]}]}


def two_victims_on_one_node(scheduler, priority_on_two):
    scheduler.set_node("one", 2), fill(scheduler, two=priority_on_two)
    scheduler.run("left", "one", priority=1), scheduler.run("right", "one", gpu=1, priority=1)


@pytest.mark.parametrize("rule", [avoiding("job"), with_a_host_port()], ids=["anti-affinity", "host port"])
class TestMembersThatCannotShareANode:
    def test_they_evict_on_a_node_each(self, scheduler, rule):
        two_victims_on_one_node(scheduler, 2)
        submit(scheduler, priority=10, **rule)
        scheduler.pass_time(1)
        assert len(scheduler.api.evicted) == 2
        assert "on-two" in scheduler.api.evicted

    def test_they_evict_nobody_if_there_are_too_few_nodes(self, scheduler, rule):
        two_victims_on_one_node(scheduler, 99)
        submit(scheduler, priority=10, **rule)
        scheduler.pass_time(RESERVE_AFTER_SECONDS + 20)
        assert not scheduler.api.evicted

    def test_they_say_why_they_wait(self, scheduler, rule):
        scheduler.set_node("one", 2)
        submit(scheduler, **rule)
        assert "room for only 1 of its 2 pods; the next needs a node of its own" in scheduler.refusal("a")


def test_members_that_avoid_other_pods_still_share_a_node(scheduler):
    scheduler.set_node("one", 2)
    submit(scheduler, **avoiding("web"))
    assert start(scheduler)


def test_a_group_that_evicts_and_never_starts_does_so_ever_more_rarely(scheduler):
    two_victims_on_one_node(scheduler, 99)
    submit(scheduler, priority=10)
    for _ in range(120):
        scheduler.pass_time(5)
        if ending := [name for name in ("left", "right") if scheduler.books.is_leaving(name)]:
            for name in ending:
                scheduler.api.remove(name)
            assert scheduler.filter("a") == ["one"]
            assert not scheduler.filter("b", "two")  # by a rule that we cannot see
            two_victims_on_one_node(scheduler, 99)
        scheduler.filter("a"), scheduler.filter("b")
    assert 4 <= len(scheduler.api.evicted) <= 8


def test_gpus_kept_for_a_lesser_group_do_not_stop_kube_schedulers_preemption(scheduler):
    scheduler.set_node("one"), scheduler.set_node("two")
    scheduler.create("a", limits=WHOLE, **of_group("job", 2)), scheduler.filter("a")
    scheduler.run("on-one", "one", limits=WHOLE), scheduler.run("on-two", "two", limits=WHOLE)
    scheduler.create("b", limits=WHOLE, **of_group("job", 2)), scheduler.filter("b")
    scheduler.pass_time(RESERVE_AFTER_SECONDS + 10)
    assert set(scheduler.books.holds) == {"a", "b"}
    scheduler.create("urgent", limits=WHOLE, priority=10)

    assert propose(scheduler, "urgent", one="on-one") == {"one": {"Pods": [{"UID": "on-one"}]}}

    scheduler.api.remove("on-one")
    assert scheduler.filter("urgent", "one")


@pytest.mark.parametrize("cause", ["CPU", "a rule that we cannot see"])
def test_gpus_are_kept_elsewhere_once_a_node_is_of_no_use(scheduler, cause):
    for node, milligpu in ("one", 300), ("two", 300), ("three", 400):
        scheduler.set_node(node, cpu="8"), scheduler.run(f"on-{node}", node, milligpu)
    submit(scheduler, limits={names.MILLIGPU: 800, "cpu": "4"})
    scheduler.pass_time(RESERVE_AFTER_SECONDS + 10)
    if cause == "CPU":
        scheduler.run("web", "two", limits={"cpu": "6"})
    scheduler.api.remove("on-one"), scheduler.api.remove("on-two")
    scheduler.filter("a", "one", "three"), scheduler.filter("b", "one", "three")

    scheduler.pass_time(40)

    assert {scheduler.books.held_placement(name).node for name in "ab"} == {"one", "three"}


def test_a_pod_whose_placement_is_being_written_is_no_victim(scheduler):
    scheduler.set_node("one")
    scheduler.api.unanswered["patch", "stray"] = 1
    scheduler.api.pods["stray"] = stored_pod("stray", limits=WHOLE)
    scheduler.api.pods["stray"]["spec"]["nodeName"] = "one"
    scheduler.api.show("stray"), scheduler.pass_time(1)
    scheduler.create("urgent", limits=WHOLE, priority=10)

    assert not propose(scheduler, "urgent", one="stray")
    scheduler.pass_time(12)
    assert propose(scheduler, "urgent", one="stray")


def test_an_impossible_transition_in_an_answer_ends_the_scheduler(scheduler):
    scheduler.set_node("one"), scheduler.create("pod")
    with (
        mock.patch.object(decide, "reserve", side_effect=ImpossibleTransition),
        pytest.raises(ImpossibleTransition),
    ):
        scheduler.filter("pod")
    with pytest.raises(AssertionError):
        scheduler.pass_time(1)


def test_a_group_gets_past_a_proposed_victim_that_a_budget_protects(scheduler):
    for node, priority in ("one", 1), ("two", 1), ("three", 2):
        scheduler.set_node(node), scheduler.run(f"on-{node}", node, limits=WHOLE, priority=priority)
    scheduler.api.protected.add("on-two")
    submit(scheduler, ask=False, limits=WHOLE, priority=10)
    for member in "ab":
        propose(scheduler, member, one="on-one", two="on-two", three="on-three")
    scheduler.pass_time(1)
    assert sorted(scheduler.api.evicted) == ["on-one", "on-three"]


def test_a_group_takes_the_cpu_that_is_kept_for_a_lesser_pod(scheduler):
    scheduler.set_node("one", 3, cpu="8")
    scheduler.run("server", "one", 100, priority=99)
    scheduler.run("left", "one", gpu=1, priority=1), scheduler.run("right", "one", gpu=2, priority=1)
    scheduler.create("starving", limits={**WHOLE, "cpu": "6"}), scheduler.filter("starving")
    scheduler.pass_time(RESERVE_AFTER_SECONDS + 10)
    assert scheduler.books.held_placement("starving").uuids == {"GPU-one-0"}
    submit(scheduler, limits={names.MILLIGPU: 1000, "cpu": "3"}, priority=10)
    scheduler.pass_time(12)

    end_the_victims(scheduler)

    assert start(scheduler)


def test_a_victim_is_spared_if_a_later_one_frees_enough(scheduler):
    run_a_group(scheduler), fill(scheduler, three=1)
    submit(scheduler, priority=10)
    scheduler.pass_time(1)
    assert sorted(scheduler.api.evicted) == ["x", "y"]


def half_a_group_gathers(scheduler):
    for name, node in ("x", "one"), ("y", "two"):
        scheduler.set_node(node), scheduler.run(name, node, priority=1, **of_group("old", 4))
    scheduler.set_node("three", 2)
    for name in "ab":
        scheduler.create(name, priority=1, **of_group("old", 4)), scheduler.filter(name)
    scheduler.schedule("a")


def test_a_group_that_gathers_is_evicted_only_once_it_is_whole(scheduler):
    half_a_group_gathers(scheduler)
    scheduler.create("urgent", priority=10), scheduler.filter("urgent")
    scheduler.pass_time(1)
    scheduler.schedule("b"), scheduler.pass_time(10)
    assert sorted(scheduler.api.evicted) == ["a", "b", "x", "y"]


def test_replacements_do_not_start_if_the_rest_ends_while_they_gather(scheduler):
    half_a_group_gathers(scheduler)
    scheduler.api.remove("x")
    scheduler.schedule("b"), scheduler.pass_time(1)
    assert not scheduler.bound()


def test_wakes_that_fail_are_repeated_after_a_pause(scheduler):
    scheduler.set_node("one")
    scheduler.api.unanswered["patch", "a"] = 1000
    submit(scheduler, milligpu=100)
    assert list(scheduler.extender.groups.to_wake) == ["a"]
    scheduler.pass_time(10)
    assert 5 <= 1000 - scheduler.api.unanswered["patch", "a"] <= 11


@pytest.mark.parametrize(("limits", "most"), [(WHOLE, 39), ({names.MILLIGPU: 100, "cpu": "3"}, 26)])
def test_a_large_group_that_cannot_fit_is_refused_without_being_placed(scheduler, limits, most):
    for number in range(13):
        scheduler.set_node(f"node-{number}", 3, cpu="8")
    members = [f"member-{number}" for number in range(40)]
    with mock.patch.object(groups, "place_member", wraps=groups.place_member) as placings:
        submit(scheduler, members, limits=limits)
        assert f"room for no more than {most} of its 40 pods" in scheduler.refusal(members[0])
    assert not placings.called

    scheduler.set_node("large", 4, cpu="42")
    for member in members:
        scheduler.filter(member)
    assert scheduler.within(1, lambda: len(scheduler.books.holds) == 40)


def test_a_plan_that_took_longer_than_the_lease_is_still_carried_out(scheduler, monkeypatch):
    fill(scheduler, one=1, two=1)
    used, place_member = [0], groups.place_member

    def slowly(*arguments):
        used[0] += 11
        scheduler.leading = False
        scheduler.start(renewal())
        return place_member(*arguments)

    async def renewal():
        await asyncio.sleep(0.5)
        scheduler.leading = True

    submit(scheduler, priority=10)
    monkeypatch.setattr(time, "process_time", lambda: used[0])
    monkeypatch.setattr(groups, "place_member", slowly)
    scheduler.pass_time(8)
    assert sorted(scheduler.api.evicted) == ["on-one", "on-two"]
