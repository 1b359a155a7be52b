import asyncio
from types import SimpleNamespace

import pytest

from gpuslice.arbiter import card as card_module
from gpuslice.arbiter.card import Card, Process
from gpuslice.arbiter.protocol import Mode, Report, Work
from gpuslice.core.model.limits import GpuLimits

SHARES = {"small": GpuLimits("GPU", 100, 1000, 1), "large": GpuLimits("GPU", 900, 1000, 1)}
STEP = 0.05


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=100.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(card_module, "time", clock)
    return clock


def process_of(share):
    return Process(share, 1, lambda _: None)


def report(card, process, busy=True, overdue=False):
    work = Work(overdue, lease=1, length=0, age=0, brief=False, expected=not overdue)
    card.hear(process, Report(0, wants=True, busy=busy, ping=False), work)


@pytest.mark.parametrize(("is_stopped", "blamed"), [(False, ["small"]), (True, [])])
def test_an_overdue_kernel_is_endless_only_while_its_process_says_so(clock, is_stopped, blamed):
    async def twelve_seconds():
        card, resident, neighbour = Card(), process_of("small"), process_of("large")
        for step in range(int(12 / STEP)):
            card.set_shares(SHARES)
            report(card, neighbour)
            if not (is_stopped and step):
                report(card, resident, overdue=True)
            clock.now += STEP
        return card.endless_kernels("GPU")

    assert [kernel.share for kernel in asyncio.run(twelve_seconds())] == blamed


def test_a_process_whose_kernel_waits_leaves_its_shares_turn_to_the_one_that_it_waits_for(clock):
    async def modes():
        card, waiting, awaited = Card(), process_of("large"), process_of("large")
        capped = {"large": GpuLimits("GPU", 900, 900, 1)}
        card.set_shares(capped)
        clock.now += 1
        report(card, waiting, overdue=True)
        card.set_shares(capped)
        clock.now += 0.001
        report(card, awaited, busy=False)
        card.set_shares(capped)
        return waiting.mode, awaited.mode

    assert asyncio.run(modes()) == (Mode.LENT, Mode.OPEN)


def test_a_hook_that_outgrows_its_brief_bursts_is_told_to_close(clock):
    """It has opened its own gate by then, so silence would leave it open."""

    async def orders():
        sent, card = [], Card()
        server, capped = (
            Process("small", 1, lambda data: sent.append(data[3])),
            {"small": GpuLimits("GPU", 10, 10, 1)},
        )
        card.set_shares(capped)
        for pause, wants, length in ((1, True, 0), (0.001, False, 0.0002), (0.1, True, 0.02)):
            clock.now += pause
            card.hear(server, Report(0, wants, wants, False), Work(False, 1, length, 0, True, True))
            card.set_shares(capped)
        return sent

    assert asyncio.run(orders()) == [Mode.OPEN, Mode.BRIEF, Mode.CLOSED]


def test_a_lone_tenants_work_is_charged_although_nothing_changes_and_no_tally_is_kept(clock):
    async def seconds():
        card, lone = Card(), process_of("large")
        card.set_shares(SHARES)
        for step in range(int(2 / STEP)):
            clock.now += STEP
            card.hear(lone, Report(0, True, True, False), Work(False, 1, STEP, 0, False, True))
            card._look() if step else card.set_shares(SHARES)
        return card._tenants["large"].seconds

    assert asyncio.run(seconds()) > 1.5
