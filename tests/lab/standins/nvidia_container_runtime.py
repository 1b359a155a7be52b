"""nvidia-container-runtime: runc, after adding the devices that a new container asks for to its OCI spec."""

import json
import os
import sys
from pathlib import Path


def main(version: str) -> None:
    arguments = sys.argv[1:]
    if arguments == ["--version"]:
        print(f"NVIDIA Container Runtime version {version}", flush=True)
    elif "create" in arguments:
        _edit_bundle(Path(arguments[arguments.index("--bundle") + 1] if "--bundle" in arguments else "."))
    os.execvp("runc", ["runc", *arguments])


def _edit_bundle(bundle: Path) -> None:
    # Imported here, since an engine calls its runtime many times for each container that it creates.
    from . import cdi, injection, runtime_config

    container = json.loads((bundle / "config.json").read_text())
    try:
        names = injection.requested_devices(container, runtime_config.load())
        for edits in injection.resolve(names, cdi.installed_specs, cdi.discover_spec):
            injection.apply(container, edits)
    except LookupError as error:
        sys.exit(f"could not apply required modification to OCI specification: {error}")
    (bundle / "config.json").write_text(json.dumps(container))
