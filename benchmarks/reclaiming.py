"""How soon a pod within its guarantee is bound, with a real API server and kube-scheduler and a queue
behind it."""

import statistics
import tempfile
import time
from pathlib import Path

from benchmarks._report import heading, row
from gpuslice.core.model import names
from tests.cluster.manifests import gpu_node, pod
from tests.cluster.namespace import Namespace
from tests.cluster.services import deployed, new_namespace
from tests.lab.binaries import DEFAULT_KUBERNETES
from tests.lab.control_plane import loopback_control_plane

NODES, GPUS, WAITING, ROUNDS = 10, 8, 100, 10


def measure(hog: Namespace, late: Namespace, limits: dict[str, int]) -> tuple[list[float], list[float]]:
    """Both figures include a run of kubectl, so they are upper bounds."""
    hog.create(
        *(
            pod(f"hog-{n}", limits=limits, terminationGracePeriodSeconds=60)
            for n in range(NODES * GPUS + WAITING)
        )
    )
    hog.wait("a full cluster", lambda: len(hog.homes()) == NODES * GPUS)
    to_evict, to_bind = [], []
    for number in range(ROUNDS):
        late.create(pod(f"late-{number}", limits=limits))
        began = time.monotonic()
        (victim,) = hog.wait(
            "a victim", lambda: [n for n, p in hog.pods().items() if "deletionTimestamp" in p["metadata"]]
        )
        to_evict.append(time.monotonic() - began)
        began = time.monotonic()
        hog.end(victim)
        late.await_home(f"late-{number}")
        to_bind.append(time.monotonic() - began)
    for space in (hog, late):
        space.end_all()
    return to_evict, to_bind


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as directory,
        loopback_control_plane(Path(directory), DEFAULT_KUBERNETES) as cluster,
        deployed(cluster) as services,
    ):
        services.start_manager()
        services.start_scheduler()
        cluster.apply(*(gpu_node(f"node-{number}", [16] * GPUS) for number in range(NODES)))
        hog, late = (Namespace(services, new_namespace(cluster, name)) for name in ("hog", "late"))
        for space in (hog, late):
            spec = {"namespaces": [space.name], "guarantee": ROUNDS}
            cluster.apply(
                {
                    "apiVersion": "gpuslice.io/v1",
                    "kind": "GpuQueue",
                    "metadata": {"name": space.name},
                    "spec": spec,
                }
            )
        heading(
            "Pods",
            "To the eviction, median",
            "Longest",
            "From the victim's end to the bind, median",
            "Longest",
        )
        for name, limits in (("shares", {names.MILLIGPU: 1000}), ("whole GPUs", {names.WHOLE_GPU: 1})):
            times = measure(hog, late, limits)
            row(name, *(f"{summary(each):.1f} s" for each in times for summary in (statistics.median, max)))


if __name__ == "__main__":
    main()
