"""Running pods keep their hook through an upgrade or a rollback, so each hook meets the other's arbiter."""

import itertools
import sys

import pytest

from tests.lab.release import unpack_release
from tests.lab.shell import run
from tests.native.guarantees import NEVER_WAITS, settle, started
from tests.native.machine import Machine, scenario
from tests.native.scenarios import waiting

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return unpack_release(tmp_path_factory.mktemp("release"))


@pytest.fixture
def rolled_back(machine, release):
    command = [sys.executable, "-m", "gpuslice.arbiter", "--root", machine.directory]
    machine.arbiter = machine.start(command, env={"PYTHONPATH": str(release / "runtime")})
    return machine


def assert_a_fifth_and_the_rest(machine, tenants):
    read = machine.stopwatch()
    settle(lambda: read(tenants), lambda got: got == pytest.approx([0.2, 0.8], abs=0.05), 1)


def test_the_released_arbiter_serves_this_hook(rolled_back):
    shares = [rolled_back.share(100, 200, latency=True), rolled_back.share(100)]
    assert_a_fifth_and_the_rest(rolled_back, [rolled_back.spin(share, NEVER_WAITS) for share in shares])


def test_a_waiting_kernel_does_not_hang_under_the_released_arbiter(rolled_back):
    program = started(rolled_back, scenario(waiting.repeat, "early_receive"), rolled_back.share(300, 300))
    assert len(list(itertools.islice(program.stdout, 12))) == 12


@pytest.mark.parametrize("classes", [(False, False), (True, False), (False, True)])
def test_this_arbiter_serves_the_released_hook_beside_its_own(machine, release, native, classes):
    run([sys.executable, release / "native/build.py", "--out", release / "built", "hook"])
    machine.start_arbiter()
    old = Machine(machine.directory, release / "built", native)
    command = [native / "gpuslice-load", "spin", "--seconds=1e6", "--report-seconds=1e6", NEVER_WAITS]
    with old:
        shares = [machine.share(100, 200, latency=classes[0]), machine.share(100, latency=classes[1])]
        tenants = [old.start(command, shares[0]), machine.spin(shares[1], NEVER_WAITS)]
        assert_a_fifth_and_the_rest(machine, tenants)
