"""/etc/nvidia-container-runtime/config.toml: NVIDIA's defaults, overlaid with what the file says."""

import copy
from pathlib import Path
from typing import Any

import tomlkit

PATH = Path("/etc/nvidia-container-runtime/config.toml")
DEFAULTS: dict[str, Any] = {
    "disable-require": False,
    "supported-driver-capabilities": "compat32,compute,display,graphics,ngx,utility,video",
    "nvidia-container-cli": {"environment": [], "ldconfig": "@/sbin/ldconfig", "load-kmods": True},
    "nvidia-container-runtime": {
        "log-level": "info",
        "mode": "auto",
        "runtimes": ["runc", "crun"],
        "modes": {
            "cdi": {
                "annotation-prefixes": ["cdi.k8s.io/"],
                "default-kind": "nvidia.com/gpu",
                "spec-dirs": ["/etc/cdi", "/var/run/cdi"],
            },
            "csv": {"mount-spec-path": "/etc/nvidia-container-runtime/host-files-for-container.d"},
            "legacy": {"cuda-compat-mode": "ldconfig"},
        },
    },
    "nvidia-container-runtime-hook": {"path": "nvidia-container-runtime-hook", "skip-mode-detection": False},
    "nvidia-ctk": {"path": "nvidia-ctk"},
}


def load(path: Path = PATH) -> dict[str, Any]:
    written = tomlkit.parse(path.read_text()).unwrap() if path.exists() else {}
    return _overlay(copy.deepcopy(DEFAULTS), written)


def assign(config: dict[str, Any], setting: str) -> None:
    """Apply `dotted.key=value`; a key alone means true, and a list is separated by colons."""
    key, has_value, text = setting.partition("=")
    *tables, name = key.split(".")
    for table in tables:
        config = config.setdefault(table, {})
    if isinstance(config.get(name), list):
        config[name] = text.split(":")
    else:
        config[name] = {"true": True, "false": False}.get(text, text) if has_value else True


def _overlay(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    for key, value in changes.items():
        base[key] = _overlay(base.get(key, {}), value) if isinstance(value, dict) else value
    return base
