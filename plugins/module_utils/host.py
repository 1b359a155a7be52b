"""The host itself: its distribution, its Python, and what gpuslice has put there before."""

from __future__ import annotations

import json
import platform
import re
from pathlib import Path
from typing import Any

from .commands import InstallError, run
from .services import describe_service

INSTALL_ROOT = Path("/opt/gpuslice")
NVIDIA_CDI_SPEC = Path("/var/run/cdi/nvidia.yaml")
DAEMONS = ("gpuslice-arbiter", "gpuslice-node")
# Prints a platform: all that a release is built for. It must run on any Python 3, and in the base image.
DESCRIBE_PLATFORM = (
    "import json, os, platform, sys; print(json.dumps({'architecture': platform.machine(), "
    "'python': '%d.%d' % sys.version_info[:2], 'executable': os.path.realpath(sys.executable), "
    "'libc': platform.libc_ver()[0]}))"
)


def survey_system() -> dict[str, Any]:
    release = parse_os_release(_text(Path("/etc/os-release")))
    return {
        "distribution": release.get("PRETTY_NAME", platform.system()),
        "debian_family": "debian" in f"{release.get('ID')} {release.get('ID_LIKE')}".split(),
        "systemd": Path("/run/systemd/system").is_dir(),
        "selinux_enforcing": _text(Path("/sys/fs/selinux/enforce")) == "1",
        "boot_id": _text(Path("/proc/sys/kernel/random/boot_id")),
    }


def parse_os_release(text: str) -> dict[str, str]:
    return {name: value.strip().strip("\"'") for name, value in re.findall(r"(?m)^(\w+)=(.*)", text)}


def survey_platform(python: str) -> dict[str, Any]:
    try:
        described: dict[str, Any] = json.loads(run(python, "-I", "-c", DESCRIBE_PLATFORM))
    except (InstallError, ValueError) as error:
        return {"problem": f"{error}. Set gpuslice_python to a Python 3.10 or later on this host."}
    return described


def survey_installation() -> dict[str, Any]:
    return {
        "directories": sorted(str(path) for path in INSTALL_ROOT.glob("*/[!.]*")),
        "programs": {name: "".join(describe_service(name).command[:1]) for name in DAEMONS},
        "cdi_spec_usable": cdi_spec_usable(_text(NVIDIA_CDI_SPEC)),
    }


def cdi_spec_usable(spec: str) -> bool:
    """A spec names the driver's libraries by version, so an update leaves it pointing at nothing."""
    paths = re.findall(r"hostPath:\s*(\S+)", spec)
    return bool(paths) and all(Path(path).exists() for path in paths)


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8", "replace").strip()
    except OSError:
        return ""
