"""A host as it was before a rollout changed it. It exists from before the drain until the node has passed."""

from __future__ import annotations

import base64
import json
import shutil
from pathlib import Path
from typing import Any, Iterable

from .commands import InstallError, run
from .engines import await_engine, reload_engine, restart_engine
from .families import family_of
from .files import content_of, put
from .packages import MANAGERS, own_files, relevant
from .record import INSTALLER_STATE, RECORD
from .units import OWN_FILES, SYSTEMD, UNITS, start, stop_all

SNAPSHOT = INSTALLER_STATE / "snapshot"
MANIFEST = SNAPSHOT / "host.json"
# The host has begun to change. Without this the snapshot may be long out of date.
NEEDED = SNAPSHOT / "needed"
VERSION = 1
RESTART_SECONDS = 20  # for an engine that some run is just restarting


def take(manager_name: str, engine: dict[str, Any], kubelet_unit: str, files: Iterable[str]) -> bool:
    """An interrupted run's snapshot stays, since it shows the host as it last worked."""
    if NEEDED.exists():
        return False
    discard()
    manager = MANAGERS[manager_name]
    paths = [*(Path(file).resolve() for file in files), *OWN_FILES, *own_files(manager), RECORD]
    contents = {str(path): content_of(path) for path in paths}
    manifest = {
        "version": VERSION,
        "manager": manager_name,
        "engine": engine,
        "kubelet_unit": kubelet_unit,
        "packages": relevant(manager),
        "files": {
            path: None if data is None else base64.b64encode(data).decode() for path, data in contents.items()
        },
    }
    SNAPSHOT.mkdir(mode=0o700, parents=True, exist_ok=True)
    put(MANIFEST, json.dumps(manifest).encode(), 0o600)
    return True


def release() -> bool:
    """A host that was never changed gets back the package sources that it had before the download."""
    if MANIFEST.exists() and not NEEDED.exists():
        manifest = _load()
        patterns = MANAGERS[manifest["manager"]].OWN_FILES
        _put_all({path: data for path, data in _files_of(manifest).items() if any(map(path.match, patterns))})
    return discard()


def discard() -> bool:
    existed = MANIFEST.exists()
    NEEDED.unlink(missing_ok=True)
    shutil.rmtree(SNAPSHOT, ignore_errors=True)
    return existed


def is_half_changed() -> bool:
    """Whether an interrupted run left the host in a state from which it cannot go on."""
    if not NEEDED.exists():
        return False
    manifest = _load()
    manager = MANAGERS[manifest["manager"]]
    try:
        manager.finish_interrupted()
        await_engine(manifest["engine"], seconds=RESTART_SECONDS)
    except InstallError:
        return True
    return not all(package["whole"] for package in relevant(manager).values())


def restore() -> set[str]:
    """Gives the families of packages that went back."""
    manifest = _load()
    manager, engine, then = MANAGERS[manifest["manager"]], manifest["engine"], manifest["packages"]
    now = relevant(manager)
    moved = {
        family_of(name)
        for name in {*then, *now}
        if then.get(name, {}).get("version") != now.get(name, {}).get("version") or not now[name]["whole"]
    }
    wanted = _files_of(manifest)
    differing = {path for path, data in wanted.items() if content_of(path) != data}
    of_engine = differing - {*OWN_FILES, RECORD, *own_files(manager)}
    if wanted[SYSTEMD / UNITS[-1]] is None:
        stop_all()
    _put_all(wanted)
    if moved:
        manager.go_back(SNAPSHOT)
        _put_all(wanted)  # The packages' scripts start the engine on its files, and may rewrite some.
    _restore_holds(manager, then)
    run("systemctl", "daemon-reload")
    if "engine" in moved:
        restart_engine(engine, manifest["kubelet_unit"])
    elif of_engine:
        reload_engine(engine)
        await_engine(engine)
    if "driver" not in moved and (moved or differing):  # A reboot follows otherwise.
        for unit in UNITS:
            if (SYSTEMD / unit).exists():
                start(unit)
    return moved


def _files_of(manifest: dict[str, Any]) -> dict[Path, bytes | None]:
    """None for a file that must not exist."""
    files: dict[Path, bytes | None] = dict.fromkeys(own_files(MANAGERS[manifest["manager"]]))
    for name, text in manifest["files"].items():
        files[Path(name)] = None if text is None else base64.b64decode(text)
    return files


def _put_all(wanted: dict[Path, bytes | None]) -> None:
    for path, data in wanted.items():
        if content_of(path) != data:
            put(path, data)


def _restore_holds(manager: Any, then: dict[str, Any]) -> None:
    now = relevant(manager)
    held_then, held_now = ({name for name in now if of.get(name, {}).get("held")} for of in (then, now))
    manager.unhold(held_now - held_then)
    manager.hold(held_then - held_now)


def _load() -> dict[str, Any]:
    manifest: dict[str, Any] = json.loads(MANIFEST.read_bytes())
    if manifest["version"] != VERSION:
        raise InstallError(f"{MANIFEST} is from a later gpuslice. Finish that release's upgrade first.")
    return manifest
