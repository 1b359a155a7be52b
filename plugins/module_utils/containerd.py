"""The running containerd: what it is, whether it injects CDI devices, and which images of ours it holds."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from .commands import InstallError, run
from .cri import engine_settings
from .services import describe_service, option

DEFAULT_CONFIG = "/etc/containerd/config.toml"
CDI_DIRECTORIES = ("/var/run/cdi", "/run/cdi")
IMAGE_REPOSITORY = "localhost/gpuslice"
PINNED_LABEL = "io.cri-containerd.pinned"
OTHER_ENGINES = {"docker": "Docker", "crio": "CRI-O"}


def survey_engine(socket_path: str) -> dict[str, Any]:
    """The kubelet's engine, or {"problem"}."""
    for word, engine in OTHER_ENGINES.items():
        if word in Path(socket_path).name:
            return {"problem": f"the kubelet's engine is {engine}; only containerd is supported."}
    service = describe_service("containerd")
    if not service.running:
        return {"problem": "containerd.service is not running. Start it."}
    config = option(service.command, "--config", "-c") or DEFAULT_CONFIG
    try:
        settings = engine_settings(socket_path)
        return {
            "name": "containerd",
            "version": parse_version(run(service.executable, "--version")),
            "executable": service.executable,
            "socket": socket_path,
            "config": config,
            "restart_keeps_pods": service.kill_mode == "process",
            "cdi": reads_cdi_specs(settings),
            "default_runtime": default_runtime(settings),
            "snapshotter": settings.get("containerd", {}).get("snapshotter", ""),
            "images": pinned_images(service.executable, socket_path),
        }
    except InstallError as error:
        return {"problem": f"{error}. See `journalctl -u containerd`."}


def parse_version(output: str) -> str:
    version = re.search(r"\sv?(\d+\.\d+\.\d+)", output)
    if not version:
        raise InstallError(f"containerd reports no version that can be read: {output.strip()!r}")
    return version[1]


def reads_cdi_specs(settings: dict[str, Any]) -> bool:
    directories = map(os.path.normpath, settings.get("cdiSpecDirs") or [])
    # containerd 2 deprecates the switch, and then leaves it out unless it was set.
    return settings.get("enableCDI") is not False and any(path in CDI_DIRECTORIES for path in directories)


def default_runtime(settings: dict[str, Any]) -> str:
    """The program that starts containers which name no RuntimeClass."""
    section = settings.get("containerd", {})
    runtime = section.get("runtimes", {}).get(section.get("defaultRuntimeName"), {})
    return Path((runtime.get("options") or {}).get("BinaryName") or "runc").name


def ctr(executable: str, socket_path: str, *arguments: str, timeout: float = 60) -> str:
    program = Path(executable).with_name("ctr")
    return run(program, "--address", socket_path, "--namespace", "k8s.io", *arguments, timeout=timeout)


def pinned_images(executable: str, socket_path: str) -> list[str]:
    """Pinning is an import's last step, so an interrupted import is not among these."""
    names = ctr(executable, socket_path, "images", "list", "--quiet", f'labels."{PINNED_LABEL}"==pinned')
    return sorted(name for name in names.split() if name.startswith(f"{IMAGE_REPOSITORY}:"))
