"""Keeping the Node object in step with what the daemon knows. A restarted kubelet wipes part of it."""

import asyncio
import logging
from collections.abc import Sequence

from gpuslice.core.cdi import REGENERATE, device_names
from gpuslice.core.errors import Refusal
from gpuslice.core.manifest import Json
from gpuslice.core.nodestatus import Fault, status_patch, withdrawn
from gpuslice.kube import events
from gpuslice.kube.api import Api, ApiError
from gpuslice.kube.mirror import Mirror
from gpuslice.node.plugin import DevicePlugin
from gpuslice.node.specs import SpecDirectory
from gpuslice.node.survey import InventoryKeeper

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 1
_NO_KUBELET = Fault("KubeletNotConnected", "the kubelet is not using the device plugin; see whether it runs")


class Publisher:
    def __init__(
        self,
        api: Api,
        name: str,
        keeper: InventoryKeeper,
        specs: SpecDirectory,
        plugins: Sequence[DevicePlugin],
    ) -> None:
        self._api, self._name, self._keeper, self._specs, self._plugins = api, name, keeper, specs, plugins
        self.node: Mirror[Json] = Mirror(api, "/api/v1/nodes", dict, lambda *_: None, f"metadata.name={name}")
        self._complaint = ""

    async def run(self) -> None:
        await self._keeper.surveyed.wait()
        while True:
            fault = self._keeper.fault or self._rival_fault() or self._spec_fault()
            try:
                await self._publish(fault)
                self._log_once(fault.message if fault else "")
            except ApiError as error:
                self._log_once(f"cannot update node {self._name}, will keep trying: {error}")
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _publish(self, fault: Fault | None) -> None:
        inventory = withdrawn(self._keeper.inventory) if fault else self._keeper.inventory
        # This withdraws no GPU: the kubelet takes the slots away itself.
        if fault is None and not all(plugin.connected for plugin in self._plugins):
            fault = _NO_KUBELET
        for node in list(self.node.items.values()):
            if patch := status_patch(node, inventory, self._keeper.labels, fault, events.timestamp()):
                await self._api.patch(f"/api/v1/nodes/{self._name}/status", patch)

    def _rival_fault(self) -> Fault | None:
        if rival := self._plugins[0].rival():
            message = (
                f"another GPU plugin listens on {rival}, so no pod is placed here; remove it from the node"
            )
            return Fault("RivalPlugin", message)
        return None

    def _spec_fault(self) -> Fault | None:
        try:
            listed = device_names(self._specs.nvidia_spec())
        except Refusal as refusal:
            return Fault("CdiSpecUnusable", str(refusal))
        for gpu in self._keeper.inventory.gpus:
            if gpu.healthy and gpu.uuid not in listed:
                return Fault("CdiSpecUnusable", f"NVIDIA's CDI spec does not list {gpu.uuid}; {REGENERATE}")
        return None

    def _log_once(self, complaint: str) -> None:
        if complaint != self._complaint:
            self._complaint = complaint
            log.log(
                logging.WARNING if complaint else logging.INFO, "%s", complaint or "the node is sound again"
            )
