"""The messages between the hook and the arbiter; native/hook/gate/courier.c is the other end.

Each is 16 bytes on a sequenced-packet socket: version, kind, the GPU's place in the share's limits file, a
value, a 32-bit lease and a 64-bit figure. A process has one connection for each GPU, and its share is
known from the socket that it used. Both ends send their whole state, so repeating a message is harmless.
A hook that measures its own work adds flags, the lease and the figure, all of which an older arbiter ignores.
"""

import enum
import struct
from typing import NamedTuple

VERSION = 1
_MESSAGE = struct.Struct("=BBBB4xQ")
SIZE = _MESSAGE.size
_REPORT, _ORDER, _USAGE = 1, 2, 3
_WANTS, _BUSY, _PING, _MEASURED, _OVERDUE, _BRIEF, _UNEXPECTED = 1, 2, 4, 8, 16, 32, 64
_ORDERING = struct.Struct("=BBBBIQ")
_WORK = struct.Struct("=3xBIQ")
_ASKS_USAGE = 128
_LENDS, _SHORT_QUEUE, _SELDOM = 1, 2, 4
_ANSWERED, _ASKING, _FAILED = 1, 2, 3


class Mode(enum.IntEnum):
    CLOSED = 0
    OPEN = 1
    ALONE = 2  # open, with no ceiling and no rival
    LENT = 3  # open while one of its kernels is overdue; only for a hook that says when that is
    FIRST = 4  # open, and it stays so while the process is idle; only for a hook that measures
    BRIEF = 5  # open for a few brief, sparse bursts. It ends with the first report of a wish or of work
    FINISH = 6  # open until its queue is empty


class Report(NamedTuple):
    gpu: int
    wants: bool  # it is launching, or waiting to
    busy: bool  # it has work on the card
    ping: bool  # it asks for its order again, to know that the arbiter lives


class Work(NamedTuple):
    """What a report says of the process's time on the card. All times are in seconds."""

    overdue: bool  # a kernel has run for far longer than expected, and may be waiting for later launches
    lease: float  # how long it will stay busy for, if nothing more is heard
    length: float  # how long it has had work on the card since its last report
    age: float  # how long ago that ended
    brief: bool  # each piece of that work took less than one of the card's slices
    expected: bool  # more than an unexpectedly long kernel ran


def parse_work(report: bytes, now: float) -> Work | None:
    """None from an older hook. `now` is the monotonic clock, of which a report has 32 bits of
    microseconds."""
    flags, lease, figure = _WORK.unpack(report)
    if not flags & _MEASURED:
        return None
    end, length = divmod(figure, 1 << 32)
    age = (int(now * 1e6) - end) % (1 << 32)
    return Work(
        bool(flags & _OVERDUE),
        lease / 1e6,
        length / 1e6,
        age / 1e6,
        bool(flags & _BRIEF),
        not flags & _UNEXPECTED,
    )


def parse_report(data: bytes) -> Report:
    """Raise ValueError for anything but a report. Flags that a later hook may add are ignored."""
    if len(data) != SIZE:
        raise ValueError(f"a message has {SIZE} bytes, not {len(data)}")
    version, kind, gpu, flags, _ = _MESSAGE.unpack(data)
    if (version, kind) != (VERSION, _REPORT):
        raise ValueError(f"a message of version {version} and kind {kind} is no report")
    return Report(gpu, bool(flags & _WANTS), bool(flags & _BUSY), bool(flags & _PING))


def ping() -> bytes:
    """As the hook sends it, for the share's first GPU."""
    return _MESSAGE.pack(VERSION, _REPORT, 0, _PING, 0)


def order(mode: Mode, answers_ping: bool = False, short_queue: bool = False, seldom: bool = False) -> bytes:
    """Its lease holds flags: that this arbiter knows `Mode.LENT`, that a latency share may wake, and that
    nobody waits for news of this process."""
    flags = _LENDS | _SHORT_QUEUE * short_queue | _SELDOM * seldom
    return _ORDERING.pack(VERSION, _ORDER, 0, mode, flags, answers_ping)


def usage(memory_bytes: int) -> bytes:
    """What NVML says that the process has on the GPU."""
    return _MESSAGE.pack(VERSION, _USAGE, 0, 0, memory_bytes)


def asks_usage(report: bytes) -> bool:
    """Such a report comes on a connection of its own, from native/hook/memory/meter.c."""
    return bool(_MESSAGE.unpack(report)[3] & _ASKS_USAGE)


def fresh_usage(memory_bytes: int | None) -> bytes:
    """What NVML said after the hook asked: 0 if it does not know the process, None until it answers."""
    return _MESSAGE.pack(
        VERSION, _USAGE, 0, _ASKING if memory_bytes is None else _ANSWERED, memory_bytes or 0
    )


def usage_failed() -> bytes:
    """In place of `fresh_usage`, when NVML could not be asked."""
    return _MESSAGE.pack(VERSION, _USAGE, 0, _FAILED, 0)
