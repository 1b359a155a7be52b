"""`gpuslice run`, as it is typed."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from gpuslice.host import runs
from tests import manual
from tests.lab.shell import wait_for

GIB = 1 << 30
COMMAND = [str(Path(sys.executable).with_name("gpuslice")), "run", "--simulate"]


@pytest.fixture
def state(tmp_path, native, monkeypatch):
    directory = tmp_path / ("a long name with spaces, " * 5)
    monkeypatch.setenv("GPUSLICE_STATE_DIR", str(directory))
    return directory / "simulated"


def run(*words, **options):
    return subprocess.run([*COMMAND, *words], capture_output=True, text=True, check=False, **options)


@pytest.fixture
def hold(state):
    with ExitStack() as stack:

        def start(*flags):
            command = [*COMMAND, *flags, "--", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES; exec cat"]
            child = stack.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            )
            child.gpus = child.stdout.readline().strip()
            return child

        yield start


@pytest.mark.parametrize(
    ("flags", "sizes"),
    [
        (["--memory", "2Gi"], [2 * GIB]),
        (["--milligpu=250"], [(16128 // 4) << 20]),
        (["--gpus=2", "--milligpu=1200", "--memory=4Gi"], [2 * GIB] * 2),
        (["--gpu=1,0", "--memory=2Gi"], [GIB] * 2),
    ],
)
def test_figures_mean_what_they_do_in_a_pod(state, flags, sizes):
    result = run(*flags, "--", "gpuslice-load", "info")
    assert [gpu["total_bytes"] for gpu in json.loads(result.stdout)["gpus"]] == sizes
    assert result.stderr == ""


def test_streams_arguments_and_the_exit_status_pass_through(state):
    result = run("--memory=1Gi", "sh", "-c", 'cat; echo "$1" >&2; exit 7', "sh", "--gpus $x", input="in")
    assert (result.returncode, result.stdout, result.stderr) == (7, "in", "--gpus $x\n")
    assert run("--memory=1Gi", "--", "sh", "-c", "kill -PIPE $$").returncode == -signal.SIGPIPE
    assert run("--memory=1Gi", "--", "no-such-program").returncode == 127


def test_a_share_that_does_not_fit_is_refused_until_a_run_ends(state, hold):
    first, second = hold("--milligpu=700"), hold("--milligpu=600", "--memory=1Gi")
    assert first.gpus != second.gpus
    refused = run("--milligpu=500", "--memory=1Gi", "true")
    assert refused.returncode == 2
    assert "300 milligpu and 4839Mi on GPU 0, 400 milligpu and 15104Mi on GPU 1" in refused.stderr
    first.terminate()
    assert first.wait() == -signal.SIGTERM
    assert hold("--milligpu=500", "--gpu", first.gpus[:12]).gpus == first.gpus


def test_the_arbiter_comes_on_demand_and_goes_when_idle(state, hold):
    tenant = hold("--memory=1Gi")
    assert runs.is_held(state / runs.ARBITER_LOCK)
    report = run(
        "--memory=1Gi",
        "--",
        "gpuslice-load",
        "spin",
        "--seconds=0.1",
        env={**os.environ, "GPUSLICE_DEBUG": "1"},
    )
    assert (report.returncode, report.stderr) == (0, "")
    tenant.kill(), tenant.wait()
    wait_for("the arbiter to leave", lambda: not runs.is_held(state / runs.ARBITER_LOCK))
    assert not list((state / "shares").iterdir())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "add --memory"),
        (["--milligpu=0.3"], "write 300"),
        (["--milligpu=700", "--limit=600"], "above --limit (600)"),
        (["--class=latency", "--memory=1Gi"], "add one, such as --milligpu 300"),
        (["--memory=4"], "Is a unit missing?"),
        (["--memory=4GB"], "4Gi (powers of 1024)"),
        (["--memory=1Gi", "--gpu=5"], "this machine has 0 (GPU-"),
        (["--memory=3Gi", "--gpus=3"], "on each of 3 GPUs"),
    ],
)
def test_a_wrong_flag_is_named_with_its_fix(state, flags, message):
    result = run(*flags, "--", "true")
    assert result.returncode == 2
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1


def test_it_removes_nothing_that_it_did_not_make(state):
    precious = state / "shares/holiday"
    precious.mkdir(parents=True)
    assert run("--memory=1Gi", "true").returncode == 0
    assert precious.exists()


@pytest.mark.parametrize("link", ["docs/try.md#limit-a-programs-memory", "docs/try.md#limit-its-time"])
def test_the_manuals_runs_print_what_it_shows(state, link):
    manual.follow(link)


def test_the_class_reaches_the_arbiter(state):
    result = run("--class", "latency", "--milligpu=600", "--", "sh", "-c", 'cat "$GPUSLICE_SHARE_DIR/limits"')
    assert result.stdout.endswith(" class=latency\n")
