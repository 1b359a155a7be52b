"""What the scheduler asks to be done. Each effect carries all that is needed to go on from its result."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuslice.core.model.ledger import Placement
from gpuslice.core.model.manifest import Json
from gpuslice.core.model.pods import GpuPod, PodId
from gpuslice.core.model.resize_request import Answer

WRITE_SECONDS = 5  # after this the API server gives a bind up, so it cannot land any later


class Failure(NamedTuple):
    message: str
    status: int | None = None  # the API server's, or 0 if no answer came; None if it was not asked

    @property
    def changed_nothing(self) -> bool:
        return self.status is None or 400 <= self.status < 500

    @property
    def may_pass(self) -> bool:
        """Whether the same call may succeed later."""
        return self.status in (None, 401, 429) or not self.changed_nothing


@dataclass(frozen=True, slots=True)
class Reply:
    """To one of kube-scheduler's calls."""

    call: int
    answer: object = None
    failure: Failure | None = None


@dataclass(frozen=True, slots=True)
class Log:
    text: str
    is_warning: bool = True


@dataclass(frozen=True, slots=True)
class Bind:
    call: int
    target: PodId
    node: str
    placement: Placement | None  # None for a pod that another plugin serves
    is_member: bool = False
    failing_since: float | None = None
    may_have_landed: bool = False  # at an earlier try


@dataclass(frozen=True, slots=True)
class WritePlacement:
    """On a pod that another scheduler has bound."""

    pod: GpuPod
    placement: Placement


@dataclass(frozen=True, slots=True)
class LookUp:
    """Ask the API server how a bind came out."""

    pod: GpuPod
    version: int


@dataclass(frozen=True, slots=True)
class Wake:
    """Change the pod, which makes kube-scheduler try it again."""

    pod: GpuPod


@dataclass(frozen=True, slots=True)
class Review:
    """How far the answer to kube-scheduler's own choice of victims has come."""

    call: int
    proposals: dict[str, tuple[str, ...]]  # the victims on each node that breaks no budget
    passed_on: dict[str, object]  # the answer if none of ours will do
    nodes: tuple[str, ...]  # yet to be tried, best first
    node_changes: int


@dataclass(frozen=True, slots=True)
class CheckVictims:
    """Read the disruption budgets, and try every eviction dry."""

    preemptor: GpuPod
    victims: tuple[GpuPod, ...]
    searches_left: int = 0
    review: Review | None = None
    idle: Mapping[str, float] = field(default_factory=dict)  # their nodes must confirm so many idle seconds


@dataclass(frozen=True, slots=True)
class Evict:
    preemptor: GpuPod
    victims: tuple[GpuPod, ...]
    position: int  # of the one to evict now
    node_changes: int
    tries: int = 1
    queue: str | None = None  # the preemptor's, where there are queues
    borrowers: frozenset[str] = frozenset()  # the victims that go for its guarantee
    idle: frozenset[str] = frozenset()  # the victims that go because they are

    @property
    def victim(self) -> GpuPod:
        return self.victims[self.position]


@dataclass(frozen=True, slots=True)
class AnswerResize:
    pod: GpuPod
    answer: Answer
    placement: Placement | None
    version: int


@dataclass(frozen=True, slots=True)
class Report:
    """An event on a pod."""

    pod: GpuPod
    reason: str
    message: str
    kind: str = "Warning"
    occasion: str = ""


@dataclass(frozen=True, slots=True)
class Mark:
    """An annotation on a pod."""

    pod: GpuPod
    key: str
    value: str


@dataclass(frozen=True, slots=True)
class WriteQueueStatus:
    name: str
    status: Json


Write = Bind | WritePlacement | Wake | Evict | AnswerResize | Report | Mark | WriteQueueStatus
Effect = Reply | Log | LookUp | CheckVictims | Write
