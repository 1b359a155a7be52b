"""The shares of a host and the cards that they name, kept in step with the share directories."""

import asyncio
import contextlib
import functools
import logging
import time
from pathlib import Path

from gpuslice.arbiter._meter import Meter
from gpuslice.arbiter.card import Card, Process
from gpuslice.arbiter.door import Door
from gpuslice.core._ranks import Ranks
from gpuslice.core.model.limits import ShareLimits
from gpuslice.core.node.usage import Tally, Time, Waits, carried_on
from gpuslice.host import shares
from gpuslice.host.usage import last_usage, write_usage

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.05
_REREAD_SECONDS = 1
_TALLY_SECONDS = 1
_ENDED_SECONDS = 600


class House:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._cards: dict[str, Card] = {}
        self._ranks: Ranks[Card] = Ranks()
        self._doors: dict[str, Door] = {}
        self._faults: dict[str, str] = {}
        self._meter = Meter(lambda: self._cards)
        self.shares: dict[str, ShareLimits] = {}
        self._earlier: dict[str, dict[str, Time]] = {}  # under another arbiter, or before the share ended
        self._ended_at: dict[str, float] | None = None  # None unless a tally is kept

    async def follow_shares(self) -> None:
        loop, directory = asyncio.get_running_loop(), shares.shares_directory(self._root)
        directory.mkdir(exist_ok=True)
        seen, read_at = 0, 0.0
        while True:
            changed = directory.stat().st_mtime_ns
            if changed != seen or loop.time() - read_at > _REREAD_SECONDS:
                seen, read_at = changed, loop.time()
                self._adopt(self._read_shares())
            await asyncio.sleep(_LOOK_SECONDS)

    async def keep_tally(self) -> None:
        """It goes on from the last arbiter's, so that a restart loses only the work done meanwhile."""
        if last := last_usage(self._root):
            self._earlier = last.ended | last.shares
        self._ended_at = dict.fromkeys(self._earlier, time.monotonic())
        try:
            while True:
                self._write_tally()
                await asyncio.sleep(_TALLY_SECONDS)
        finally:
            self._write_tally()

    def _write_tally(self) -> None:
        now = time.monotonic()
        for name, at in list((self._ended_at or {}).items()):
            if self._ended_at and name not in self.shares and now - at > _ENDED_SECONDS:
                del self._ended_at[name], self._earlier[name]
        ended = {name: times for name, times in self._earlier.items() if name not in self.shares}
        endless = (kernel for uuid, card in self._cards.items() for kernel in card.endless_kernels(uuid))
        with contextlib.suppress(OSError):  # the node daemon reports a tally that has gone stale
            write_usage(self._root, Tally(now, self._times(), tuple(endless), ended, self._waits()))

    def _waits(self) -> dict[str, dict[str, Waits]]:
        waits: dict[str, dict[str, Waits]] = {}
        for uuid, card in self._cards.items():
            for name, its in card.waits().items():
                waits.setdefault(name, {})[uuid] = its
        return waits

    def _times(self) -> dict[str, dict[str, Time]]:
        times: dict[str, dict[str, Time]] = {name: {} for name in self.shares}
        for uuid, card in self._cards.items():
            for name, used in card.times().items():
                times[name][uuid] = used
        return {name: carried_on(self._earlier.get(name, {}), its) for name, its in times.items()}

    async def relay_memory_use(self) -> None:
        await self._meter.run()

    def _measure(self, process: Process, place: int) -> None:
        self._meter.ask(process, self.shares[process.share].gpus[place].uuid)

    def _read_shares(self) -> dict[str, ShareLimits]:
        found, faults = {}, {}
        for name in shares.list_shares(self._root):
            directory = shares.share_directory(self._root, name)
            try:
                found[name] = shares.read_limits(directory)
                # A share that was removed and made again has lost its socket.
                if name in self._doors and not (directory / shares.SOCKET_FILE).exists():
                    self._doors.pop(name).close()
                if name not in self._doors:
                    self._doors[name] = Door(directory, functools.partial(self._card_at, name), self._measure)
            except (OSError, ValueError) as error:
                faults[name] = str(error)
                if name in self.shares:
                    found[name] = self.shares[name]
                if faults[name] != self._faults.get(name) and directory.exists():
                    log.warning("cannot serve share %s afresh: %s", name, error)
        self._faults = faults
        return found

    def _adopt(self, found: dict[str, ShareLimits]) -> None:
        for name in self._doors.keys() - found.keys():
            self._doors.pop(name).close()
        if found == self.shares:
            return
        if self._ended_at is not None and (ending := self.shares.keys() - found.keys()):
            self._earlier.update((name, times) for name, times in self._times().items() if name in ending)
            self._ended_at.update(dict.fromkeys(ending, time.monotonic()))
        self.shares = found
        named = {gpu.uuid for share in found.values() for gpu in share.gpus}
        for uuid in named | self._cards.keys():
            tenants = {name: gpu for name, share in found.items() for gpu in share.gpus if gpu.uuid == uuid}
            self._cards.setdefault(uuid, Card(self._ranks)).set_shares(tenants)
        self._cards = {uuid: self._cards[uuid] for uuid in named}

    def _card_at(self, share: str, place: int) -> Card | None:
        gpus = self.shares[share].gpus
        return self._cards[gpus[place].uuid] if place < len(gpus) else None
