"""Tenants that have more GPU memory than their share, which means that they got round the hook."""

from collections.abc import Mapping

from gpuslice.core.ledger import held_on
from gpuslice.core.pods import GpuPod
from gpuslice.core.quantity import MIB, format_memory

_TOLERANCE = 512 * MIB  # a context that turns out larger than its estimate can take a hooked tenant past it


def overuse(pod: GpuPod, used: Mapping[str, int]) -> str | None:
    """`used` is NVML's figure for the pod's processes, by GPU UUID."""
    grants = pod.placement.grants if pod.placement else ()
    for uuid, size in used.items():
        _, share = held_on(uuid, grants)
        if share and size > share + _TOLERANCE:
            return (
                f"its processes have more than its {format_memory(share)} of {uuid}, "
                "so one of them runs without "
                "the gpuslice hook; other pods on that GPU may run out of memory"
            )
    return None
