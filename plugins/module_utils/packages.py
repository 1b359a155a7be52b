"""What dpkg has installed and holds, and where apt gets its packages."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path
from typing import Any

from .commands import InstallError, run

APT_DIRECTORY = Path("/etc/apt")
ONE_LINE_SOURCE = re.compile(r"^\s*deb\s+(?:\[[^]]*\]\s*)?(\S+)", re.M)
WANTED = re.compile("nvidia-(container|docker)")


def survey_packages(engine_executable: str) -> dict[str, Any]:
    listing = run("dpkg-query", "--show", "--showformat=${Package}\t${Version}\t${Status}\n")
    engine = _owner(engine_executable) if engine_executable else ""
    architecture = run("dpkg", "--print-architecture").strip()
    files = [APT_DIRECTORY / "sources.list", *sorted(APT_DIRECTORY.glob("sources.list.d/*"))]
    return {
        "architecture": architecture,
        "engine": engine,
        "installed": {
            name: package
            for name, package in parse_listing(listing).items()
            if name == engine or WANTED.search(name)
        },
        "sources": {
            str(file): source_addresses(file.suffix, file.read_text("utf-8", "replace"), architecture)
            for file in files
            if file.suffix in (".list", ".sources") and file.is_file()
        },
    }


def parse_listing(listing: str) -> dict[str, dict[str, Any]]:
    packages = {}
    for line in listing.splitlines():
        name, version, status = line.split("\t")
        selection, _, state = status.split()
        if state not in ("not-installed", "config-files"):
            whole = state in ("installed", "triggers-pending", "triggers-awaited")
            packages[name] = {"version": version, "held": selection == "hold", "whole": whole}
    return packages


def source_addresses(suffix: str, text: str, architecture: str) -> list[str]:
    """The enabled repositories of one file, in either of apt's formats."""
    if suffix == ".list":
        addresses = ONE_LINE_SOURCE.findall(text)
    else:
        addresses = []
        for stanza in re.split(r"\n\s*\n", re.sub(r"(?m)^#.*\n?", "", text)):
            if not re.search(r"(?im)^enabled:\s*(no|false)\s*$", stanza):
                for field in re.findall(r"(?im)^uris:(.*(?:\n[ \t].*)*)", stanza):
                    addresses += field.split()
    return [plain_address(address.replace("$(ARCH)", architecture)) for address in addresses]


def plain_address(address: str) -> str:
    """Without a password, which must stay out of logs, and without a final slash."""
    return re.sub("://[^/]*@", "://", address).rstrip("/")


def _owner(executable: str) -> str:
    """Empty for a program that came from an archive. dpkg may know /usr/bin/x as /bin/x."""
    for path in (executable, re.sub("^/usr", "", executable)):
        with contextlib.suppress(InstallError):
            return run("dpkg-query", "--search", path).splitlines()[-1].partition(":")[0]
    return ""
