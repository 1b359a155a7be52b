"""Each card's vital signs. A figure that a card or an old driver does not offer is left at its default."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import pynvml

from gpuslice.core.node.health import Signs
from gpuslice.gpu._library import wait_for_event
from gpuslice.gpu._processes import entries


class XidListener:
    def __init__(self) -> None:
        self._events: Any = None
        self._registered: set[str] = set()
        self._heard: defaultdict[str, list[int]] = defaultdict(list)
        with contextlib.suppress(pynvml.NVMLError):
            self._events = pynvml.nvmlEventSetCreate()

    def listen(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            try:
                event = wait_for_event(self._events, int(left * 1000) + 1)
                heard = self._heard[pynvml.nvmlDeviceGetUUID(event.device)]
                heard += [event.eventData] * (event.eventData not in heard)
            except pynvml.NVMLError:  # a timeout, a lost card, or no events at all
                time.sleep(max(deadline - time.monotonic(), 0))

    def take(self, uuid: str, handle: object) -> tuple[int, ...]:
        if uuid not in self._registered:
            with contextlib.suppress(pynvml.NVMLError):
                pynvml.nvmlDeviceRegisterEvents(handle, pynvml.nvmlEventTypeXidCriticalError, self._events)
                self._registered.add(uuid)
        return tuple(self._heard.pop(uuid, ()))


def _engine_percent(reader: Callable[[object], list[int]], handle: object) -> int:
    try:
        return reader(handle)[0]
    except pynvml.NVMLError_NotSupported:  # the card has no such engine
        return 0


def read_signs(index: int, uuid: str, listener: XidListener) -> Signs:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    figures: dict[str, Any] = {}
    with contextlib.suppress(pynvml.NVMLError):
        figures["ecc_errors"] = pynvml.nvmlDeviceGetTotalEccErrors(
            handle, pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC
        )
    with contextlib.suppress(pynvml.NVMLError):
        (field,) = pynvml.nvmlDeviceGetFieldValues(handle, [pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION])
        figures["recovery"] = field.value.uiVal if field.nvmlReturn == pynvml.NVML_SUCCESS else None
    with contextlib.suppress(pynvml.NVMLError):
        figures["busy_percent"] = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu
    with contextlib.suppress(pynvml.NVMLError):
        figures["used_bytes"] = pynvml.nvmlDeviceGetMemoryInfo(handle).used
        figures["used_bytes"] = pynvml.nvmlDeviceGetMemoryInfo(handle, version=pynvml.nvmlMemory_v2).used
    with contextlib.suppress(pynvml.NVMLError):
        figures["lists_processes"] = all(size is not None for _, size in entries(handle, "Compute"))
    with contextlib.suppress(pynvml.NVMLError):
        readers = pynvml.nvmlDeviceGetEncoderUtilization, pynvml.nvmlDeviceGetDecoderUtilization
        figures["video_percent"] = max(_engine_percent(reader, handle) for reader in readers)
    return Signs(pynvml.nvmlDeviceGetMinorNumber(handle), listener.take(uuid, handle), **figures)
