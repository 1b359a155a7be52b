"""Collecting the nodes' counts into the history. Every replica may: a write from a stale copy is refused."""

import asyncio
import logging
import random
import time
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gpuslice.core.model.durations import DAY
from gpuslice.core.model.errors import Refusal
from gpuslice.core.model.records import Record
from gpuslice.core.teams import history
from gpuslice.core.teams.history import ALL_HISTORIES, HEAD_DAY, Day, Head, Stored
from gpuslice.core.teams.node_accounts import Batch
from gpuslice.core.teams.queues import Membership
from gpuslice.core.teams.sheets import UNBOOKED, Figures, Sheet, StoredSheet
from gpuslice.kube.api import Api, ApiError
from gpuslice.kube.mirror import Mirror
from gpuslice.manager._nodes import Daemons
from gpuslice.service import run_aside, run_together

log = logging.getLogger(__name__)

_SHORTEST_PERIOD, _LONGEST_PERIOD, _SECONDS_A_NODE = 15, 120, 0.25
_LOOK_SECONDS = 5
_COUNTERS = {
    "booked_gpu_seconds_total": "What pods were charged. It outlives them, and every replica gives the same.",
    "used_gpu_seconds_total": "The GPU time that they used.",
    "booked_gib_seconds_total": "The GPU memory that they booked.",
}


class Historian(Collector):
    def __init__(self, api: Api, daemons: Daemons, membership: Membership) -> None:
        self._api, self._daemons, self._membership = api, daemons, membership
        self.by_day: dict[int, Stored] = {}
        self.mirror = Mirror(api, ALL_HISTORIES, history.stored, self._observe, optional=True)
        self._head: tuple[Stored | None, Head] = None, Head()
        self._complaints: dict[str, str] = {}

    def _observe(self, old: Stored | None, new: Stored | None) -> None:
        if old is not None and self.by_day.get(old.day) == old:
            del self.by_day[old.day]
        if new is not None:
            self.by_day[new.day] = new

    async def run(self) -> None:
        await run_together(self.mirror.run(), run_aside("keeping the history", self._collect_for_ever))

    async def _collect_for_ever(self) -> None:
        await self.mirror.synced.wait()
        tried_at = 0.0
        while True:
            await asyncio.sleep(random.uniform(0.5, 1) * _LOOK_SECONDS)
            nodes = len(self._daemons.by_node)
            period = min(max(nodes * _SECONDS_A_NODE, _SHORTEST_PERIOD), _LONGEST_PERIOD)
            try:
                if (
                    nodes
                    and min(abs(time.time() - at) for at in (tried_at, self.head().collected_at)) >= period
                ):
                    tried_at = time.time()
                    await self.collect_once()
                    self._complain("", "")
            except (ApiError, Refusal) as error:
                if getattr(error, "status", 0) != 409:  # the other replica was first
                    self._complain(
                        "", f"cannot keep the history, and the nodes keep their counts meanwhile: {error}"
                    )

    def head(self) -> Head:
        if (item := self.by_day.get(HEAD_DAY)) != self._head[0]:
            self._head = item, history.unpacked(Head, item)
        return self._head[1]

    async def collect_once(self) -> None:
        item, head, nodes = self.by_day.get(HEAD_DAY), self.head(), list(self._daemons.by_node)
        batches = dict(
            zip(nodes, await asyncio.gather(*(self._batch_of(n, head) for n in nodes)), strict=True)
        )
        named = {(a.namespace, a.queue) for batch in batches.values() if batch for a in batch.sheet.accounts}
        queues = {key: queue.name if (queue := self._membership.queue_of(*key)) else "" for key in named}
        now = time.time()
        head = await asyncio.to_thread(history.with_batches, head, batches, lambda *key: queues[key], now)
        item = await self._write(HEAD_DAY, head := history.with_move_begun(head, now), item)
        if head.moving.rows:
            await self._move(head.move, head.moving, int(now // DAY))
            await self._write(HEAD_DAY, history.with_move_ended(head), item)
            await self._thin_out(int(now // DAY))

    async def _batch_of(self, node: str, head: Head) -> Batch | None:
        stored_id = head.cursors[node].batch if node in head.cursors else ""
        answer = await self._daemons.ask(node, Batch, "/accounts", after=stored_id)
        if isinstance(answer, Batch) and not answer.sheet.is_sound():
            answer = "its count is damaged"
        self._complain(node, f"no count comes from {node}: {answer}" if isinstance(answer, str) else "")
        return answer if isinstance(answer, Batch) else None

    async def _move(self, move: int, moving: StoredSheet, today: int) -> None:
        for day, sheet in Sheet(moving).by_day().items():
            if today - history.DAYS_KEPT < day <= today + 1:  # a node's clock may be far out
                item = self.by_day.get(day)
                old = await asyncio.to_thread(history.unpacked, Day, item)
                if (new := await asyncio.to_thread(history.day_after_move, old, move, sheet)) is not old:
                    await self._write(day, new, item)

    async def _thin_out(self, today: int) -> None:
        """By their places as well as their ages, so that one wrong clock cannot delete the history."""
        days = sorted(self.by_day.keys() - {HEAD_DAY}, reverse=True)
        for place, item in enumerate([self.by_day[day] for day in days]):
            age = min(today, days[min(1, len(days) - 1)] + 1) - item.day
            if age >= history.DAYS_KEPT or place >= history.DAYS_KEPT:
                await self._api.delete(f"{ALL_HISTORIES}/{item.name}", item.uid)
            elif age >= history.DAYS_IN_DETAIL and len(item.data) > history.OLD_DAY_BYTES:
                old = await asyncio.to_thread(history.unpacked, Day, item)
                await self._write(item.day, await asyncio.to_thread(history.day_in_old_age, old), item)

    async def _write(self, day: int, record: Record, old: Stored | None) -> Stored | None:
        manifest = history.manifest_of(day, await asyncio.to_thread(history.packed, record), old)
        if old is None:
            return history.stored(await self._api.create(ALL_HISTORIES, manifest))
        return history.stored(await self._api.replace(f"{ALL_HISTORIES}/{old.name}", manifest))

    def _complain(self, subject: str, text: str) -> None:
        if text and text != self._complaints.get(subject):
            log.warning("%s", text)
        self._complaints = {key: each for key, each in {**self._complaints, subject: text}.items() if each}

    def describe(self) -> list[Metric]:
        return []

    def collect(self) -> Iterator[Metric]:
        """A series that began above 0 would lose its first rise, so each namespace has one at once."""
        try:
            head = self.head()
        except Refusal:
            return
        if not self.mirror.synced.is_set():  # zeroes would read as a reset
            return
        totals = {(namespace, queue): Figures() for namespace, queue in self._membership.pairs()}
        totals |= {(namespace, queue): figures for namespace, queue, figures in head.totals}
        yield CounterMetricFamily(
            "gpuslice_unbooked_gpu_seconds_total",
            "GPU time that no pod was charged for.",
            totals.pop((UNBOOKED, ""), Figures()).booked,
        )
        for column, (name, meaning) in enumerate(_COUNTERS.items()):
            family = CounterMetricFamily(f"gpuslice_{name}", meaning, labels=["namespace", "queue"])
            for labels, figures in totals.items():
                family.add_metric(labels, figures[column])
            yield family
        yield GaugeMetricFamily(
            "gpuslice_history_collected_timestamp_seconds",
            "When the nodes' counts were last stored.",
            head.collected_at,
        )
