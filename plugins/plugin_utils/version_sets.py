"""The sets of versions that work together."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

import jsonschema
import yaml

from ..module_utils.commands import InstallError

DATA = Path(__file__).resolve().parents[2] / "roles/preflight/files"


def load_version_set(name: str, file: Path = DATA / "version-sets.yml") -> dict[str, Any]:
    try:
        document = yaml.safe_load(file.read_bytes())
        jsonschema.validate(document, json.loads((DATA / "version-sets.schema.json").read_bytes()))
    except yaml.YAMLError as error:
        raise InstallError(f"{file} is not valid YAML: {error}") from error
    except jsonschema.ValidationError as error:
        raise InstallError(f"{file} is wrong at {error.json_path}: {error.message}") from error
    if name not in document["sets"]:
        raise InstallError(f"gpuslice_version_set is {name!r}. Choose from: {', '.join(document['sets'])}.")
    return {"name": name, **document["sets"][name]}


def numbers(version: str) -> tuple[int, ...]:
    """The upstream release in `v1.34.3-eks-5`, `5:28.3.0-1~debian` or `580.95.05`."""
    release = re.match(r"(?:\d+:|v)?(\d+(?:\.\d+)*)", version)
    return tuple(int(part) for part in release[1].split(".")) if release else ()


def within(version: str, bounds: dict[str, str]) -> bool:
    release = numbers(version)
    return numbers(bounds["minimum"]) <= release and (
        "below" not in bounds or release < numbers(bounds["below"])
    )


def describe(bounds: dict[str, str]) -> str:
    return f"{bounds['minimum']} or later" + (f", below {bounds['below']}" if "below" in bounds else "")
