"""Downloads and builds, kept outside the checkout.

An entry is named by a hash of its inputs, appears whole or not at all, and never changes afterwards.
"""

import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from tests.lab.shell import locked, say

UNUSED_SECONDS_BEFORE_REMOVAL = 14 * 24 * 3600


def cache_directory() -> Path:
    if chosen := os.environ.get("GPUSLICE_LAB_CACHE"):
        return Path(chosen).resolve()
    if os.geteuid() == 0:
        return Path("/var/cache/gpuslice-lab")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpuslice-lab"


def fingerprint(inputs: Iterable[str | Path]) -> str:
    """Hash text as it is, and a Path by the names, modes and contents of the files at or under it."""
    digest = hashlib.sha256()
    for item in inputs:
        if isinstance(item, str):
            digest.update(repr(item).encode())
            continue
        for file in sorted(item.rglob("*")) if item.is_dir() else [item]:
            if not file.is_dir() and "__pycache__" not in file.parts:
                executable = bool(file.stat().st_mode & 0o100)
                digest.update(repr((str(file.relative_to(item.parent)), executable)).encode())
                digest.update(hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()[:16]


def cached(name: str, inputs: Iterable[str | Path], build: Callable[[Path], object]) -> Path:
    """Return the directory that `build` fills for these inputs, building it only if it is not there."""
    entries = cache_directory() / name
    entry = entries / fingerprint(inputs)
    with locked(entries.with_name(f"{name}.lock")):
        if not entry.exists():
            say(f"Preparing {name} (kept for later runs)")
            unfinished = entries / "unfinished"
            if unfinished.exists():
                shutil.rmtree(unfinished)
            unfinished.mkdir(parents=True)
            build(unfinished)
            unfinished.rename(entry)
        os.utime(entry)
        _remove_unused(entries)
    return entry


def _remove_unused(entries: Path) -> None:
    for entry in list(entries.iterdir()):
        if time.time() - entry.stat().st_mtime > UNUSED_SECONDS_BEFORE_REMOVAL:
            # Renamed first, so that a half-removed entry is never taken for a whole one.
            shutil.rmtree(entry.rename(entry.with_suffix(".removed")))
