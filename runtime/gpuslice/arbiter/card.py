"""One GPU's processes: their reports go into the timeshare, and its decisions go out as orders."""

import asyncio
import math
import time
from collections import defaultdict

from gpuslice.arbiter import protocol
from gpuslice.arbiter._process import (
    ANSWER_SECONDS,
    Process,
    few_enough,
    is_busy,
    is_light,
    lapses_at,
    note_burst,
    sum_up,
    update,
)
from gpuslice.arbiter._waits import WaitLog
from gpuslice.arbiter.protocol import Mode, Report, Work
from gpuslice.core._latency import Allowance
from gpuslice.core._overlap import HORIZON, Overlaps
from gpuslice.core._ranks import Ranks
from gpuslice.core.model.limits import GpuLimits
from gpuslice.core.model.quantity import FULL
from gpuslice.core.node.usage import EndlessKernel, Time, Waits
from gpuslice.core.timeshare import SOLITUDE, TURN, Tenant, Timeshare

__all__ = ["Card", "Process"]

_SLOWEST_ANSWER_SECONDS = 0.1
_ROUND_SECONDS = 0.005  # how much later a kernel ends for each other process on the card
_SOONEST_SECONDS = 0.001
_RESIDENT_SECONDS = 2  # then an overdue kernel no longer keeps its share's other processes waiting
_ENDLESS_SECONDS = 10
_CALM_SECONDS = 0.5
_SETTLE_SECONDS = 0.2  # claims pile up until the next decision
_LEASES_MARGIN_SECONDS = 0.004
_SLOWED_SECONDS = 0.1  # beside a latency share's request, a kernel may be this late for that reason alone
_MOST_CLAIMS = 32  # how many of a share's processes are listened to as being on the card at once


class Card:
    """The cards of one host share their `ranks`."""

    def __init__(self, ranks: "Ranks[Card] | None" = None) -> None:
        self._ranks = ranks or Ranks()
        self.processes: list[Process] = []
        self._loop = asyncio.get_running_loop()
        self._timeshare = Timeshare(time.monotonic())
        self._tenants: dict[str, Tenant] = {}  # by share; a debt outlasts the process that ran it up
        self._overlaps: Overlaps[tuple[str, bool]] = Overlaps()  # by share, and whether it was expected
        self._claims_paid_at: dict[str, float] = {}
        self._told: dict[str, float] = {}
        self._timer: asyncio.Handle | None = None
        self._decides_soon = False
        self._changes_at, self._contended_at = math.inf, -math.inf
        self._patience = ANSWER_SECONDS
        self._allowances: dict[str, Allowance] = {}  # of the latency shares
        self._waits = WaitLog()

    def set_shares(self, shares: dict[str, GpuLimits]) -> None:
        self._catch_up()
        for card in self._ranks.forget(each for name, each in self._tenants.items() if name not in shares):
            card._decide_soon()
        self._tenants = {name: self._tenants.get(name) or Tenant(0, 0) for name in shares}
        for name, tenant in self._tenants.items():
            tenant.request, tenant.limit = shares[name].request, shares[name].limit
        self._timeshare.tenants = list(self._tenants.values())
        self._allowances = {
            name: self._allowances.get(name) or Allowance()
            for name, limits in shares.items()
            if limits.latency and limits.request
        }
        self._waits.keep_only(shares)
        self._claims_paid_at = {name: self._claims_paid_at.get(name, 0.0) for name in shares}
        self._told = {name: seconds for name, seconds in self._told.items() if name in shares}
        self.processes = [process for process in self.processes if process.share in shares]
        self._decide()

    def times(self) -> dict[str, Time]:
        self._catch_up()
        # These feed counters, which must not fall when a charge is refunded.
        self._told = {
            name: max(each.seconds, self._told.get(name, 0.0)) for name, each in self._tenants.items()
        }
        return {name: Time(self._told[name], each.throttled_seconds) for name, each in self._tenants.items()}

    def waits(self) -> dict[str, Waits]:
        return self._waits.summary(time.monotonic())

    def endless_kernels(self, uuid: str) -> list[EndlessKernel]:
        now = time.monotonic()
        stuck = [process for process in self.processes if now - process.overdue_since > _ENDLESS_SECONDS]
        most = FULL // (len(stuck) + 1)
        owners = {process.share: now - process.overdue_since for process in stuck}
        short = tuple(
            name
            for name, tenant in self._tenants.items()
            if name not in owners and tenant.request > most and now - tenant.last_seen < SOLITUDE
        )
        return [EndlessKernel(name, uuid, seconds, most, short) for name, seconds in owners.items() if short]

    def hear(self, process: Process, report: Report, work: Work | None = None) -> None:
        now = time.monotonic()
        if not process.heard:
            process.claimed_until = now
        if process not in self.processes:
            self.processes.append(process)
            if process.share in self._allowances:
                self._decide_soon()
        if work is not None:
            if process.mode is Mode.BRIEF and work.length:
                self._tenants[process.share].last_seen = now
                self._waits.note_wait(process.share, now, now)
                self._decide_soon()
            note_burst(process, report, work, now)
        if report.wants and not process.wants:
            process.waiting_since = now
        if work is None:
            self._claim_while_busy(process, now)
        before = process.wants, is_busy(process, now), process.overdue_since
        process.heard, process.wants, process.busy = now, report.wants, report.busy
        if work is not None:
            self._note_work(process, work, now)
        if before != (process.wants, is_busy(process, now), process.overdue_since):
            process.ordered = process.ordered if work else now
            self._decide_soon()
        if report.ping:
            self._order(process, answers_ping=True)

    def forget(self, process: Process) -> None:
        if process in self.processes:
            self._claim_while_busy(process, time.monotonic())
            self.processes.remove(process)
            self._decide()

    def _order(self, process: Process, answers_ping: bool = False) -> None:
        own = self._allowances.get(process.share)
        is_beside_latency = any(each is not own for each in self._timeshare.precedence.allowances)
        process.send(protocol.order(process.mode, answers_ping, is_beside_latency, process.reports_seldom))

    def _note_work(self, process: Process, work: Work, now: float) -> None:
        process.measures, process.busy_until = True, now + work.lease
        process.overdue_since = min(process.overdue_since, now) if work.overdue else math.inf
        if process.mode is Mode.OPEN and work.length:
            process.queue_seconds = math.inf if work.overdue else work.lease
        if work.length:
            # A container's clock can be set apart from the host's, and then only the length means anything.
            end = now - work.age if work.age < HORIZON else now
            self._claim(process, end - work.length, end, now, work.brief, work.expected)

    def _claim_while_busy(self, process: Process, now: float) -> None:
        if not process.measures:
            if process.busy:
                self._claim(process, process.claimed_until, now, now)
            process.claimed_until = now

    def _claim(
        self,
        process: Process,
        start: float,
        end: float,
        now: float,
        brief: bool = False,
        expected: bool = True,
    ) -> None:
        """The budget bounds what a share's claims can cost to work out."""
        start = max(start, now - HORIZON)
        paid_at = max(self._claims_paid_at[process.share], now - HORIZON) + (end - start) / _MOST_CLAIMS
        if start < end and paid_at <= now:
            self._claims_paid_at[process.share] = paid_at
            self._overlaps.claim((process.share, expected), start, end, brief)

    def _catch_up(self) -> float:
        now = time.monotonic()
        for process in self.processes:
            self._claim_while_busy(process, now)
        self._timeshare.advance(now)
        for (share, expected), seconds in self._overlaps.settle(now).items():
            if share in self._tenants:
                self._timeshare.charge(self._tenants[share], seconds, expected)
        return now

    def _decide_soon(self) -> None:
        """Once for all the reports that have come."""
        if not self._decides_soon:
            self._decides_soon = True
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_soon(self._decide)

    def _decide(self) -> None:
        self._decides_soon = False
        timeshare, now = self._timeshare, self._catch_up()
        by_share: defaultdict[str, list[Process]] = defaultdict(list)
        # When many are slow to answer, the host is short of CPU, and opening yet more gates makes that worse.
        stalled = sum(process.stalled for process in self.processes)
        self._patience = min(ANSWER_SECONDS * (1 + stalled) ** 2, _SLOWEST_ANSWER_SECONDS)
        delay = _ROUND_SECONDS * max(sum(process.busy for process in self.processes) - 2, 0)
        delay += _SLOWED_SECONDS * (timeshare.precedence.leader is not None)
        for process in self.processes:
            update(process, now, self._patience)
            process.may_borrow = now - process.overdue_since >= delay
            by_share[process.share].append(process)
        for name, tenant in self._tenants.items():
            sum_up(tenant, by_share.get(name, []), now)
            tenant.allowance = self._allowances.get(name) if name in by_share else None
        look_again = timeshare.decide()
        if self._allowances:
            self._note_overlap(now)
        ranks_cards = self._ranks.follow(self, timeshare.tenants, now)
        if self._allowances or sum(p.wants or p.busy for p in self.processes) > 1:
            self._contended_at = now
        for name, processes in by_share.items():
            look_again = min(look_again, self._direct(self._tenants[name], processes, now))
        is_in_use = any(process.busy for process in self.processes)
        self._changes_at = min(look_again, now + _SETTLE_SECONDS) if is_in_use else look_again
        self._look_later(now)
        for card in ranks_cards:
            card._decide_soon()

    def _look_later(self, now: float) -> None:
        if self._timer:
            self._timer.cancel()
        if (at := self._next_look()) < math.inf:
            self._timer = self._loop.call_later(max(at - now, _SOONEST_SECONDS), self._look)

    def _next_look(self) -> float:
        return min([self._changes_at, *(lapses_at(process, self._patience) for process in self.processes)])

    def _look(self) -> None:
        """A busy process has usually renewed its lease meanwhile, and then there is nothing to decide."""
        now = time.monotonic()
        if now >= self._next_look() or any(p.overdue_since < math.inf or p.stalled for p in self.processes):
            self._decide()
        else:
            self._look_later(now)

    def _note_overlap(self, now: float) -> None:
        leading = self._timeshare.precedence.leader
        leader = next((name for name, each in self._allowances.items() if each is leading), "")
        queued = {
            process.share: process.busy_until - now - _LEASES_MARGIN_SECONDS if process.measures else 0
            for process in self.processes
            if leader and is_busy(process, now) and not self._tenants[process.share].first
        }
        self._waits.note_overlap(leader, queued, now)

    def _to_open(self, tenant: Tenant, processes: list[Process], now: float) -> list[Process]:
        timeshare, precedence = self._timeshare, self._timeshare.precedence
        if tenant.first:
            if tenant.allowance is precedence.leader or tenant.allowance not in precedence.engaged:
                return [process for process in processes if process.wants or process.measures]
        elif precedence.leader is None and (
            tenant is timeshare.holder or tenant is timeshare.guest or tenant.stands_by
        ):
            return [process for process in processes if process.wants]
        if tenant.borrows and any(now - p.overdue_since > _RESIDENT_SECONDS for p in processes):
            return [process for process in processes if process.wants and process.overdue_since == math.inf]
        return []

    def _mode_out_of_turn(self, tenant: Tenant, process: Process) -> Mode:
        timeshare = self._timeshare
        is_stopping = tenant.rests_with_ranks and process.mode in (Mode.OPEN, Mode.FINISH) and process.busy
        if is_stopping and process.measures and timeshare.precedence.leader is None:
            return Mode.FINISH
        if tenant.borrows and process.wants and process.may_borrow:
            return Mode.LENT
        return Mode.BRIEF if is_light(process) and timeshare.may_drop_in(tenant) else Mode.CLOSED

    def _direct(self, tenant: Tenant, processes: list[Process], now: float) -> float:
        """Sends one share's orders, and gives the time at which they may have to change."""
        timeshare, look_again = self._timeshare, math.inf
        opened = self._to_open(tenant, processes, now)
        if len(opened) > 1 and not timeshare.alone and not tenant.first:
            most_queued = 0 if timeshare.precedence.allowances else 2 * TURN
            wanting, opened = len(opened), few_enough(opened, most_queued, now)
            look_again = now + TURN / 2 if len(opened) < wanting else math.inf
        for process in processes:
            if process not in opened:
                mode = self._mode_out_of_turn(tenant, process)
            elif tenant.first and process.measures:
                mode = Mode.FIRST
            else:
                mode = Mode.ALONE if timeshare.alone else Mode.OPEN
            seldom = mode is Mode.OPEN and tenant.limit == FULL and now - self._contended_at > _CALM_SECONDS
            if mode is not process.mode or process.needs_order or seldom != process.reports_seldom:
                process.needs_order, process.reports_seldom = False, seldom
                process.served = now if process.mode in (Mode.CLOSED, Mode.LENT) else process.served
                process.mode, process.ordered, process.stalled = mode, now, False
                self._order(process)
            if mode in (Mode.CLOSED, Mode.BRIEF):
                process.waiting_since = min(process.waiting_since, now) if process.wants else math.inf
            elif process.waiting_since < math.inf:
                self._waits.note_wait(process.share, process.waiting_since, now)
                process.waiting_since = math.inf
        return look_again
