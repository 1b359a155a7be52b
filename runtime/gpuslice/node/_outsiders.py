"""Telling a pod that one of its processes is on a GPU where the hook does not see it."""

import asyncio
import contextlib
from collections.abc import Mapping
from pathlib import Path

from gpuslice.core.model.inventory import ProcessMemory
from gpuslice.core.model.pods import GpuPod
from gpuslice.core.node.start_check import share_owner_uid
from gpuslice.host._ledger_locks import hooked_processes
from gpuslice.host.shares import share_directory
from gpuslice.kube import events
from gpuslice.kube.api import Api
from gpuslice.node.survey import InventoryKeeper

_PAUSE_SECONDS = 0.5
_LASTING_SURVEYS = 3  # a survey may list a process that has ended since
_MESSAGE = (
    "one of its processes is on the GPU without the gpuslice hook, so the share's limits do not apply to it. "
    "If its log has a line from gpuslice, that gives the cause. Otherwise its loader did not read "
    "/etc/ld.so.preload (a chroot, a mount over that file, or a C library of its own), it reached the driver "
    "through dlmopen, or it uses only graphics or video"
)


async def report_outsiders(api: Api, keeper: InventoryKeeper, pods: Mapping[str, GpuPod], root: Path) -> None:
    told: set[str] = set()
    streaks: dict[str, int] = {}
    outbox, judged_at = events.Outbox(api), 0.0
    while True:
        await asyncio.sleep(_PAUSE_SECONDS)
        if keeper.surveyed_at != judged_at:
            judged_at = keeper.surveyed_at
            found = (name for name, used in keeper.share_memory.items() if has_outsider(root, name, used))
            streaks = {name: streaks.get(name, 0) + 1 for name in found}
        owners = {share_owner_uid(name) for name, streak in streaks.items() if streak >= _LASTING_SURVEYS}
        for uid in (owners & pods.keys()) - told:
            subject = events.reference("Pod", pods[uid].namespace, pods[uid].name, uid)
            outbox.unsent.append(
                events.event("gpuslice-node", subject, "Warning", "ProcessOutsideShare", _MESSAGE)
            )
        told = (told | owners) & pods.keys()
        await outbox.flush()


def has_outsider(root: Path, share: str, used: ProcessMemory) -> bool:
    listed = max(map(len, used.values()), default=0)
    with contextlib.suppress(OSError, ValueError):  # the share has gone, or is none of ours
        return hooked_processes(share_directory(root, share), listed) < listed
    return False
