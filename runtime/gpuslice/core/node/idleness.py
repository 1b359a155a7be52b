"""Since when each share has not used its GPU. Use that is not known is never idleness."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

from gpuslice.core.model.idle import Idle
from gpuslice.core.model.pods import GpuPod
from gpuslice.core.model.records import Record
from gpuslice.core.node.health import Signs
from gpuslice.core.node.usage import Time

LONGEST_GAP_SECONDS = 120  # without figures, as in a restart or an upgrade. After a longer one it starts anew
_SHORTEST_IDLENESS_SECONDS = 2


class Evidence(NamedTuple):
    """Of one share on one GPU."""

    signs: Signs | None  # None without a recent survey
    time: Time | None  # the arbiter's; None while it is down, and for a whole GPU
    is_arbitrated: bool  # all its processes pass the arbiter
    memory_bytes: int
    may_have_processes: bool


class Quiet(msgspec.Struct, frozen=True):
    since: float
    known_at: float
    totals: tuple[float, int] | None  # any change in them is use


class QuietShares(Record, frozen=True):
    shares: dict[str, Quiet]  # by share and GPU


def followed(last: Quiet | None, evidence: Evidence, now: float) -> Quiet | None:
    signs, time = evidence.signs, evidence.time
    if signs is None:
        return last
    # The card's own figures cannot tell its tenants apart, so they count for each that may be behind them.
    figures = [signs.video_percent] if evidence.may_have_processes else []
    if not evidence.is_arbitrated:
        figures.append(signs.busy_percent)
    elif time is None:
        return last
    if None in figures and not any(figures):
        return last
    totals = (time.seconds + time.throttled_seconds if time else 0.0), evidence.memory_bytes
    if (
        last is None
        or any(figures)
        or totals != last.totals
        or not 0 <= now - last.known_at <= LONGEST_GAP_SECONDS
    ):
        return Quiet(now, now, totals)
    return Quiet(last.since, now, totals)


def idle_since(quiet: Quiet | None, now: float) -> float | None:
    """None while it is in use, or has not been seen for too long."""
    if quiet is None or now - quiet.known_at > LONGEST_GAP_SECONDS:
        return None
    return quiet.since if quiet.known_at - quiet.since >= _SHORTEST_IDLENESS_SECONDS else None


def keys_of(pod: GpuPod) -> Mapping[str, tuple[int, str]]:
    """Each with the share's position and the GPU's UUID."""
    grants = enumerate(pod.placement.grants if pod.placement and pod.phase == "Running" else ())
    return {
        key_of(pod.uid, place, part.uuid): (place, part.uuid)
        for place, grant in grants
        for part in grant.gpus
    }


def key_of(uid: str, position: int, uuid: str) -> str:
    return f"{uid} {position} {uuid}"


def word_for(pod: GpuPod, quiets: Iterable[Quiet | None], asked_at: float, now: float) -> Idle | None:
    """What the pod's annotation should say. The scheduler's question, seen at `asked_at`, is answered only
    from figures that came after it."""
    known = [quiet for quiet in quiets if quiet and idle_since(quiet, now) is not None]
    if not pod.report_idle_after or not known or len(known) < len(keys_of(pod)):
        return None
    since, known_at = max(quiet.since for quiet in known), min(quiet.known_at for quiet in known)
    if known_at - since < pod.report_idle_after:
        return None
    is_answered = pod.idle is not None and pod.idle.check == pod.idle_check
    if pod.idle_check and not is_answered and known_at >= asked_at:
        return Idle(int(since), pod.idle_check, int(known_at))
    return pod.idle if pod.idle and pod.idle.since == int(since) else Idle(int(since))
