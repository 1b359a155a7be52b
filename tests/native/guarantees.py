"""The hard cases for floors, ceilings and charges, which both the tests and the benchmark run.

Each starts its tenants, and gives a function that reads a clock and some running totals. A total's part of
the clock is the figure. The clock is the simulated card's, less the time that went on switches."""

import json
import os
import signal
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from gpuslice.host.usage import read_usage
from tests.lab.shell import wait_for
from tests.native.machine import GIB, fractions, scenario
from tests.native.scenarios import streams, waiting, work

NEVER_WAITS = "--sync-every=0"
SMALL_CONTEXTS = "context_mib=16"


class Case(NamedTuple):
    start: Callable
    due: list[float]
    points: float = 2
    window: float = 2  # seconds
    at_least: bool = False


def started(machine, command, share, env=None):
    child = machine.start(command, share, env)
    assert child.stdout.readline() == "ready\n"
    return child


def busy(machine, share, *options):
    """Unlike Machine.spin, it does not wait for a first turn, which in a crowd may be far off."""
    command = ["gpuslice-load", "spin", "--seconds=1e6", "--report-seconds=1e6", NEVER_WAITS, *options]
    return machine.start(command, share)


def card_times(machine, *groups):
    read = machine.stopwatch()

    def totals():
        clock, *times = read([process for group in groups for process in group])
        totals.switching, each = read.switching, iter(times)
        assert all(process.poll() is None for group in groups for process in group)
        return [clock, *(sum(next(each) for _ in group) for group in groups)]

    return totals


def crowd(count, request=0, kernel_us=1000, arbiter=True):
    def start(machine):
        machine.describe_cards(SMALL_CONTEXTS)
        shares = [machine.share(request) for _ in range(count)]
        if arbiter:
            machine.start_arbiter()
        guaranteed = machine.share(900)
        small = [busy(machine, share, f"--kernel-us={kernel_us}") for share in shares]
        read = machine.stopwatch()
        wait_for("the whole crowd to have run", lambda: all(read(small)[1:]), 120)
        return card_times(machine, [machine.spin(guaranteed, NEVER_WAITS)])

    return start


def beside_program(program, milliseconds):
    def start(machine):
        machine.start_arbiter()
        guaranteed = machine.spin(machine.share(900), NEVER_WAITS)
        started(machine, scenario(program, milliseconds), machine.share(100))
        return card_times(machine, [guaranteed])

    return start


def under_a_ceiling(limit, *program):
    def start(machine):
        machine.start_arbiter()
        return card_times(machine, [started(machine, scenario(*program), machine.share(limit, limit))])

    return start


def beside_small_servers(machine, hooked=True):
    """They wake at times of their own, as a batch that was started at once would not."""
    machine.describe_cards(SMALL_CONTEXTS)
    machine.start_arbiter()
    for number in range(20):
        options = "--kernel-us=200", "--sync-every=1", f"--period-us={49_000 + 100 * number}"
        busy(machine, machine.share(25) if hooked else None, *options)
    return card_times(machine, [machine.spin(machine.share(500) if hooked else None, NEVER_WAITS)])


def two_ranks(machine, limit, collectives):
    """Each has a share of its own. Gives them, and a function that counts their steps."""
    machine.start_arbiter()
    logs, pair = [machine.directory / f"rank-{gpu}.log" for gpu in (0, 1)], []
    for gpu, log in enumerate(logs):
        with log.open("w") as output:
            share = machine.share(100, limit, gpus=(gpu,))
            pair.append(machine.start(scenario(work.rank_for_ever, collectives), share, stdout=output))
    wait_for("the ranks to start", lambda: all(log.stat().st_size for log in logs))
    return pair, lambda: logs[0].read_text().count("\n")


def requests_without_the_arbiter(*requests):
    def start(machine):
        return card_times(machine, *([machine.spin(machine.share(each), NEVER_WAITS)] for each in requests))

    return start


def sixteen_processes(machine):
    machine.describe_cards(SMALL_CONTEXTS)
    machine.start_arbiter()
    share = machine.share(100, 100, 15 * GIB)
    many = [busy(machine, share, "--kernel-us=50000") for _ in range(16)]
    return card_times(machine, many, [machine.spin(machine.share(500), NEVER_WAITS)])


def stop_again_and_again(machine, process, stopped, running):
    """As a CPU quota does, in each of its periods."""
    over = threading.Event()

    def pulse():
        while not over.wait(running):
            process.send_signal(signal.SIGSTOP)
            over.wait(stopped)
            process.send_signal(signal.SIGCONT)

    thread = threading.Thread(target=pulse)
    thread.start()
    machine.callback(lambda: (over.set(), thread.join()))


def starve(machine, processes):
    """Puts them on one core with 16 programs that do nothing but use it."""
    core = {max(os.sched_getaffinity(0))}
    burners = [machine.start(["sh", "-c", "while :; do :; done"]) for _ in range(16)]
    for process in (*burners, *processes):
        for thread in os.listdir(f"/proc/{process.pid}/task"):  # noqa: PTH208
            os.sched_setaffinity(int(thread), core)


def throttled_pair(machine, stopped, running):
    machine.start_arbiter()
    shares = [machine.share(500), machine.share(300, 300)]
    tenants = [machine.spin(share, NEVER_WAITS) for share in shares]
    stop_again_and_again(machine, tenants[0], stopped, running)
    return shares, tenants


def ceiling_beside_throttled(stopped, running):
    return lambda machine: card_times(machine, throttled_pair(machine, stopped, running)[1][1:])


def beside_an_endless_kernel(arbiter):
    def start(machine):
        if arbiter:
            machine.start_arbiter()
        log = machine.directory / "work.log"
        with log.open("w") as output:
            machine.start(scenario(waiting.beside_an_endless_kernel), machine.share(500, 500), stdout=output)
        wait_for("the first step", lambda: log.stat().st_size)
        return lambda: [time.monotonic(), json.loads(log.read_text().split("\n")[-2])["work_seconds"]]

    return start


def starved_pair(machine, hooked=True):
    machine.start_arbiter()
    shares = [machine.share(request, 600) if hooked else None for request in (300, 400)]
    tenants = [machine.spin(share, NEVER_WAITS) for share in shares]
    starve(machine, tenants)
    return shares, tenants


def starved(hooked):
    return lambda machine: card_times(machine, *([each] for each in starved_pair(machine, hooked)[1]))


def overcharges(machine, shares, tenants):
    """What the arbiter charged each, less what it had. Both are read as a new tally appears."""
    read, root = machine.stopwatch(), machine.directory

    def totals():
        since = time.monotonic()
        while not (tally := read_usage(root)) or tally.at < since:
            time.sleep(0.002)
        clock, *had = read(tenants)
        charged = [tally.shares[share.name][machine.uuids[0]].seconds for share in shares]
        totals.switching = read.switching
        # The arbiter cannot see switches, and charges them to those whose work they delayed.
        part = read.switching / max(sum(had), 1e-9)
        return [clock, *(each - true * (1 + part) for each, true in zip(charged, had, strict=True))]

    return totals


def charged_beside_busy(command, limit=1000):
    def start(machine):
        machine.start_arbiter()
        shares = [machine.share(500, limit), machine.share(500)]
        return overcharges(
            machine, shares, [command(machine, shares[0]), machine.spin(shares[1], NEVER_WAITS)]
        )

    return start


def charged_alone(command):
    def start(machine):
        machine.start_arbiter()
        share = machine.share(500)
        return overcharges(machine, [share], [command(machine, share)])

    return start


def copier(machine, share):
    return started(machine, scenario(streams.copy_from_the_host_for_ever, 2000), share)


def server(machine, share):
    return machine.spin(share, "--kernel-us=300", "--sync-every=2", "--period-us=5000", "--report-seconds=1")


def floor(start, **options):
    return Case(start, [0.9], at_least=True, **options)


CASES = {
    "floor 90 beside 100 with no request": floor(crowd(100), window=3),
    "floor 90 beside 20 with 50 ms kernels": floor(crowd(20, kernel_us=50_000), window=5),
    "floor 90 beside one with 1 s kernels": floor(crowd(1, 50, 1_000_000), window=60),
    "floor 90 beside 30 ms kernels among short ones": floor(
        beside_program(waiting.long_kernels_among_short, 30), window=3
    ),
    "floor 90 beside streams of 30 ms and of short kernels": floor(
        beside_program(waiting.long_kernels_beside_short, 30), window=4
    ),
    "no arbiter: floor 90 beside 100 with no request": floor(crowd(100, arbiter=False), points=5),
    "no arbiter: floor 90 beside 20 with 50 ms kernels": floor(
        crowd(20, 0, 50_000, False), points=5, window=5
    ),
    "no arbiter: floors 30, 40 and 30": Case(requests_without_the_arbiter(300, 400, 300), [0.3, 0.4, 0.3], 5),
    "ceiling 10 for 16 processes with 50 ms kernels": Case(sixteen_processes, [0.1, 0.9], window=4),
    "ceiling 30 beside one stopped 300 ms in 320": Case(ceiling_beside_throttled(0.3, 0.02), [0.3], window=3),
    "ceiling 30 beside one stopped 80 ms in 100": Case(ceiling_beside_throttled(0.08, 0.02), [0.3]),
    "ceiling 30 in a thread's own stream, with mixed kernels": Case(
        under_a_ceiling(300, waiting.a_long_kernel_ends_each_step_of_a_threads_own_stream), [0.3], window=3
    ),
    "ceiling 30 with 5 ms kernels after tiny ones": Case(
        under_a_ceiling(300, waiting.long_kernels_after_tiny_ones, 5), [0.3], window=30
    ),
    "floor 50 beside 20 servers that use 8 in all": Case(beside_small_servers, [0.5], at_least=True),
    "ceiling 50 for work beside an endless kernel": Case(beside_an_endless_kernel(True), [0.5]),
    "no arbiter: the same": Case(beside_an_endless_kernel(False), [0.5]),
    "two starved of CPU": Case(starved(True), [0.5, 0.5], 3),
    "two starved of CPU, with no hook": Case(starved(False), [0.5, 0.5], 3),
    "overcharge: stopped 80 ms in 100, and its neighbour": Case(
        lambda machine: overcharges(machine, *throttled_pair(machine, 0.08, 0.02)), [0, 0], 3, 3
    ),
    "overcharge: two starved of CPU": Case(
        lambda machine: overcharges(machine, *starved_pair(machine)), [0, 0], 3, 3
    ),
    "overcharge: one that copies, and its neighbour": Case(charged_beside_busy(copier), [0, 0], 3),
    "overcharge: one that copies, alone": Case(charged_alone(copier), [0], 3),
    "overcharge: a small server, and its neighbour": Case(charged_beside_busy(server), [0, 0], 3),
    "overcharge: a small server, alone": Case(charged_alone(server), [0], 3),
}


def error_points(case, figures):
    errors = [100 * (due - got) for due, got in zip(case.due, figures, strict=True)]
    return max(*errors, 0) if case.at_least else max(map(abs, errors))


def settle(read, is_right, window, in_a_row=3):
    """Waits for several windows in a row whose figures are right, so that a lucky one cannot pass."""
    seen, start = [], read()

    def settled():
        nonlocal start
        end = wait_for(
            "the window to end", lambda: (now := read())[0] > start[0] + window and now, 30 + 2 * window
        )
        seen.append([round(part, 3) for part in fractions(start, end)])
        start = end
        return len(seen) >= in_a_row and all(map(is_right, seen[-in_a_row:]))

    wait_for(f"{in_a_row} right windows in a row", settled, 90 + 5 * window, lambda: str(seen))


class Setting(NamedTuple):
    """Where a waiting program runs, and the part of the card that it is due there."""

    request: int
    limit: int
    neighbour: tuple | None
    due: float


SETTINGS = {
    "alone": Setting(500, 1000, None, 1),
    "ceiling 90": Setting(500, 900, None, 0.9),
    "ceiling 30": Setting(300, 300, None, 0.3),
    "beside 0.5 %": Setting(500, 1000, ("--sync-every=1", "--period-us=200000"), 0.995),
    "half, beside busy": Setting(500, 1000, (NEVER_WAITS,), 0.5),
    "a fifth, beside busy": Setting(200, 1000, (NEVER_WAITS,), 0.2),
}


def waiting_steps(machine, step, setting):
    """Yields each step's time, over what the share implies."""
    machine.start_arbiter()
    if setting.neighbour:
        machine.spin(machine.share(1000 - setting.request), *setting.neighbour)
    program = started(machine, scenario(waiting.repeat, step), machine.share(setting.request, setting.limit))
    for line in program.stdout:
        yield float(line) * setting.due / waiting.STEP_SECONDS
