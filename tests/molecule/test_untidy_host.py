"""A host with its own settings, sources and toolkit; a configuration that is rolled back; uninstalling."""

import json
from pathlib import Path

import tomlkit

from tests.cluster.manifests import SHARE, pod
from tests.cluster.nodes.breaking import await_condition, broken
from tests.lab.binaries import architecture
from tests.lab.shell import wait_for
from tests.lab.spec import GATEWAY, PAUSE_IMAGE
from tests.molecule.running import (
    SCENARIO,
    TOOLKIT,
    check_access,
    containers,
    fingerprint,
    molecule,
    play,
    versions,
)

pytestmark = SCENARIO
LAB = {"hosts": 2}
SITE_CONFIG = "/etc/containerd/site.d/cri.toml"
PASSWORD = "correct-horse-battery"
REPOSITORY = f"http://{GATEWAY}/libnvidia-container"


def prepare(lab):
    lab.set_variables(gpuslice_version_set="toolkit-1.20")
    lab.hosts["gpu-1"].run(
        f"""set -e
        /usr/lib/apt/apt-helper download-file {REPOSITORY}/gpgkey /etc/apt/keyrings/old-nvidia.asc
        echo 'deb [signed-by=/etc/apt/keyrings/old-nvidia.asc] {REPOSITORY}/stable/deb/$(ARCH) /' \\
            > /etc/apt/sources.list.d/old-nvidia.list
        apt-get update --error-on=any
        apt-get install --yes {" ".join(f"{name}=1.19.1-1" for name in TOOLKIT)} unattended-upgrades
        echo 'Unattended-Upgrade::Origins-Pattern {{ "site={GATEWAY}"; }};' > /etc/apt/apt.conf.d/99-lab
        apt-mark hold containerd
        mkdir /etc/containerd/site.d
        mv /etc/containerd/config.toml {SITE_CONFIG}
        printf '%s\\n' '[plugins."io.containerd.grpc.v1.cri".registry.configs."r.example".auth]' \\
            'password = "{PASSWORD}"' >> {SITE_CONFIG}
        printf 'version = 2\\nimports = ["/etc/containerd/site.d/*.toml"]\\n' > /etc/containerd/config.toml
        systemctl restart containerd
        cp -a /etc/containerd /etc/nvidia-container-runtime /root/"""
    )


def test_preflight_names_every_problem_on_every_host_and_changes_nothing(site):
    first, second = site.hosts.values()
    first.run(
        "sed -i 's/^driver .*/driver 570.1/' /run/simgpu/gpus.conf; "
        "echo '[broken' > /etc/containerd/site.d/x.toml"
    )
    second.run(
        """sed -i '2s/ name=/ exclusive=1 name=/; 3s/ name=/ mig=1 name=/' /run/simgpu/gpus.conf
        touch /boot/vmlinuz-99.1.0-amd64"""
    )
    before = list(map(fingerprint, site.hosts.values()))
    output = play(site, "site", succeeds=False)
    assert list(map(fingerprint, site.hosts.values())) == before
    first.run("rm /etc/containerd/site.d/x.toml; systemctl restart simgpu")
    second.run("rm /boot/vmlinuz-99.1.0-amd64; systemctl restart simgpu")
    for words in (
        "gpu-1: /etc/containerd/site.d/x.toml is not valid TOML",
        "gpu-1: the NVIDIA libraries do not match",
        "gpu-2: the compute mode of GPU 0",
        "gpu-2: GPU 1 is in MIG mode",
        "kernel, 99.1.0-amd64, has no NVIDIA module",
    ):
        assert words in output


def test_check_mode_on_fresh_hosts_shows_the_changes_and_no_secret(site):
    before = list(map(fingerprint, site.hosts.values()))
    output = play(site, "site", "--check", "--diff", "-vvv")
    assert list(map(fingerprint, site.hosts.values())) == before
    assert "install nvidia-container-toolkit 1.20.0-1" in output
    assert f"{SITE_CONFIG}: plugins.io.containerd.grpc.v1.cri.enable_cdi = true" in output
    assert PASSWORD not in output
    assert site.get("namespace", "gpuslice-system") is None


def test_an_engine_that_does_not_come_back_gets_its_old_configuration(site):
    host = site.hosts["gpu-1"]
    refusal = f'[Service]\\nRestart=no\\nExecStartPre=/bin/sh -c "! grep -q enable_cdi {SITE_CONFIG}"\\n'
    host.run(
        f"mkdir -p /run/systemd/system/containerd.service.d; "
        f"printf '{refusal}' > /run/systemd/system/containerd.service.d/x.conf; systemctl daemon-reload"
    )
    output = play(site, "site", "--limit=gpu-1", "--tags=runtime", "-vvv", succeeds=False)
    host.run("rm -r /run/systemd/system/containerd.service.d; systemctl daemon-reload")
    assert "containerd runs as before" in output
    assert PASSWORD not in output
    host.run("diff -r /etc/containerd /root/containerd && ctr version")


def test_one_node_is_installed_and_the_other_is_added_later(site):
    site.apply(pod("bystander", containers=[{"name": "main", "image": PAUSE_IMAGE}], nodeName="gpu-1"))
    site.kubectl("wait", "pod/bystander", "--for=condition=Ready", "--timeout=120s")
    move = "echo $(pgrep -x pause | head -1) > /sys/fs/cgroup/devices{}/cgroup.procs"
    if (
        home := site.hosts["gpu-1"]
        .run("sed -n 's/.*:devices://p' /proc/$(pgrep -x pause | head -1)/cgroup")
        .stdout.strip()
    ):
        with broken(site.hosts["gpu-1"], move.format(Path(home).parent), move.format(home)):
            assert "out of its devices cgroup" in play(site, "preflight", "--limit=gpu-1", succeeds=False)
    play(site, "site", "--limit=gpu-1")
    assert "gpuslice.io/enabled" not in site.get("node", "gpu-2")["metadata"]["labels"]
    molecule(site)
    assert site.get("pod", "bystander")["status"]["containerStatuses"][0]["restartCount"] == 0, site.kubectl(
        "describe", "pod/bystander"
    ).stdout


def test_the_source_is_adopted_and_unattended_upgrades_leave_the_set_alone(site):
    host = site.hosts["gpu-1"]
    assert versions(host, *TOOLKIT) == dict.fromkeys(TOOLKIT, "1.20.0-1")
    assert host.run("ls /etc/apt/sources.list.d").stdout.split() == ["old-nvidia.list"]
    before = fingerprint(host)
    host.run("apt-get update --error-on=any && unattended-upgrade && apt-get dist-upgrade --yes")
    assert fingerprint(host) == before
    assert (
        f"nvidia-container-toolkit/unknown 1.20.3-1 {architecture()}"
        in host.run("apt list --upgradable").stdout
    )


def test_only_pods_that_ask_get_gpus(space):
    check_access(space, runtimeClassName="nvidia")


def test_a_monitor_with_cap_sys_admin_is_still_given_every_gpu(site):
    """The lab runs no such pod, so NVIDIA's runtime is asked about its spec, and runc does nothing."""
    process = {"env": ["NVIDIA_VISIBLE_DEVICES=all"], "capabilities": {"bounding": ["CAP_SYS_ADMIN"]}}
    spec = json.dumps({"process": process, "mounts": [], "linux": {}})
    script = (
        "cd $(mktemp -d); cat > config.json; nvidia-container-runtime create --bundle . --help >/dev/null; "
        "cat config.json"
    )
    devices = json.loads(site.hosts["gpu-1"].run(script, input=spec).stdout)["linux"]["devices"]
    assert {"/dev/nvidia0", "/dev/nvidia1"} <= {device["path"] for device in devices}


def test_a_configuration_that_is_reset_is_named_and_repaired(site):
    host = site.hosts["gpu-1"]
    host.run(
        f"cp /root/containerd/site.d/cri.toml {SITE_CONFIG}; echo '# a later note' >> {SITE_CONFIG}; "
        f"systemctl restart containerd"
    )
    assert "CDI turned off" in await_condition(site, "gpu-1", "RuntimeDrift")["message"]
    play(site, "site", "--limit=gpu-1", "--tags=runtime")
    await_condition(site, "gpu-1", "Ready")


def test_uninstall_refuses_while_gpu_pods_run_and_removes_one_idle_node(space):
    lab, share = space.lab, {"kubeshare/gpu_request": "0.1"}
    space.apply(
        pod("tenant", limits=SHARE, nodeName="gpu-1"),
        pod("kept", kind="SharePod", annotations=share, nodeName="gpu-1"),
    )
    space.await_running(2)
    running = containers(space)
    assert "work/kept, work/tenant" in play(lab, "uninstall", succeeds=False)

    play(lab, "uninstall", "--limit=gpu-2")

    node = lab.get("node", "gpu-2")
    assert not [
        key for key in (*node["metadata"]["labels"], *node["metadata"]["annotations"]) if "gpu" in key
    ]
    assert "Gpuslice" not in json.dumps(node["status"])
    original = Path(__file__).parents[1] / "lab/engines/containerd/etc/containerd/config.toml"
    assert (
        lab.hosts["gpu-2"].run("cat /etc/containerd/config.toml; apt-mark showhold").stdout
        == original.read_text()
    )
    space.apply(pod("later", limits=SHARE))
    space.await_running(3)
    assert running.items() <= containers(space).items()


def test_a_forced_uninstall_lists_its_strays_and_leaves_nothing_but_sharepods(space):
    lab, host = space.lab, space.lab.hosts["gpu-1"]
    space.apply(pod("waiting", limits={"gpuslice.io/memory": "100Gi"}))

    output = play(lab, "uninstall", uninstall_force=True)

    assert "work/tenant" in output
    assert "work/waiting waits for gpuslice" in output
    assert [item["metadata"]["name"] for item in lab.items("sharepods", "-A")] == ["kept"]
    assert lab.items("mutatingwebhookconfigurations,runtimeclasses") == []
    assert host.run("apt-mark showhold").stdout.split() == ["containerd"]
    assert host.run("find /etc /opt /run /var/lib /var/cache -maxdepth 4 -name '*gpuslice*'").stdout == ""
    # The toolkit's own upgrade has rewritten the file, without its comments.
    now, then = (
        host.run(f"cat /{top}/nvidia-container-runtime/config.toml").stdout for top in ("etc", "root")
    )
    assert tomlkit.parse(now).unwrap() == tomlkit.parse(then).unwrap()
    settings = "containerd config dump"
    assert "nvidia" not in host.run(settings).stdout
    assert "# a later note" in host.run(f"cat {SITE_CONFIG}").stdout
    wait_for("the namespace to go", lambda: lab.get("namespace", "gpuslice-system") is None)
