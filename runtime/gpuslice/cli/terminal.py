"""Reading the user's files, and showing their contents as text."""

import sys
from pathlib import Path


def read_input(file: str, largest: int) -> bytes:
    """One byte more than the largest, so that the reader can refuse it. `-` is standard input."""
    if file == "-":
        return sys.stdin.buffer.read(largest + 1)
    with Path(file).open("rb") as stream:
        return stream.read(largest + 1)


def plain(line: str) -> str:
    """Names come from the files, and must not reach the terminal as escape codes."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line)
