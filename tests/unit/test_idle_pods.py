"""Idle pods give way, on the real scheduler."""

import pytest

from gpuslice.core.model import names
from tests.unit.teams import WHOLE, Teams

HOUR = 3600


@pytest.fixture
def teams(scheduler):
    scheduler.set_node("node", 2)
    teams = Teams(scheduler)
    teams.queue("lab", guarantee=2, idleAfter="2h")
    teams.queue("other")
    return teams


def test_an_idle_pod_is_warned_and_stays_until_another_waits(scheduler, teams):
    recent, notebook = teams.start("lab", 2, limits=WHOLE)
    teams.fall_idle(recent, HOUR)
    teams.fall_idle(notebook, 3 * HOUR)
    teams.work()
    assert scheduler.api.pods[notebook]["metadata"]["annotations"][names.REPORT_IDLE_AFTER] == "7200"
    assert (list(teams.news("GpuIdle")), scheduler.api.evicted) == ([notebook], [])
    heir, _ = teams.create("other", 2, limits=WHOLE)
    teams.work(30)
    assert teams.running() == {recent, heir}
    assert teams.news("EvictedIdle") == {
        notebook: f"evicted because it was idle, to free its GPU for the pod other/{heir} of the queue other"
    }


def test_its_replacement_does_not_reclaim_but_a_new_pod_does(scheduler, teams):
    busy, notebook = teams.start("lab", 2)
    teams.fall_idle(notebook, 3 * HOUR)
    teams.create("other")
    teams.work(30)
    assert scheduler.api.evicted == [notebook]
    assert names.REPLACES_IDLE in scheduler.api.pods[f"{notebook}+"]["metadata"]["annotations"]
    (fresh,) = teams.create("lab")
    teams.work()
    assert teams.running() == {busy, fresh}


def test_an_idle_pod_goes_before_a_borrower(scheduler, teams):
    teams.queue("late", guarantee=1)
    (notebook,) = teams.start("lab")
    teams.start("other")
    teams.fall_idle(notebook, 3 * HOUR)
    teams.create("late")
    teams.work()
    assert scheduler.api.evicted == [notebook]


def test_a_pod_that_wakes_while_it_is_being_checked_is_spared(scheduler, teams):
    _, notebook = teams.start("lab", 2)
    teams.fall_idle(notebook, 3 * HOUR)
    scheduler.api.seconds["try to evict", notebook] = 2
    teams.create("other")
    teams.work(1)
    assert ("try to evict", notebook) in scheduler.api.asked
    del scheduler.api.pods[notebook]["metadata"]["annotations"][names.IDLE]  # and our watch is behind
    scheduler.api.watch_lags = True
    teams.work(20)
    assert scheduler.api.evicted == []


def test_a_node_that_does_not_answer_leaves_its_pods_use_unknown(scheduler, teams):
    _, notebook = teams.start("lab", 2)
    teams.fall_idle(notebook, 3 * HOUR)
    scheduler.api.answers_idle_checks = False
    teams.create("other")
    teams.work(30)
    assert scheduler.api.evicted == []
    scheduler.api.answers_idle_checks = True
    scheduler.api.answer_idle_check(notebook)
    teams.work(45)
    assert scheduler.api.evicted == [notebook]


def test_a_group_is_idle_only_if_all_of_it_is(scheduler, teams):
    members = teams.create("lab", 2, wants={"group": "pair", "group-size": 2})
    teams.work()
    teams.fall_idle(members[0], 3 * HOUR)
    teams.create("other")
    teams.work()
    assert (teams.news("GpuIdle"), scheduler.api.evicted) == ({}, [])
    teams.fall_idle(members[1], 3 * HOUR)
    teams.work()
    assert sorted(scheduler.api.evicted) == members


@pytest.mark.parametrize(("idle", "waiter"), [({"wants": {"evictable": "false"}}, "other"), ({}, "lab")])
def test_opting_out_holds_and_replicas_do_not_evict_each_other(scheduler, teams, idle, waiter):
    for name in teams.start("lab", 2, **idle):
        teams.fall_idle(name, 3 * HOUR)
    teams.create(waiter)
    teams.work(20)
    assert scheduler.api.evicted == []


def test_a_replacement_of_higher_priority_does_not_take_the_room_that_was_made(scheduler, teams):
    busy, notebook = teams.start("lab", 2, priority=100)
    teams.fall_idle(notebook, 3 * HOUR)
    teams.victims_end = teams.replaced = False
    (heir,) = teams.create("queueless")
    teams.work(3)
    assert scheduler.api.evicted == [notebook]
    teams.create("lab", priority=100)  # as a ReplicaSet does, while the victim is still ending
    teams.work(3)
    teams.victims_end = True
    teams.work()
    assert teams.running() == {busy, heir}


def test_a_replica_that_was_already_waiting_does_not_take_the_room_back(scheduler, teams):
    busy, notebook = teams.start("lab", 2)
    teams.create("lab")
    teams.fall_idle(notebook, 3 * HOUR)
    (heir,) = teams.create("other")
    teams.work(30)
    assert (scheduler.api.evicted, teams.running()) == ([notebook], {busy, heir})
