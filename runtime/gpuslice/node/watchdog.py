"""Reporting pods that NVML shows to be past their memory share."""

import asyncio
from collections.abc import Mapping

from gpuslice.core.overuse import overuse
from gpuslice.core.pods import GpuPod
from gpuslice.kube import events
from gpuslice.kube.api import Api
from gpuslice.node.survey import InventoryKeeper

_PAUSE_SECONDS = 2


async def report_overuse(api: Api, keeper: InventoryKeeper, pods: Mapping[str, GpuPod]) -> None:
    told: set[str] = set()
    while True:
        await asyncio.sleep(_PAUSE_SECONDS)
        told &= pods.keys()
        for uid, used in keeper.pod_memory.items():
            if uid not in told and (pod := pods.get(uid)) and (message := overuse(pod, used)):
                told.add(uid)
                subject = events.reference("Pod", pod.namespace, pod.name, uid)
                await events.warn(api, "gpuslice-node", subject, "OverMemoryShare", message)
