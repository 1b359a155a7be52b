"""Keeping the latency class from a queue that forbids it."""

from msgspec.structs import replace

from gpuslice.core.model import names
from gpuslice.core.model.errors import Refusal
from gpuslice.core.model.request import Request
from gpuslice.core.teams.queues import GpuQueue


def as_allowed(request: Request, queue: GpuQueue | None, is_named: bool) -> tuple[Request, list[str]]:
    """A pod that has the class through another system's priority ran before, so it only gets a warning."""
    if queue is None or queue.allows_latency or not any(share.latency for share in request.shares):
        return request, []
    cause = f"the GpuQueue {queue.name} does not allow the latency class"
    if is_named:
        raise Refusal(f"{cause}; remove {names.CLASS}, or ask an administrator to set its allowLatency")
    shares = tuple(replace(share, latency=False) for share in request.shares)
    return replace(request, shares=shares), [f"its priority has no effect, because {cause}"]
