"""The cgroups that hold every process of the lab. Emptying and removing them is how the lab stops."""

import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

NAME = "gpuslice-lab"
CGROUP_FS = Path("/sys/fs/cgroup")


def lab_cgroups(mountinfo: str, own_cgroups: str) -> list[Path]:
    """Where the lab's cgroup belongs in each hierarchy, given /proc/self/mountinfo and /proc/self/cgroup."""
    own = {
        controllers: path
        for _, controllers, path in (line.split(":", 2) for line in own_cgroups.splitlines())
    }
    found = {}
    for line in mountinfo.splitlines():
        mount, _, source = line.partition(" - ")
        root, mount_point = mount.split()[3], Path(mount.split()[4])
        kind, options = source.split()[0], set(source.split()[-1].split(","))
        if kind == "cgroup2" and mount_point == CGROUP_FS:
            # In cgroup v2 a group with processes, like our caller's, cannot pass controllers to children.
            return [CGROUP_FS / NAME]
        if kind not in ("cgroup", "cgroup2") or mount_point.parent != CGROUP_FS:
            continue
        for controllers, path in own.items():
            if (controllers == "") if kind == "cgroup2" else set(controllers.split(",")) <= options:
                found[mount_point] = mount_point / Path(path).relative_to(root) / NAME
    return list(found.values())


def lab_cgroups_here() -> list[Path]:
    return lab_cgroups(Path("/proc/self/mountinfo").read_text(), Path("/proc/self/cgroup").read_text())


def create(cgroup: Path) -> None:
    if cgroup.parts[: len(CGROUP_FS.parts) + 1] == (*CGROUP_FS.parts, NAME):
        _enable_controllers(cgroup.parent)
    cgroup.mkdir()
    if not (cgroup / "cgroup.controllers").exists():
        # A v1 cpuset takes no process until it has CPUs and memory nodes.
        for name in ("cpuset.cpus", "cpuset.mems"):
            if (cgroup / name).exists():
                (cgroup / name).write_text((cgroup.parent / name).read_text())


def _enable_controllers(cgroup: Path) -> None:
    offered = (cgroup / "cgroup.controllers").read_text().split()
    (cgroup / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in offered))


def entering(cgroups: Sequence[Path]) -> list[str]:
    """A command prefix that moves the command into these cgroups before it starts."""
    script = 'while [ "$1" != -- ]; do echo 0 > "$1/cgroup.procs" || exit; shift; done; shift; exec "$@"'
    return ["sh", "-c", script, "sh", *map(str, cgroups), "--"]


def processes(cgroups: Sequence[Path]) -> set[int]:
    found: set[int] = set()
    for directory in _deepest_first(cgroups):
        with suppress(OSError):  # removed meanwhile
            found.update(map(int, (directory / "cgroup.procs").read_text().split()))
    return found - {0}  # 0 stands for a process that our PID namespace cannot see


def try_to_remove(cgroups: Sequence[Path]) -> bool:
    """Kill what is in these cgroups and remove those that are empty; True once none is left."""
    for pid in processes(cgroups):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    for directory in _deepest_first(cgroups):
        with suppress(OSError):  # still busy: the next call tries again
            if (directory / "freezer.state").exists():
                # runc freezes containers for a moment, and a frozen process does not die.
                (directory / "freezer.state").write_text("THAWED")
            directory.rmdir()
    return not any(cgroup.exists() for cgroup in cgroups)


def _deepest_first(cgroups: Sequence[Path]) -> list[Path]:
    return [Path(directory) for cgroup in cgroups for directory, _, _ in os.walk(cgroup, topdown=False)]
