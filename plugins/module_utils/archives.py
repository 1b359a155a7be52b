"""Archives whose bytes depend only on their content, and the cache that keeps the latest of them."""

from __future__ import annotations

import contextlib
import fcntl
import gzip
import hashlib
import os
import tarfile
import tempfile
from pathlib import Path
from typing import Iterator

# Any fixed time will do, as long as it survives unpacking: bytecode is matched to its source by it.
FILE_TIME = 1_700_000_000
KEPT_PER_KIND = 6


def content_id(*parts: bytes | str) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return digest.hexdigest()[:16]


def pack(tree: Path, archive: Path) -> None:
    with gzip.GzipFile(archive, "wb", 3, mtime=0) as file, tarfile.TarFile(fileobj=file, mode="w") as tar:
        for path in sorted(tree.rglob("*")):
            tar.add(path, str(path.relative_to(tree)), recursive=False, filter=_without_local_traits)


def _without_local_traits(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.mtime = FILE_TIME
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = "root"
    entry.mode = 0o755 if entry.mode & 0o100 else 0o644
    return entry


class Cache:
    """Use it only inside `locked`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.grew = False

    @classmethod
    @contextlib.contextmanager
    def locked(cls, root: Path) -> Iterator[Cache]:
        root.mkdir(parents=True, exist_ok=True)
        with (root / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield cls(root)

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="scratch-", dir=self.root) as directory:
            yield Path(directory)

    def has(self, entry: Path) -> bool:
        """Asking counts as use."""
        with contextlib.suppress(FileNotFoundError):
            os.utime(entry)
            return True
        return False

    def add(self, finished: Path, entry: Path) -> list[Path]:
        """Move a finished file in; return the least recently used of its kind, which made room."""
        entry.parent.mkdir(exist_ok=True)
        finished.replace(entry)
        self.grew = True
        newest_first = sorted(entry.parent.iterdir(), key=lambda path: path.stat().st_mtime, reverse=True)
        for old in newest_first[KEPT_PER_KIND:]:
            old.unlink()
        return newest_first[KEPT_PER_KIND:]
