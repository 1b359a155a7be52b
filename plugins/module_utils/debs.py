"""An installed Debian package, packed again from its files. dpkg-repack would bring dpkg-dev along."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import stat
import tempfile
from pathlib import Path

from .commands import run


def repack(name: str, directory: Path) -> Path:
    archive = directory / f"{name.replace(':', '_')}.deb"
    with tempfile.TemporaryDirectory(dir=directory) as scratch:
        tree = Path(scratch)
        tree.chmod(0o755)
        _copy_files(file_places(run("dpkg-query", "--listfiles", name)), tree)
        _copy_control(name, tree)
        run("dpkg-deb", "-Zgzip", "-z1", "--build", tree, archive, timeout=1800)
    return archive


def file_places(listing: str) -> dict[str, str]:
    """Each path in the package -> where it is on the host, which differs if it was diverted."""
    places, last = {}, ""
    for line in listing.splitlines():
        if line.startswith("/"):
            places[line] = last = line
        elif not line.startswith("package diverts others") and ": /" in line:
            places[last] = line.partition(": ")[2]
    return {path: place for path, place in places.items() if path != "/."}


def _copy_files(places: dict[str, str], tree: Path) -> None:
    parents = {str(Path(path).parent) for path in places}
    for path, place in sorted(places.items()):
        target = tree / path.lstrip("/")
        if not os.path.lexists(place):
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        # /lib is a directory in the package and a link on the host.
        status = Path(place).stat() if path in parents else Path(place).lstat()
        if stat.S_ISDIR(status.st_mode):
            target.mkdir(exist_ok=True)
        else:
            shutil.copy2(place, target, follow_symlinks=False)
        os.lchown(target, status.st_uid, status.st_gid)
        if not target.is_symlink():
            target.chmod(stat.S_IMODE(status.st_mode))


def _copy_control(name: str, tree: Path) -> None:
    control = tree / "DEBIAN"
    control.mkdir()
    control.chmod(0o755)
    for script in map(Path, run("dpkg-query", "--control-path", name).split()):
        shutil.copy2(script, control / script.suffix[1:])
    status = run("dpkg-query", "--status", name)
    listed = "".join(re.findall(r"(?m)^Conffiles:\n((?: .*\n)*)", status))
    unedited = []
    for path, digest, *_ in map(str.split, listed.splitlines()):
        copy = tree / path.lstrip("/")
        if copy.is_file() and not copy.is_symlink() and hashlib.md5(copy.read_bytes()).hexdigest() == digest:
            unedited.append(path)
        else:  # dpkg would take the edited file for the package's own, and replace it at the next upgrade.
            copy.unlink(missing_ok=True)
    if unedited:
        (control / "conffiles").write_text("".join(f"{path}\n" for path in unedited))
    of_dpkg = r"(?m)^(Status|Conffiles|Config-Version|Triggers-\w+):.*\n( .*\n)*"
    (control / "control").write_text(re.sub(of_dpkg, "", status), "utf-8")
