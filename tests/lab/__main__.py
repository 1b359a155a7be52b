"""python -m tests.lab: the lab's command line."""

import argparse
import dataclasses
import os
import sys

from tests.lab import lifecycle
from tests.lab.access import Lab
from tests.lab.demo import demonstrate
from tests.lab.shell import LabError, say
from tests.lab.spec import ENGINES, LabSpec

STARTING_COMMANDS = {
    "demo": "start the lab, install gpuslice and measure two pods that share a GPU",
    "up": "start the lab, or keep the running one if it is current",
    "reset": "replace the running lab with an untouched one",
}


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tests.lab", description="A cluster with simulated GPUs.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in STARTING_COMMANDS.items():
        command = commands.add_parser(name, help=summary, argument_default=argparse.SUPPRESS)
        command.add_argument("--kubernetes", metavar="VERSION", help=f"default {LabSpec.kubernetes}")
        command.add_argument("--engine", choices=ENGINES, help=f"default {LabSpec.engine}")
        command.add_argument("--hosts", type=int, help=f"default {LabSpec.hosts}")
        command.add_argument("--gpus", type=int, help=f"on each host; default {LabSpec.gpus}")
        command.add_argument("--gpu-memory-mib", type=int, help=f"default {LabSpec.gpu_memory_mib}")
    commands.add_parser("down", help="stop the lab and remove its files; the cache stays")
    commands.add_parser("ansible-playbook", help="run it with the lab's inventory; give its arguments")
    ssh = commands.add_parser("ssh", help="log in to a host as root, or run a command there")
    ssh.add_argument("host")
    ssh.add_argument("words", nargs=argparse.REMAINDER, metavar="command")
    return parser.parse_args(arguments)


def require_running_lab() -> Lab:
    if lab := lifecycle.running_lab():
        return lab
    raise LabError("no lab is running, or you are not root; start one with `python -m tests.lab up`")


def main(arguments: list[str]) -> int:
    if arguments[:1] == ["ansible-playbook"]:
        return require_running_lab().ansible_playbook(*arguments[1:])
    options = parse(arguments)
    if options.command == "down":
        lifecycle.down()
        say("The lab is down")
    elif options.command == "ssh":
        hosts = require_running_lab().hosts
        if options.host not in hosts:
            raise LabError(f"there is no host {options.host!r}; the lab has {', '.join(hosts)}")
        os.execvp("ssh", hosts[options.host].ssh_command(*options.words))
    else:
        fields = {field.name for field in dataclasses.fields(LabSpec)}
        choices = {name: value for name, value in vars(options).items() if name in fields}
        lab = lifecycle.up(choices, fresh=options.command == "reset")
        say(f"The lab is up. Inventory: {lab.inventory}; kubeconfig: {lab.kubeconfig}")
        if options.command == "demo":
            demonstrate(lab)
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except LabError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("interrupted; `python -m tests.lab down` clears whatever is left")
