"""A stored pod, reduced to the few facts that the scheduler and the node daemon keep."""

import msgspec

from gpuslice.core import names, records
from gpuslice.core.errors import Refusal
from gpuslice.core.ledger import Booking, Placement
from gpuslice.core.manifest import Json, raw_containers, view
from gpuslice.core.quantity import MOST_GPUS, parse_count
from gpuslice.core.share import Constraints, Request, whole_gpus


class GpuPod(msgspec.Struct, frozen=True):
    uid: str
    namespace: str
    name: str
    node: str
    phase: str
    request: Request | None
    placement: Placement | None
    fault: str  # why there is no request

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def booking(self) -> Booking | None:
        """What the pod holds. A pod that is being deleted holds it until it has ended."""
        if self.placement is None or self.finished:
            return None
        return Booking(self.placement, self.request.constraints if self.request else Constraints())


def gpu_pod(manifest: Json) -> GpuPod | None:
    """None for a pod that the device plugin will never be asked about."""
    if not any(
        resource in (container.get("resources", {}).get("limits") or ())
        for container in raw_containers(manifest)
        for resource in (names.SLOT, names.WHOLE_GPU)
    ):
        return None
    metadata, node = manifest["metadata"], manifest["spec"].get("nodeName", "")
    request, placement, fault = None, None, ""
    try:
        if node and (text := metadata.get("annotations", {}).get(names.PLACEMENT)):
            placement = records.decode(Placement, names.PLACEMENT, text)
            # A copy of a pod that missed the webhook may still carry the original's placement.
            placement = placement if placement.node == node else None
        request = _request(manifest)
    except Refusal as refusal:
        fault = str(refusal)
    phase = manifest.get("status", {}).get("phase", "Pending")
    return GpuPod(
        metadata["uid"], metadata["namespace"], metadata["name"], node, phase, request, placement, fault
    )


def _request(manifest: Json) -> Request:
    if text := manifest["metadata"].get("annotations", {}).get(names.REQUEST):
        return records.decode(Request, names.REQUEST, text)
    # The webhook missed this pod. Whole GPUs need no rewriting, so they can still be served.
    shares = []
    for container, stages in view(manifest).staged_containers():
        if container.figure(names.SLOT) is not None:
            raise Refusal("it asks for a share but did not pass the gpuslice webhook; create it again")
        figure = container.figure(names.WHOLE_GPU) or 0
        if count := parse_count(container.field(names.WHOLE_GPU), figure, 0, MOST_GPUS):
            shares.append(whole_gpus((container.name,), count, stages))
    return Request(tuple(shares))
