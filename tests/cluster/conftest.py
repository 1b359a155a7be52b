import os

import pytest

from tests.cluster.namespace import Namespace
from tests.cluster.services import deployed, new_namespace
from tests.lab.binaries import DEFAULT_KUBERNETES
from tests.lab.control_plane import loopback_control_plane


@pytest.fixture(scope="module")
def kubernetes():
    return os.environ.get("GPUSLICE_LAB_KUBERNETES", DEFAULT_KUBERNETES)


@pytest.fixture(scope="module")
def variables():
    return {}


@pytest.fixture(scope="module")
def services(tmp_path_factory, kubernetes, variables):
    """A control plane without kubelets, with the device manager running."""
    with (
        loopback_control_plane(tmp_path_factory.mktemp("cluster"), kubernetes) as cluster,
        deployed(cluster, **variables) as started,
    ):
        started.start_manager()
        yield started


@pytest.fixture
def here(services):
    """A namespace of the test's own. Its pods, and all nodes, go afterwards."""
    namespace = Namespace(services, new_namespace(services.cluster, f"test-{next(services.numbers)}"))
    yield namespace
    namespace.clear()
