"""From the last release to the head, back, and away, on one lab. The tests run in order.

Pods that either side started run throughout: features.py has them.
"""

import json
import re
from collections import Counter

import pytest

from plugins.plugin_utils.cluster.probes import found_no_room
from tests.cluster.manifests import GIB, pod
from tests.cluster.namespace import gpus_of
from tests.cluster.nodes.workspace import Workspace, is_ready
from tests.cluster.services import new_namespace
from tests.lab.measure import gpuslice_image
from tests.lab.packages import CANNOT_START_CONTAINERS
from tests.lab.release import unpack_release
from tests.lab.shell import REPOSITORY, run, wait_for
from tests.molecule import features
from tests.molecule.features import NODE, SMALL, Booked, Side
from tests.molecule.running import containers, fingerprint, play, with_toolkit

pytestmark = [pytest.mark.slow, pytest.mark.replaces_lab, pytest.mark.timeout(1500)]
LAB = {"hosts": 2, "gpu_memory_mib": 32768}  # all the pods may be packed on one GPU
IDLE_NODE = "gpu-2"
HEAD = Side("head", REPOSITORY)
LOAD_IMAGE = "localhost/load:1"
DIGEST_OF_SOURCES = "find gpuslice -name '*.py' | LC_ALL=C sort | xargs sha256sum | sha256sum"
DAEMONS_PYTHON = "$(cut -d '' -f 1 /proc/$(systemctl show -P MainPID gpuslice-{})/cmdline)"
CLUSTER_WIDE_KINDS = [
    *("clusterroles", "clusterrolebindings", "customresourcedefinitions"),
    *("mutatingwebhookconfigurations", "priorityclasses", "runtimeclasses"),
]


class Work:
    """The pods that must outlive every change, and what is booked for them."""

    def __init__(self, space, sides):
        self.space, self.sides = space, sides
        self.booked, self.containers = {}, {}

    def start(self, side, wanted):
        for feature in wanted:
            self.booked |= feature(self.space, side, side.name)
        wait_for(
            "the pods", lambda: containers(self.space).keys() == self.booked.keys(), 240, self.space.events
        )
        self.containers = containers(self.space) | self.containers

    def check(self, installed):
        self._check_that_the_cluster_runs(installed)
        for side in self.sides:
            self._await_reading(side, "status", _booked_in_status)
            self._await_reading(side, "top", _booked_in_top)
        for name, booked in self.booked.items():
            assert memory_seen(self.space, name) == booked.memory_bytes, name
        self._check_that_the_scheduler_offers_only_the_rest()
        for check in features.CHECKS:
            check(self.space, installed)
        self.check_that_nothing_restarted()

    def check_that_nothing_restarted(self):
        assert containers(self.space) == self.containers

    def _check_that_the_cluster_runs(self, side):
        """doctor compares the services' release with each node's."""
        sources = run(["sh", "-c", DIGEST_OF_SOURCES], cwd=side.checkout / "runtime").stdout
        for host in self.space.lab.hosts.values():
            for daemon in ("node", "arbiter"):
                packages = f"$(dirname {DAEMONS_PYTHON.format(daemon)})/../lib/python*/site-packages"
                assert host.run(f"cd {packages} && {DIGEST_OF_SOURCES}").stdout == sources, daemon

        def problems():
            return [check for check in side.document(self.space.lab, "doctor")["checks"] if check["problem"]]

        wait_for("doctor to find nothing", lambda: not problems(), explain=lambda: str(problems()))

    def _await_reading(self, side, command, read):
        def reading():
            return read(side.document(self.space.lab, command, f"--namespace={self.space.name}"))

        wait_for(
            f"`gpuslice {command}` of the {side.name} to show {self.booked}",
            lambda: reading() == self.booked,
            explain=lambda: str(reading()),
        )

    def _check_that_the_scheduler_offers_only_the_rest(self):
        taken = Counter()
        for name, item in self.space.pods().items():
            taken.update(dict.fromkeys(gpus_of(item), self.booked[name].milligpu))
        [(uuid, milligpu)] = taken.most_common(1)

        def ask(name, amount, what, condition):
            limits = {**SMALL, "gpuslice.io/milligpu": amount}
            self.space.apply(pod(name, limits=limits, annotations={"gpuslice.io/uuid": uuid}))
            wait_for(f"{name} to {what}", lambda: condition(self.space.pods()[name]), 240, self.space.events)
            self.space.kubectl("delete", "pod", name)

        ask("too-much", 1001 - milligpu, "be refused", found_no_room)
        ask("the-rest", 1000 - milligpu, "run", is_ready)


def _figures(share):
    return Booked(*(share[field] for field in Booked._fields))


def _booked_in_status(status):
    """From the pods' records."""
    gpus = [gpu for node in status["nodes"] for gpu in node["gpus"]]
    return {share["pod"]: _figures(share) for gpu in gpus for share in gpu["tenants"]}


def _booked_in_top(top):
    """From the node daemons' reports. A share has a figure for its use only if the arbiter knows it."""
    return {share["pod"]: _figures(share) for share in top["shares"] if share["used_milligpu"] is not None}


def memory_seen(space, name):
    [gpu] = json.loads(space.run(name, "gpuslice-load", "info").stdout)["gpus"]
    return gpu["total_bytes"]


def hook_of(space, name):
    return space.run(name, "sha256sum", "/usr/lib/gpuslice/libgpuslice.so").stdout


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return Side("release", unpack_release(tmp_path_factory.mktemp("release")))


@pytest.fixture(scope="module")
def work(release, site):
    play(site, "site", checkout=release.checkout)
    # A second tag keeps the image that the pods name, as a registry would.
    site.hosts[NODE].run(f"ctr -n k8s.io images tag {gpuslice_image(site)} {LOAD_IMAGE}")
    return Work(Workspace(site, new_namespace(site, "work"), LOAD_IMAGE), [release, HEAD])


def test_the_head_reads_what_the_release_stores(work, release):
    work.start(release, features.FEATURES)
    work.check(release)


def test_an_upgrade_to_the_head_restarts_no_container(work, site):
    output = play(site, "upgrade")

    assert "gpu-1 done gpuslice:" in output
    assert "gpu-2 done gpuslice:" in output
    assert "(services) done" in output
    work.booked |= features.resize(work.space, HEAD, "release-resized", Booked(70, 700, 3 * GIB))
    work.start(HEAD, features.FEATURES + features.NEW_FEATURES)
    assert hook_of(work.space, "head-busy") != hook_of(work.space, "release-busy")
    work.check(HEAD)


def test_a_node_whose_new_toolkit_starts_no_container_is_rolled_back(work, site):
    before = fingerprint(site.hosts[IDLE_NODE])

    output = play(
        site, "upgrade", f"--limit={IDLE_NODE}", succeeds=False, **with_toolkit(CANNOT_START_CONTAINERS)
    )

    assert f"{IDLE_NODE} yes no toolkit:" in output
    assert f"{IDLE_NODE} FAILED, rolled back Stop at a failed probe: The probe failed" in output
    assert fingerprint(site.hosts[IDLE_NODE]) == before
    node = site.get("node", IDLE_NODE)
    assert not node["spec"].get("unschedulable")
    assert not {"gpuslice.io/rollout", "gpuslice.io/paused"} & node["metadata"]["annotations"].keys()
    work.check_that_nothing_restarted()


def test_going_back_to_the_release_restarts_no_container(work, site, release):
    assert "(services) done" in play(site, "upgrade", checkout=release.checkout)

    work.booked |= features.resize(work.space, release, "head-resized", Booked(70, 700, 3 * GIB))
    work.check(release)


def test_uninstall_waits_for_the_pods_and_then_leaves_nothing_of_either_side(work, site):
    assert "These pods have GPUs from gpuslice" in play(site, "uninstall", succeeds=False)
    work.check_that_nothing_restarted()
    work.space.clear()

    play(site, "uninstall", uninstall_sharepods=True, uninstall_teams=True)

    engine_config = (REPOSITORY / "tests/lab/engines/containerd/etc/containerd/config.toml").read_text()
    for host in site.hosts.values():
        assert host.run("find /etc /opt /run /var/lib /var/cache -maxdepth 4 -name '*gpuslice*'").stdout == ""
        assert host.run("cat /etc/containerd/config.toml; apt-mark showhold").stdout == engine_config
    for node in site.items("nodes"):
        assert not [
            key for part in ("labels", "annotations") for key in node["metadata"][part] if "gpu" in key
        ]
    wait_for("the namespace to go", lambda: site.get("namespace", "gpuslice-system") is None)
    names = site.kubectl("get", ",".join(CLUSTER_WIDE_KINDS), "-oname").stdout.split()
    assert [name for name in names if re.search("gpuslice|sharepod|nvidia", name)] == []
