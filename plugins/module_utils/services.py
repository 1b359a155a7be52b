"""The running systemd services, and the options that they were started with."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple, Sequence

from .commands import run


class Service(NamedTuple):
    running: bool
    command: list[str]
    executable: str
    kill_mode: str


def describe_service(name: str) -> Service:
    output = run("systemctl", "show", "--property=MainPID,KillMode", name)
    properties = dict(line.split("=", 1) for line in output.splitlines())
    process = Path("/proc", properties["MainPID"])
    try:
        # Not Path.readlink, which came with Python 3.9. A package upgrade leaves the old program "deleted".
        executable = os.path.realpath(process / "exe").replace(" (deleted)", "")
        command = os.fsdecode((process / "cmdline").read_bytes()).rstrip("\0").split("\0")
    except OSError:
        return Service(running=False, command=[], executable="", kill_mode="")
    return Service(True, command, executable, properties["KillMode"])


def option(command: Sequence[str], *names: str) -> str:
    """The last value given to an option, as `--name value` or `--name=value`; empty if there is none."""
    found = ""
    for word, following in zip(command, [*command[1:], ""]):
        name, equals, value = word.partition("=")
        if name in names:
            found = value if equals else following
    return found
