import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab.shell import REPOSITORY

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]


def test_site_converges_and_a_second_run_changes_nothing(lab):
    environment = {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "MOLECULE_GLOB": "tests/molecule/*/molecule.yml",
        "GPUSLICE_LAB_INVENTORY": str(lab.inventory),
    }
    subprocess.run(
        ["molecule", "test"], cwd=REPOSITORY, env=environment, stdin=subprocess.DEVNULL, check=True
    )
