"""The watches that only GpuQueues need. Namespaces and volumes are followed once the first queue exists."""

import asyncio
from collections.abc import Callable

from gpuslice.core.model.node_rules import claim_of, volume_of
from gpuslice.core.scheduling.events import Event, NamespaceSeen, QueueSeen, StorageSeen
from gpuslice.core.teams.queues import ALL_QUEUES, StoredQueue, namespace_labels, stored_queue
from gpuslice.kube.api import Api
from gpuslice.kube.mirror import Mirror
from gpuslice.service import run_together


class QueueWatches:
    def __init__(self, api: Api, tell: Callable[[Event], None]) -> None:
        self._tell, self._needed = tell, asyncio.Event()
        self._queues = Mirror(api, ALL_QUEUES, stored_queue, self._queue_seen, optional=True)
        self._namespaces = Mirror(
            api,
            "/api/v1/namespaces",
            namespace_labels,
            lambda *change: tell(NamespaceSeen(*change)),
            optional=True,
        )
        self._storage = [
            Mirror(api, f"/api/v1/{kind}", reduce, lambda *change: tell(StorageSeen(*change)), optional=True)
            for kind, reduce in (("persistentvolumeclaims", claim_of), ("persistentvolumes", volume_of))
        ]

    async def relist(self) -> None:
        await self._queues.relist()
        if self._needed.is_set():
            await self._namespaces.relist()

    async def run(self) -> None:
        await run_together(self._queues.run(), self._follow_the_rest())

    async def _follow_the_rest(self) -> None:
        await self._needed.wait()
        await run_together(self._namespaces.run(), *(mirror.run() for mirror in self._storage))

    def _queue_seen(self, old: StoredQueue | None, new: StoredQueue | None) -> None:
        self._needed.set()
        self._tell(QueueSeen(old, new))
