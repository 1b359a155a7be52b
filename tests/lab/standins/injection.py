"""Which devices NVIDIA's runtime gives a container, and the CDI edits that give them."""

import os
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

Json = dict[str, Any]

MOUNT_ROOT = "/var/run/nvidia-container-devices/"


def requested_devices(container: Json, config: Json) -> list[str]:
    """Annotations outrank mounts, which outrank NVIDIA_VISIBLE_DEVICES."""
    prefixes = tuple(config["nvidia-container-runtime"]["modes"]["cdi"]["annotation-prefixes"])
    annotations = container.get("annotations") or {}
    if named := [value for key, value in annotations.items() if key.startswith(prefixes)]:
        return ",".join(named).split(",")
    if config.get("accept-nvidia-visible-devices-as-volume-mounts") and (mounted := _mounted(container)):
        return mounted
    privileged = "CAP_SYS_ADMIN" in (container["process"].get("capabilities", {}).get("bounding") or [])
    if privileged or config.get("accept-nvidia-visible-devices-envvar-when-unprivileged", True):
        return _in_environment(dict(entry.partition("=")[::2] for entry in container["process"]["env"]))
    return []


def _mounted(container: Json) -> list[str]:
    names = []
    for mount in container["mounts"]:
        if mount.get("source") == "/dev/null" and mount["destination"].startswith(MOUNT_ROOT):
            name = mount["destination"].removeprefix(MOUNT_ROOT)
            if name.startswith("cdi/"):
                vendor, _, device = name.removeprefix("cdi/").partition("/")
                name = f"{vendor}/{device if '=' in device else device.replace('/', '=', 1)}"
            names.append(name)
    return names


def _in_environment(environment: dict[str, str]) -> list[str]:
    old_cuda_image = "CUDA_VERSION" in environment and "NVIDIA_REQUIRE_CUDA" not in environment
    names = environment.get("NVIDIA_VISIBLE_DEVICES", "all" if old_cuda_image else "").split(",")
    return [] if "void" in names else [name for name in names if name]


def resolve(
    names: list[str], installed: Callable[[], list[Json]], generate: Callable[[], Json]
) -> list[Json]:
    """The edits for these devices. Qualified names come from spec files; the others are generated."""
    if not names:
        return []
    qualified = {"=" in name for name in names}
    if len(qualified) > 1:
        raise LookupError("requesting a CDI device with vendor 'runtime.nvidia.com' is not supported")
    if qualified == {True}:
        specs, wanted = installed(), set(names)
    else:
        specs = [generate()]
        wanted = {f"{specs[0]['kind']}={name}" for name in names}
    edits = [specs[0]["containerEdits"]] if names == ["none"] else []
    wanted.discard("nvidia.com/gpu=none")
    for spec in specs:
        found = {name: d for d in spec["devices"] if (name := f"{spec['kind']}={d['name']}") in wanted}
        if found:
            edits += [
                spec.get("containerEdits", {}),
                *(device["containerEdits"] for device in found.values()),
            ]
        wanted -= found.keys()
    if wanted:
        raise LookupError(f"unresolvable CDI devices {', '.join(sorted(wanted))}")
    return edits


def apply(container: Json, edits: Json) -> None:
    container["process"]["env"] += edits.get("env", [])
    for node in edits.get("deviceNodes", []):
        _add_node(container["linux"], node)
    for mount in edits.get("mounts", []):
        others = [other for other in container["mounts"] if other["destination"] != mount["containerPath"]]
        added = {"source": mount["hostPath"], "destination": mount["containerPath"]}
        added |= {key: mount[key] for key in ("type", "options") if key in mount}
        container["mounts"] = sorted(
            [*others, added], key=lambda m: len(PurePosixPath(m["destination"]).parts)
        )
    for hook in edits.get("hooks", []):
        stage = container.setdefault("hooks", {}).setdefault(hook["hookName"], [])
        stage.append({key: value for key, value in hook.items() if key != "hookName"})


def _add_node(linux: Json, node: Json) -> None:
    if "major" in node:
        numbers = {"type": "c", "major": node["major"], "minor": node.get("minor", 0)}
    else:
        device = Path(node.get("hostPath", node["path"])).stat().st_rdev
        numbers = {"type": "c", "major": os.major(device), "minor": os.minor(device)}
    others = [other for other in linux.get("devices") or [] if other["path"] != node["path"]]
    linux["devices"] = [*others, {"path": node["path"], "fileMode": node.get("fileMode", 0o666), **numbers}]
    rule = {"allow": True, "access": node.get("permissions", "rwm"), **numbers}
    linux.setdefault("resources", {}).setdefault("devices", []).append(rule)
