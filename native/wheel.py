"""Hatch build hook: a wheel carries the native programs, and an editable install builds them in place."""

import platform
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PRODUCTS = ("libgpuslice.so", "gpuslice-load", "simgpu/libcuda.so.1", "simgpu/libnvidia-ml.so.1")


class NativePrograms(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if sys.platform != "linux":  # the commands that read manifests still work
            return
        root = Path(self.root)
        subprocess.run([sys.executable, root / "native/build.py"], check=True)
        if version != "editable":
            build_data.update(pure_python=False, tag=f"py3-none-manylinux2014_{platform.machine()}")
            for name in PRODUCTS:
                build_data["force_include"][str(root / "build/native" / name)] = f"gpuslice/lib/{name}"
