"""The hard cases, on the simulated card. benchmarks/guarantees.py gives their figures."""

import asyncio
import itertools
from types import SimpleNamespace

import pytest

from gpuslice.core.node.start_check import share_name
from gpuslice.host.usage import read_usage
from gpuslice.node._endless import report_endless_kernels
from tests.lab.shell import wait_for
from tests.native import guarantees
from tests.native.guarantees import CASES, NEVER_WAITS, SETTINGS
from tests.native.machine import Machine, build, scenario
from tests.native.scenarios import waiting

pytestmark = pytest.mark.slow
STEPS_IN_A_ROW = 30


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.soak] * (case.window > 10)) for name, case in CASES.items()],
)
def test_it_holds(machine, name):
    case = CASES[name]
    guarantees.settle(
        case.start(machine), lambda got: guarantees.error_points(case, got) <= case.points, case.window
    )


def assert_steps_keep_pace(machine, step, setting):
    """A stall that recurs or grows allows no such run, and a host's hiccup only puts it off."""
    seen = []
    for ratio in itertools.islice(guarantees.waiting_steps(machine, step, setting), 100 * STEPS_IN_A_ROW):
        seen.append(round(ratio, 1))
        if len(seen) >= STEPS_IN_A_ROW and max(seen[-STEPS_IN_A_ROW:]) <= 1.5 and ratio <= 1.5:
            return
        assert sum(each > 20 for each in seen) < 5, seen
    pytest.fail(f"steps took these multiples of what the share implies: {seen[-200:]}")


# Each step meets half of the settings in `make test`, and each setting half of the steps.
@pytest.mark.parametrize(
    ("step", "setting"),
    [
        pytest.param(step.__name__, setting, marks=[pytest.mark.soak] * ((row + column + 1) % 2))
        for row, step in enumerate(waiting.STEPS)
        for column, setting in enumerate(SETTINGS)
    ],
)
def test_a_program_that_waits_takes_what_its_share_implies(machine, step, setting):
    assert_steps_keep_pace(machine, step, SETTINGS[setting])


def test_a_program_that_posts_several_receives_stalls_only_until_that_is_learnt(machine):
    assert_steps_keep_pace(machine, "several_receives", SETTINGS["ceiling 90"])


@pytest.mark.parametrize("step", ["early_receive", "timed_behind_a_delay"])
def test_also_on_a_driver_before_cuda_12_5(tmp_path, native, step):
    with Machine(tmp_path, native, build("cuda-12.4", "--cuda-version=12040", "simgpu")) as machine:
        assert_steps_keep_pace(machine, step, SETTINGS["ceiling 30"])


@pytest.mark.parametrize(
    "check",
    [
        waiting.a_capture_begins_beside_a_waiting_kernel,
        waiting.a_first_launch_may_wait_for_later_ones,
        waiting.blocking_streams_wait_for_each_other_after_the_legacy_stream,
        waiting.a_pool_keeps_its_memory_until_the_program_synchronizes,
        waiting.streams_contexts_and_threads_come_and_go,
        waiting.exit_with_work_that_never_ends,
    ],
)
@pytest.mark.parametrize("arbiter", [True, False])
def test_an_awkward_program_runs_under_a_ceiling(checked_machine, check, arbiter):
    if arbiter:
        checked_machine.start_arbiter()
    assert checked_machine.run(scenario(check), checked_machine.share(500, 500, 4 << 30)).stderr == ""


def test_both_pods_are_told_whose_floor_an_endless_kernel_breaks_and_nothing_is_killed(machine):
    uids = [f"{digit * 8}-6f0e-4d2b-9a41-3c5d8e7f1a20" for digit in "abc"]
    shares = [machine.share(request) for request in (100, 700, 200)]
    shares = [
        share.rename(share.with_name(share_name(uid, 0))) for share, uid in zip(shares, uids, strict=True)
    ]
    names = ["resident", "short", "content"]
    pods = {
        uid: SimpleNamespace(namespace="lab", name=name, uid=uid)
        for uid, name in zip(uids, names, strict=True)
    }
    machine.start_arbiter()
    with (machine.directory / "work.log").open("w") as log:
        resident = machine.start(scenario(waiting.beside_an_endless_kernel), shares[0], stdout=log)
    for share in shares[1:]:
        machine.spin(share, NEVER_WAITS)
    wait_for(
        "the tally to show it", lambda: (tally := read_usage(machine.directory)) and tally.endless_kernels
    )
    sent = {}

    async def create(_, event):
        sent[event["involvedObject"]["name"], event["reason"]] = event["message"]
        if len(sent) == 2:
            raise EOFError

    with pytest.raises(EOFError):
        asyncio.run(report_endless_kernels(SimpleNamespace(create=create), pods, machine.directory))
    assert sent["resident", "EndlessKernel"].endswith(
        "at most 500 milligpu, which breaks the guarantee of lab/short"
    )
    assert sent["short", "GuaranteeNotMet"].startswith("a kernel of lab/resident has run on")
    assert resident.poll() is None
