"""Each tenant's part of a simulated GPU's time, by the card's own clock and not by the arbiter's books."""

import argparse
import json
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks._report import heading, percentile, percents, row
from gpuslice.core.timeshare import dues
from tests.native.machine import GIB, Machine, build, fractions

SETTLING_SECONDS = 2


class Tenant(NamedTuple):
    request: int = 0
    limit: int = 1000
    kernel_us: int = 1000
    options: tuple[str, ...] = ("--sync-every=0",)
    processes: int = 1
    demand: int = 1000  # milligpu that it would use alone


SYNCING, GRAPHS = ("--sync-every=10",), ("--sync-every=0", "--graph")
BURSTY = Tenant(300, options=("--sync-every=5", "--period-us=25000"), demand=200)
SCENARIOS = {
    "ceiling 30, 0.1 ms kernels": [Tenant(0, 300, 100)],
    "ceiling 30, 1 ms, waits after every 10": [Tenant(0, 300, 1000, SYNCING)],
    "ceiling 30, 50 ms": [Tenant(0, 300, 50_000)],
    "ceiling 30, graphs": [Tenant(0, 300, 5000, GRAPHS)],
    "ceiling 80, 1 ms, waits after every 10": [Tenant(0, 800, 1000, SYNCING)],
    "ceilings 30 and 70": [Tenant(0, 300), Tenant(0, 700)],
    "requests 20 and 80": [Tenant(200), Tenant(800)],
    "requests 20 and 80, 0.1 ms, both waiting": [
        Tenant(200, 1000, 100, SYNCING),
        Tenant(800, 1000, 100, SYNCING),
    ],
    "requests 20 (50 ms) and 80 (0.1 ms)": [Tenant(200, 1000, 50_000), Tenant(800, 1000, 100)],
    "requests 20 (0.1 ms) and 80 (50 ms)": [Tenant(200, 1000, 100), Tenant(800, 1000, 50_000)],
    "requests 30 (graphs) and 70": [Tenant(300, 1000, 5000, GRAPHS), Tenant(700)],
    "requests 0 and 100": [Tenant(0), Tenant(1000)],
    "bursty beside busy": [BURSTY, Tenant(300)],
    "bursty beside ceiling 50": [BURSTY, Tenant(300, 500)],
    "three, 0.1, 5 and 50 ms": [Tenant(300, 600, 100), Tenant(400, 600, 5000), Tenant(300, 500, 50_000)],
    "three processes in a share of 30, beside 70": [Tenant(300, processes=3), Tenant(700)],
    "ten, 0.1 to 50 ms": [
        Tenant(request, 1000, size)
        for request, size in zip(
            [300, 200] + [50] * 8,
            [1000, 100, 100, 500, 1000, 2000, 5000, 10_000, 20_000, 50_000],
            strict=True,
        )
    ],
}


@contextmanager
def fresh_machine() -> Iterator[Machine]:
    with tempfile.TemporaryDirectory() as directory, Machine(Path(directory), build()) as machine:
        machine.start_arbiter()
        yield machine


def start(machine: Machine, tenant: Tenant) -> list[object]:
    share = machine.share(tenant.request, tenant.limit, 4 * GIB)
    options = [f"--kernel-us={tenant.kernel_us}", *tenant.options, "--report-seconds=0.5"]
    return [machine.spin(share, *options) for _ in range(tenant.processes)]


def measure(machine: Machine, groups: Sequence[Sequence[object]], seconds: float) -> list[float]:
    read, processes = machine.stopwatch(), [process for group in groups for process in group]
    time.sleep(SETTLING_SECONDS)
    before = read(processes)
    time.sleep(seconds)
    parts = iter(fractions(before, read(processes)))
    return [sum(next(parts) for _ in group) for group in groups]


def accuracy(seconds: float, only: str) -> None:
    heading("Scenario", "Due, %", "Measured, %", "Worst error, points", "Busy, %")
    for name, tenants in SCENARIOS.items():
        if only in name:
            due = [
                part / 1000
                for part in dues([(min(t.request, t.demand), min(t.limit, t.demand)) for t in tenants])
            ]
            with fresh_machine() as machine:
                got = measure(machine, [start(machine, tenant) for tenant in tenants], seconds)
            worst = max(abs(one - other) for one, other in zip(due, got, strict=True))
            row(name, percents(due), percents(got), percents([worst]), percents([sum(got)]))


def lone_tenant(seconds: float) -> None:
    heading("Lone tenant, no ceiling", "Busy without the hook, %", "With it, %")
    for kernel_us, sync_every in ((100, 0), (1000, 0), (50_000, 0), (1000, 10)):
        busy = []
        for hooked in (False, True):
            with fresh_machine() as machine:
                options = f"--kernel-us={kernel_us}", f"--sync-every={sync_every}", "--report-seconds=0.5"
                busy += measure(
                    machine, [[machine.spin(machine.share() if hooked else None, *options)]], seconds / 2
                )
        waits = f"waits after every {sync_every}" if sync_every else "never waits"
        row(f"{kernel_us / 1000:g} ms kernels, {waits}", *(f"{100 * part:.2f}" for part in busy))


def waking(seconds: float) -> None:
    heading("A 1 ms kernel every", "Wakes", "Median wait, ms", "p99, ms", "Longest, ms")
    # After the longer pause, the busy one has been let to queue as if it were alone.
    for period_us, length in ((37_000, seconds), (2_600_000, 3 * seconds)):
        with fresh_machine() as machine:
            start(machine, Tenant(700))
            time.sleep(SETTLING_SECONDS)
            waker = machine.spin(machine.share(300), "--sync-every=1", f"--period-us={period_us}")
            time.sleep(length)
            waits = [
                1000 * json.loads(line)["batch_seconds"] - 1 for line in waker.log.read_text().splitlines()
            ]
        row(
            f"{period_us / 1000:g} ms",
            len(waits),
            *(f"{percentile(waits, part):.1f}" for part in (0.5, 0.99, 1)),
        )


def timeline(seconds: float, picture: Path) -> None:
    from matplotlib.figure import Figure

    tenants, running, samples = [Tenant(300, 600), Tenant(400, 600), Tenant(300, 500)], [], []
    heading("Tenants", "Measured, %")
    with fresh_machine() as machine:
        read = machine.stopwatch()
        for tenant in tenants:
            running += start(machine, tenant)
            stage = [read(running)]
            for _ in range(int(seconds)):
                time.sleep(1)
                stage.append(read(running))
                samples.append(fractions(stage[-2], stage[-1]))
            row(len(running), percents(fractions(stage[0], stage[-1])))
    figure = Figure(figsize=(8, 3), layout="constrained")
    axes = figure.subplots()
    for index, tenant in enumerate(tenants):
        points = [
            (second + 1, 100 * sample[index]) for second, sample in enumerate(samples) if index < len(sample)
        ]
        axes.plot(
            *zip(*points, strict=True), label=f"request {tenant.request / 1000}, limit {tenant.limit / 1000}"
        )
    axes.set(xlabel="seconds", ylabel="% of the simulated GPU's time", ylim=(0, 70))
    axes.grid(alpha=0.3)
    axes.legend(loc="lower left")
    figure.savefig(picture, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="of accuracy, lone, waking and timeline; default: all")
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--only", default="", help="the scenarios with this in their name")
    parser.add_argument("--picture", type=Path, default=Path("build/timeline.png"))
    options = parser.parse_args()
    parts = {
        "accuracy": lambda: accuracy(options.seconds, options.only),
        "lone": lambda: lone_tenant(options.seconds),
        "waking": lambda: waking(options.seconds),
        "timeline": lambda: timeline(options.seconds, options.picture),
    }
    for name in options.parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()
