"""Programs on NVIDIA's runtime library, which cannot run on the simulated driver."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.lab.shell import run
from tests.native.machine import GIB

pytestmark = pytest.mark.slow
HERE = Path(__file__).parent
TORCH_PYTHON = os.environ.get("GPUSLICE_TEST_TORCH_PYTHON", sys.executable)


@pytest.fixture(autouse=True)
def only_on_a_real_card(card):
    if not card.is_real:
        pytest.skip("libcudart needs a real driver")


@pytest.mark.parametrize("allocator", ["", "expandable_segments:True", "backend:cudaMallocAsync"])
def test_pytorch_trains_captures_a_graph_and_meets_its_limit(card, allocator):
    if run([TORCH_PYTHON, "-c", "import torch"], check=False).returncode:
        pytest.skip("PyTorch is not installed; GPUSLICE_TEST_TORCH_PYTHON names a Python that has it")
    card.run(
        [TORCH_PYTHON, HERE / "train.py", 4 * GIB],
        card.share(300, 500, 4 * GIB),
        {"PYTORCH_CUDA_ALLOC_CONF": allocator},
    )


@pytest.mark.parametrize("streams", ["legacy", "per-thread"])
def test_an_nvcc_program_meets_both_limits(card, tmp_path, streams):
    if not (nvcc := shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")):
        pytest.skip("nvcc is not installed")
    run(
        [nvcc, "-arch=native", f"--default-stream={streams}", HERE / "program.cu", "-o", tmp_path / "program"]
    )
    *_, whole = card.run([tmp_path / "program"]).stdout.split()
    total, small, large, seconds = card.run(
        [tmp_path / "program"], card.share(0, 300, 2 * GIB)
    ).stdout.split()
    assert (int(total), small, large) == (2 * GIB, "cudaSuccess", "cudaErrorMemoryAllocation")
    assert float(whole) / float(seconds) == pytest.approx(0.3, abs=0.04)
