"""What stands in the way of installing on one host. Each finding names its cause and its fix."""

from __future__ import annotations

import re
from typing import Any, Dict, Iterator

from ..module_utils.images import OCI_ARCHITECTURES
from .version_sets import describe, numbers, within

Facts = Dict[str, Any]
LEGACY_PACKAGES = ("nvidia-docker2", "nvidia-container-runtime", "nvidia-container-runtime-hook")


def host_problems(host: Facts, version_set: Facts, allow_downgrade: bool) -> Iterator[str]:
    yield from _system(host["system"])
    usable = {}
    for part in ("platform", "driver", "kubelet", "engine"):
        if "problem" in host.get(part, {}):
            yield host[part]["problem"]
        elif part in host:
            usable[part] = host[part]
    if "platform" in usable:
        yield from _platform(host["platform"])
    if "driver" in usable:
        yield from _driver(host["driver"], version_set)
    if "engine" in usable:
        yield from _engine(host["engine"], host["config"], version_set)
    if "packages" in host:
        yield from _packages(host["packages"]["installed"], version_set, allow_downgrade)


def host_warnings(host: Facts) -> Iterator[str]:
    for gpu in host["driver"].get("gpus", []):
        if gpu["mig"]:
            yield f"GPU {gpu['index']} is in MIG mode and is left alone."
    engine = host.get("engine", {})
    if "nvidia" in engine.get("default_runtime", ""):
        yield (
            "containerd's default runtime is NVIDIA's, which can give GPUs to a pod that only sets "
            'NVIDIA_VISIBLE_DEVICES. gpuslice does not need it: set default_runtime_name = "runc".'
        )
    if "executable" in engine and "packages" in host and not host["packages"]["engine"]:
        yield f"{engine['executable']} is not from a package, so its version cannot be held."


def _system(system: Facts) -> Iterator[str]:
    if not system["debian_family"]:
        yield f"this is {system['distribution']}; only Debian and Ubuntu are supported."
    if not system["systemd"]:
        yield "systemd is not running, and gpuslice's daemons are systemd services."
    if system["selinux_enforcing"]:
        yield "SELinux is enforcing, and gpuslice has no policy for its socket. Make it permissive."


def _platform(platform: Facts) -> Iterator[str]:
    if platform["architecture"] not in OCI_ARCHITECTURES:
        yield f"it is {platform['architecture']}; only {' and '.join(OCI_ARCHITECTURES)} are supported."
    if numbers(platform["python"]) < (3, 10):
        yield (
            f"{platform['executable']} is Python {platform['python']}. "
            "Install Python 3.10 or later, and name it in gpuslice_python."
        )
    if re.match("/(home|root|tmp|var/tmp)/", platform["executable"]):
        yield f"the daemons cannot see {platform['executable']}. Set gpuslice_python to one in /usr."


def _driver(driver: Facts, version_set: Facts) -> Iterator[str]:
    if not within(driver["version"], version_set["driver"]):
        yield f"the NVIDIA driver is {driver['version']}. Install {describe(version_set['driver'])}."
    if not driver["gpus"]:
        yield "the driver finds no GPU. Take the host out of gpu_nodes."
    elif all(gpu["mig"] for gpu in driver["gpus"]):
        yield "every GPU is in MIG mode. Run `nvidia-smi -mig 0`, or take the host out of gpu_nodes."
    for gpu in driver["gpus"]:
        if gpu["exclusive"] and not gpu["mig"]:
            yield (
                f"the compute mode of GPU {gpu['index']} does not let processes share it. "
                f"Run `nvidia-smi -i {gpu['index']} -c DEFAULT`."
            )


def _engine(engine: Facts, config: Facts, version_set: Facts) -> Iterator[str]:
    bounds = version_set["engines"][engine["name"]]
    if not within(engine["version"], bounds):
        yield (
            f"{engine['name']} is {engine['version']}, and the version set {version_set['name']} needs "
            f"{describe(bounds)}. Drain the node and install such a version."
        )
    if "problem" in config:
        yield config["problem"]
    elif (config["edit"] or not engine["cdi"]) and not engine["restart_keeps_pods"]:
        yield (
            "containerd must restart to turn CDI on, and its unit would kill the running pods. "
            "Set KillMode=process with `systemctl edit containerd`."
        )


def _packages(installed: Facts, version_set: Facts, allow_downgrade: bool) -> Iterator[str]:
    if broken := [name for name, package in installed.items() if not package["whole"]]:
        yield f"half installed: {', '.join(broken)}. Run `apt-get --fix-broken install`."
    if legacy := [name for name in LEGACY_PACKAGES if name in installed]:
        yield f"the toolkit replaces {', '.join(legacy)}. Drain the node and remove those packages first."
    newer = [
        f"{name} {installed[name]['version']}"
        for name, version in version_set["toolkit"]["apt"].items()
        if name in installed and numbers(installed[name]["version"]) > numbers(version)
    ]
    if newer and not allow_downgrade:
        yield (
            f"newer than the version set {version_set['name']}: {', '.join(newer)}. "
            "Choose another gpuslice_version_set, or set gpuslice_allow_downgrade: true."
        )
