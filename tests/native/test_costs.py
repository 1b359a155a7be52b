"""Programs that sharing could slow for nothing. benchmarks/costs.py gives their figures."""

import os
import time

import pytest

from tests.native import guarantees
from tests.native.guarantees import NEVER_WAITS, overcharges, settle, started
from tests.native.machine import scenario
from tests.native.scenarios import work

pytestmark = pytest.mark.slow
BRIEF_BURSTS = ("--kernel-us=500", "--sync-every=1", "--period-us=10000", "--report-seconds=0.5")


@pytest.mark.parametrize("kernel_us", [10, 40])
def test_an_eager_program_on_one_cpu_is_charged_for_its_kernels_and_not_for_its_gaps(machine, kernel_us):
    """It launches every 50 us, so with its gaps it would be charged all of the time."""
    machine.start_arbiter()
    share, cpu = machine.share(300, 990), max(os.sched_getaffinity(0))
    eager = started(machine, ["taskset", "-c", cpu, *scenario(work.eager_for_ever, kernel_us, 50)], share)
    settle(overcharges(machine, [share], [eager]), lambda got: -0.03 < got[0] < 0.12, 1, in_a_row=2)


def test_bursts_that_need_no_turn_are_still_charged(checked_machine):
    """They take 5 % of the card."""
    checked_machine.start_arbiter()
    shares = [checked_machine.share(100), checked_machine.share(500)]
    tenants = [checked_machine.spin(shares[0], *BRIEF_BURSTS), checked_machine.spin(shares[1], NEVER_WAITS)]
    settle(overcharges(checked_machine, shares, tenants), lambda got: abs(got[0]) < 0.02, 2, in_a_row=2)


@pytest.mark.parametrize("collectives", [1, 10])
def test_ranks_under_ceilings_rest_together(machine, collectives):
    """Apart, each would spend nearly all of its ceiling on waiting for the other."""
    pair, steps = guarantees.two_ranks(machine, 300, collectives)
    read = machine.stopwatch()

    def totals():
        return [time.monotonic(), steps() * collectives * 0.002, *read(pair)[1:]]

    settle(totals, lambda got: got[0] > 0.2 and max(got[1:]) < 0.33, 2, in_a_row=2)
