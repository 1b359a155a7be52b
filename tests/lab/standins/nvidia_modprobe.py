"""nvidia-modprobe: makes the driver's device nodes. There is no kernel module to load."""

import argparse
import os
import stat
from pathlib import Path

# Majors reserved for local use, not NVIDIA's 195, so that no node can ever lead to a real card.
GPU_MAJOR = 120
UVM_MAJOR = 121


def main(version: str) -> None:
    parser = argparse.ArgumentParser(prog="nvidia-modprobe")
    parser.add_argument("-v", "--version", action="version", version=f"nvidia-modprobe:  version {version}")
    parser.add_argument("-c", "--create-nvidia-device-file", type=int, action="append", default=[])
    parser.add_argument("-u", "--unified-memory", action="store_true")
    parser.add_argument("-m", "--modeset", action="store_true")
    options = parser.parse_args()
    for minor in options.create_nvidia_device_file:
        if options.unified_memory:
            _make_node("nvidia-uvm", UVM_MAJOR, minor)
            _make_node("nvidia-uvm-tools", UVM_MAJOR, minor + 1)
        else:
            _make_node("nvidiactl" if minor == 255 else f"nvidia{minor}", GPU_MAJOR, minor)
    if options.modeset:
        _make_node("nvidia-modeset", GPU_MAJOR, 254)


def make_control_nodes() -> None:
    _make_node("nvidiactl", GPU_MAJOR, 255)
    _make_node("nvidia-modeset", GPU_MAJOR, 254)
    _make_node("nvidia-uvm", UVM_MAJOR, 0)
    _make_node("nvidia-uvm-tools", UVM_MAJOR, 1)


def _make_node(name: str, major: int, minor: int) -> None:
    path = Path("/dev", name)
    if not path.exists():
        os.mknod(path, stat.S_IFCHR, os.makedev(major, minor))
        path.chmod(0o666)
