"""Checks of the gpuslice_* variables that an argument spec cannot express."""

from __future__ import annotations

import difflib
import re
from pathlib import Path
from typing import Any, Iterable, Iterator, Mapping

import yaml

SPECS = Path(__file__).resolve().parents[2] / "roles/gpuslice/meta/argument_specs.yml"
FORMS = {
    "gpuslice_namespace": (
        r"(?!kube-|default$)[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?",
        "a namespace of its own, in lower-case letters, digits and hyphens",
    ),
    "gpuslice_registry": (
        r"|(localhost(:\d+)?|[\w-]+(\.[\w-]+)+(:\d+)?|[\w-]+:\d+)(/[a-z0-9._-]+)*/?",
        "a host and a path without https://, such as registry.example.com/platform",
    ),
    "gpuslice_toolkit_repository_url": (
        r"(https?|file)://[^\s#\[\]]+",
        "an http://, https:// or file:// address",
    ),
    "gpuslice_scheduler_image": (r"|\w[\w.:/@-]*", "an image name"),
    "gpuslice_python": (r"/.+", "an absolute path"),
    "gpuslice_wait_seconds": (r"[1-9]\d*", "a positive number"),
}


def declared_names() -> list[str]:
    return list(yaml.safe_load(SPECS.read_bytes())["argument_specs"]["main"]["options"])


def setting_problems(settings: Mapping[str, Any]) -> list[str]:
    return [*_unknown(settings, declared_names()), *_malformed(settings)]


def _unknown(names: Iterable[str], declared: list[str]) -> Iterator[str]:
    stems = [name[len("gpuslice_") :] for name in declared]
    for name in sorted(set(names) - set(declared)):
        near = difflib.get_close_matches(name[len("gpuslice_") :], stems, n=1)
        advice = f"Did you mean gpuslice_{near[0]}?" if near else "docs/install.md lists them."
        yield f"{name} is not a variable of gpuslice. {advice}"


def _malformed(settings: Mapping[str, Any]) -> Iterator[str]:
    for name, (pattern, form) in FORMS.items():
        # The value is not quoted, since an address may hold a password.
        if name in settings and not re.fullmatch(pattern, str(settings[name] or "")):
            yield f"{name} must be {form}."
