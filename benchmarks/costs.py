"""What sharing costs ordinary programs: many small servers, eager launches, and ranks under ceilings."""

import argparse
import os
import time
from pathlib import Path

from benchmarks._report import heading, percents, row
from benchmarks.guarantees import fresh_machine
from tests.native import guarantees
from tests.native.guarantees import NEVER_WAITS, card_times, started
from tests.native.machine import fractions, scenario
from tests.native.scenarios import work

SETTLING_SECONDS = 3


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def servers(seconds: float) -> None:
    heading(
        "Beside 20 small servers",
        "The busy one, %",
        "Switches, %",
        "Of the time without them, %",
        "Arbiter, % of a core",
    )
    for hooked in (False, True):
        with fresh_machine() as machine:
            read = guarantees.beside_small_servers(machine, hooked)
            time.sleep(SETTLING_SECONDS)
            before, switched, cpu = read(), read.switching, cpu_seconds(machine.arbiter.pid)
            time.sleep(seconds)
            after, lost, cpu = read(), read.switching - switched, cpu_seconds(machine.arbiter.pid) - cpu
        whole = after[0] - before[0] + lost
        figures = (after[1] - before[1]) / whole, lost / whole, *fractions(before, after), cpu / whole
        row("shares" if hooked else "no hook", *(percents([each]) for each in figures))


def eager(seconds: float) -> None:
    heading(
        "An eager program's kernels, µs",
        "Busy with no hook, %",
        "Under a ceiling of 30, %",
        "Beside a busy tenant, %",
    )
    for kernel_us in (40, 10, 4):
        parts = []
        for setting in ("no hook", "ceiling", "beside"):
            with fresh_machine() as machine:
                machine.start_arbiter()
                if setting == "beside":
                    machine.spin(machine.share(700), NEVER_WAITS)
                share = None if setting == "no hook" else machine.share(300, 300)
                read = card_times(
                    machine,
                    [started(machine, scenario(work.eager_for_ever, kernel_us, 5 * kernel_us), share)],
                )
                time.sleep(1)
                before = read()
                time.sleep(seconds / 4)
                parts += fractions(before, read())
        row(kernel_us, *(percents([part]) for part in parts))


def ranks(seconds: float) -> None:
    heading(
        "Two ranks' ceilings",
        "Collectives in a step",
        "A step, over what that implies",
        "Their cards are busy, %",
    )
    for limit, collectives, has_neighbour in (
        (300, 1, False),
        (300, 10, False),
        (600, 1, False),
        (300, 1, True),
    ):
        with fresh_machine() as machine:
            pair, steps = guarantees.two_ranks(machine, limit, collectives)
            if has_neighbour:
                machine.spin(machine.share(500), NEVER_WAITS)
            read = card_times(machine, *([rank] for rank in pair))
            time.sleep(SETTLING_SECONDS)
            began, before, done = time.monotonic(), read(), steps()
            time.sleep(seconds / 2)
            step, busy = (time.monotonic() - began) / max(steps() - done, 1), fractions(before, read())
        name = f"{limit // 10}" + ", one beside a busy tenant" * has_neighbour
        row(name, collectives, f"{step / (collectives * 2 / limit):.2f}", percents(busy))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="of servers, eager and ranks; default: all")
    parser.add_argument("--seconds", type=float, default=12)
    options = parser.parse_args()
    parts = {"servers": servers, "eager": eager, "ranks": ranks}
    for name in options.parts or parts:
        parts[name](options.seconds)


if __name__ == "__main__":
    main()
