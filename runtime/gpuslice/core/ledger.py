"""Who holds which GPUs. The ledger only adds up placements, and so can be rebuilt from pods and nodes."""

from collections.abc import Iterable, Mapping

import msgspec

from gpuslice.core.inventory import Gpu, Inventory
from gpuslice.core.quantity import FULL
from gpuslice.core.records import Record
from gpuslice.core.share import Bytes, Constraints, Milligpu, Stages, peak


class Portion(msgspec.Struct, frozen=True):
    """One share's part of one GPU."""

    uuid: str
    milligpu: Milligpu
    milligpu_limit: Milligpu
    memory_bytes: Bytes


class Grant(msgspec.Struct, frozen=True, omit_defaults=True):
    """A placed share."""

    containers: tuple[str, ...]
    gpus: tuple[Portion, ...]
    whole: bool = False
    stages: Stages = (0, 0)


class Placement(Record, frozen=True):
    """The scheduler's decision for a pod: one grant for each share, in the request's order."""

    node: str
    grants: tuple[Grant, ...]


class Booking(msgspec.Struct, frozen=True):
    placement: Placement
    constraints: Constraints = Constraints()


class GpuState(msgspec.Struct, frozen=True):
    gpu: Gpu
    free_milligpu: int
    free_memory: int
    tenants: tuple[Constraints, ...] = ()

    @property
    def overbooked(self) -> bool:
        return self.free_milligpu < 0 or self.free_memory < 0


def held_on(uuid: str, grants: Iterable[Grant], during: Stages | None = None) -> tuple[int, int]:
    """The milligpu and memory that one pod's grants hold on a GPU."""
    parts = [(grant.stages, part) for grant in grants for part in grant.gpus if part.uuid == uuid]
    return (
        peak(((stages, part.milligpu) for stages, part in parts), during),
        peak(((stages, part.memory_bytes) for stages, part in parts), during),
    )


def gpu_states(gpus: Iterable[Gpu], bookings: Iterable[Booking]) -> tuple[GpuState, ...]:
    states = {gpu.uuid: GpuState(gpu, FULL, gpu.memory_bytes) for gpu in gpus}
    for booking in bookings:
        grants = booking.placement.grants
        for uuid in {part.uuid for grant in grants for part in grant.gpus} & states.keys():
            milligpu, memory = held_on(uuid, grants)
            state = states[uuid]
            states[uuid] = GpuState(
                state.gpu,
                state.free_milligpu - milligpu,
                state.free_memory - memory,
                (*state.tenants, booking.constraints),
            )
    return tuple(states.values())


class Ledger:
    """Bookings by pod UID. Every update may be repeated, and may come before its node is known."""

    def __init__(self) -> None:
        self._inventories: dict[str, Inventory] = {}
        self._bookings: dict[str, Booking] = {}
        self._on_node: dict[str, dict[str, Booking]] = {}
        self._with_alias: dict[str, set[str]] = {}
        self._states: dict[str, tuple[GpuState, ...]] = {}

    @property
    def nodes(self) -> Mapping[str, tuple[GpuState, ...]]:
        """The GPUs of every node that gpuslice serves."""
        return self._states

    def set_node(self, name: str, inventory: Inventory | None) -> None:
        if inventory is None:
            self._inventories.pop(name, None)
            self._states.pop(name, None)
        else:
            self._inventories[name] = inventory
            self._recount(name)

    def booking(self, uid: str) -> Booking | None:
        return self._bookings.get(uid)

    def book(self, uid: str, booking: Booking) -> None:
        self.release(uid)
        self._bookings[uid] = booking
        self._on_node.setdefault(booking.placement.node, {})[uid] = booking
        if alias := booking.constraints.alias:
            self._with_alias.setdefault(alias, set()).add(uid)
        self._recount(booking.placement.node)

    def release(self, uid: str) -> bool:
        """Whether anything was held."""
        booking = self._bookings.pop(uid, None)
        if booking is None:
            return False
        node, alias = booking.placement.node, booking.constraints.alias
        del self._on_node[node][uid]
        if not self._on_node[node]:
            del self._on_node[node]
        if alias:
            self._with_alias[alias].remove(uid)
            if not self._with_alias[alias]:
                del self._with_alias[alias]
        self._recount(node)
        return True

    def alias_nodes(self, alias: str) -> set[str]:
        return {self._bookings[uid].placement.node for uid in self._with_alias.get(alias, ())}

    def _recount(self, node: str) -> None:
        if node in self._inventories:
            self._states[node] = gpu_states(
                self._inventories[node].gpus, self._on_node.get(node, {}).values()
            )
