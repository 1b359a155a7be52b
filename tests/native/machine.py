"""A host with simulated GPUs, shares and an arbiter, for tests and benchmarks."""

import ctypes
import itertools
import json
import os
import shutil
import subprocess
import sys
import uuid
from contextlib import ExitStack
from pathlib import Path

from gpuslice.core.model.limits import GpuLimits, ShareLimits
from gpuslice.host import shares
from gpuslice.host.native import HOOK, native_directory
from tests.lab.shell import DIES_WITH_US, REPOSITORY, run, wait_for

MIB, GIB = 1 << 20, 1 << 30
UUIDS = [f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, str(index))}" for index in range(2)]
_TETHER = DIES_WITH_US if shutil.which(DIES_WITH_US[0]) else ()


def build(name="native", *options):
    if not (REPOSITORY / "native").is_dir():  # the GPU kit brings them built
        return native_directory()
    out = REPOSITORY / "build" / name
    run([sys.executable, REPOSITORY / "native/build.py", "--out", out, *options])
    return out


def compile_program(source, out, *options):
    headers = Path(
        sys.prefix, "lib", f"python3.{sys.version_info.minor}", "site-packages/nvidia/cu13/include"
    )
    run(
        [
            "gcc",
            "-O2",
            "-Wall",
            "-Wextra",
            "-Werror",
            "-D_GNU_SOURCE",
            "-isystem",
            headers,
            source,
            "-o",
            out,
            *options,
        ]
    )
    return out


class Machine(ExitStack):
    def __init__(self, directory, native, driver=None, sanitized=False, real_uuids=()):
        super().__init__()
        self.directory, self.native, self.driver = directory, native, (driver or native) / "simgpu"
        self.uuids, self.is_real, self.arbiter = list(real_uuids) or UUIDS, bool(real_uuids), None
        self._runtime = run(["gcc", "-print-file-name=libasan.so"]).stdout.strip() if sanitized else ""
        self._numbers = itertools.count()
        self.describe_cards()

    def describe_cards(self, keys=""):
        cards = "".join(f"gpu uuid={name} memory_mib=16384 {keys}\n" for name in UUIDS)
        (self.directory / "gpus.conf").write_text(f"driver 595.58.03\n{cards}")

    def start_arbiter(self):
        command = [sys.executable, "-m", "gpuslice.arbiter", "--root", self.directory]
        self.arbiter = self.start(
            command, env={"LD_LIBRARY_PATH": str(build() / "simgpu")} if self._runtime else None
        )

    def share(self, request=0, limit=1000, memory=GIB, gpus=(0,), latency=False):
        limits = ShareLimits(
            "test", tuple(GpuLimits(self.uuids[index], request, limit, memory, latency) for index in gpus)
        )
        directory = shares.create_share(self.directory, f"share-{next(self._numbers)}", limits)
        if self.arbiter:
            wait_for("the share's socket", (directory / shares.SOCKET_FILE).exists)
        return directory

    def environment(self, share=None):
        # A real machine may find its driver by LD_LIBRARY_PATH, and its toolkit by other variables.
        variables = {
            name: value for name, value in os.environ.items() if self.is_real or name == "LD_LIBRARY_PATH"
        }
        variables.update(
            PATH=os.pathsep.join([str(self.native), *os.get_exec_path()]), PYTHONPATH=str(REPOSITORY)
        )
        if not self.is_real:
            variables["SIMGPU_STATE_DIR"] = str(self.directory)
            _prepend_library_path(variables, self.driver)
        preload = [self._runtime]
        if share:
            preload.append(HOOK if " " in str(self.native) else str(self.native / HOOK))
            if preload[-1] == HOOK:  # LD_PRELOAD splits at spaces, and the library path does not
                _prepend_library_path(variables, self.native)
            visible = ",".join(gpu.uuid for gpu in shares.read_limits(share).gpus)
            variables.update(GPUSLICE_SHARE_DIR=str(share), CUDA_VISIBLE_DEVICES=visible)
        # Python leaks at exit.
        return {**variables, "LD_PRELOAD": " ".join(preload).strip(), "ASAN_OPTIONS": "detect_leaks=0"}

    def start(self, command, share=None, env=None, **options):
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, **options}
        environment = {**self.environment(share), **(env or {})}
        child = subprocess.Popen([*_TETHER, *map(str, command)], env=environment, **options)
        self.enter_context(child)
        self.callback(child.kill)
        return child

    def run(self, command, share=None, env=None, check=True):
        return run(command, env={**self.environment(share), **(env or {})}, check=check, timeout=300)

    def load(self, *arguments, share=None, env=None):
        return json.loads(
            self.run([self.native / "gpuslice-load", *arguments], share, env).stdout.splitlines()[-1]
        )

    def spin(self, share, *options):
        """A tenant that is busy until it is killed. Returns once its first kernels have run."""
        command = ["gpuslice-load", "spin", "--seconds=1e6", "--report-seconds=0", *options]
        log = self.directory / f"spin-{next(self._numbers)}.log"
        if "--sync-every=0" in options:
            command.append("--report-seconds=0.05")
        with log.open("w") as output:
            child = self.start(command, share, stdout=output)
        child.log = log
        wait_for("the tenant to start", lambda: log.stat().st_size or child.poll() is not None)
        assert child.poll() is None
        return child

    def stopwatch(self):
        command = [sys.executable, "-c", f"from {__name__} import _serve_clock; _serve_clock()"]
        reader = self.start(command, env={"LD_LIBRARY_PATH": str(build() / "simgpu")})

        def read(tenants):
            """The simulated card's own clock, and how much of it each process has had, in seconds.
            The clock stands still while the first card switches, and `read.switching` is how long that
            was."""
            print(*(tenant.pid for tenant in tenants), file=reader.stdin, flush=True)
            read.switching, *times = json.loads(reader.stdout.readline())
            return times

        return read


def _prepend_library_path(variables, directory):
    variables["LD_LIBRARY_PATH"] = ":".join(filter(None, (str(directory), variables.get("LD_LIBRARY_PATH"))))


def scenario(function, *arguments):
    """The command that calls a function of tests/native/scenarios."""
    call = f"{function.__name__}({', '.join(map(repr, arguments))})"
    return [sys.executable, "-c", f"from {function.__module__} import *; {call}"]


def fractions(before, after):
    return [(end - start) / (after[0] - before[0]) for start, end in zip(before[1:], after[1:], strict=True)]


def _serve_clock():
    nvml = ctypes.CDLL("libnvidia-ml.so.1")
    nvml.nvmlInit_v2()
    cards, now, busy = [ctypes.c_void_p() for _ in UUIDS], ctypes.c_int64(), ctypes.c_int64()
    for index, card in enumerate(cards):
        nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(card))
    for line in sys.stdin:
        times = []
        for pid in map(int, line.split()):
            found = (
                nvml.simgpuProcessTime(card, pid, ctypes.byref(busy), ctypes.byref(now)) == 0
                for card in cards
            )
            times.append(busy.value / 1e9 if any(found) else 0.0)
        nvml.simgpuSwitchTime(cards[0], ctypes.byref(busy))
        print(json.dumps([busy.value / 1e9, (now.value - busy.value) / 1e9, *times]), flush=True)
