from collections.abc import Iterator
from contextlib import contextmanager

from tests.cluster.nodes.workspace import Workspace
from tests.cluster.services import new_namespace
from tests.lab import lifecycle
from tests.lab.measure import gpuslice_image
from tests.lab.spec import LabSpec


@contextmanager
def one_node() -> Iterator[Workspace]:
    lab = lifecycle.up(vars(LabSpec(hosts=1)), fresh=True)
    try:
        lab.install()
        yield Workspace(lab, new_namespace(lab, "measured"), gpuslice_image(lab))
    finally:
        lifecycle.down()
