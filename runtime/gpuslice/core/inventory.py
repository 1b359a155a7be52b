"""A node's GPUs, as its daemon publishes them. Nothing here changes while pods come and go."""

import msgspec

from gpuslice.core.records import Record
from gpuslice.core.share import Bytes


class Gpu(msgspec.Struct, frozen=True):
    uuid: str
    index: int
    model: str
    memory_bytes: Bytes  # NVML's total, less what the driver reserves
    healthy: bool = True


class Inventory(Record, frozen=True):
    gpus: tuple[Gpu, ...]
    driver_version: str = ""
    cuda_version: str = ""
