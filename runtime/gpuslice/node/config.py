"""The node daemon's configuration file, which the installer writes."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import jsonschema

from gpuslice.core.errors import Refusal

_PATH = {"type": "string", "pattern": "^/"}
_SCHEMA = {
    "type": "object",
    "required": ["version", "node_name", "kubeconfig", "hook", "injection"],
    "properties": {
        "version": {"const": 1},
        "node_name": {"type": "string", "pattern": "^[a-z0-9][a-z0-9.-]*$"},
        "kubeconfig": _PATH,
        "hook": _PATH,
        "injection": {"enum": ["cdi", "mounts"]},
        "plugin_directory": _PATH,
        "cdi_directory": _PATH,
        "run_directory": _PATH,
        "state_directory": _PATH,
    },
}

Injection = Literal["cdi", "mounts"]


@dataclass(frozen=True)
class NodeConfig:
    node_name: str
    injection: Injection
    kubeconfig: Path
    hook: Path
    plugin_directory: Path = Path("/var/lib/kubelet/device-plugins")
    cdi_directory: Path = Path("/var/run/cdi")
    run_directory: Path = Path("/run/gpuslice")
    state_directory: Path = Path("/var/lib/gpuslice")


def read_config(path: Path) -> NodeConfig:
    """Keys that this release does not know are ignored, so that it can be rolled back to."""
    try:
        settings = json.loads(path.read_bytes())
        jsonschema.Draft202012Validator(_SCHEMA).validate(settings)
    except (OSError, ValueError) as error:
        raise Refusal(f"cannot read {path}: {error}; run site.yml again to write it") from error
    except jsonschema.ValidationError as error:
        raise Refusal(
            f"{path}, at {error.json_path}: {error.message}; run site.yml again to write it"
        ) from error
    path_keys = NodeConfig.__dataclass_fields__.keys() - {"node_name", "injection"}
    paths = {key: Path(value) for key, value in settings.items() if key in path_keys}
    return NodeConfig(settings["node_name"], settings["injection"], **paths)
