"""The one list-and-watch: a local copy of a collection, reduced to small records and keyed by UID."""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

from gpuslice.core.model.manifest import Json
from gpuslice.kube.api import Api, ApiError
from gpuslice.service import run_together

log = logging.getLogger(__name__)
T = TypeVar("T")

_PAGE_SIZE = 500
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0


class Mirror(Generic[T]):
    """`reduce` returns None for objects of no interest. `on_change(old, new)` sees every difference.

    A kind that is `optional` counts as empty while the API server does not know it, or does not let us list
    it. That is so during an upgrade, and when a release is run under an earlier one's permissions.
    """

    def __init__(
        self,
        api: Api,
        path: str,
        reduce: Callable[[Json], T | None],
        on_change: Callable[[T | None, T | None], None],
        fields: str = "",
        watch_seconds: int = 45,
        optional: bool = False,
        labels: str = "",
    ) -> None:
        self.items: dict[str, T] = {}
        self.synced = asyncio.Event()
        self.following_since: float | None = None  # with no error since
        self._api, self._path, self._reduce, self._on_change = api, path, reduce, on_change
        selectors = {"fieldSelector": fields, "labelSelector": labels}
        self._selector = {key: selector for key, selector in selectors.items() if selector}
        self._watch_seconds, self._optional = watch_seconds, optional
        self._version = ""
        self._restart = asyncio.Event()

    async def relist(self) -> None:
        """Return once the copy reflects a list that began after this call."""
        self.synced.clear()
        self._restart.set()
        await self.synced.wait()

    async def run(self) -> None:
        while True:
            self._restart.clear()
            self._version = ""
            await run_together(self._follow(), self._restart.wait())

    async def _follow(self) -> None:
        pause, complaint = _FIRST_PAUSE, ""
        while True:
            began = time.monotonic()
            try:
                if not self._version:
                    await self._list()
                await self._watch()
                complaint = ""
            except ApiError as error:
                self.following_since = None
                if error.status:  # whatever the server objects to, a fresh list is the way back
                    self._version = ""
                if self._optional and error.status in (403, 404):
                    self._take_as_absent(error)
                if error.status != 410 and str(error) != complaint:
                    complaint = str(error)
                    log.warning("cannot follow %s, will keep trying: %s", self._path, error)
            if time.monotonic() - began > _LONGEST_PAUSE:
                pause = _FIRST_PAUSE
            else:
                await asyncio.sleep(pause * random.uniform(0.5, 1))
                pause = min(pause * 2, _LONGEST_PAUSE)

    def _take_as_absent(self, error: ApiError) -> None:
        """What we have seen is kept on a refusal: an API server that is starting refuses for a moment."""
        for uid in list(self.items) * (error.status == 404):
            self._store(uid, None)
        if not self._restart.is_set():
            self.synced.set()

    async def _list(self) -> None:
        found: dict[str, T | None] = {}
        params: Mapping[str, str] = {**self._selector, "limit": str(_PAGE_SIZE)}
        while True:
            page = await self._api.get(self._path, params, seconds=60)
            found.update((item["metadata"]["uid"], self._reduce(item)) for item in page["items"] or ())
            if not page["metadata"].get("continue"):
                break
            params = {**params, "continue": page["metadata"]["continue"]}
        for uid in [uid for uid in self.items if uid not in found]:
            self._store(uid, None)
        for uid, item in found.items():
            self._store(uid, item)
        self._version, self.following_since = page["metadata"]["resourceVersion"], time.monotonic()
        if not self._restart.is_set():
            self.synced.set()

    async def _watch(self) -> None:
        params = {
            **self._selector,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(self._watch_seconds),
        }
        # Our own deadline ends a watch whose network went away without a word.
        events = self._api.stream(self._path, params, seconds=self._watch_seconds * 1.2 + 1)
        async with contextlib.aclosing(events):
            async for event in events:
                kind, item = event["type"], event["object"]
                if kind == "ERROR":
                    raise ApiError(item.get("code", 500), item.get("message", "the watch failed"))
                if kind != "BOOKMARK":
                    self._store(item["metadata"]["uid"], None if kind == "DELETED" else self._reduce(item))
                self._version = item["metadata"]["resourceVersion"]
                self.following_since = self.following_since or time.monotonic()
        self.following_since = self.following_since or time.monotonic()

    def _store(self, uid: str, new: T | None) -> None:
        old = self.items.get(uid)
        if new == old:
            return
        if new is None:
            del self.items[uid]
        else:
            self.items[uid] = new
        self._on_change(old, new)
