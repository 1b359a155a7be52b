"""Prints `UUID PID BYTES` for each GPU process twice a second, until nobody reads it."""

import select
import sys

import pynvml

from gpuslice.gpu.cards import process_memory

_PAUSE_MILLISECONDS = 500


def main() -> None:
    reader_left = select.poll()
    reader_left.register(sys.stdout, 0)
    pynvml.nvmlInit()
    while True:
        for index in range(pynvml.nvmlDeviceGetCount()):
            for pid, size in process_memory(index).items():
                if pid and size:
                    print(pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetHandleByIndex(index)), pid, size)
        sys.stdout.flush()
        if reader_left.poll(_PAUSE_MILLISECONDS):
            return


if __name__ == "__main__":
    try:
        main()
    except (pynvml.NVMLError, BrokenPipeError):  # the node daemon reports a sick driver
        sys.exit(1)
