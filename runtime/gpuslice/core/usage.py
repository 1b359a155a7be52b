"""What shares have used: the arbiter's tally, and the node daemon's report that builds on it."""

import msgspec

from gpuslice.core.nodestatus import Fault
from gpuslice.core.records import Record


class Time(msgspec.Struct, frozen=True):
    """Since the arbiter started."""

    seconds: float = 0.0
    throttled_seconds: float = 0.0  # with work to launch and none on the card


class Tally(Record, frozen=True):
    at: float  # the host's monotonic clock
    shares: dict[str, dict[str, Time]]  # by share and GPU UUID


class ShareUse(msgspec.Struct, frozen=True):
    """One share on one GPU."""

    namespace: str
    pod: str
    container: str  # the first of those that have the share
    uuid: str
    index: int
    request: int
    limit: int
    memory_limit_bytes: int
    memory_bytes: int
    refusals: int
    time: Time | None  # None for a whole GPU, which the arbiter does not see, and while it is down
    card_busy_percent: int | None
    whole: bool = False
    processes: int = 0


class NodeReport(Record, frozen=True):
    at: float  # of the tally
    shares: list[ShareUse]
    faults: list[Fault]
    errors: list[str]
