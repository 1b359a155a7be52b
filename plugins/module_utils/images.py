"""Builds the image with buildah. Its tag is a hash of all that goes into it."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
from pathlib import Path

from .archives import Cache, content_id
from .commands import InstallError, run
from .containerd import IMAGE_REPOSITORY
from .host import DESCRIBE_PLATFORM
from .releases import BUILD_SECONDS, Platform, ReleaseBuilder

OCI_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
# Needs no OCI runtime, so it also works where Ansible itself runs in a container.
ISOLATION = "--isolation=chroot"
ARCHIVE_TRANSPORTS = ("docker-archive", "oci-archive")


class ImageBuilder:
    def __init__(
        self,
        source: Path,
        cache: Cache,
        base: str,
        scheduler: str,
        architecture: str,
        releases: ReleaseBuilder,
    ) -> None:
        """Learns the image's tag. It is built only if `export` or `push` finds that it must be."""
        if not shutil.which("buildah"):
            raise InstallError(
                "buildah builds the image, and this machine lacks it. Run `apt install buildah`."
            )
        self._containerfile = source / "Containerfile"
        self._cache = cache
        self._base = base
        self._scheduler = scheduler
        self._architecture = architecture
        self._arch_option = f"--arch={OCI_ARCHITECTURES[architecture]}"
        self._base_id, platform = self._describe_base()
        self._release = releases.build(platform)
        self.tag = content_id(
            self._base_id,
            _archive_stamp(scheduler) or scheduler,
            self._containerfile.read_bytes(),
            self._release.gpuslice.directory.name,
        )
        self.local_name = f"{IMAGE_REPOSITORY}:{self.tag}"

    def export(self) -> Path:
        archive = self._cache.root / "images" / f"{self.tag}.tar"
        if not self._cache.has(archive):
            self._build()
            with self._cache.scratch() as scratch:
                _buildah("push", "-q", self.local_name, f"oci-archive:{scratch / 'image'}:{self.local_name}")
                self._forget(self._cache.add(scratch / "image", archive))
        return archive

    def push(self, name: str) -> None:
        """Pushed every time: that costs little when the registry has the layers, and repairs it otherwise."""
        self._build()
        receipt = self._cache.root / "pushes" / f"{self.tag}.{content_id(name)}"
        with self._cache.scratch() as scratch:
            try:
                _buildah(
                    "push", "-q", "--digestfile", scratch / "digest", self.local_name, f"docker://{name}"
                )
            except InstallError as error:
                raise InstallError(f"{error}\nCheck gpuslice_registry, and run `buildah login`.") from error
            if not self._cache.has(receipt):
                self._forget(self._cache.add(scratch / "digest", receipt))

    def _build(self) -> None:
        if _is_stored(self.local_name):
            return
        self._pull_base()
        with self._cache.scratch() as context:
            os.link(self._release.dependencies.archive, context / "dependencies.tar.gz")
            os.link(self._release.gpuslice.archive, context / "release.tar.gz")
            _buildah(
                *("bud", "--layers", ISOLATION, self._arch_option, "--pull-never"),
                f"--build-arg=BASE={self._base_id}",
                f"--build-arg=SCHEDULER={self._pull(self._scheduler, 'gpuslice_scheduler_image')}",
                f"--build-arg=DEPENDENCIES={self._release.dependencies.directory}",
                f"--build-arg=RELEASE={self._release.gpuslice.directory}",
                *("--file", self._containerfile, "--tag", self.local_name, context),
            )

    def _describe_base(self) -> tuple[str, Platform]:
        stamp = _archive_stamp(self._base)
        key = content_id(stamp, self._architecture) if stamp else self._pull_base()
        record = self._cache.root / "bases" / f"{key}.json"
        if not self._cache.has(record):
            image_id = self._pull_base()
            with self._cache.scratch() as scratch:
                (scratch / "record").write_text(json.dumps([image_id, self._platform_of(image_id)._asdict()]))
                self._cache.add(scratch / "record", record)
        image_id, platform = json.loads(record.read_text())
        return image_id, Platform(**platform)

    def _pull_base(self) -> str:
        return self._pull(self._base, "gpuslice_base_image")

    def _pull(self, image: str, variable: str) -> str:
        try:
            return _buildah("pull", "-q", "--policy=missing", self._arch_option, "--", image).split()[-1]
        except InstallError as error:
            raise InstallError(f"{error}\nSet {variable} to an image that this machine can get.") from error

    def _platform_of(self, image_id: str) -> Platform:
        advice = (
            f"gpuslice_base_image ({self._base}) must be a {self._architecture} image with glibc and "
            "python3 3.10 or later. On a machine of another architecture, install qemu-user-static."
        )
        container = _buildah("from", "--pull-never", image_id).strip()
        try:
            described = _buildah("run", ISOLATION, container, "python3", "-I", "-c", DESCRIBE_PLATFORM)
        except InstallError as error:
            raise InstallError(f"{error}\n{advice}") from error
        finally:
            _buildah("rm", container)
        platform = Platform(**json.loads(described))
        too_old = [int(part) for part in platform.python.split(".")] < [3, 10]
        if too_old or platform.libc != "glibc" or platform.architecture != self._architecture:
            raise InstallError(advice)
        return platform

    def _forget(self, dropped: list[Path]) -> None:
        for entry in dropped:
            with contextlib.suppress(InstallError):
                _buildah("rmi", f"{IMAGE_REPOSITORY}:{entry.stem}")


def _archive_stamp(image: str) -> str:
    """Loading an archive takes seconds, so an unchanged file is recognised by its size and time."""
    transport, _, location = image.partition(":")
    file = Path(location.partition(":")[0])
    if transport in ARCHIVE_TRANSPORTS and file.is_file():
        return f"{image} {file.stat().st_size} {file.stat().st_mtime_ns}"
    return ""


def _is_stored(name: str) -> bool:
    with contextlib.suppress(InstallError):
        return bool(_buildah("inspect", "--type=image", name))
    return False


def _buildah(*arguments: str | Path) -> str:
    return run("buildah", *arguments, timeout=BUILD_SECONDS)
