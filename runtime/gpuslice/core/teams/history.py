"""The cluster's history of booked and used time, as GpuHistory objects: one for each day, and the head.

New batches go into the head, in the same write as the ids that say they have been taken. Once an hour they
move on to their days. A move has a number, and a day takes each number once, so any step may be repeated.
"""

import base64
import zlib
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timezone
from typing import NamedTuple, TypeVar

import msgspec

from gpuslice.core.model import records
from gpuslice.core.model.durations import DAY, HOUR
from gpuslice.core.model.errors import Refusal
from gpuslice.core.model.manifest import Json
from gpuslice.core.model.records import Record
from gpuslice.core.teams.node_accounts import Batch
from gpuslice.core.teams.sheets import UNBOOKED, Account, Figures, Sheet, StoredSheet, coarser, merged

ALL_HISTORIES = "/apis/gpuslice.io/v1/gpuhistories"
DAY_LABEL = "gpuslice.io/day"  # since 1970
HEAD, HEAD_DAY = "head", 999_999

DAYS_KEPT, DAYS_IN_DETAIL = 400, 35
# As stored. All days and the head together stay under 52 MiB, and each under what etcd takes at once.
RECENT_DAY_BYTES, OLD_DAY_BYTES, _OPEN_BYTES = 448 << 10, 96 << 10, 256 << 10
_MOST_ROWS = 30_000  # of a sheet, so that a month is read in seconds
_MOST_NODES, _MOST_TOTALS = 8000, 5000
_LARGEST_TEXT = 64 << 20

R = TypeVar("R", bound=Record)


class Cursor(NamedTuple):
    batch: str  # the last that was taken from the node
    counted_until: int  # 0 if it has never answered


class Head(Record, frozen=True):
    began: int = 0
    collected_at: float = 0
    cursors: dict[str, Cursor] = msgspec.field(default_factory=dict)
    totals: list[tuple[str, str, Figures]] = msgspec.field(default_factory=list)  # by namespace and queue
    open: StoredSheet = StoredSheet()
    move: int = 0
    moving: StoredSheet = StoredSheet()  # to the days that have not taken `move` yet


class Day(Record, frozen=True):
    move: int = 0  # the last that it has taken
    sheet: StoredSheet = StoredSheet()


class Stored(NamedTuple):
    name: str
    day: int
    version: str
    uid: str
    data: str


def stored(manifest: Json) -> Stored | None:
    metadata = manifest["metadata"]
    if not (day := (metadata.get("labels") or {}).get(DAY_LABEL, "")).isdecimal():
        return None
    return Stored(
        metadata["name"], int(day), metadata["resourceVersion"], metadata["uid"], manifest.get("data", "")
    )


def name_of(day: int) -> str:
    return HEAD if day == HEAD_DAY else datetime.fromtimestamp(day * DAY, timezone.utc).strftime("%Y-%m-%d")


def manifest_of(day: int, data: str, old: Stored | None) -> Json:
    labels = {DAY_LABEL: str(day), "app.kubernetes.io/part-of": "gpuslice"}
    metadata = {
        "name": name_of(day),
        "labels": labels,
        **({"resourceVersion": old.version, "uid": old.uid} if old else {}),
    }
    return {"apiVersion": "gpuslice.io/v1", "kind": "GpuHistory", "metadata": metadata, "data": data}


def packed(record: Record) -> str:
    return base64.b64encode(zlib.compress(records.encode(record).encode())).decode()


def unpacked(kind: type[R], item: Stored | None) -> R:
    """Raises Refusal."""
    if item is None:
        return kind()
    try:
        text = zlib.decompressobj().decompress(base64.b64decode(item.data), _LARGEST_TEXT).decode()
        return records.decode(kind, "data", text)
    except (ValueError, zlib.error, Refusal) as error:
        raise Refusal(
            f"the GpuHistory {item.name} is damaged, or from a later release ({error}); restore or delete it"
        ) from error


def fitted(sheet: Sheet, most_bytes: int, longest_step: int = DAY) -> StoredSheet:
    for each in coarser(sheet, longest_step):
        if len(each.rows) <= _MOST_ROWS and len(packed(Day(0, result := each.stored()))) <= most_bytes:
            return result
    return each.stored()


def with_batches(
    head: Head, batches: Mapping[str, Batch | None], queue_of: Callable[[str, str], str], now: float
) -> Head:
    """`batches` has None for each node that did not answer."""
    cursors, sheets = dict(head.cursors), []
    for node, batch in batches.items():
        if batch is None:
            cursors.setdefault(node, Cursor("", 0))
        elif batch.id != cursors.get(node, Cursor("", 0)).batch:
            cursors[node] = Cursor(batch.id, int(batch.counted_until))
            sheets.append(Sheet(batch.sheet))

    def in_its_queue(account: Account) -> Account:
        is_booked = account.namespace != UNBOOKED
        return account._replace(queue=queue_of(account.namespace, account.queue)) if is_booked else account

    new = merged(sheets).renamed(in_its_queue)
    totals = {(namespace, queue): figures for namespace, queue, figures in head.totals}
    for (account, _), figures in new.rows.items():
        key = account.namespace, account.queue
        totals[key] = totals.pop(key, Figures()).plus(figures)  # so those longest unchanged come first
    is_wanted = (
        node for node, its in cursors.items() if node in batches or its.counted_until > now - DAYS_KEPT * DAY
    )
    latest = sorted(is_wanted, key=lambda node: (node not in batches, -cursors[node].counted_until))[
        :_MOST_NODES
    ]
    return msgspec.structs.replace(
        head,
        began=head.began or int(now),
        collected_at=now,
        cursors={node: cursors[node] for node in sorted(latest)},
        totals=[(*key, figures) for key, figures in totals.items()][-_MOST_TOTALS:],
        open=fitted(merged([Sheet(head.open), new]), _OPEN_BYTES, HOUR),
    )


def with_move_begun(head: Head, now: float) -> Head:
    """Numbers follow the clock, so that they still rise if the head has been lost."""
    if head.moving.rows or not head.open.rows or now // HOUR <= max(head.move, head.began) // HOUR:
        return head
    return msgspec.structs.replace(
        head, open=StoredSheet(), moving=head.open, move=max(int(now), head.move + 1)
    )


def with_move_ended(head: Head) -> Head:
    return msgspec.structs.replace(head, moving=StoredSheet())


def day_after_move(day: Day, move: int, sheet: Sheet) -> Day:
    return day if day.move >= move else Day(move, fitted(merged([Sheet(day.sheet), sheet]), RECENT_DAY_BYTES))


def day_in_old_age(day: Day) -> Day:
    return Day(day.move, fitted(Sheet(day.sheet), OLD_DAY_BYTES))


class History(NamedTuple):
    head: Head
    sheets: list[StoredSheet]
    faults: list[str]


def read_history(items: Iterable[Stored]) -> History:
    """The objects must be of one moment, as a list or a watch gives them."""
    head, days, faults = Head(), dict[int, Day](), []
    for item in items:
        try:
            if item.day == HEAD_DAY:
                head = unpacked(Head, item)
            else:
                days[item.day] = unpacked(Day, item)
        except Refusal as refusal:
            faults.append(str(refusal))
    moving = Sheet(head.moving).by_day().items()
    on_their_way = [sheet.stored() for day, sheet in moving if day not in days or days[day].move < head.move]
    return History(head, [*(day.sheet for day in days.values()), *on_their_way, head.open], faults)
