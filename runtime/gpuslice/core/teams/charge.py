"""A pod is charged for what it keeps from others. Queues, reports and bills all count in this unit."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from gpuslice.core.model.inventory import Gpu
from gpuslice.core.model.ledger import Booking, held_on
from gpuslice.core.model.quantity import FULL
from gpuslice.core.model.request import Request, peak

GPU = 1_000_000  # the charge of one GPU. Parts are rounded down, so three thirds are within a guarantee of 1


class Charge(NamedTuple):
    uid: str
    gpu: Gpu
    size: int
    memory_bytes: int


def charges_on(gpus: Iterable[Gpu], bookings: Mapping[str, Booking]) -> Iterator[Charge]:
    """For the pods of one node. Those that close a GPU with an exclusion tag divide it by their sizes."""
    by_uuid = {gpu.uuid: gpu for gpu in gpus}
    closing: defaultdict[tuple[str, str], list[Charge]] = defaultdict(list)
    for uid, booking in bookings.items():
        for uuid in sorted(booking.placement.uuids & by_uuid.keys()):
            gpu, (milligpu, memory) = by_uuid[uuid], held_on(uuid, booking.placement.grants)
            charge = Charge(uid, gpu, _larger_part(milligpu, memory, gpu.memory_bytes), memory)
            if booking.constraints.exclusion:
                closing[uuid, booking.constraints.exclusion].append(charge)
            else:
                yield charge
    for together in closing.values():
        total = sum(charge.size for charge in together)
        yield from (charge._replace(size=GPU * charge.size // total) for charge in together)


def charge_alone(request: Request, card_bytes: int) -> int:
    """What a pod would be charged on idle GPUs of this size."""

    def part(milligpu: int, memory: int) -> int:
        return GPU if request.constraints.exclusion else _larger_part(milligpu, memory, card_bytes)

    return peak((s.stages, s.gpus * part(s.milligpu, s.memory_on(card_bytes))) for s in request.shares)


def _larger_part(milligpu: int, memory: int, card_bytes: int) -> int:
    return min(max(GPU * milligpu // FULL, GPU * memory // max(card_bytes, 1), 1), GPU)


def in_gpus(charge: float) -> float:
    return round(charge / GPU, 3)
