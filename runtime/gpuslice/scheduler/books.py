"""The scheduler's books: what pods are seen to hold, plus what it has promised and not yet seen.

kube-scheduler has no call to take back a reservation, so each hold here ends in one of three ways: the
watch shows the pod bound or gone, a reservation expires, or the API server is asked how a bind came out.
"""

import enum
import logging
from dataclasses import dataclass

from gpuslice.core import names, records
from gpuslice.core.errors import Refusal
from gpuslice.core.inventory import Inventory
from gpuslice.core.ledger import Booking, Ledger
from gpuslice.core.manifest import Json
from gpuslice.core.pods import GpuPod

log = logging.getLogger(__name__)

NodeRecord = tuple[str, Inventory]


class Stage(enum.Enum):
    RESERVED = enum.auto()  # filtered; no bind sent
    SENT = enum.auto()  # a bind may have landed, so only evidence releases it


@dataclass(frozen=True)
class Hold:
    pod: GpuPod
    stage: Stage
    since: float


def node_record(node: Json) -> NodeRecord | None:
    name, text = node["metadata"]["name"], node["metadata"].get("annotations", {}).get(names.INVENTORY)
    if text is None:
        return None
    try:
        return name, records.decode(Inventory, names.INVENTORY, text)
    except Refusal as refusal:
        log.warning("node %s takes no GPU pods: %s", name, refusal)
        return name, Inventory(())


class Books:
    def __init__(self) -> None:
        self.ledger = Ledger()
        self.holds: dict[str, Hold] = {}
        self.unbound: dict[str, GpuPod] = {}
        self.unplaced: dict[str, GpuPod] = {}  # bound by someone else
        self.refused: set[str] = set()
        self.room_appeared = False

    def observe_node(self, old: NodeRecord | None, new: NodeRecord | None) -> None:
        if new is not None:
            self.ledger.set_node(*new)
            self.room_appeared = True
        elif old is not None:
            self.ledger.set_node(old[0], None)

    def observe_pod(self, old: GpuPod | None, new: GpuPod | None) -> None:
        pod = new or old
        if pod is None:
            return
        self.unbound.pop(pod.uid, None)
        self.unplaced.pop(pod.uid, None)
        if new is None or new.finished:
            self.refused.discard(pod.uid)
            self.release(pod.uid)
        elif booking := new.booking:
            self.refused.discard(pod.uid)
            self.holds.pop(pod.uid, None)
            self.ledger.book(pod.uid, booking)
        elif new.node:
            self.refused.discard(pod.uid)
            self.unplaced[pod.uid] = new
        else:
            self.unbound[pod.uid] = new

    def settled(self, uid: str) -> bool:
        """Whether the pod has, or may have, a placement that must not be replaced."""
        hold = self.holds.get(uid)
        return hold.stage is Stage.SENT if hold else self.ledger.booking(uid) is not None

    def hold(self, pod: GpuPod, booking: Booking, stage: Stage, now: float) -> None:
        self.holds[pod.uid] = Hold(pod, stage, now)
        self.ledger.book(pod.uid, booking)

    def withdraw(self, uid: str) -> None:
        """Drop a reservation that is about to be decided again."""
        if self.holds.pop(uid, None):
            self.ledger.release(uid)

    def release(self, uid: str) -> None:
        self.holds.pop(uid, None)
        self.room_appeared |= self.ledger.release(uid)
