"""A service beside batch work on the simulated card, for the tests and the benchmark of the latency class."""

import itertools
import json
import random
from typing import NamedTuple

from tests.native.guarantees import NEVER_WAITS
from tests.native.machine import fractions

KERNEL_SECONDS, KERNELS_BETWEEN_PAUSES, PAUSE_SECONDS = 0.001, 5, 0.0007
WARM_UP_SECONDS = 1.5  # as a service loads its model


class Served(NamedTuple):
    seconds: list[float]  # of each request, from its arrival
    load: float  # the part of the time in which it had a request
    parts: list[float]  # of the card's time, switches included, that each neighbour had


def length_of(kernels):
    return kernels * KERNEL_SECONDS + (kernels - 1) // KERNELS_BETWEEN_PAUSES * PAUSE_SECONDS


def poisson(load, seconds, kernels=20, seed=1):
    """Arrivals that are given their number are spread evenly at random, so the load is exact."""
    draw = random.Random(seed)
    count = round(load * seconds / length_of(kernels))
    return sorted((draw.uniform(0, seconds), kernels) for _ in range(count))


def batch(machine, share, kernel_us=2000, *options):
    return machine.spin(share, f"--kernel-us={kernel_us}", NEVER_WAITS, *options)


def start_service(machine, share, requests, pause=PAUSE_SECONDS, numbers=itertools.count()):  # noqa: B008
    path = machine.directory / f"requests-{next(numbers)}"
    path.write_text("".join(f"{arrival + WARM_UP_SECONDS:.6f} {kernels}\n" for arrival, kernels in requests))
    options = f"--sync-every={KERNELS_BETWEEN_PAUSES}", f"--pause-us={pause * 1e6:.0f}"
    return machine.start(["gpuslice-load", "_serve", f"--requests={path}", *options], share)


def serve(machine, share, requests, neighbours=(), pause=PAUSE_SECONDS):
    read = machine.stopwatch()

    def totals():
        clock, *times = read(neighbours)
        return [clock + read.switching, *times]

    totals()
    service = start_service(machine, share, requests, pause)
    lines = [service.stdout.readline()]
    before = totals()
    lines = [json.loads(line) for line in [*lines, *service.stdout]]
    after = totals()
    assert service.wait() == 0
    load = sum(line["served_seconds"] for line in lines[1:]) / (lines[-1]["time"] - lines[0]["time"])
    return Served([line["seconds"] for line in lines], load, fractions(before, after))
