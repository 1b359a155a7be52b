import pytest
from msgspec.structs import replace

from gpuslice.core.model.idle import Idle
from gpuslice.core.model.pods import any_pod
from gpuslice.core.node.health import Signs
from gpuslice.core.node.idleness import Evidence, Quiet, followed, idle_since, word_for
from gpuslice.core.node.usage import Time
from tests.unit.scheduling import running_pod

CALM = Signs(0, busy_percent=0, video_percent=0)
SHARE = Evidence(CALM, Time(5), True, 1 << 30, True)
WHOLE = Evidence(CALM, None, False, 1 << 30, True)


def idle_after(*evidence):
    """Each is the only news for 100 s."""
    quiet = None
    for second in range(100 * len(evidence)):
        quiet = followed(quiet, evidence[second // 100], second)
    return idle_since(quiet, second)


@pytest.mark.parametrize(
    ("calm", "change", "since"),
    [
        (SHARE, {"signs": replace(CALM, busy_percent=90)}, 0),  # a neighbour's work
        (SHARE, {"time": Time(5.001)}, 100),
        (SHARE, {"time": Time(5, 1)}, 100),  # it waits for its turn
        (SHARE, {"memory_bytes": 2 << 30}, 100),
        (SHARE, {"signs": replace(CALM, video_percent=3)}, None),
        (SHARE._replace(may_have_processes=False), {"signs": replace(CALM, video_percent=3)}, 0),
        (SHARE, {"signs": replace(CALM, busy_percent=90), "is_arbitrated": False}, None),
        (WHOLE, {}, 0),
        (WHOLE, {"signs": replace(CALM, busy_percent=1)}, None),
        (WHOLE, {"signs": replace(CALM, video_percent=1)}, None),
    ],
)
def test_what_counts_as_use(calm, change, since):
    assert idle_after(calm, calm._replace(**change)) == since


@pytest.mark.parametrize(
    ("calm", "change"),
    [
        (SHARE, {"time": None}),
        (SHARE, {"signs": None}),
        (SHARE, {"signs": replace(CALM, video_percent=None)}),
        (WHOLE, {"signs": replace(CALM, busy_percent=None)}),
    ],
)
def test_use_that_is_not_known_is_never_idleness_but_a_restart_is_bridged(calm, change):
    unknown = calm._replace(**change)
    assert idle_after(unknown) is None
    assert idle_after(calm, unknown, unknown) is None
    assert idle_after(calm, unknown, unknown, calm) == 300
    assert idle_after(calm, unknown, calm) == 0


def test_the_scheduler_hears_only_when_it_asked_and_is_answered_from_later_figures():
    pod, quiet = any_pod(running_pod("pod", "node")), Quiet(100, 200, None)
    assert word_for(pod, [quiet], 0, 200) is None
    assert word_for(replace(pod, report_idle_after=101), [quiet], 0, 200) is None
    pod = replace(pod, report_idle_after=100)
    assert word_for(pod, [quiet], 0, 200) == Idle(100)
    assert word_for(pod, [None], 0, 200) is None
    asked = replace(pod, idle=Idle(100), idle_check="still?")
    assert word_for(asked, [quiet], 200.5, 201) == Idle(100)
    assert word_for(asked, [Quiet(100, 201, None)], 200.5, 201) == Idle(100, "still?", 201)
    assert word_for(asked, [Quiet(201, 201, None)], 200.5, 201) is None
