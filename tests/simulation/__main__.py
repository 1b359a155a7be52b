"""Simulate histories of faults, one for each seed, until enough have struck or an invariant breaks."""

import argparse
import functools
import itertools
import multiprocessing
import secrets
import sys
import time
from collections import Counter

from tests.simulation.world import simulate

_SEEDS_AT_A_TIME = 100


def summary(seed, has_queues):
    outcome = simulate(seed, has_queues)
    return seed, outcome.faults, outcome.violation, outcome.violation and outcome.report()


def summaries(first_seed, jobs, has_queues):
    """In the seeds' order, so that the number of jobs changes nothing."""
    one = functools.partial(summary, has_queues=has_queues)
    if jobs == 1:
        yield from map(one, itertools.count(first_seed))
    with multiprocessing.Pool(jobs) as pool:
        for start in itertools.count(first_seed, _SEEDS_AT_A_TIME):
            yield from pool.imap(one, range(start, start + _SEEDS_AT_A_TIME))


def explore(arguments):
    print(f"from seed {arguments.seed}", flush=True)
    began, faults, histories, broken = time.perf_counter(), Counter(), 0, 0
    for seed, struck, violation, report in summaries(arguments.seed, arguments.jobs, arguments.queues):
        faults, histories, broken = faults + struck, histories + 1, broken + bool(violation)
        if histories % _SEEDS_AT_A_TIME == 0:
            print(f"{faults.total()} faults in {histories} histories so far", flush=True)
        if violation:
            print(f"seed {seed} breaks: {violation}" if arguments.keep_going else report, flush=True)
        if faults.total() >= arguments.faults or (violation and not arguments.keep_going):
            break
    print(", ".join(f"{kind} {count}" for kind, count in faults.most_common()))
    rate = faults.total() / (time.perf_counter() - began)
    print(
        f"{faults.total()} faults, {rate:.0f} a second; {broken} of {histories} histories broke an invariant"
    )
    return bool(broken)


def replay(seed, has_queues):
    outcome = simulate(seed, has_queues)
    print("\n".join(outcome.lines()))
    print(f"seed {seed} breaks: {outcome.violation}" if outcome.violation else f"seed {seed} breaks nothing")
    return bool(outcome.violation)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--faults", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**9), help="the first; default: any")
    parser.add_argument("--jobs", type=int, default=1, help="how many cores to use")
    parser.add_argument("--keep-going", action="store_true", help="list every seed that breaks an invariant")
    parser.add_argument("--replay", type=int, metavar="SEED", help="print this seed's whole history")
    parser.add_argument("--queues", action="store_true", help="with GpuQueues and idle pods")
    arguments = parser.parse_args()
    sys.exit(explore(arguments) if arguments.replay is None else replay(arguments.replay, arguments.queues))
