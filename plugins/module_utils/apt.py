"""Packages through apt and dpkg. dnf.py has the same functions."""

from __future__ import annotations

import contextlib
import fcntl
import json
import re
import time
from pathlib import Path
from typing import Any, Iterable

from .commands import InstallError, run
from .debs import repack
from .families import MAY_MAKE_WAY, family_of
from .files import put, text_of

NAME = "apt"
OWN_FILES = ("etc/apt/sources.list.d/gpuslice-*.list", "usr/share/keyrings/gpuslice-*.asc")
APT_SECONDS = 3600
APT_GET = (
    # Without NEEDRESTART_SUSPEND, Ubuntu restarts unrelated services afterwards.
    *("env", "DEBIAN_FRONTEND=noninteractive", "NEEDRESTART_SUSPEND=1", "apt-get", "--quiet", "--yes"),
    *("--no-install-recommends", "--allow-downgrades", "-oDPkg::Lock::Timeout=300"),
    *("-oDpkg::Options::=--force-confdef", "-oDpkg::Options::=--force-confold"),
)
ONE_LINE_SOURCE = re.compile(r"^[ \t]*deb\s+(?:\[([^]]*)\]\s*)?(\S+)[ \t]+(\S+)", re.M)


def architecture() -> str:
    return run("dpkg", "--print-architecture").strip()


def installed() -> dict[str, dict[str, Any]]:
    listing = run("dpkg-query", "--show", "--showformat=${Package}\t${Architecture}\t${Version}\t${Status}\n")
    return parse_listing(listing, architecture())


def parse_listing(listing: str, native: str) -> dict[str, dict[str, Any]]:
    packages = {}
    for line in listing.splitlines():
        name, built_for, version, status = line.split("\t")
        selection, _, state = status.split()
        if state not in ("not-installed", "config-files"):
            packages[name if built_for in (native, "all") else f"{name}:{built_for}"] = {
                "version": version,
                "held": selection == "hold",
                "whole": state in ("installed", "triggers-pending", "triggers-awaited"),
            }
    return packages


def owner(executable: str) -> str:
    """Empty for a program that came from an archive. dpkg may know /usr/bin/x as /bin/x."""
    for path in (executable, re.sub("^/usr", "", executable)):
        with contextlib.suppress(InstallError):
            return run("dpkg-query", "--search", path).splitlines()[-1].partition(":")[0]
    return ""


def sources() -> list[dict[str, str]]:
    files = [Path("/etc/apt/sources.list"), *sorted(Path("/etc/apt/sources.list.d").glob("*"))]
    native = architecture()
    return [
        {"file": str(file), **source}
        for file in files
        if file.suffix in (".list", ".sources")
        for source in parse_sources(file.suffix, text_of(file).replace("$(ARCH)", native))
    ]


def parse_sources(suffix: str, text: str) -> list[dict[str, str]]:
    """The enabled repositories of one file, in either of apt's formats, without their passwords."""
    found = []
    if suffix == ".list":
        for options, address, suite in ONE_LINE_SOURCE.findall(text):
            found.append((address, suite, "".join(re.findall(r"signed-by=(\S+)", options))))
    else:
        for stanza in re.split(r"\n\s*\n", re.sub(r"(?m)^#.*\n?", "", text)):
            fields = {
                k.lower(): v.split() for k, v in re.findall(r"(?m)^([\w-]+):(.*(?:\n[ \t].*)*)", stanza)
            }
            if "".join(fields.get("enabled", [])).lower() not in ("no", "false"):
                key = ",".join(fields.get("signed-by", []))
                found += [
                    (uri, suite, key) for uri in fields.get("uris", []) for suite in fields.get("suites", [])
                ]
    return [
        {"address": re.sub("://[^/]*@", "://", address).rstrip("/"), "suite": suite.lstrip("."), "key": key}
        for address, suite, key in found
    ]


def add_source(source: dict[str, str]) -> None:
    key = Path(f"/usr/share/keyrings/gpuslice-{source['name']}.asc")
    draft = key.with_suffix(".partial")
    try:  # apt's own helper knows the host's proxies and /etc/apt/auth.conf.d.
        run(
            "/usr/lib/apt/apt-helper",
            "-oAPT::Sandbox::User=root",
            "download-file",
            source["key"],
            draft,
            timeout=300,
        )
        put(key, draft.read_bytes())
    finally:
        draft.unlink(missing_ok=True)
    line = f"deb [signed-by={key}] {source['address']} {source['suite']} {source['components']}"
    put(Path(f"/etc/apt/sources.list.d/gpuslice-{source['name']}.list"), f"{line.strip()}\n".encode())


def hold(names: Iterable[str]) -> None:
    _mark("hold", names)


def unhold(names: Iterable[str]) -> None:
    _mark("unhold", names)


def _mark(verb: str, names: Iterable[str]) -> None:
    if listed := sorted(names):
        run("apt-mark", "-oDPkg::Lock::Timeout=300", verb, *listed, timeout=400)


def fetch(install: dict[str, str], remove: list[str], way_back: Path | None) -> None:
    """Download what the change needs, and pack what it replaces: archives soon drop superseded versions."""
    unreachable = ""
    try:
        _apt_get("update")
    except InstallError as error:  # An unrelated source that is broken need not stop the install.
        unreachable = f"\n{error}"
    request = ["--allow-change-held-packages", "--ignore-hold", "install", *_words(install, remove)]
    try:
        steps = re.findall(r"(?m)^(Inst|Remv) (\S+)", _apt_get("--simulate", *request))
    except InstallError as error:
        raise InstallError(f"{error}{unreachable}") from error
    present = installed()
    for step, name in steps:
        foreign = not family_of(name) and not MAY_MAKE_WAY.match(name)
        if foreign and (step == "Remv" or present.get(name, {}).get("held")):
            verb = "remove" if step == "Remv" else "change the held package"
            raise InstallError(f"apt would {verb} {name} to install {', '.join(install)}. Settle that first.")
    _apt_get("--download-only", *request)
    if way_back is not None:
        touched = json.loads(text_of(way_back / "packages.json") or "{}")
        for name in {name for _, name in steps} - touched.keys():
            touched[name] = str(repack(name, way_back)) if name in present else None
        put(way_back / "packages.json", json.dumps(touched).encode())


def change(install: dict[str, str], remove: list[str]) -> None:
    _apt_get("install", *_words(install, remove))


def go_back(way_back: Path) -> None:
    touched: dict[str, str | None] = json.loads(text_of(way_back / "packages.json") or "{}")
    present = installed()
    unhold(name for name in touched if name in present)
    archives = [
        archive
        for name, archive in touched.items()
        if archive
        and not (
            present.get(name, {}).get("whole")
            and present[name]["version"] == run("dpkg-deb", "--field", archive, "Version").strip()
        )
    ]
    # Not through apt, which does nothing while a package's own script keeps failing.
    dpkg = ["env", "DEBIAN_FRONTEND=noninteractive", "dpkg", "--force-confold", "--force-confdef"]
    if added := [name for name, archive in touched.items() if not archive and name in present]:
        run(*dpkg, "--force-depends", "--force-remove-reinstreq", "--remove", *added, timeout=APT_SECONDS)
    if archives:
        run(*dpkg, "--force-depends", "--force-breaks", "--install", *archives, timeout=APT_SECONDS)


def finish_interrupted() -> None:
    """A killed run's apt may still be at work, as when it builds a driver."""
    deadline = time.monotonic() + APT_SECONDS
    while _is_busy() and time.monotonic() < deadline:
        time.sleep(1)
    if any(Path("/var/lib/dpkg/updates").iterdir()):
        run(
            "env",
            "DEBIAN_FRONTEND=noninteractive",
            "dpkg",
            "--force-confold",
            "--configure",
            "-a",
            timeout=APT_SECONDS,
        )


def _is_busy() -> bool:
    with Path("/var/lib/dpkg/lock-frontend").open("a") as lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return True
    return False


def _words(install: dict[str, str], remove: list[str]) -> list[str]:
    wanted = [name if version == "*" else f"{name}={version}" for name, version in install.items()]
    return [*wanted, *(f"{name}-" for name in remove)]


def _apt_get(*arguments: str) -> str:
    return run(*APT_GET, *arguments, timeout=APT_SECONDS, verbose=True)
