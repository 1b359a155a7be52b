"""Ansible module: build the releases and the image from this repository."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.archives import Cache
from ..module_utils.commands import InstallError, finish
from ..module_utils.images import ImageBuilder
from ..module_utils.releases import Platform, ReleaseBuilder

DOCUMENTATION = """
module: build
short_description: Build a release for each kind of host, and the image
description:
  - Runs on the controller. Everything is named by its content and kept in a cache.
  - Check mode builds too, since the names say what would change, but it pushes nothing.
options:
  source: {description: The root of the repository or the collection., type: path, required: true}
  cache: {description: Where to keep what was built., type: path, required: true}
  platforms: {description: Each host's platform as host_info gives it., type: dict, required: true}
  base_image: {description: The image to build on., type: str, required: true}
  scheduler_image: {description: The image to take kube-scheduler from., type: str, required: true}
  registry: {description: Where to push. Without it the image is exported to an archive., type: str}
"""


def build(module: Any) -> dict[str, Any]:
    params = module.params
    source = Path(params["source"])
    platforms = {host: Platform(**platform) for host, platform in params["platforms"].items()}
    (architecture,) = {platform.architecture for platform in platforms.values()}
    try:
        with Cache.locked(Path(params["cache"])) as cache:
            builder = ReleaseBuilder(source, cache)
            image = ImageBuilder(
                source, cache, params["base_image"], params["scheduler_image"], architecture, builder
            )
            releases = {
                host: {
                    part: {"archive": str(artefact.archive), "directory": str(artefact.directory)}
                    for part, artefact in builder.build(platform)._asdict().items()
                }
                for host, platform in platforms.items()
            }
            delivery = _deliver(image, params["registry"], module.check_mode)
    except OSError as error:
        raise InstallError(f"The build failed: {error}. Check gpuslice_cache_directory.") from error
    return {"changed": cache.grew, "releases": releases, "image": delivery}


def _deliver(image: ImageBuilder, registry: str, check_mode: bool) -> dict[str, str]:
    if not registry:
        return {"name": image.local_name, "archive": str(image.export())}
    name = f"{registry.rstrip('/')}/gpuslice:{image.tag}"
    if not check_mode:
        image.push(name)
    return {"name": name}


def main() -> None:
    options = {
        "source": {"type": "path", "required": True},
        "cache": {"type": "path", "required": True},
        "platforms": {"type": "dict", "required": True},
        "base_image": {"type": "str", "required": True},
        "scheduler_image": {"type": "str", "required": True},
        "registry": {"type": "str"},
    }
    finish(AnsibleModule(options, supports_check_mode=True), build)


if __name__ == "__main__":
    main()
