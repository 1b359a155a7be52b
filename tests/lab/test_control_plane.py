"""The control plane alone enforces what a real cluster does, and cleans up after itself."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab.shell import REPOSITORY, run, wait_for

pytestmark = pytest.mark.slow


def node(name):
    room = {"cpu": "2", "memory": "2Gi", "pods": "10"}
    status = {"capacity": room, "allocatable": room}
    return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": status}


def kubectl_as(cluster, kubeconfig, *arguments):
    return cluster.kubectl(f"--kubeconfig={kubeconfig}", *arguments, check=False)


def processes_naming(directory):
    found = []
    for cmdline in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            words = cmdline.read_bytes().decode(errors="replace").split("\0")
        except OSError:
            continue
        if any(f"={directory}/" in word for word in words):
            found.append(Path(words[0]).name)
    return sorted(found)


def test_a_user_without_a_role_is_refused(control_plane):
    result = kubectl_as(control_plane, control_plane.kubeconfig_for("visitor"), "get", "pods")
    assert 'User "visitor" cannot list resource "pods"' in result.stderr


def test_a_node_may_label_only_itself(control_plane):
    control_plane.apply(node("lab-own"), node("lab-other"))
    kubeconfig = control_plane.kubeconfig_for_node("lab-own")
    patch = '--patch={"metadata":{"labels":{"a":"b"}}}'
    own = kubectl_as(control_plane, kubeconfig, "patch", "node", "lab-own", patch)
    other = kubectl_as(control_plane, kubeconfig, "patch", "node", "lab-other", patch)
    control_plane.kubectl("delete", "node", "lab-own", "lab-other")
    assert own.returncode == 0, own.stderr
    assert "Forbidden" in other.stderr


def test_a_deployments_pod_is_created_and_scheduled(control_plane):
    control_plane.apply(node("lab-target"))
    control_plane.kubectl("create", "deployment", "lab-web", "--image=none")

    def scheduled_on():
        pods = control_plane.items("pods", "--selector=app=lab-web")
        return pods and pods[0]["spec"].get("nodeName")

    name = wait_for("the pod to be scheduled", scheduled_on)
    assert control_plane.get("node", name)["spec"].get("taints") is None
    control_plane.kubectl("delete", "deployment/lab-web", "node/lab-target")


def test_a_second_one_runs_beside_it_and_dies_with_its_killed_owner(control_plane, tmp_path):
    owner_program = (
        "import pathlib, sys\n"
        "from tests.lab.control_plane import loopback_control_plane\n"
        "with loopback_control_plane(pathlib.Path(sys.argv[1])) as cluster:\n"
        "    print(cluster.server, flush=True)\n"
        "    sys.stdin.read()\n"
    )
    command = [sys.executable, "-c", owner_program, tmp_path]
    with subprocess.Popen(command, cwd=REPOSITORY, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        server = owner.stdout.readline().decode().strip()
        running = processes_naming(tmp_path)
        owner.kill()
    assert server not in ("", control_plane.server)
    assert running == ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"]
    wait_for("its programs to end", lambda: not processes_naming(tmp_path))
    assert run(control_plane.kubectl_command("get", "--raw=/readyz")).stdout == "ok"
