"""Keeping the node's inventory current, whatever state the driver is in."""

import asyncio
import concurrent.futures
import logging
import threading
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

from gpuslice.core import records
from gpuslice.core.errors import Refusal
from gpuslice.core.inventory import Inventory
from gpuslice.core.nodestatus import Fault, feature_labels, with_foreign_use, with_lost_gpus, withdrawn
from gpuslice.gpu.cards import Survey, Surveyor
from gpuslice.host.files import write_atomically
from gpuslice.host.processes import pod_uid_of

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 2
_HANG_SECONDS = 30  # opening eight idle cards without persistence mode takes many seconds


class InventoryKeeper:
    """Starts from the saved inventory, so that the plugin registers the true count before NVML has loaded."""

    def __init__(self, state_directory: Path) -> None:
        self._path = state_directory / "inventory.json"
        self._surveyor = Surveyor()
        self._saved = self.inventory = self._load()
        self.pod_memory: Mapping[str, Mapping[str, int]] = {}  # bytes, by pod UID and GPU UUID
        self.labels: dict[str, str] = {}
        self.fault: Fault | None = None
        self.surveyed = asyncio.Event()

    async def run(self, on_count: Callable[[int], Awaitable[None]]) -> None:
        while True:
            answer = self._ask_nvml()
            if not (await asyncio.wait([answer], timeout=_HANG_SECONDS))[0]:
                message = (
                    f"NVML has not answered for {_HANG_SECONDS} s; see `dmesg`, and reboot if it stays so"
                )
                self._fail(Fault("DriverHangs", message))
            try:
                self._accept(await answer)
            except Refusal as refusal:
                self._fail(Fault("DriverUnusable", str(refusal)))
            await on_count(len(self.inventory.gpus))
            await asyncio.sleep(_PAUSE_SECONDS)

    def _ask_nvml(self) -> "asyncio.Future[Survey]":
        answer: concurrent.futures.Future[Survey] = concurrent.futures.Future()
        answer.set_running_or_notify_cancel()

        def ask() -> None:
            try:
                answer.set_result(self._surveyor.survey())
            except Exception as error:
                answer.set_exception(error)

        # An executor's threads are joined at exit, and a hung call must not keep the daemon from stopping.
        threading.Thread(target=ask, daemon=True).start()
        return asyncio.wrap_future(answer)

    def _accept(self, survey: Survey) -> None:
        owners: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
        for uuid, processes in survey.process_memory.items():
            for pid, size in processes.items():
                owners[pod_uid_of(pid)][uuid] += size
        self.pod_memory = {uid: used for uid, used in owners.items() if uid}
        answering = with_foreign_use(survey.inventory, self.inventory, owners[""])
        self.inventory = with_lost_gpus(answering, self.inventory, survey.silent_count)
        if survey.first_card is None:
            self.fault = Fault("NoGpus", "NVML shows no working GPU that is free of MIG; see `nvidia-smi -L`")
        else:
            self.fault, self.labels = None, feature_labels(self.inventory, survey.first_card)
        self.surveyed.set()
        self._save()

    def _fail(self, fault: Fault) -> None:
        self.inventory, self.fault = withdrawn(self.inventory), fault
        self.surveyed.set()

    def _load(self) -> Inventory:
        try:
            return records.decode(Inventory, str(self._path), self._path.read_text(errors="replace"))
        except FileNotFoundError:
            pass
        except (OSError, Refusal) as error:
            log.warning("no GPU is offered until NVML answers, because of %s: %s", self._path, error)
        return Inventory(())

    def _save(self) -> None:
        if [gpu.uuid for gpu in self.inventory.gpus] == [gpu.uuid for gpu in self._saved.gpus]:
            return
        self._saved = self.inventory
        try:
            write_atomically(self._path, records.encode(self.inventory).encode())
        except OSError as error:
            log.warning("cannot save %s, so GPUs will be offered late after a reboot: %s", self._path, error)
