"""When a latency share goes first, on a card that is a few lines of arithmetic."""

import random
from typing import NamedTuple

import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from gpuslice.arbiter._waits import WaitLog
from gpuslice.core._latency import WINDOW, Allowance, linger_for
from gpuslice.core.timeshare import Tenant, Timeshare

STEP = 0.002


class Program(NamedTuple):
    """In every `period` it is given `work` to do, in kernels of `kernel`, each followed by a `pause`."""

    request: int
    limit: int = 1000
    latency: bool = False
    work: float = 1e9
    period: float = 1e9
    kernel: float = STEP
    pause: float = 0


def may_launch(timeshare, tenant):
    precedence = timeshare.precedence
    if tenant.first:
        return tenant.allowance is precedence.leader
    return precedence.leader is None and tenant in (timeshare.holder, timeshare.guest)


def play(programs, seconds):
    """Gives each program's part of the card in each step."""
    tenants = [Tenant(p.request, p.limit, allowance=Allowance() if p.latency else None) for p in programs]
    timeshare, parts = Timeshare(0, tenants), [[] for _ in programs]
    to_do, on_card, ready_at = ([0.0] * len(programs) for _ in range(3))
    for tick in range(round(seconds / STEP)):
        timeshare.advance(now := tick * STEP)
        for index, (program, tenant) in enumerate(zip(programs, tenants, strict=True)):
            to_do[index] += program.work * (tick % round(program.period / STEP) == 0)
            tenant.wants = to_do[index] > 1e-9 and now >= ready_at[index]
        timeshare.decide()
        for index, (program, tenant) in enumerate(zip(programs, tenants, strict=True)):
            if tenant.wants and on_card[index] < 1e-9 and may_launch(timeshare, tenant):
                on_card[index], to_do[index] = program.kernel, to_do[index] - program.kernel
            tenant.running = int(on_card[index] > 1e-9)
        sharing = sum(tenant.running for tenant in tenants)
        for index, tenant in enumerate(tenants):
            parts[index].append(tenant.running / max(sharing, 1))
            on_card[index] -= STEP * parts[index][-1]
            if tenant.running and on_card[index] < 1e-9:
                tenant.running, ready_at[index] = 1, now + STEP / 2 + programs[index].pause
    return parts


def mean(parts, skipped=0):
    return sum(kept := parts[round(skipped / STEP) :]) / len(kept)


def longest_wait(parts):
    return STEP * max(map(len, "".join("#" if part else "." for part in parts).split("#")))


def test_a_request_runs_at_once_and_alone_and_batch_work_gets_the_rest():
    service, batch = play([Program(600, latency=True, work=0.04, period=0.1), Program(400)], 6)
    assert service[-500:] == ([1] * 20 + [0] * 30) * 10
    assert mean(batch, 2) == pytest.approx(0.6, abs=0.021)


def test_neighbours_stay_out_of_the_pauses_inside_a_request():
    pausing = Program(600, latency=True, work=0.02, period=0.2, pause=2 * STEP)
    service, batch = play([pausing, Program(400)], 4)
    assert service[-100:-72] == [1, 0, 0] * 9 + [1]
    assert not any(batch[-100:-72])
    assert mean(batch, 2) > 0.66


def test_a_burst_may_last_the_guarantees_part_of_the_window_and_no_longer():
    _, batch = play([Program(600, latency=True, work=3, period=10), Program(400)], 15)
    assert longest_wait(batch) == pytest.approx(0.6 * WINDOW, abs=0.05)


def test_latency_shares_with_work_at_once_divide_the_card_by_their_guarantees():
    bursts = [Program(request, latency=True, work=0.3, period=5) for request in (450, 150)]
    large, small, batch = (parts[2500:2650] for parts in play([*bursts, Program(400)], 6))
    assert [mean(large), mean(small), mean(batch)] == pytest.approx([0.75, 0.25, 0], abs=0.04)


def test_past_its_guarantee_it_gets_what_an_ordinary_tenant_would():
    parts = play([Program(200, latency=True), Program(100), Program(100, 200)], 8)
    assert [mean(each, 2) for each in parts] == pytest.approx([0.4, 0.4, 0.2], abs=0.02)


def test_an_ordinary_tenant_that_wakes_all_the_time_does_not_prolong_anothers_turn():
    parts = play([Program(100, pause=2 * STEP), Program(720), Program(180)], 6)
    assert [mean(each, 2) for each in parts] == pytest.approx([0.1, 0.72, 0.18], abs=0.025)


def test_its_ceiling_holds():
    (service,) = play([Program(300, 300, latency=True)], 8)
    assert mean(service, 2) == pytest.approx(0.3, abs=0.01)


@settings(max_examples=12, phases=[Phase.explicit, Phase.generate])
@given(
    st.sampled_from([100, 500, 800]),
    st.sampled_from([0.1, 0.9, 1.1, 3]),
    st.sampled_from([0.1, 1, 4]),
    st.sampled_from([(STEP, 0), (STEP, 2 * STEP), (0.1, 0)]),
    st.booleans(),
)
@example(500, 0.9, 4, (STEP, 0), True)
@example(500, 3, 1, (STEP, 2 * STEP), True)
def test_every_neighbour_keeps_its_floor_whatever_the_service_does(request, demand, period, shape, is_capped):
    service = Program(request, 1000, True, demand * request / 1000 * period, period, *shape)
    floors = [(1000 - request) * 4 // 5, (1000 - request) // 5]
    _, *parts = play([service, *(Program(each, each if is_capped else 1000) for each in floors)], 24)
    assert [mean(each, 4) >= floor / 1000 - 0.02 for each, floor in zip(parts, floors, strict=True)] == [
        True
    ] * 2


@pytest.mark.parametrize("a_second", [5, 25, 50])
def test_the_time_between_requests_is_not_taken_for_a_pause(a_second):
    draw = random.Random(a_second)
    lingers = sorted(linger_for(draw.expovariate(a_second) for _ in range(64)) for _ in range(100))
    assert lingers[75] == 0


@pytest.mark.parametrize("pause", [0.0003, 0.002, 0.006])
def test_the_pauses_inside_requests_are_covered(pause):
    draw = random.Random(1)
    pauses = [draw.uniform(0.9, 1.1) * pause if each % 4 else draw.expovariate(10) for each in range(64)]
    assert 1.1 * pause < linger_for(pauses) < 2 * pause + 0.002


@pytest.mark.parametrize(("lengths", "named"), [([0.03] * 3, "slow"), ([0.03] * 2, ""), ([0.005] * 9, "")])
def test_a_neighbour_is_named_only_for_running_on_long_and_often(lengths, named):
    log = WaitLog()
    for second, length in enumerate(lengths):
        log.note_wait("service", second, second)
        log.note_overlap("service", {"slow": 0.002, "quick": 0.002}, second)
        log.note_overlap("service", {"slow": 0.001}, second + 0.002)
        log.note_overlap("", {}, second + length)
    assert log.summary(10)["service"].neighbour == named
    assert log.summary(100) == {}


def test_a_neighbour_is_named_although_the_requests_end_long_before_its_kernels():
    log = WaitLog()
    for second in range(3):
        log.note_wait("service", second, second)
        log.note_overlap("service", {"slow": 0.04}, second)
        log.note_overlap("", {}, second + 0.003)
    assert (log.summary(3)["service"].neighbour, log.summary(3)["service"].neighbour_seconds) == (
        "slow",
        0.04,
    )


def test_work_that_is_reported_only_afterwards_is_paid_for_too():
    service, batch = Tenant(100, 1000, allowance=Allowance()), Tenant(900, 1000, wants=True, running=1)
    timeshare = Timeshare(0, [service, batch])
    timeshare.decide()
    timeshare.advance(0.04)
    timeshare.charge(service, 0.04)
    timeshare.decide()
    assert not service.first


def test_waits_are_summed_up_by_their_median_and_their_tail():
    log = WaitLog()
    for number in range(200):
        log.note_wait("share", 1 - number / 1000, 1)
    assert (log.summary(2)["share"].p50, log.summary(2)["share"].p99) == (0.1, 0.198)
