"""The lab as pytest fixtures."""

import os
from collections.abc import Iterator

import pytest

from tests.lab.binaries import DEFAULT_KUBERNETES
from tests.lab.cluster import Cluster
from tests.lab.control_plane import loopback_control_plane


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    """A control plane with no kubelets, on loopback. Nodes that a test creates stay as it wrote them."""
    version = os.environ.get("GPUSLICE_LAB_KUBERNETES", DEFAULT_KUBERNETES)
    with loopback_control_plane(tmp_path_factory.mktemp("control-plane"), version) as cluster:
        yield cluster
