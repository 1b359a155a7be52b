"""Keeping freed memory in the process."""

import contextlib
import ctypes

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's mallopt parameters


def keep_freed_memory() -> None:
    """Placement makes large short-lived arrays, and getting their pages back each time costs more than the
    sums."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).mallopt(_TRIM_THRESHOLD, 64 << 20)
        ctypes.CDLL(None).mallopt(_MMAP_THRESHOLD, 32 << 20)
