"""Check this container's share from the inside. The last line printed is the report, as JSON."""

import json
import socket
import subprocess
import sys
from pathlib import Path
from typing import Any

from gpuslice.core.cdi import SHARE_IN_CONTAINER
from gpuslice.core.errors import Refusal
from gpuslice.core.limits import GpuLimits
from gpuslice.core.quantity import MIB
from gpuslice.host.shares import SOCKET_FILE, read_limits

_PATIENCE_SECONDS = 60
_PING = bytes([1, 1, 0, 4]) + bytes(12)


def load(*arguments: object) -> Any:
    command = ["gpuslice-load", *map(str, arguments)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_PATIENCE_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        raise Refusal(f"`{' '.join(command)}` did not end in {_PATIENCE_SECONDS} s; see `dmesg`") from None
    if done.returncode:
        raise Refusal(done.stderr.strip() or f"`{' '.join(command)}` ended with {done.returncode}")
    return json.loads(done.stdout.splitlines()[-1])


def check(share: GpuLimits) -> None:
    gpus = load("info")["gpus"]
    if [gpu["uuid"] for gpu in gpus] != [share.uuid]:
        raise Refusal(f"it sees {', '.join(gpu['uuid'] for gpu in gpus)} and not just {share.uuid}")
    if gpus[0]["total_bytes"] != share.memory_bytes:
        raise Refusal(f"it sees {gpus[0]['total_bytes'] // MIB} MiB, so the hook is not loaded")
    for size, due in ((MIB, "CUDA_SUCCESS"), (share.memory_bytes + MIB, "CUDA_ERROR_OUT_OF_MEMORY")):
        if (result := load("alloc", size)["result"]) != due:
            raise Refusal(f"allocating {size // MIB} MiB gave {result}, not {due}")
    load("spin", "--seconds", 0.1, "--sync-every", 1)
    # Without the arbiter the kernels run too, though slowly.
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as link:
        link.settimeout(5)
        try:
            link.connect(f"{SHARE_IN_CONTAINER}/{SOCKET_FILE}")
            link.send(_PING)
            if not link.recv(len(_PING)):
                raise ConnectionResetError("it hung up")
        except OSError as error:
            raise Refusal(
                f"the arbiter does not answer ({error}); see `journalctl -u gpuslice-arbiter`"
            ) from error


def main() -> int:
    try:
        share = read_limits(Path(SHARE_IN_CONTAINER)).gpus[0]
        check(share)
    except (OSError, ValueError, Refusal) as error:
        print(json.dumps({"ok": False, "problems": [str(error)]}))
        return 1
    print(json.dumps({"ok": True, "problems": [], "memory_bytes": share.memory_bytes, "gpu": share.uuid}))
    return 0


if __name__ == "__main__":
    sys.exit(main())
