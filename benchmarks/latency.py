"""A service beside batch work, against the same requests alone. AZURE_LLM names the traces' directory."""

import argparse
import csv
import itertools
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from benchmarks._report import heading, percentile, percents, row
from benchmarks.guarantees import fresh_machine
from gpuslice.core._latency import WINDOW
from tests.native import serving
from tests.native.machine import build
from tests.native.serving import Served

GUARANTEE = 600
SKIPPED_REQUESTS = 1000  # the conversation trace starts from nothing, and would end at far above its mean
LOADS = (0.1, 0.25, 0.5)
KERNELS_US = (100, 500, 1000, 2000, 5000, 10_000, 20_000, 50_000)
GRAPHS_US = (2000, 10_000, 50_000)

Requests = list[tuple[float, int]]


class Setting(NamedTuple):
    name: str  # alone, unhooked, standard or latency
    kernel_us: int = 2000
    options: tuple[str, ...] = ()


def replayed(name: str, load: float, seconds: float) -> Requests:
    """A stretch of the trace, slowed or hastened to the load. Each request takes 20 ms, and more for its
    tokens."""
    requests, work = [], 0.0
    with Path(os.environ["AZURE_LLM"], f"AzureLLMInferenceTrace_{name}.csv").open() as file:
        for line in itertools.islice(csv.DictReader(file), SKIPPED_REQUESTS, None):
            kernels = 20 + int(line["ContextTokens"]) // 400 + int(line["GeneratedTokens"]) // 40
            requests.append((datetime.fromisoformat(line["TIMESTAMP"][:26]), kernels))
            if (work := work + serving.length_of(kernels)) >= load * seconds:
                break
    first, last = requests[0][0], requests[-1][0]
    return [(seconds * ((at - first) / (last - first)), kernels) for at, kernels in requests]


def busiest(requests: Requests) -> float:
    """The most work that arrives within the window of the guarantee, as a part of that."""
    windows = ([kernels for at, kernels in requests if 0 <= at - start < WINDOW] for start, _ in requests)
    return max(sum(map(serving.length_of, window)) for window in windows) / WINDOW


def run(requests: Requests, setting: Setting) -> Served:
    with fresh_machine() as machine:
        service = neighbour = None
        if setting.name in ("standard", "latency"):
            machine.start_arbiter()
            service = machine.share(GUARANTEE, latency=setting.name == "latency")
            neighbour = machine.share(1000 - GUARANTEE)
        if setting.name == "alone":
            return serving.serve(machine, None, requests)
        batch = serving.batch(machine, neighbour, setting.kernel_us, *setting.options)
        return serving.serve(machine, service, requests, [batch])


def side_by_side(requests: Requests, settings: Sequence[Setting]) -> list[Served]:
    """Each on a simulated card of its own, so that all meet the same hiccups of the host."""
    with ThreadPoolExecutor(len(settings)) as pool:
        return list(pool.map(lambda setting: run(requests, setting), settings))


def over(served: Served, alone: Served) -> str:
    return f"{percentile(served.seconds, 0.99) / percentile(alone.seconds, 0.99):.2f}"


def left_over(served: Served, alone: Served) -> str:
    return percents([served.parts[0] / (1 - alone.load)])


def arrivals(seconds: float) -> None:
    cases = [("Poisson", load, serving.poisson(load, seconds)) for load in LOADS]
    if "AZURE_LLM" in os.environ:
        cases += [("conversation", load, replayed("conv", load, seconds)) for load in LOADS]
        cases.append(("coding (overload)", 0.25, replayed("code", 0.25, seconds)))
    else:
        print("Set AZURE_LLM to the directory of Azure's LLM inference traces of 2023, to replay them too.")
    titles = "Requests", "p99 alone, ms", "No hook", "Standard", "Latency", "Batch, % of the rest"
    heading("Arrivals", "Load, %", "Busiest 3 s, %", *titles)
    for name, load, requests in cases:
        alone, *others = side_by_side(
            requests, list(map(Setting, ("alone", "unhooked", "standard", "latency")))
        )
        own = f"{1000 * percentile(alone.seconds, 0.99):.0f}"
        ratios = (over(each, alone) for each in others)
        row(
            name,
            f"{100 * load:.0f}",
            f"{100 * busiest(requests):.0f}",
            len(requests),
            own,
            *ratios,
            left_over(others[-1], alone),
        )


def kernels(seconds: float) -> None:
    requests = serving.poisson(0.25, seconds / 2)
    cases = [("kernels", Setting("latency", size)) for size in KERNELS_US]
    cases += [("graphs", Setting("latency", size, ("--graph",))) for size in GRAPHS_US]
    heading("Batch work", "Length, ms", "p99 over alone", "Batch, % of the rest")
    for first in range(0, len(cases), 2):
        pair = cases[first : first + 2]
        alone, *others = side_by_side(requests, [Setting("alone"), *(setting for _, setting in pair)])
        for (kind, setting), served in zip(pair, others, strict=True):
            row(kind, f"{setting.kernel_us / 1000:g}", over(served, alone), left_over(served, alone))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="of arrivals and kernels; default: both")
    parser.add_argument("--seconds", type=float, default=30)
    options = parser.parse_args()
    build()
    parts = {"arrivals": arrivals, "kernels": kernels}
    for name in options.parts or parts:
        parts[name](options.seconds)


if __name__ == "__main__":
    main()
