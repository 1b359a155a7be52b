"""`gpuslice report`: the history added up by namespace, queue, model, workload or label."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timezone

import msgspec

from gpuslice.core.model.durations import HOUR, MINUTE, format_duration
from gpuslice.core.model.errors import Refusal, quoted
from gpuslice.core.model.records import Record
from gpuslice.core.placement.eligibility import model_matches
from gpuslice.core.teams.history import History
from gpuslice.core.teams.sheets import OTHER, UNBOOKED, Account, Figures

NONE = "(none)"
_SILENT_SECONDS = 5 * MINUTE
_MOST_NAMED = 5


class Question(msgspec.Struct, frozen=True):
    since: float
    until: float | None  # None for all that there is
    by: str
    prices: tuple[tuple[str, float], ...] = ()  # of a GPU-hour, by model; the empty name is for all others
    namespace: str = ""


class Row(msgspec.Struct, frozen=True):
    name: str
    booked_gpu_hours: float
    used_gpu_hours: float
    booked_gib_hours: float
    efficiency: float | None
    cost: float | None


class Bill(Record, frozen=True):
    rows: list[Row]
    notes: list[str]
    counted_until: float = 0


def naming(by: str) -> Callable[[Account], str]:
    kind, _, key = by.partition(":")
    if kind == "label" and key:
        return lambda account: (labels := dict(account.labels)).get(key, labels.get(OTHER, NONE))
    if by == "workload":
        return lambda account: f"{account.namespace}/{account.workload}"
    if by in ("namespace", "queue", "model"):
        return lambda account: getattr(account, by) or NONE
    raise Refusal(f"--by is {quoted(by)}; write namespace, queue, model, workload or label:KEY")


def bill(history: History, question: Question) -> Bill:
    """A step of the history counts in the period in which it ends, so adjoining periods add up."""
    name_of, until = naming(question.by), math.inf if question.until is None else question.until
    sums: defaultdict[tuple[str, str], list[float]] = defaultdict(lambda: [0.0] * 4)
    error = 0.0
    for sheet in history.sheets:
        wanted = [
            sums[UNBOOKED if account.namespace == UNBOOKED else name_of(account), account.model]
            if question.namespace in ("", account.namespace)
            else None
            for account in sheet.accounts
        ]
        starts = set()
        for place, start, booked, used, gib, sampled in sheet.rows:
            if (total := wanted[place]) is not None:
                starts.add(start)
                if question.since < start + sheet.step <= until:
                    total[:] = total[0] + booked, total[1] + used, total[2] + gib, total[3] + sampled
        for edge in (question.since, until):
            if edge < math.inf and edge - edge % sheet.step in starts:
                error = max(error, edge % sheet.step)
    figures = {key: Figures(*total) for key, total in sums.items() if any(total)}
    prices = {model: _price_of(model, question.prices) for _, model in figures}
    by_name: defaultdict[str, list[tuple[Figures, float | None]]] = defaultdict(list)
    for (name, model), each in figures.items():
        by_name[name].append((each, prices[model]))
    rows = sorted(
        (_row(*item) for item in by_name.items()),
        key=lambda r: (r.name == UNBOOKED, -r.booked_gpu_hours, r.name),
    )
    notes = [*history.faults, *_gaps(history, question)]
    if error > MINUTE:
        notes.append(
            f"The history is coarse there, so the period starts or ends up to {format_duration(error)} early."
        )
    if sampled_hours := sum(each.sampled for each in figures.values()) / HOUR:
        notes.append(
            f"{sampled_hours:.4g} of the booked GPU-hours are whole GPUs, whose use is sampled each second. "
            "It can be off by a second for each burst of work."
        )
    if question.prices and (unpriced := sorted(model for model, price in prices.items() if price is None)):
        notes.append(f"No --price matches {', '.join(unpriced)}, so rows with those GPUs have no cost.")
    if any(OTHER in name for name in by_name):
        notes.append(f"{OTHER} is what lost its name when the history was kept within its size.")
    return Bill(
        rows, notes, max((cursor.counted_until for cursor in history.head.cursors.values()), default=0)
    )


def _price_of(model: str, prices: Sequence[tuple[str, float]]) -> float | None:
    """Of several names that match a model, the longest is the most exact."""
    matching = [
        (len(pattern), price) for pattern, price in prices if not pattern or model_matches(pattern, model)
    ]
    return max(matching)[1] if matching else None


def _row(name: str, parts: Sequence[tuple[Figures, float | None]]) -> Row:
    booked, used, gib = (sum(figures[column] for figures, _ in parts) / HOUR for column in range(3))
    costs = [figures.booked / HOUR * price for figures, price in parts if price is not None]
    return Row(
        name,
        round(booked, 6),
        round(used, 6),
        round(gib, 6),
        round(used / booked, 4) if booked and name != UNBOOKED else None,
        round(sum(costs), 6) if len(costs) == len(parts) else None,
    )


def _gaps(history: History, question: Question) -> Iterator[str]:
    head = history.head
    if not head.began:
        yield "Nothing has been collected yet. If this lasts, see the logs of gpuslice-manager."
        return
    until = min(head.collected_at, math.inf if question.until is None else question.until)
    never = [node for node, cursor in head.cursors.items() if not cursor.counted_until]
    silent = [
        f"{node} after {moment(cursor.counted_until)}"
        for node, cursor in head.cursors.items()
        if question.since - _SILENT_SECONDS
        < cursor.counted_until
        < min(until, head.collected_at - _SILENT_SECONDS)
    ]
    if never:
        yield f"Nothing has come from {_some(never)}. The manager must reach its gpuslice_metrics_port."
    if silent:
        yield (
            f"Nothing has come from {_some(silent)}. A node that comes back makes that up; "
            "one that has died loses at most its last 5 minutes."
        )


def _some(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + f" and {more} more nodes" * (more > 0)


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
