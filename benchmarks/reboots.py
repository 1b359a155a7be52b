"""Bare pods that survive a reboot, on a host with gpuslice_hold_kubelet and, at once, on one without.

A third host runs the services. Also the time from the kubelet's start to the node's true GPU count.
"""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks._report import heading, row
from tests.cluster.manifests import SHARE, pod
from tests.cluster.nodes.workspace import Workspace
from tests.cluster.services import new_namespace
from tests.lab import lifecycle
from tests.lab.access import Host
from tests.lab.measure import gpuslice_image
from tests.lab.shell import wait_for
from tests.lab.spec import LabSpec
from tests.molecule.running import play

REBOOTS = 20
HOLDS = {"gpu-2": True, "gpu-3": False}
KUBELET_START = 'date -d "$(systemctl show -P ExecMainStartTimestamp --timestamp=us kubelet)" +%s.%N'


def reboot(space: Workspace, host: Host) -> tuple[bool, float]:
    def fate() -> str:
        if space.pods()[host.name]["status"]["phase"] == "Failed":
            return "lost"
        return (
            "kept"
            if str(1 << 30) in space.run(host.name, "gpuslice-load", "info", check=False).stdout
            else ""
        )

    def counted() -> bool:
        status = space.lab.get("node", host.name)["status"]
        return status["nodeInfo"]["bootID"] == boot and status["allocatable"]["nvidia.com/gpu"] == str(
            len(host.gpus)
        )

    if host.name not in space.pods():
        space.apply(pod(host.name, limits=SHARE, nodeName=host.name))
        wait_for("the pod", fate)
    host.reboot()
    boot = host.boot_id()
    wait_for("the true count", counted)
    seconds = time.time() - float(host.run(KUBELET_START).stdout)
    if not (kept := wait_for("the pod's fate", fate, 300) == "kept"):
        space.kubectl("delete", "pod", host.name)
    print(host.name, kept, f"{seconds:.1f}", flush=True)
    return kept, seconds


def main() -> None:
    lab = lifecycle.up(vars(LabSpec(hosts=3)), fresh=True)
    play(lab, "site", "--limit=gpu-1")
    play(lab, "site", "--limit=gpu-2,gpu-3", hold_kubelet="{{ inventory_hostname == 'gpu-2' }}")
    space = Workspace(lab, new_namespace(lab, "reboots"), gpuslice_image(lab))
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda name: [reboot(space, lab.hosts[name]) for _ in range(REBOOTS)], HOLDS))
    heading("Hold", "Bare pods that survived", "Count back, median s", "Longest, s")
    for held, outcomes in zip(HOLDS.values(), results, strict=True):
        kept, seconds = zip(*outcomes, strict=True)
        row(
            "on" if held else "off",
            f"{sum(kept)} of {REBOOTS}",
            f"{statistics.median(seconds):.1f}",
            f"{max(seconds):.1f}",
        )
    lifecycle.down()


if __name__ == "__main__":
    main()
