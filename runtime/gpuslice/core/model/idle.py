"""What the scheduler and a node daemon tell each other of a pod's idleness, in annotations on the pod.

The scheduler says after how long it wants to know, and the daemon then writes an `Idle`. A daemon that has
died leaves that behind. So before the scheduler evicts the pod it writes a question on it, and waits for the
daemon to repeat that question.
"""

from collections.abc import Mapping

from gpuslice.core.model import names, records
from gpuslice.core.model.errors import Refusal
from gpuslice.core.model.records import Record


class Idle(Record, frozen=True):
    since: int  # seconds since 1970, by the node's clock
    check: str = ""  # the question that it last answered
    checked_at: int = 0


def idle_record(annotations: Mapping[str, str]) -> Idle | None:
    """One that cannot be read is no sign of idleness."""
    try:
        return (
            records.decode(Idle, names.IDLE, annotations[names.IDLE]) if names.IDLE in annotations else None
        )
    except Refusal:
        return None


def report_idle_after(annotations: Mapping[str, str]) -> int:
    text = annotations.get(names.REPORT_IDLE_AFTER, "")
    return int(text) if text.isdecimal() and len(text) < 20 else 0
