"""Each invariant can fail: a fault is planted at the edge of the product, and some history must show it."""

import msgspec
import pytest

from gpuslice.core.model import ledger, names, pods
from gpuslice.core.node import start_check
from gpuslice.core.scheduling import binds, decide
from gpuslice.core.scheduling.effects import Failure
from gpuslice.core.scheduling.queues import bounds, turns
from gpuslice.core.scheduling.queues.terms import Terms
from gpuslice.core.scheduling.state import SchedulerState
from gpuslice.kube.api import Api, ApiError
from gpuslice.kube.mirror import Mirror
from gpuslice.manager.sharepods import SharePodController
from gpuslice.node import resizing
from gpuslice.node.prepare import containers
from gpuslice.scheduler import _api_calls, books
from gpuslice.scheduler.extender import Extender
from tests.cluster import manifests
from tests.simulation import teams
from tests.simulation.decisions import BOOKED, IN_VAIN, OFFERED, REASON, WHOLE
from tests.simulation.past_faults import around
from tests.simulation.rest import CEASE, FOLLOWS, PLACED, PREEMPTS, REBUILT, come_to_rest
from tests.simulation.safety import LIMITS, OVERBOOKED
from tests.simulation.timeline import RAISES, Violation
from tests.simulation.world import Settings, World, simulate

pytestmark = pytest.mark.slow

_MOST_HISTORIES = 100


def bookings_take_no_room(patch):
    patch.setattr(ledger, "held_on", lambda *_: (0, 0))


def a_share_starts_without_its_hook(patch):
    patch.setattr(start_check, "limits_of", lambda *_: None)


def the_node_vouches_for_any_memory(patch):
    for name in ("excess", "unaccounted"):
        patch.setattr(resizing, name, lambda *_: "")


def priorities_are_reversed(patch):
    def reverse(read, manifest):
        return read(manifest | {"spec": manifest["spec"] | {"priority": -manifest["spec"]["priority"]}})

    for module in (pods, books):
        around(patch, module, "any_pod", reverse)


def a_bind_is_forgotten_once_it_is_answered(patch):
    def forget(bind_ended, state, bind, _, now):
        return bind_ended(state, bind, Failure("refused", 409), now)

    around(patch, binds, "bind_ended", forget)


def every_node_counts_as_offered(patch):
    patch.setattr(SchedulerState, "offered_rows", lambda state, _: state.cluster.rows(state.ledger.nodes))


def groups_are_unknown(patch):
    def alone(read, text):
        request, replace = read(text), msgspec.structs.replace
        return replace(request, constraints=replace(request.constraints, group="", group_size=0))

    around(patch, pods, "_recorded_request", alone)


def a_refusal_is_about_all_nodes(patch):
    def of_all(explain, state, request, _):
        return explain(state, request, state.cluster.rows(state.ledger.nodes))

    around(patch, decide, "_explain", of_all)


def every_pod_is_refused(patch):
    patch.setattr(Extender, "filter", lambda *_: {"NodeNames": []})


def no_eviction_is_sent(patch):
    async def refuse(*_, **__):
        raise ApiError(429, "no")

    patch.setattr(Api, "evict", refuse)


def deletions_go_unseen(patch):
    around(patch, Mirror, "_store", lambda store, mirror, uid, new: new and store(mirror, uid, new))


def new_limits_are_not_written(patch):
    patch.setattr(containers.Containers, "enforce", lambda *_: None)


def sharepods_go_unseen(patch):
    patch.setattr(SharePodController, "observe", lambda *_: None)


def the_filter_raises(patch):
    patch.setattr(Extender, "filter", lambda *_: [][0])


@pytest.mark.parametrize(
    ("plant", "invariant", "words"),
    [
        (bookings_take_no_room, OVERBOOKED, " leave "),
        (a_share_starts_without_its_hook, LIMITS, "with None"),
        (the_node_vouches_for_any_memory, LIMITS, "less memory than it has in use"),
        (priorities_are_reversed, IN_VAIN, "does not outrank"),
        (a_bind_is_forgotten_once_it_is_answered, BOOKED, "has let go of"),
        (every_node_counts_as_offered, OFFERED, "has room on"),
        (groups_are_unknown, WHOLE, "have room"),
        (a_refusal_is_about_all_nodes, REASON, "was offered"),
        (every_pod_is_refused, PLACED, "fits"),
        (no_eviction_is_sent, PREEMPTS, "in place of lower pods"),
        (deletions_go_unseen, REBUILT, ""),
        (new_limits_are_not_written, FOLLOWS, "are not its placement's"),
        (sharepods_go_unseen, FOLLOWS, "has no pod"),
        (the_filter_raises, RAISES, "IndexError"),
    ],
)
def test_a_planted_fault_is_found(monkeypatch, plant, invariant, words):
    plant(monkeypatch)
    for outcome in map(simulate, range(_MOST_HISTORIES)):
        if (found := outcome.violation) and found.invariant == invariant and words in found.text:
            assert outcome.report().endswith(f"-m tests.simulation --replay {outcome.seed}")
            assert str(outcome.history[-1][-1]) in outcome.report()
            return
    pytest.fail(f"none of {_MOST_HISTORIES} histories breaks: {invariant}")


def guarantees_protect_nobody(patch):
    patch.setattr(Terms, "respects_guarantees", lambda *_: True)


def limits_are_ignored(patch):
    around(
        patch,
        bounds,
        "_bounds",
        lambda of, *words, **named: [b for b in of(*words, **named) if b.view != "held"],
    )


def nobody_reclaims(patch):
    patch.setattr(turns, "may_claim", lambda *_: False)


def any_answer_confirms_idleness(patch):
    """And the node never withdraws its word."""

    async def nobody(api, check):
        for victim in (victim for victim in check.victims if victim.uid in check.idle):
            await _api_calls.annotate(api, victim, names.IDLE_CHECK, "?")
        return frozenset()

    patch.setattr(_api_calls, "_maybe_awake", nobody)
    around(patch, teams, "word_for", lambda word_for, pod, *rest: word_for(pod, *rest) or pod.idle)


@pytest.mark.parametrize(
    ("plant", "invariant"),
    [
        (guarantees_protect_nobody, teams.GUARANTEE),
        (limits_are_ignored, teams.LIMIT),
        (nobody_reclaims, teams.CLAIMS),
        (any_answer_confirms_idleness, teams.AWAKE),
    ],
)
def test_a_planted_fault_of_the_queues_is_found(monkeypatch, plant, invariant):
    plant(monkeypatch)
    found = (simulate(seed, has_queues=True).violation for seed in range(_MOST_HISTORIES))
    assert any(each and each.invariant == invariant for each in found)


def test_evictions_that_go_on_are_found():
    async def evict_for_ever():
        while True:
            world.note_eviction("somebody", "evicts", "somebody else")
            await world.process.sleep(10)

    with World(0).running() as world:
        world.start_services()
        come_to_rest(world)
        world.process.start(evict_for_ever())
        with pytest.raises(Violation, match=CEASE):
            come_to_rest(world)


def test_containers_that_overfill_a_gpu_are_found(monkeypatch):
    """A pod that is deleted by force gives up its placement at once, and may run for two seconds more."""

    def replace_by_force(prefix):
        for number in range(10):
            for pod in world.api.all("pods"):
                world.api.delete("pods", pod, 0)
            world.api.create("pods", manifests.pod(f"{prefix}{number}", "default", {names.MILLIGPU: "1000"}))
            come_to_rest(world)

    with World(0, Settings()).running() as world:
        world.start_services()
        world.add_host(manifests.gpu_node("one", [16]))
        come_to_rest(world)
        replace_by_force("checked")
        for module in (start_check, containers):
            monkeypatch.setattr(module, "check_fit", lambda *_: None)
        with pytest.raises(Violation, match=r"the containers of \w+, unchecked\d overfill"):
            replace_by_force("unchecked")
