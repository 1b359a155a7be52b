"""What the node daemon asks NVML beyond the inventory. These calls block, as those in nvml.py do."""

import contextlib
from dataclasses import dataclass

import pynvml

from gpuslice.core.errors import Refusal
from gpuslice.core.inventory import Inventory
from gpuslice.core.nodestatus import CardFacts
from gpuslice.gpu.nvml import read_inventory


@dataclass(frozen=True)
class Survey:
    inventory: Inventory
    silent_count: int  # cards that the driver lists and cannot reach
    first_card: CardFacts | None
    process_memory: dict[str, dict[int, int]]  # bytes, by GPU UUID and process ID


class Surveyor:
    """Keeps NVML open between surveys: without persistence mode, each opening restarts the idle cards."""

    def __init__(self) -> None:
        self._open = False

    def survey(self) -> Survey:
        try:
            if not self._open:
                with contextlib.suppress(pynvml.NVMLError):  # read_inventory explains the failure
                    pynvml.nvmlInit()
                    self._open = True
            inventory = read_inventory()
            return Survey(
                inventory,
                sum(not _answers(index) for index in range(pynvml.nvmlDeviceGetCount())),
                _facts(inventory.gpus[0].index) if inventory.gpus else None,
                {gpu.uuid: process_memory(gpu.index) for gpu in inventory.gpus},
            )
        except Refusal:
            self._close()
            raise
        except pynvml.NVMLError as error:
            self._close()
            raise Refusal(f"NVML stopped answering ({error}): see whether nvidia-smi works") from error

    def _close(self) -> None:
        if self._open:
            self._open = False
            with contextlib.suppress(pynvml.NVMLError):
                pynvml.nvmlShutdown()


def _answers(index: int) -> bool:
    try:
        pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(index))
    except pynvml.NVMLError as error:
        return error.value in (pynvml.NVML_ERROR_NO_PERMISSION, pynvml.NVML_ERROR_NOT_SUPPORTED)
    return True


def _facts(index: int) -> CardFacts:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
    return CardFacts(pynvml.nvmlDeviceGetMemoryInfo(handle).total >> 20, (major, minor))


def process_memory(index: int) -> dict[int, int]:
    used: dict[int, int] = {}
    for query in (pynvml.nvmlDeviceGetComputeRunningProcesses, pynvml.nvmlDeviceGetGraphicsRunningProcesses):
        with contextlib.suppress(pynvml.NVMLError):  # old drivers and some cards list no processes
            for process in query(pynvml.nvmlDeviceGetHandleByIndex(index)):
                used[process.pid] = process.usedGpuMemory or 0
    return used
