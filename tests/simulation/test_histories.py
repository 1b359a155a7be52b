import itertools
import os
import subprocess
import sys
from collections import Counter

import pytest

from tests.lab.shell import REPOSITORY
from tests.simulation.world import simulate

pytestmark = pytest.mark.slow


def test_twenty_thousand_faults_break_no_invariant():
    faults, deeds, seeds = Counter(), Counter(), itertools.count()
    while faults.total() < 20_000:
        outcome = simulate(next(seeds))
        if outcome.violation:
            pytest.fail(outcome.report(), pytrace=False)
        faults += outcome.faults
        deeds.update(words[2] for words in outcome.history if len(words) > 2)
    # A cluster in which nothing gets done breaks no invariant either.
    assert deeds["binds"] > 500
    assert deeds["starts"] > 500
    assert deeds["evicts"] > 10
    assert deeds["deletes"] > 0
    assert len(faults) > 20


def test_faults_break_no_promise_of_the_queues():
    faults, deeds, seeds = Counter(), Counter(), itertools.count()
    while faults.total() < 10_000:
        outcome = simulate(next(seeds), has_queues=True)
        if outcome.violation:
            pytest.fail(outcome.report(), pytrace=False)
        faults += outcome.faults
        deeds.update(words[2] for words in outcome.history if len(words) > 2)
    assert min(deeds["evicts"], deeds["falls idle"], deeds["wakes"]) > 10


def test_a_seed_gives_the_same_history_in_any_process():
    def elsewhere(seed, hash_seed):
        command = [sys.executable, "-m", "tests.simulation", "--replay", str(seed)]
        environment = os.environ | {"PYTHONHASHSEED": str(hash_seed)}
        run = subprocess.run(command, cwd=REPOSITORY, env=environment, capture_output=True, text=True)
        assert not run.stderr
        return run.stdout.splitlines()[:-1]

    histories = [simulate(seed).lines() for seed in range(3)]
    assert histories[0] != histories[1]
    for seed, history in enumerate(histories):
        assert elsewhere(seed, hash_seed=seed + 1) == "\n".join(history).splitlines()
