"""Following each share's idleness, and telling the scheduler of the pods that it has asked about."""

import asyncio
import contextlib
import time
from collections.abc import Mapping
from pathlib import Path

from gpuslice.core.model import names, records
from gpuslice.core.model.errors import Refusal
from gpuslice.core.model.idle import Idle
from gpuslice.core.model.pods import GpuPod
from gpuslice.core.node import idleness
from gpuslice.core.node.idleness import Evidence, Quiet, QuietShares
from gpuslice.core.node.start_check import share_name
from gpuslice.core.node.usage import Tally, Time
from gpuslice.host.files import write_atomically
from gpuslice.host.usage import read_usage
from gpuslice.kube.api import Api, ApiError, pod_path
from gpuslice.kube.mirror import Mirror
from gpuslice.node._outsiders import has_outsider
from gpuslice.node.survey import InventoryKeeper
from gpuslice.service import run_together

_PAUSE_SECONDS = 0.2
_RETRY_SECONDS = 3
_STALE_SURVEY_SECONDS = 5


class Idleness:
    def __init__(self, api: Api, keeper: InventoryKeeper, pods: Mirror[GpuPod], root: Path) -> None:
        self._api, self._keeper, self._pods, self._root = api, keeper, pods, root
        self._path = root / "idle.json"  # it outlasts a restart, and no reboot, which restarts the pods too
        self.quiet: Mapping[str, Quiet] = {}
        with contextlib.suppress(OSError, ValueError, Refusal):
            self.quiet = records.decode(QuietShares, self._path.name, self._path.read_text()).shares

    async def run(self) -> None:
        await self._pods.synced.wait()
        await run_together(self._follow(), self._tell())

    async def _follow(self) -> None:
        seen = None
        while True:
            await asyncio.sleep(_PAUSE_SECONDS)
            if seen == self._keeper.surveyed_at:
                continue
            seen, tally, found = self._keeper.surveyed_at, read_usage(self._root), {}
            now = time.time() - (time.monotonic() - seen)
            for pod in self._pods.items.values():
                for key, (position, uuid) in idleness.keys_of(pod).items():
                    evidence = self._evidence(pod, position, uuid, tally)
                    if quiet := idleness.followed(self.quiet.get(key), evidence, now):
                        found[key] = quiet
            if found != self.quiet:
                self.quiet = found
                with contextlib.suppress(OSError):
                    write_atomically(self._path, records.encode(QuietShares(found)).encode(), durable=False)

    def _evidence(self, pod: GpuPod, position: int, uuid: str, tally: Tally | None) -> Evidence:
        keeper, name = self._keeper, share_name(pod.uid, position)
        is_fresh = keeper.fault is None and time.monotonic() - keeper.surveyed_at < _STALE_SURVEY_SECONDS
        signs = keeper.signs.get(uuid) if is_fresh else None
        sizes = keeper.pod_memory.get(pod.uid, {}).get(uuid, ())
        is_whole = pod.placement is not None and pod.placement.grants[position].whole
        is_blind = not (signs and signs.lists_processes) or uuid in keeper.unowned_memory
        return Evidence(
            signs,
            tally.shares.get(name, {}).get(uuid, Time()) if tally and not is_whole else None,
            not is_whole and not has_outsider(self._root, name, keeper.share_memory.get(name, {})),
            sum(sizes),
            is_whole or is_blind or bool(sizes),
        )

    async def _tell(self) -> None:
        asked_at: dict[tuple[str, str], float] = {}
        while True:
            await asyncio.sleep(_PAUSE_SECONDS)
            pods, now = [p for p in self._pods.items.values() if p.report_idle_after or p.idle], time.time()
            asked_at = {(p.uid, p.idle_check): asked_at.get((p.uid, p.idle_check), now) for p in pods}
            failed = False
            for pod in pods:
                quiets = map(self.quiet.get, idleness.keys_of(pod))
                word = idleness.word_for(pod, quiets, asked_at[pod.uid, pod.idle_check], now)
                if word != pod.idle:
                    failed |= not await self._write(pod, word)
            await asyncio.sleep(_RETRY_SECONDS * failed)

    async def _write(self, pod: GpuPod, word: Idle | None) -> bool:
        patch = {"metadata": {"uid": pod.uid, "annotations": {names.IDLE: word and records.encode(word)}}}
        try:
            await self._api.patch(pod_path(pod.namespace, pod.name) + "/status", patch, seconds=5)
        except ApiError:
            return False
        return True
