"""Which of the nodes that kube-scheduler once offered for a pod it would still offer.

An offer is kept as rows of the ranking arrays, since thousands of pods may each wait for thousands of nodes.
A row stands for the same node under the same rules only until that node leaves or changes.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from gpuslice.core.model.pods import GpuPod
from gpuslice.core.placement.grid import Array

NO_ROWS = np.zeros(0, np.int32)


@dataclass
class Waiting:
    """A pod that we refused, and the nodes that kube-scheduler last offered for it."""

    pod: GpuPod
    rows: Array
    since: float
    reason: str = "no_room"  # a label of the metrics
    node_changes: int = 0  # their count at the time of the offer
    # For members of groups only. The nodes of all offers so far, where GPUs may be kept for it:
    rows_so_far: Array = field(default_factory=lambda: NO_ROWS)
    # By row, the victims without whom kube-scheduler would offer a node. None until it has proposed any.
    proposals: dict[int, tuple[str, ...]] | None = None
    # Where there are queues, `rows` also has the nodes that would be offered if they had room:
    reach: Array = field(default_factory=lambda: NO_ROWS)
    offered: Array = field(default_factory=lambda: NO_ROWS)  # by kube-scheduler itself

    def widen(self, reach: Array) -> None:
        self.reach = reach
        parts = [rows for rows in (self.offered, reach) if len(rows)] or [NO_ROWS]
        self.rows = np.union1d(*parts) if len(parts) > 1 else parts[0]
        if len(self.rows_so_far):
            self.rows_so_far = np.union1d(self.rows_so_far, reach)

    @property
    def proposed_rows(self) -> Array:
        return np.array([*(self.proposals or ())], np.int32)


class NodeChanges:
    def __init__(self) -> None:
        self.count = 0
        self._latest = np.zeros(1, np.int64)  # by row, the count at its last change; the last is always 0

    def note(self, rows: Array) -> None:
        self.count += 1
        if (missing := int(rows.max(initial=0)) + 2 - len(self._latest)) > 0:
            self._latest = np.pad(self._latest, (0, missing))
        self._latest[rows] = self.count

    def split(self, rows: Array, count_then: int) -> tuple[Array, Array]:
        """The rows that are as they were then, and those that are not."""
        if count_then == self.count:
            return rows, rows[:0]
        changed = self._latest.take(rows, mode="clip") > count_then
        return rows[~changed], rows[changed]

    def changed_in(self, offer: Waiting) -> Array:
        rows = np.union1d(offer.rows, offer.proposed_rows) if offer.proposals else offer.rows
        return self.split(rows, offer.node_changes)[1]

    def still_good(self, offer: Waiting) -> Waiting:
        """The offer without the nodes that have changed since."""
        then = offer.node_changes
        if then == self.count:
            return offer
        proposals = offer.proposals and {
            row: offer.proposals[row] for row in self.split(offer.proposed_rows, then)[0].tolist()
        }
        return replace(
            offer,
            rows=self.split(offer.rows, then)[0],
            node_changes=self.count,
            rows_so_far=self.split(offer.rows_so_far, then)[0],
            proposals=proposals,
            reach=self.split(offer.reach, then)[0],
            offered=self.split(offer.offered, then)[0],
        )
