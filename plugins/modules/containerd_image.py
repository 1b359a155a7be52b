"""Ansible module: import the image and keep the kubelet from collecting it."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.commands import finish
from ..module_utils.containerd import PINNED_LABEL, ctr, pinned_images

DOCUMENTATION = """
module: containerd_image
short_description: Import and pin the gpuslice image
description: No registry can give the image back, so it is pinned. Earlier ones are left to be collected.
options:
  engine: {description: The engine as host_info gives it., type: dict, required: true}
  archive: {description: The archive on the host. It is deleted afterwards., type: path, required: true}
  name: {description: The name of the image in the archive., type: str, required: true}
"""


def import_image(module: Any) -> dict[str, Any]:
    engine, archive, name = module.params["engine"], module.params["archive"], module.params["name"]
    images = partial(ctr, engine["executable"], engine["socket"], "images", timeout=900)
    pinned = pinned_images(engine["executable"], engine["socket"])
    if module.check_mode:
        return {"changed": name not in pinned}
    try:
        if name not in pinned:
            images(
                "import",
                *(["--snapshotter", engine["snapshotter"]] if engine["snapshotter"] else []),
                archive,
            )
            images("label", name, f"{PINNED_LABEL}=pinned")
    finally:
        Path(archive).unlink(missing_ok=True)
    for earlier in set(pinned) - {name}:
        images("label", earlier, f"{PINNED_LABEL}=")
    return {"changed": pinned != [name]}


def main() -> None:
    options = {
        "engine": {"type": "dict", "required": True},
        "archive": {"type": "path", "required": True},
        "name": {"type": "str", "required": True},
    }
    finish(AnsibleModule(options, supports_check_mode=True), import_image)


if __name__ == "__main__":
    main()
