"""The node's last check counts what running containers' files allow, whatever the API server says now."""

import asyncio

import pytest

from gpuslice.core.model.errors import Refusal
from gpuslice.core.model.inventory import Gpu, Inventory
from gpuslice.core.model.ledger import Grant, Placement, Portion
from gpuslice.core.model.pods import GpuPod
from gpuslice.core.node.checkpoint import Allocation
from gpuslice.host import processes, shares
from gpuslice.node.config import NodeConfig
from gpuslice.node.prepare import containers
from gpuslice.node.prepare.specs import SpecDirectory

GIB = 1 << 30
CARDS = Inventory((Gpu("GPU-0", 0, "T4", 16 * GIB),))
FIRST, SECOND = "1" * 36, "2" * 36


class Daemon:
    def __init__(self, directory):
        (directory / "hook").touch()
        (directory / "nvidia.yaml").write_text(
            "{cdiVersion: 0.5.0, containerEdits: {}, devices: [{name: GPU-0, containerEdits: {}}]}"
        )
        config = NodeConfig("node", "cdi", directory, directory / "hook", run_directory=directory)
        self.containers = containers.Containers(config, None, SpecDirectory(directory), lambda: CARDS)
        self.containers.pods.synced.set()

    def see(self, uid, milligpu, whole=False):
        grant = Grant(("main",), (Portion("GPU-0", milligpu, 1000, GIB),), whole)
        pod = GpuPod(uid, "team", "pod", "node", "Running", None, Placement("node", (grant,)))
        self.containers.pods._store(uid, pod)
        return pod

    def start(self, uid, milligpu, whole=False):
        self.containers._prepare(Allocation(uid, "main", "t" + uid[:32]), self.see(uid, milligpu, whole))

    def enforce(self, pod):
        self.containers.enforce(pod, pod.placement)


def test_time_that_a_share_gives_up_is_free_once_its_limits_say_so(tmp_path):
    daemon = Daemon(tmp_path)
    daemon.start(FIRST, 700)
    daemon.start(SECOND, 300)
    smaller, larger = daemon.see(FIRST, 300), daemon.see(SECOND, 700)
    with pytest.raises(Refusal, match="overfill GPU-0 by 400 milligpu"):
        daemon.enforce(larger)
    daemon.enforce(smaller)
    daemon.enforce(larger)
    assert shares.read_limits(shares.share_directory(tmp_path, f"{SECOND}-0")).gpus[0].request == 700


@pytest.mark.parametrize(("milligpu", "whole"), [(700, False), (1000, True)])
def test_a_pod_deleted_by_force_keeps_its_gpu_through_a_restart(tmp_path, monkeypatch, milligpu, whole):
    Daemon(tmp_path).start(FIRST, milligpu, whole)
    daemon = Daemon(tmp_path)
    with pytest.raises(Refusal, match="overfill GPU-0"):
        daemon.start(SECOND, 500)

    async def sweep_its_files():
        sweep = asyncio.create_task(daemon.containers.sweep())
        while list(tmp_path.rglob(f"*{FIRST}*")):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        sweep.cancel()

    monkeypatch.setattr(containers, "pods_with_processes", set)
    asyncio.run(asyncio.wait_for(sweep_its_files(), 60))
    daemon.start(SECOND, 500)


def test_resizes_made_by_the_last_release_count_once_this_one_is_back(tmp_path):
    daemon = Daemon(tmp_path)
    daemon.start(FIRST, 500), daemon.start(SECOND, 500)
    untouched = {path: path.read_bytes() for path in (tmp_path / "started").iterdir()}
    daemon.enforce(daemon.see(FIRST, 200)), daemon.enforce(daemon.see(SECOND, 200))
    for path, content in untouched.items():
        path.write_bytes(content)

    Daemon(tmp_path).start("3" * 36, 600)

    with pytest.raises(Refusal, match="overfill GPU-0 by 100 milligpu"):
        Daemon(tmp_path).start("4" * 36, 100)


def test_a_container_that_runc_never_started_keeps_no_room(tmp_path, monkeypatch):
    uids = [f"{digit * 8}-0000-0000-0000-000000000000" for digit in "12"]
    for pid, (uid, name) in enumerate(zip(uids, ("python", "runc:[2:INIT]"), strict=True), 1):
        (tmp_path / str(pid)).mkdir()
        (tmp_path / f"{pid}/cgroup").write_text(f"0::/kubepods/pod{uid}/container\n")
        (tmp_path / f"{pid}/comm").write_text(f"{name}\n")
    monkeypatch.setattr(processes, "_PROC", tmp_path)
    assert processes.pods_with_processes() == {uids[0]}
