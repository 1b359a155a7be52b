"""nvidia-ctk: generates and lists CDI specs, edits the runtime's settings and makes control nodes."""

import argparse
import json
import os
import sys
from pathlib import Path

import pynvml
import tomlkit
import yaml

from . import cdi, runtime_config
from .nvidia_modprobe import make_control_nodes


def main(version: str) -> None:
    parser = argparse.ArgumentParser(prog="nvidia-ctk")
    parser.add_argument(
        "--version", action="version", version=f"NVIDIA Container Toolkit CLI version {version}"
    )
    parser.add_argument("--quiet", action="store_true")
    commands = parser.add_subparsers(required=True)

    cdi_commands = commands.add_parser("cdi").add_subparsers(required=True)
    cdi_commands.add_parser("list").set_defaults(run=_list)
    generate = cdi_commands.add_parser("generate")
    generate.add_argument("--output", type=Path, default=os.environ.get("NVIDIA_CTK_CDI_OUTPUT_FILE_PATH"))
    generate.add_argument("--format", choices=["yaml", "json"], default="yaml")
    generate.set_defaults(run=_generate)

    config = commands.add_parser("config")
    config.add_argument("--config-file", "--config", "-c", type=Path, default=runtime_config.PATH)
    config.add_argument("--set", action="append", default=[])
    config.add_argument("--in-place", "-i", action="store_true")
    config.set_defaults(run=_configure)

    nodes = commands.add_parser("system").add_subparsers(required=True).add_parser("create-device-nodes")
    nodes.add_argument("--control-devices", action="store_true")
    nodes.add_argument("--load-kernel-modules", action="store_true")
    nodes.set_defaults(run=_create_nodes)

    options = parser.parse_args()
    try:
        options.run(options)
    except (OSError, pynvml.NVMLError) as error:
        sys.exit(f'level=error msg="{error}"')


def _generate(options: argparse.Namespace) -> None:
    text = json.dumps(cdi.discover_spec())
    if (options.output.suffix[1:] if options.output else options.format) != "json":
        # Through JSON, so that a node named twice is written out twice and not as a YAML alias.
        text = yaml.safe_dump(json.loads(text), sort_keys=False, explicit_start=True)
    _emit(text, options.output)


def _list(_: argparse.Namespace) -> None:
    names = [
        f"{spec['kind']}={device['name']}" for spec in cdi.installed_specs() for device in spec["devices"]
    ]
    print(*sorted(set(names)), sep="\n")


def _configure(options: argparse.Namespace) -> None:
    config = runtime_config.load(options.config_file)
    for setting in options.set:
        runtime_config.assign(config, setting)
    _emit(tomlkit.dumps(config), options.config_file if options.in_place else None)


def _create_nodes(options: argparse.Namespace) -> None:
    if options.control_devices:
        make_control_nodes()


def _emit(text: str, path: Path | None) -> None:
    if path is None:
        sys.stdout.write(text)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    unfinished.write_text(text)
    unfinished.rename(path)
