"""The latency class with the real hook and arbiter. benchmarks/latency.py gives its figures."""

import time

import pytest

from gpuslice.host.usage import read_usage
from tests.lab.shell import wait_for
from tests.native import serving
from tests.native.guarantees import NEVER_WAITS, card_times, settle

pytestmark = pytest.mark.slow


def await_a_request_with_the_card_to_itself(machine, share, batch):
    """It is 300 ms long, with a pause after every 5 ms. An ordinary share would leave the batch 40 %."""
    read = machine.stopwatch()
    service = serving.start_service(machine, share, [(second, 300) for second in range(1, 60)], pause=0.001)
    seen = []

    def found():
        _, own, other = read([service, batch])
        time.sleep(0.1)
        _, own_later, other_later = read([service, batch])
        if 0.02 < own % 0.3 < own % 0.3 + own_later - own < 0.29:
            seen.append(other_later - other)
        return 0 in seen

    wait_for("100 ms of a request with no batch work", found, 50, lambda: str(seen))


def test_batch_work_stays_out_of_a_request_and_its_pauses_and_then_goes_on(checked_machine):
    machine = checked_machine
    machine.start_arbiter()
    batch = serving.batch(machine, machine.share(400))
    await_a_request_with_the_card_to_itself(machine, machine.share(600, latency=True), batch)
    settle(card_times(machine, [batch]), lambda got: got[0] > 0.85 * 0.64, 2, in_a_row=1)


@pytest.mark.parametrize(
    "options", [[NEVER_WAITS], ["--kernel-us=300", "--sync-every=1", "--period-us=1000"]]
)
def test_a_latency_share_that_never_rests_leaves_its_neighbours_their_floors(machine, options):
    machine.start_arbiter()
    machine.spin(machine.share(500, latency=True), *options, "--report-seconds=0.5")
    neighbours = [[serving.batch(machine, machine.share(request), 1000)] for request in (400, 100)]
    settle(card_times(machine, *neighbours), lambda got: got[0] > 0.38 and got[1] > 0.08, 3, in_a_row=2)


def test_a_neighbour_with_long_kernels_is_named_and_its_own_waits_are_counted(machine):
    machine.start_arbiter()
    service, neighbour = machine.share(600, latency=True), machine.share(400)
    serving.batch(machine, neighbour, 50_000)
    serving.start_service(machine, service, serving.poisson(0.25, 120))

    def waits():
        tally = read_usage(machine.directory)
        found = [
            tally and tally.waits.get(share.name, {}).get(machine.uuids[0]) for share in (service, neighbour)
        ]
        return all(found) and found[0].neighbour and found

    own, neighbours = wait_for("the neighbour to be named", waits)
    assert (own.neighbour, neighbours.neighbour) == (neighbour.name, "")
    assert own.p50 < neighbours.p99


def test_a_service_goes_on_through_a_restart_of_the_arbiter(machine):
    machine.start_arbiter()
    service = serving.start_service(machine, machine.share(600, latency=True), serving.poisson(0.25, 120))
    for change in (lambda: None, machine.arbiter.kill, machine.start_arbiter):
        change()
        assert all(service.stdout.readline() for _ in range(10))
