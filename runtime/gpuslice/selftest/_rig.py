"""What one check has to work with: the card, an arbiter and shares of its own, and a deadline."""

import contextlib
import itertools
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gpuslice.core.model.limits import GpuLimits, ShareLimits
from gpuslice.core.model.quantity import FULL, GIB
from gpuslice.host import shares
from gpuslice.host.native import HOOK
from gpuslice.selftest._results import Card, CheckError, Setup
from gpuslice.selftest._tenant import Tenant

SHARE_BYTES = 2 * GIB


class Rig(contextlib.ExitStack):
    def __init__(self, setup: Setup, card: Card, directory: Path, seconds: float) -> None:
        super().__init__()
        self.setup, self.card, self.directory = setup, card, directory
        self.deadline = time.monotonic() + seconds
        self._tenants: list[Tenant] = []
        self._arbiter: Tenant | None = None
        self._numbers = itertools.count()

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    @property
    def messages(self) -> list[str]:
        return [message for tenant in self._tenants for message in tenant.messages]

    def share(
        self, request: int = 0, limit: int = FULL, memory_bytes: int = SHARE_BYTES, latency: bool = False
    ) -> Path:
        if not self._arbiter:
            self._arbiter = self.start(
                [sys.executable, "-I", "-m", "gpuslice.arbiter", "--root", self.directory]
            )
        limits = ShareLimits("selftest", (GpuLimits(self.card.uuid, request, limit, memory_bytes, latency),))
        directory = shares.create_share(self.directory, f"share-{next(self._numbers)}", limits)
        self.wait_for("the arbiter to start", (directory / shares.SOCKET_FILE).exists)
        return directory

    def remove_shares(self) -> None:
        for name in shares.list_shares(self.directory):
            shares.remove_share(self.directory, name)

    def start(
        self, command: Sequence[object], share: Path | None = None, variables: Mapping[str, str] | None = None
    ) -> Tenant:
        """With no share, it runs without the hook."""
        environment = {**os.environ, **(variables or {}), "CUDA_VISIBLE_DEVICES": self.card.uuid}
        if share:
            # By name, as LD_PRELOAD would split a path at a space.
            for variable, item in (("LD_LIBRARY_PATH", self.setup.native), ("LD_PRELOAD", HOOK)):
                environment[variable] = ":".join(filter(None, (item, environment.get(variable))))
            environment["GPUSLICE_SHARE_DIR"] = str(share)
        self._tenants.append(Tenant(command, self.deadline, environment))
        return self.enter_context(self._tenants[-1])

    def load(self, *arguments: object, share: Path | None = None) -> Tenant:
        return self.start([Path(self.setup.native, "gpuslice-load"), *arguments], share)

    def report_of(self, *arguments: object, share: Path | None = None) -> dict[str, Any]:
        return self.load(*arguments, share=share).all_lines()[-1]

    def spin(self, *options: object, share: Path | None = None) -> Tenant:
        """Busy until it is stopped. Returns once its first kernels have run."""
        tenant = self.load(
            "spin", f"--seconds={self.seconds_left + 5}", "--report-seconds=0", *options, share=share
        )
        tenant.first_lines(1)
        return tenant

    def wait_for(self, what: str, condition: Callable[[], object]) -> None:
        while not condition():
            if self.seconds_left < 0:
                raise CheckError(f"waited in vain for {what}")
            time.sleep(0.02)
