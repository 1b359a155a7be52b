"""The locks of `gpuslice run`. A run's share lasts while any of its processes lives."""

import contextlib
import fcntl
import os
import re
import secrets
from dataclasses import dataclass
from pathlib import Path

from gpuslice.host import shares

ADMISSION_LOCK = "admission.lock"
ARBITER_LOCK = "arbiter.lock"
ALIVE_LOCK = "alive.lock"
_RUN = re.compile(r"run-[0-9a-f]{12}")


@dataclass(frozen=True)
class Lock:
    """Held until it is released or the process ends."""

    descriptor: int

    def release(self) -> None:
        os.close(self.descriptor)


def lock(path: Path, flags: int = fcntl.LOCK_EX) -> Lock:
    descriptor = _open_for_everyone(path)
    try:
        fcntl.flock(descriptor, flags)
    except OSError:
        os.close(descriptor)
        raise
    return Lock(descriptor)


def _open_for_everyone(path: Path) -> int:
    """In a sticky directory, O_CREAT on another user's file may be refused."""
    with contextlib.suppress(FileExistsError):
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
        os.fchmod(descriptor, 0o644)
        return descriptor
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW)


def new_name() -> str:
    return f"run-{secrets.token_hex(6)}"


def try_lock(path: Path) -> Lock | None:
    try:
        return lock(path, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, FileNotFoundError):
        return None


def is_held(path: Path) -> bool:
    free = try_lock(path)
    if free:
        free.release()
    return free is None


def sweep(root: Path) -> list[str]:
    """Remove the shares of runs that have ended, and give the rest. Needs the admission lock."""
    live = []
    for name in filter(_RUN.fullmatch, shares.list_shares(root)):
        directory = shares.share_directory(root, name)
        if directory.is_symlink():
            continue
        try:
            if _is_alive(directory / ALIVE_LOCK) or _uses_a_gpu(directory / shares.LEDGER_FILE):
                live.append(name)
            else:
                shares.remove_share(root, name)
        except PermissionError:  # another user's, whose own next run will clear it
            live.append(name)
    return live


def keep_alive(share: Path) -> None:
    """Tie the share to this process, and to all that inherit its descriptors."""
    os.set_inheritable(lock(share / ALIVE_LOCK).descriptor, True)
    with open(os.open(share / ALIVE_LOCK, os.O_WRONLY | os.O_NOFOLLOW), "w") as file:  # noqa: PTH123
        file.write(f"{os.getpid()} {_start_time(os.getpid())}")


def _is_alive(path: Path) -> bool:
    if not path.exists():
        return False
    pid, _, started = path.read_text(errors="replace").partition(" ")
    return is_held(path) or (pid.isdigit() and _start_time(int(pid)) == started)


def _start_time(pid: int) -> str | None:
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except OSError:
        return None
    return None if fields[0] == "Z" else fields[19]


def _uses_a_gpu(ledger: Path) -> bool:
    """A worker may have closed what it inherited, but the hook locks its entry in the ledger."""
    try:
        with ledger.open("r+b") as file:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except OSError:
        return True
    return False
