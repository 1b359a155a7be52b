"""The arbiter's tally, in a file: it has one thread and no network, and the node daemon serves it."""

import time
from pathlib import Path

from gpuslice.core.model import records
from gpuslice.core.model.errors import Refusal
from gpuslice.core.node.usage import Tally
from gpuslice.host.files import write_atomically

ARBITER_ERRORS = "arbiter.errors"
_STALE_SECONDS = 5


def write_usage(root: Path, tally: Tally) -> None:
    write_atomically(root / "usage.json", records.encode(tally).encode(), durable=False)


def last_usage(root: Path) -> Tally | None:
    try:
        return records.decode(Tally, "usage.json", (root / "usage.json").read_text())
    except (OSError, Refusal):
        return None


def read_usage(root: Path) -> Tally | None:
    """None unless an arbiter is at work."""
    tally = last_usage(root)
    return tally if tally and time.monotonic() - tally.at < _STALE_SECONDS else None
