"""Time is the work that a tenant finished, against what it finishes with the card to itself."""

import json
import subprocess

import pytest

from tests.lab.measure import shares_while_all_ran
from tests.native.machine import GIB, scenario
from tests.native.scenarios import memory

pytestmark = pytest.mark.slow


def rates(card, tenants):
    spin = ["gpuslice-load", "spin", "--seconds=15", "--report-seconds=0.25"]
    children = [card.start([*spin, *options], share, stdin=subprocess.DEVNULL) for share, options in tenants]
    return shares_while_all_ran(
        [list(map(json.loads, child.communicate()[0].splitlines())) for child in children]
    )


@pytest.mark.parametrize("allocator", [allocator.__name__ for allocator in memory.ALLOCATORS])
def test_each_allocator_is_charged_refused_and_refunded(card, allocator):
    card.run(scenario(memory.is_limited, allocator), card.share(memory=memory.LIMIT))


@pytest.mark.parametrize("check", memory.CHECKS)
def test_the_books_are_right(card, check):
    card.run(scenario(check), card.share(memory=memory.LIMIT))


@pytest.mark.parametrize(
    ("bounds", "options", "due"),
    [
        ([(0, 1000)], [], [1]),
        ([(0, 300)], ["--kernel-us=100"], [0.3]),
        ([(0, 300)], ["--kernel-us=50000", "--sync-every=2"], [0.3]),
        ([(0, 300)], ["--graph"], [0.3]),
        ([(200, 1000), (800, 1000)], [], [0.2, 0.8]),
        ([(300, 600), (400, 600), (300, 500)], [], [0.3, 0.4, 0.3]),
    ],
)
def test_shares_of_time(card, bounds, options, due):
    (whole,) = rates(card, [(None, options)])
    got = rates(card, [(card.share(request, limit, 2 * GIB), options) for request, limit in bounds])
    print(f"measured {[round(rate / whole, 3) for rate in got]}, due {due}")
    assert [rate / whole for rate in got] == pytest.approx(due, abs=0.04)
