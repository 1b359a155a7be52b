"""nvidia-smi: lists and queries GPUs through NVML."""

import argparse
import sys
from collections.abc import Callable
from typing import Any

import pynvml

DRIVER_NOT_LOADED = 9  # the exit status that nvidia-smi's manual gives
FIELDS: dict[str, Callable[[Any], object]] = {
    "index": pynvml.nvmlDeviceGetIndex,
    "uuid": pynvml.nvmlDeviceGetUUID,
    "name": pynvml.nvmlDeviceGetName,
    "driver_version": lambda _: pynvml.nvmlSystemGetDriverVersion(),
    "memory.total": lambda gpu: pynvml.nvmlDeviceGetMemoryInfo(gpu).total >> 20,
    "memory.free": lambda gpu: pynvml.nvmlDeviceGetMemoryInfo(gpu).free >> 20,
}


def main(version: str) -> None:
    parser = argparse.ArgumentParser(prog="nvidia-smi")
    parser.add_argument("--version", action="version", version=f"NVIDIA-SMI version  : {version}")
    parser.add_argument("-L", "--list-gpus", action="store_true")
    parser.add_argument("--query-gpu", default=",".join(FIELDS), help=", ".join(FIELDS))
    parser.add_argument("--format", default="csv", help="csv[,noheader][,nounits]")
    options = parser.parse_args()
    fields, style = options.query_gpu.split(","), options.format.split(",")
    if unknown := [field for field in fields if field not in FIELDS]:
        parser.error(f'Field "{unknown[0]}" is not a valid field to query.')
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        print(f"Failed to initialize NVML: {error}")
        sys.exit(DRIVER_NOT_LOADED)
    gpus = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]

    if options.list_gpus:
        for index, gpu in enumerate(gpus):
            print(f"GPU {index}: {FIELDS['name'](gpu)} (UUID: {FIELDS['uuid'](gpu)})")
        return
    sizes = {field for field in fields if field.startswith("memory.")}
    if "noheader" not in style:
        print(", ".join(f"{field} [MiB]" if field in sizes else field for field in fields))
    unit = "" if "nounits" in style else " MiB"
    for gpu in gpus:
        print(", ".join(f"{FIELDS[field](gpu)}{unit if field in sizes else ''}" for field in fields))
