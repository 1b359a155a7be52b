"""A work queue: each key at most once, never in two workers at a time, and retried with backoff."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from gpuslice.kube.api import ApiError
from gpuslice.service import run_together

log = logging.getLogger(__name__)
K = TypeVar("K", bound=Hashable)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0


class WorkQueue(Generic[K]):
    """`work` returns whether it is done with the key."""

    def __init__(self, work: Callable[[K], Awaitable[bool]]) -> None:
        self._work = work
        self._ready: asyncio.Queue[K] = asyncio.Queue()
        self._wanted: set[K] = set()
        self._busy: set[K] = set()
        self._retries: dict[K, tuple[float, asyncio.TimerHandle]] = {}

    def add(self, key: K) -> None:
        if key not in self._wanted:
            self._wanted.add(key)
            if key not in self._busy:
                self._ready.put_nowait(key)

    async def run(self, workers: int) -> None:
        await run_together(*(self._serve() for _ in range(workers)))

    async def _serve(self) -> None:
        while True:
            key = await self._ready.get()
            self._wanted.remove(key)
            self._busy.add(key)
            done = await self._attempt(key)
            self._busy.remove(key)
            pause = _FIRST_PAUSE
            if retry := self._retries.pop(key, None):
                retry[1].cancel()
                pause = min(retry[0] * 2, _LONGEST_PAUSE)
            if not done:
                self._retries[key] = pause, asyncio.get_running_loop().call_later(pause, self.add, key)
            if key in self._wanted:
                self._ready.put_nowait(key)

    async def _attempt(self, key: K) -> bool:
        try:
            return await self._work(key)
        except ApiError as error:
            if error.status not in (404, 409):  # those are lost races, which the retry settles
                log.warning("%s: %s", key, error)
        except Exception:  # one odd object must not take the webhook down with it
            log.exception("%s", key)
        return False
