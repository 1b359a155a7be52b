"""What GpuQueues promise, on the real scheduler. Several cases are bugs that other systems have had."""

import time

import pytest

from gpuslice.core.model import names
from gpuslice.core.model.resize_request import answer_to_wish
from gpuslice.core.scheduling.queues.turns import HALF_LIFE_SECONDS, decayed
from tests.unit.teams import WHOLE, Teams

SHAPES = [
    {},
    {"limits": WHOLE},
    {"limits": {names.MEMORY: "16Gi"}},
    {"milligpu": 1, "wants": {"exclusion": "a"}},
]
OPTED_OUT = {"evictable": "false"}


@pytest.fixture
def teams(scheduler):
    return Teams(scheduler)


def group(name, size):
    return {"group": name, "group-size": size}


@pytest.mark.parametrize("claim", SHAPES[:3])
@pytest.mark.parametrize("hoard", SHAPES[:3])
def test_a_queue_gets_its_guarantee_back_and_then_evictions_stop(scheduler, teams, hoard, claim):
    scheduler.set_node("node", 4)
    teams.queue("hog", guarantee=1)
    teams.queue("late", guarantee=2)
    teams.start("hog", 4, **hoard)
    heirs = teams.create("late", 3, **claim)
    teams.work(40)
    assert teams.counts() == {"hog": 2, "late": 2}
    assert len(scheduler.api.evicted) == 2
    assert sorted(teams.news("Reclaimed").values()) == [
        "evicted because its queue had borrowed its GPU, "
        f"to make room for the pod late/{heir} of the queue late"
        for heir in heirs[:2]
    ]
    assert [scheduler.api.queues["hog"]["status"][key] for key in ("used", "borrowed", "waiting")] == [
        2,
        1,
        2,
    ]


def test_small_pods_that_close_every_gpu_with_tags_are_charged_for_them(scheduler, teams):
    scheduler.set_node("node", 4)
    teams.queue("hog", limit=3)
    teams.queue("late", guarantee=2)
    for tag in "abcd":
        teams.create("hog", name=tag, limits={names.MEMORY: "128Mi"}, wants={"exclusion": tag})
    teams.work()
    assert "has 0 left of its limit of 3 [queue_limit]" in teams.messages["d"]
    teams.start("hog", limits={names.MEMORY: "128Mi"}, wants={"exclusion": "a"})  # that GPU is paid for
    teams.create("late", 2)
    teams.work()
    assert teams.counts() == {"hog": 3, "late": 2}
    assert scheduler.api.evicted in (["b"], ["c"])


@pytest.mark.parametrize(
    ("limits", "count"),
    [
        ({names.MILLIGPU: 500}, 4),
        ({names.MEMORY: "8Gi"}, 4),
        ({names.MILLIGPU: 100, names.MEMORY: "12Gi"}, 2),
        ({names.MEMORY: "16Gi", names.GPUS: 2}, 2),
        ({names.MILLIGPU: 333}, 6),
        ({names.WHOLE_GPU: 2}, 1),
    ],
)
def test_a_limit_counts_the_larger_of_time_and_memory_on_every_gpu(scheduler, teams, limits, count):
    scheduler.set_node("node", 8)
    teams.queue("team", limit=2)
    teams.create("team", 8, limits=limits)
    teams.work()
    assert teams.counts() == {"team": count}


def test_a_pod_that_straddles_its_guarantee_is_not_evicted(scheduler, teams):
    scheduler.set_node("node", 4)
    teams.queue("big", guarantee=3)
    teams.queue("small", guarantee=1)
    teams.start("big", limits={names.WHOLE_GPU: 4})
    teams.create("small")
    teams.work(20)
    assert scheduler.api.evicted == []


def test_the_set_of_victims_is_judged_as_a_whole(scheduler, teams):
    scheduler.set_node("node", 1)
    teams.queue("hog", guarantee=0.5)
    teams.queue("late", guarantee=1)
    teams.start("hog", 2, 500)
    teams.create("late")
    teams.work(20)
    assert scheduler.api.evicted == []
    assert scheduler.api.queues["late"]["status"]["conditions"][0]["message"] == (
        "the queues' guarantees add up to 1.5 GPUs, and 1 are in service; lower them by 0.5, or add GPUs"
    )


def test_nobody_is_evicted_unless_one_gpu_then_has_room(scheduler, teams):
    scheduler.set_node("node", 2)
    teams.queue("hog")
    teams.queue("late", guarantee=1)
    teams.start("queueless", 2, 400, wants={"anti-affinity": "apart"})
    teams.start("hog", 2, 600)
    teams.create("late", priority=0)
    teams.work(20)
    assert scheduler.api.evicted == []


def test_victims_are_the_fewest_and_then_those_furthest_over_their_due(scheduler, teams):
    scheduler.set_node("node", 6)
    teams.queue("crumbs")
    teams.queue("heavy", weight=4)
    teams.queue("light")
    teams.queue("late", guarantee=1)
    teams.start("heavy", 3)
    (light,) = teams.start("light")
    teams.start("crumbs", 8, 250)
    teams.create("late")
    teams.work()
    assert scheduler.api.evicted == [light]


def test_room_stays_kept_until_the_last_victim_has_gone(scheduler, teams):
    scheduler.set_node("node", 1)
    teams.queue("hog")
    teams.queue("late", guarantee=1)
    first, second = teams.start("hog", 2, 500)
    teams.victims_end = False
    teams.create("hog", 3, 100)
    (heir,) = teams.create("late")
    teams.work(2)
    scheduler.api.remove(first)
    teams.work(20)
    assert teams.running() == set()
    scheduler.api.remove(second)
    teams.work(1)
    assert teams.running() == {heir}


def test_borrowers_are_evicted_for_the_cpu_that_a_guaranteed_pod_needs(scheduler, teams):
    scheduler.set_node("node", 4, cpu="8")
    teams.queue("hog")
    teams.queue("late", guarantee=1)
    teams.start("hog", 2, limits={names.MILLIGPU: 100, "cpu": "4"})
    teams.create("late", limits={names.MILLIGPU: 100, "cpu": "3"})
    teams.work(20)
    assert teams.counts() == {"hog": 1, "late": 1}
    assert len(scheduler.api.evicted) == 1


def test_room_is_taken_back_only_where_the_pod_may_run(scheduler, teams):
    scheduler.set_node("tainted", taints=[{"key": "mine", "effect": "NoSchedule"}])
    scheduler.set_node("west", labels={"zone": "west"})
    scheduler.set_node("east", labels={"zone": "east"})
    teams.queue("hog")
    teams.queue("late", guarantee=3)
    teams.start("hog", 3, limits=WHOLE, tolerations=[{"operator": "Exists"}])
    teams.create("late", 3, limits=WHOLE, nodeSelector={"zone": "east"})
    teams.work(20)
    assert teams.counts() == {"hog": 2, "late": 1}
    assert len(scheduler.api.evicted) == 1


def test_nobody_is_evicted_on_a_node_that_only_kube_scheduler_can_judge(scheduler, teams):
    scheduler.set_node("node")
    teams.queue("hog")
    teams.queue("late", guarantee=1)
    teams.start("hog", limits=WHOLE)
    rule = [{"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "absent"}}}]
    teams.create(
        "late",
        limits=WHOLE,
        affinity={"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": rule}},
    )
    teams.work(20)
    assert scheduler.api.evicted == []


def test_a_disruption_budget_turns_the_search_to_another_borrower(scheduler, teams):
    scheduler.set_node("node", 3)
    teams.queue("hog")
    teams.queue("late", guarantee=1)
    free, *protected = teams.start("hog", 3)
    scheduler.api.protected.update(protected)
    teams.create("late")
    teams.work()
    assert scheduler.api.evicted == [free]


@pytest.mark.parametrize("shape", SHAPES[:2])
def test_groups_reclaim_and_are_reclaimed_whole(scheduler, teams, shape):
    for node in ("one", "two"):
        scheduler.set_node(node, 2)
    teams.queue("hog", guarantee=1)
    teams.queue("late", guarantee=3)
    teams.create("hog", 2, name="pair", wants=group("pair", 2), **shape)
    teams.work()
    teams.start("hog", 2, **shape)
    teams.create("late", 3, wants=group("trio", 3), **shape)
    teams.work(30)
    assert teams.counts() == {"hog": 1, "late": 3}
    assert sum(name.startswith("pair") for name in scheduler.api.evicted) == 2


def test_a_group_beyond_its_guarantee_evicts_nobody(scheduler, teams):
    scheduler.set_node("node", 4)
    teams.queue("hog")
    teams.queue("late", guarantee=2)
    teams.start("hog", 4)
    teams.create("late", 3, wants=group("trio", 3))
    teams.work(20)
    assert scheduler.api.evicted == []


def test_a_group_over_its_limit_does_not_start_in_part(scheduler, teams):
    scheduler.set_node("node", 4)
    teams.queue("team", limit=2)
    first, *_ = teams.create("team", 3, wants=group("trio", 3))
    teams.work()
    assert teams.running() == set()
    assert "[queue_limit]" in teams.messages[first]


@pytest.mark.parametrize("shape", SHAPES[:2])
@pytest.mark.parametrize(
    ("weights", "counts"),
    [
        ((3, 1), (6, 2)),
        ((1_000_000, 1_000_000), (4, 4)),
        ((0, 1), (0, 8)),
        ((0, 0), (4, 4)),
        ((0.5, 1.5), (2, 6)),
    ],
)
def test_what_is_spare_goes_by_weight(scheduler, teams, weights, counts, shape):
    scheduler.set_node("node", 8)
    teams.queue("first", weight=weights[0])
    teams.queue("second", weight=weights[1])
    (blocker,) = teams.start("queueless", limits={names.WHOLE_GPU: 8})
    teams.create("first", 8, **shape)
    teams.create("second", 8, **shape)
    teams.work(2)
    scheduler.api.remove(blocker)
    teams.work(20)
    assert tuple(teams.counts().get(name, 0) for name in ("first", "second")) == counts
    assert scheduler.api.evicted == []


@pytest.mark.parametrize(("weeks_ago", "count"), [(0, 1), (1, 2), (52, 3)])
def test_last_weeks_hog_goes_last_even_under_a_new_leader(scheduler, teams, weeks_ago, count):
    scheduler.set_node("node", 6)
    status = {"recentlyBorrowed": 4.2, "recentlyBorrowedAt": int(time.time()) - weeks_ago * HALF_LIFE_SECONDS}
    teams.queue("hog", status)
    teams.queue("modest")
    (blocker,) = teams.start("queueless", limits={names.WHOLE_GPU: 6})
    teams.create("hog", 6)
    teams.create("modest", 6)
    teams.work(2)
    scheduler.api.remove(blocker)
    teams.work()
    assert teams.counts() == {"hog": count, "modest": 6 - count}


def test_the_smallest_use_adds_up():
    average = 0.0
    for _ in range(HALF_LIFE_SECONDS // 10):
        average = decayed(average, 1, 10)
    assert average == pytest.approx(0.5)


def test_priority_orders_a_queue_and_takes_nothing_from_another(scheduler, teams):
    scheduler.set_node("node", 3)
    teams.queue("meek", guarantee=1)
    teams.queue("loud")
    teams.start("meek", 2, priority=0)
    (own,) = teams.start("loud", priority=1)
    teams.create("loud", 3, priority=1000)
    teams.work(20)
    assert scheduler.api.evicted == [own]
    assert teams.counts() == {"meek": 2, "loud": 1}


def test_priority_makes_room_under_the_queues_own_limit(scheduler, teams):
    for node in ("one", "two", "three"):
        scheduler.set_node(node, 1, labels={"name": node})
    teams.queue("team", limit=1)
    (low,) = teams.start("team", priority=1, nodeSelector={"name": "one"})
    (high,) = teams.create("team", priority=2, nodeSelector={"name": "three"})
    teams.work(20)
    assert (scheduler.api.evicted, teams.running()) == ([low], {high})


def test_a_pod_in_no_queue_is_never_reclaimed_and_cannot_take_a_guarantee(scheduler, teams):
    scheduler.set_node("node", 3)
    teams.queue("team", guarantee=1)
    teams.queue("late", guarantee=2)
    teams.start("team", 2)
    teams.start("queueless")
    teams.create("queueless", 2, priority=1000, name="urgent")
    teams.work(20)
    assert teams.counts() == {"team": 1, "queueless": 2}
    before = list(scheduler.api.evicted)
    teams.create("late")
    teams.work(20)
    assert scheduler.api.evicted == before


def test_kube_scheduler_may_not_take_a_guarantee_for_a_priority(scheduler, teams):
    scheduler.set_node("node")
    teams.queue("meek", guarantee=1)
    (meek,) = teams.start("meek", limits=WHOLE)
    (urgent,) = teams.create("queueless", limits=WHOLE, priority=1000)
    assert scheduler.finish(scheduler.propose(urgent, "node", meek)) == []
    teams.queue("meek", guarantee=0)
    scheduler.finish(scheduler.propose(urgent, "node", meek))
    assert scheduler.within(1, lambda: scheduler.api.evicted) == [meek]


def test_a_pod_opts_out_of_eviction_only_within_its_guarantee(scheduler, teams):
    scheduler.set_node("node", 3)
    teams.queue("team", guarantee=1)
    teams.queue("late", guarantee=2)
    (borrower,) = teams.start("team")
    safe, beyond = teams.create("team", 2, wants=OPTED_OUT)
    teams.work()
    assert f"remove the annotation {names.EVICTABLE}" in teams.messages[beyond]
    teams.create("late", 2)
    teams.create("team", priority=1000)
    teams.work(20)
    assert safe in teams.running()
    assert scheduler.api.evicted[0] == borrower
    teams.queue("team", guarantee=0)
    teams.queue("late", guarantee=3)
    teams.create("late")
    teams.work(20)
    assert teams.counts() == {"late": 3}


def test_guarantees_and_limits_by_model(scheduler, teams):
    scheduler.set_node("fast", 2, model="NVIDIA A100-SXM4-40GB")
    scheduler.set_node("slow", 4)
    teams.queue("hog", limit={"A100": 1})
    teams.queue("late", guarantee={"T4": 1, "H100": 1})
    teams.create("hog", 6)
    teams.work()
    assert teams.counts() == {"hog": 5}
    teams.create("late", 3)
    teams.work(20)
    assert teams.counts() == {"hog": 4, "late": 2}
    assert scheduler.api.queues["late"]["status"]["borrowed"] == 1
    assert (
        "no GPU in service matches H100" in scheduler.api.queues["late"]["status"]["conditions"][0]["message"]
    )


def test_a_resize_cannot_pass_the_limit(scheduler, teams):
    scheduler.set_node("node")
    teams.queue("team", limit=0.5)
    (name,) = teams.start("team", 1, 250)
    notes = scheduler.api.pods[name]["metadata"]["annotations"]
    for wish, state in (("memory=12Gi", "refused"), ("milligpu=600", "refused"), ("milligpu=500", "granted")):
        notes[names.RESIZE] = wish
        scheduler.api.show(name)
        assert scheduler.within(1, lambda: answer_to_wish(notes)).state == state


def test_a_raised_limit_or_a_deleted_queue_lets_waiting_pods_start(scheduler, teams):
    scheduler.set_node("node", 3)
    teams.queue("team", limit=1)
    _, second, third = teams.create("team", 3)
    teams.work(2)
    teams.queue("team", limit=2)
    assert scheduler.within(1, lambda: scheduler.api.woken) == [second]
    scheduler.api.set_queue("team", None)
    assert scheduler.within(1, lambda: third in scheduler.api.woken)


def test_a_label_chooses_among_a_namespaces_queues_and_a_wrong_one_is_reported(scheduler, teams):
    scheduler.set_node("node", 4)
    teams.queue("team", limit=1)
    teams.queue("urgent", namespaces=["team"], limit=1)
    teams.queue("closed")
    teams.start("team", labels={"kai.scheduler/queue": "urgent"})
    (lost,) = teams.start("team", labels={names.QUEUE_LABEL: "closed"})
    teams.work(2)
    assert [scheduler.api.queues[name]["status"]["used"] for name in ("team", "urgent", "closed")] == [
        1,
        1,
        0,
    ]
    assert teams.news("WrongQueue") == {
        lost: "the GpuQueue closed is not open to team, so the pod is in the queue team; "
        "add the namespace to it, or set the label gpuslice.io/queue to team or urgent"
    }


@pytest.mark.parametrize(("scope", "running"), [("cluster", 1), ("namespace", 2)])
def test_a_tag_can_be_kept_to_its_namespace(scheduler, teams, scope, running):
    scheduler.set_node("node")
    for team in ("one", "two"):
        teams.create(team, 2, 100, wants={"anti-affinity": "web", "tag-scope": scope})
    teams.work(2)
    assert len(teams.running()) == running


def test_a_group_that_shares_an_exclusion_tag_pays_for_its_gpu_once(scheduler, teams):
    scheduler.set_node("node", 2)
    teams.queue("hog")
    teams.queue("late", guarantee=1)
    teams.start("hog", 2)
    teams.create("late", 2, 250, wants=group("pair", 2) | {"exclusion": "ours"})
    teams.work(20)
    assert teams.counts() == {"hog": 1, "late": 2}


def test_a_pod_takes_its_guarantee_from_a_borrower_and_a_lesser_pod_of_its_own_at_once(scheduler, teams):
    scheduler.set_node("node", 2)
    teams.queue("hog")
    teams.queue("team", guarantee=2)
    (borrower,), (low,) = teams.start("hog"), teams.start("team")
    (high,) = teams.create("team", limits={names.WHOLE_GPU: 2}, priority=10)
    teams.work(20)
    assert teams.running() == {high}
    assert (list(teams.news("Reclaimed")), list(teams.news("Preempted"))) == ([borrower], [low])


def test_a_limit_holds_when_another_queue_leaves_a_tag_that_both_have(scheduler, teams):
    scheduler.set_node("node", 3)
    teams.queue("host")
    teams.queue("guest", limit=1)
    hosts = [name for tag in "abc" for name in teams.start("host", 1, 900, wants={"exclusion": tag})]
    for tag in "abc":
        teams.create("guest", 1, 100, wants={"exclusion": tag})
    teams.work(2)
    for name in hosts:
        scheduler.api.remove(name)
    teams.work(2)
    assert scheduler.api.queues["guest"]["status"]["used"] == 1
