"""What shares have used: the arbiter's tally, and the node daemon's report that builds on it."""

from collections.abc import Iterable, Mapping

import msgspec

from gpuslice.core.model.records import Record
from gpuslice.core.node.status import Fault

RECENT_SECONDS = 2


class Time(msgspec.Struct, frozen=True):
    """Since the share was made."""

    seconds: float = 0.0
    throttled_seconds: float = 0.0  # with work to launch and none on the card


class Waits(msgspec.Struct, frozen=True, omit_defaults=True):
    """In seconds, of the last minute: how long a share's gate stayed shut when it had work to launch."""

    p50: float
    p99: float
    # For a latency share, a neighbour whose work often ran on for long beside its own. The arbiter gives
    # that share's name, and the node daemon its pod's.
    neighbour: str = ""
    neighbour_seconds: float = 0.0


class EndlessKernel(msgspec.Struct, frozen=True):
    """One that has held a GPU for so long that other shares cannot get their requests."""

    share: str
    uuid: str
    seconds: float
    most_for_others: int  # the milligpu that the card's own slicing leaves any one other process
    short_shares: tuple[str, ...]


class Tally(Record, frozen=True):
    at: float  # the host's monotonic clock
    shares: dict[str, dict[str, Time]]  # by share and GPU UUID
    endless_kernels: tuple[EndlessKernel, ...] = ()
    # Shares that went lately, for a node daemon that has yet to count them.
    ended: dict[str, dict[str, Time]] = msgspec.field(default_factory=dict)
    waits: dict[str, dict[str, Waits]] = msgspec.field(default_factory=dict)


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
    earlier_time: Time | None = None
    idle_since: int | None = None  # seconds since 1970; None while it is in use, or that is not known
    latency: bool = False
    waits: Waits | None = None


class NodeReport(Record, frozen=True):
    at: float  # of the tally
    shares: list[ShareUse]
    faults: list[Fault]
    errors: list[str]
    earlier_at: float = 0  # of the tally behind each `earlier_time`; 0 if there is none


def carried_on(earlier: Mapping[str, Time], since: Mapping[str, Time]) -> dict[str, Time]:
    """One share's times under an earlier arbiter, and under this one."""
    pairs = {uuid: (earlier.get(uuid, Time()), since.get(uuid, Time())) for uuid in (*earlier, *since)}
    return {
        uuid: Time(a.seconds + b.seconds, a.throttled_seconds + b.throttled_seconds)
        for uuid, (a, b) in pairs.items()
    }


def rewound(report: NodeReport) -> NodeReport:
    """As it was about RECENT_SECONDS before, so that one report gives rates."""
    shares = [msgspec.structs.replace(use, time=use.earlier_time) for use in report.shares]
    return msgspec.structs.replace(report, at=report.earlier_at, shares=shares)


def recent_before(tally: Tally, history: Iterable[Tally]) -> Tally | None:
    """The latest that is old enough, if it is not from before a gap."""
    fitting = [old for old in history if 0.75 <= (tally.at - old.at) / RECENT_SECONDS <= 2]
    return max(fitting, key=lambda old: old.at, default=None)
