"""The JSON records that gpuslice keeps in annotations.

A reader ignores fields that it does not know, so a later release may add some. `version` changes only
when an older reader would misread the record, and every version ever written must stay readable.
"""

from typing import TypeVar

import msgspec

from gpuslice.core.errors import Refusal

VERSION = 1


class Record(msgspec.Struct, frozen=True, kw_only=True):
    version: int = VERSION


R = TypeVar("R", bound=Record)


def encode(record: Record) -> str:
    return msgspec.json.encode(record).decode()


def decode(kind: type[R], annotation: str, text: str) -> R:
    try:
        version = msgspec.json.decode(text, type=Record).version
        if version != VERSION:
            raise Refusal(
                f"annotation {annotation} has format version {version}, and this release reads {VERSION}; "
                "upgrade gpuslice"
            )
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Refusal(f"annotation {annotation} is damaged ({error}); gpuslice alone may write it") from error
