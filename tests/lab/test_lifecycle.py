"""One lab's life: it starts after a killed run, offers what a user's cluster would, and goes without trace.

The tests share that lab and run in the order written.
"""

import contextlib
import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.lab import cgroups, lifecycle
from tests.lab.binaries import architecture
from tests.lab.fixtures import require_machine_for_lab
from tests.lab.shell import REPOSITORY, run, wait_for
from tests.lab.spec import LAB_DIRECTORY, PAUSE_IMAGE

pytestmark = [pytest.mark.slow, pytest.mark.replaces_lab]

LAB_COMMAND = [sys.executable, "-m", "tests.lab"]
PYTHON_IMAGE = "localhost/lab-python:latest"
TOOLKIT = (
    "nvidia-container-toolkit nvidia-container-toolkit-base libnvidia-container-tools libnvidia-container1"
)


def live_processes():
    """Each process's parent. Read from /proc, so that it does not rest on the lab's own bookkeeping."""
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, parent = stat.read_text(errors="replace").rpartition(")")[2].split()[:2]
            if state != "Z":
                parents[int(stat.parent.name)] = int(parent)
    return parents


def namespaces_of(pids):
    found = set()
    for pid in pids:
        for kind in ("pid", "mnt", "net"):
            with contextlib.suppress(OSError):
                found.add(str(Path(f"/proc/{pid}/ns/{kind}").readlink()))
    return found


def noted_cgroups():
    return [Path(line) for line in lifecycle.CGROUP_LIST.read_text().splitlines()]


def process_tree():
    tree, parents = cgroups.processes([cgroup / "supervisor" for cgroup in noted_cgroups()]), live_processes()
    while children := {pid for pid, parent in parents.items() if parent in tree} - tree:
        tree |= children
    return tree


def start_pod(lab, name, node, container):
    main = {"name": "main", "imagePullPolicy": "IfNotPresent", **container}
    spec = {"nodeName": node, "containers": [main], "restartPolicy": "Never"}
    lab.apply(
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name},
            "spec": spec,
        }
    )
    wait_for(
        f"the pod {name} to start",
        lambda: lab.get("pod", name)["status"]["phase"] != "Pending",
        explain=lambda: lab.kubectl("describe", "pod", name).stdout,
    )


@pytest.fixture(scope="module")
def killed_run():
    """The processes left by an `up` that was killed while its hosts were booting."""
    require_machine_for_lab()
    choices = vars(running.spec) if (running := lifecycle.running_lab()) else {}
    lifecycle.down()
    options = [f"--{name.replace('_', '-')}={value}" for name, value in choices.items()]
    with subprocess.Popen([*LAB_COMMAND, "up", *options], cwd=REPOSITORY) as up:
        wait_for("a host to boot", lambda: (LAB_DIRECTORY / "gpu-1.log").exists() or up.poll(), timeout=550)
        up.kill()
    yield process_tree(), choices
    lifecycle.down()


@pytest.fixture(scope="module")
def new_lab(killed_run):
    _, choices = killed_run
    return lifecycle.up(choices)


@pytest.fixture(scope="module")
def host(new_lab):
    """The first host, with the Python image."""
    host = new_lab.hosts["gpu-1"]
    archive = yaml.safe_load(new_lab.inventory.read_text())["all"]["vars"]["gpuslice_base_image"]
    with Path(archive.removeprefix("docker-archive:")).open("rb") as image:
        subprocess.run(host.ssh_command("ctr -n k8s.io images import -"), stdin=image, check=True)
    return host


def test_a_killed_run_does_not_block_the_next(killed_run, new_lab):
    left_behind, _ = killed_run
    assert left_behind
    assert not left_behind & live_processes().keys()
    assert [node["metadata"]["name"] for node in new_lab.items("nodes")] == list(new_lab.hosts)


def test_up_keeps_a_current_lab(new_lab):
    boot = new_lab.hosts["gpu-1"].boot_id()
    run([*LAB_COMMAND, "up"], cwd=REPOSITORY)
    assert new_lab.hosts["gpu-1"].boot_id() == boot != ""


def test_the_cluster_is_as_asked_for_and_has_no_control_plane_node(new_lab):
    nodes = json.loads(run([REPOSITORY / "tests/lab/kubectl", "get", "nodes", "-o", "json"]).stdout)["items"]
    assert len(nodes) == new_lab.spec.hosts
    for node in nodes:
        software = node["status"]["nodeInfo"]
        assert software["kubeletVersion"] == f"v{new_lab.spec.kubernetes}"
        assert software["containerRuntimeVersion"].startswith(new_lab.spec.engine.replace("-", "://"))
        assert not [label for label in node["metadata"]["labels"] if label.startswith("node-role")]


def test_hosts_have_a_driver_and_nothing_of_the_installers_work(new_lab):
    for host in new_lab.hosts.values():
        listed = host.run("nvidia-smi --query-gpu=uuid --format=csv,noheader").stdout.split()
        assert listed == [gpu.uuid for gpu in host.gpus]
        assert host.run("apt-cache search --names-only nvidia-container").stdout == ""
        assert "enable_cdi = true" not in host.run("containerd config dump").stdout
        assert host.run("systemctl is-system-running --wait").stdout == "running\n"


def test_a_pod_reaches_the_api_service_and_a_pod_on_another_host(new_lab, host):
    start_pod(new_lab, "peer", list(new_lab.hosts)[-1], {"image": PAUSE_IMAGE})
    start_pod(new_lab, "client", host.name, {"image": PYTHON_IMAGE, "command": ["sleep", "infinity"]})
    peer = new_lab.get("pod", "peer")["status"]["podIP"]
    # Nothing listens in the peer, so a refusal shows that its network stack was reached.
    program = f"from socket import *\nfor a in ('10.96.0.1', '{peer}'): print(socket().connect_ex((a, 443)))"
    answers = new_lab.kubectl("exec", "client", "--", "python3", "-c", program).stdout.split()
    assert answers == ["0", str(errno.ECONNREFUSED)]


def test_the_toolkit_installs_from_its_signed_repository_and_lists_the_gpus(new_lab, host):
    url = yaml.safe_load(new_lab.inventory.read_text())["all"]["vars"]["gpuslice_toolkit_repository_url"]
    host.run(
        f"""set -e
        /usr/lib/apt/apt-helper download-file {url}/gpgkey /etc/apt/keyrings/nvidia.asc
        echo 'deb [signed-by=/etc/apt/keyrings/nvidia.asc] {url}/stable/deb/{architecture()} /' \
            > /etc/apt/sources.list.d/nvidia.list
        apt-get update --error-on=any
        apt-get install --yes {" ".join(f"{name}=1.19.1-1" for name in TOOLKIT.split())}
        nvidia-ctk cdi generate --output=/var/run/cdi/nvidia.yaml"""
    )
    assert "1.19.1" in host.run("nvidia-ctk --version").stdout
    names = [*map(str, range(len(host.gpus))), *sorted(gpu.uuid for gpu in host.gpus), "all"]
    assert host.run("nvidia-ctk cdi list").stdout.split() == [f"nvidia.com/gpu={name}" for name in names]


def test_a_host_reboots_with_an_empty_run_and_its_gpus(new_lab):
    host = list(new_lab.hosts.values())[-1]
    host.run("touch /run/before-reboot")
    host.reboot()
    assert host.run("test -e /run/before-reboot", check=False).returncode == 1
    assert len(host.run("nvidia-smi -L").stdout.splitlines()) == len(host.gpus)
    wait_for("its kubelet", lambda: host.run("systemctl is-active kubelet", check=False).returncode == 0)


def test_down_leaves_no_process_mount_namespace_or_cgroup(new_lab):
    processes = process_tree()
    namespaces = namespaces_of(processes) - namespaces_of([os.getpid()])
    assert len(namespaces) >= 3 * (1 + len(new_lab.hosts))
    for cgroup in noted_cgroups():
        if (cgroup / "freezer.state").exists():
            (cgroup / "gpu-1/freezer.state").write_text("FROZEN")  # as runc may leave one when killed

    run([*LAB_COMMAND, "down"], cwd=REPOSITORY)

    assert not processes & live_processes().keys()
    assert not namespaces & namespaces_of(live_processes())
    assert "gpuslice-lab" not in Path("/proc/self/mountinfo").read_text()
    assert [directory for directory, _, _ in os.walk("/sys/fs/cgroup") if "gpuslice-lab" in directory] == []
    assert not LAB_DIRECTORY.exists()


def test_a_lab_whose_supervisor_was_killed_is_replaced(killed_run):
    _, choices = killed_run
    lifecycle.up({**choices, "hosts": 1})
    processes, parents = process_tree(), live_processes()
    [outermost] = [pid for pid in processes if parents.get(pid) not in processes and pid in parents]
    os.kill(outermost, signal.SIGKILL)
    wait_for("all of the lab to end with it", lambda: not processes & live_processes().keys())
    assert lifecycle.running_lab() is None
    assert len(lifecycle.up({**choices, "hosts": 1}).items("nodes")) == 1
