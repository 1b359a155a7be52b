"""The legacy set on a host without a usable Python, and its way to a current Docker and back."""

import json

from tests.cluster.manifests import SHARE, deployment, pod
from tests.cluster.nodes.workspace import is_ready
from tests.lab import engine_packages
from tests.lab.binaries import conda_environment
from tests.lab.cache import cached
from tests.lab.shell import run, wait_for
from tests.lab.spec import GATEWAY
from tests.molecule.running import SCENARIO, check_access, molecule, play, versions

pytestmark = SCENARIO
LAB = {"engine": "docker-20.10", "kubernetes": "1.23.6", "hosts": 1}
NAMES = ("docker-ce", "nvidia-docker2", "nvidia-container-toolkit")
LEGACY = {"docker-ce": engine_packages.LEGACY_DOCKER, "nvidia-docker2": "2.0.3+docker18.09.7-3"}


def standalone_python():
    """conda-forge's, laid out as python-build-standalone's is."""

    prefix = conda_environment("python=3.10")
    pack = [
        "tar",
        "--create",
        "--gzip",
        "--directory",
        prefix.parent,
        "--transform=s/^prefix/python/S",
        "prefix",
    ]
    return (
        cached("standalone-python", [str(prefix)], lambda out: run([*pack, "--file", out / "python.tar.gz"]))
        / "python.tar.gz"
    )


def readiness(lab):
    return next(c for c in lab.get("node", "gpu-1")["status"]["conditions"] if c["type"] == "Ready")


def prepare(lab):
    engine_packages.publish_legacy()
    docker = f"http://{GATEWAY}/docker/linux/ubuntu"
    lab.hosts["gpu-1"].run(
        f"""set -e
        printf 'ID=ubuntu\\nID_LIKE=debian\\nVERSION_ID="18.04"\\nVERSION_CODENAME=bionic\\n' \\
            > /etc/os-release
        /usr/lib/apt/apt-helper download-file {docker}/gpg /etc/apt/keyrings/docker.asc
        printf '%s\\n' 'Types: deb' 'URIs: {docker}' 'Suites: bionic' 'Components: stable' \\
            'Signed-By: /etc/apt/keyrings/docker.asc' > /etc/apt/sources.list.d/docker.sources
        apt-get update --error-on=any
        apt-get install --yes -oDpkg::Options::=--force-confold containerd.io=1.2.6-3 \\
            docker-ce={engine_packages.LEGACY_DOCKER} docker-ce-cli={engine_packages.LEGACY_DOCKER}
        systemctl stop kubelet"""
    )
    stopped = readiness(lab)["lastHeartbeatTime"]
    lab.hosts["gpu-1"].run("systemctl start kubelet")
    wait_for(
        "the new kubelet to be ready",
        lambda: (now := readiness(lab))["status"] == "True" and now["lastHeartbeatTime"] > stopped,
    )
    lab.set_variables(
        gpuslice_version_set="legacy",
        gpuslice_python="/usr/bin/python3.6",
        gpuslice_python_archive=str(standalone_python()),
    )


def serves(space):
    def tenant():
        return next((name for name, item in space.pods().items() if is_ready(item)), None)

    report = space.run(wait_for("a tenant", tenant, explain=space.events), "python", "-m", "gpuslice.probe")
    return json.loads(report.stdout)["ok"]


def test_it_converges_and_warns(site):
    assert "known container escapes" in play(site, "preflight")
    molecule(site)
    host = site.hosts["gpu-1"]
    assert versions(host, *NAMES) == LEGACY
    assert (
        "/opt/gpuslice/pythons/"
        in host.run("readlink /proc/$(systemctl show -P MainPID gpuslice-node)/exe").stdout
    )


def test_a_share_and_a_whole_gpu_see_only_their_own(space):
    space.apply(pod("whole", limits={"nvidia.com/gpu": 1}))
    assert len(space.gpus_seen("whole")) == 1
    space.clear()
    space.apply(deployment("tenant", 1, SHARE))
    assert serves(space)
    space.lab.hosts["gpu-1"].run("systemctl daemon-reload")
    assert serves(space)


def test_the_node_moves_to_a_current_set(space):
    play(space.lab, "upgrade", version_set="docker-24")
    current = {"docker-ce": "5:24.0.2-1~ubuntu.18.04~bionic", "nvidia-container-toolkit": "1.20.0-1"}
    assert versions(space.lab.hosts["gpu-1"], *NAMES) == current
    assert serves(space)
    space.clear()
    check_access(space)


def test_it_goes_back_only_when_a_downgrade_is_allowed(space):
    space.apply(deployment("tenant", 1, SHARE))
    assert "gpuslice_allow_downgrade" in play(space.lab, "upgrade", succeeds=False)
    play(space.lab, "upgrade", allow_downgrade=True)
    assert versions(space.lab.hosts["gpu-1"], *NAMES) == LEGACY
    assert serves(space)
