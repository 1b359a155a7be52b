"""All that can happen to the scheduler, but for the passing of time."""

from dataclasses import dataclass

from gpuslice.core.model.manifest import Json
from gpuslice.core.model.node_rules import Claim, Volume
from gpuslice.core.model.nodes import GpuNode
from gpuslice.core.model.pods import GpuPod, PodId
from gpuslice.core.scheduling.effects import CheckVictims, Failure, LookUp, Write
from gpuslice.core.teams.queues import NamespaceLabels, StoredQueue


@dataclass(frozen=True, slots=True)
class NodeSeen:
    old: GpuNode | None
    new: GpuNode | None


@dataclass(frozen=True, slots=True)
class PodSeen:
    old: GpuPod | None
    new: GpuPod | None


@dataclass(frozen=True, slots=True)
class QueueSeen:
    old: StoredQueue | None
    new: StoredQueue | None


@dataclass(frozen=True, slots=True)
class NamespaceSeen:
    old: NamespaceLabels | None
    new: NamespaceLabels | None


@dataclass(frozen=True, slots=True)
class StorageSeen:
    old: Claim | Volume | None
    new: Claim | Volume | None


# kube-scheduler's calls. Each gets one Reply, at once or later.


@dataclass(frozen=True, slots=True)
class FilterAsked:
    call: int
    manifest: Json
    nodes: list[str]


@dataclass(frozen=True, slots=True)
class ScoresAsked:
    call: int
    manifest: Json
    nodes: list[str]


@dataclass(frozen=True, slots=True)
class VictimsProposed:
    call: int
    manifest: Json
    proposals: dict[str, Json]


@dataclass(frozen=True, slots=True)
class BindAsked:
    call: int
    target: PodId
    node: str
    pod: GpuPod | None  # None if it asks for no GPU


# The results of effects.


@dataclass(frozen=True, slots=True)
class WriteEnded:
    write: Write
    failure: Failure | None


@dataclass(frozen=True, slots=True)
class LookedUp:
    look_up: LookUp
    is_placed: bool | None  # None if no answer came


@dataclass(frozen=True, slots=True)
class VictimsChecked:
    check: CheckVictims
    protected: frozenset[str]
    failure: Failure | None = None
    maybe_awake: frozenset[str] = frozenset()  # their node did not confirm that they are idle


Event = (
    NodeSeen
    | PodSeen
    | QueueSeen
    | NamespaceSeen
    | StorageSeen
    | FilterAsked
    | ScoresAsked
    | VictimsProposed
    | BindAsked
    | WriteEnded
    | LookedUp
    | VictimsChecked
)
