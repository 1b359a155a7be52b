"""gpuslice report: who booked and used how much, and what that costs."""

import contextlib
import math
import time
from collections.abc import Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from gpuslice.cli import _files
from gpuslice.cli.cluster import Cluster
from gpuslice.cli.output import note, print_document, table
from gpuslice.core.model import records
from gpuslice.core.model.durations import DAY, parse_duration
from gpuslice.core.model.errors import Refusal, quoted
from gpuslice.core.teams import history
from gpuslice.core.teams.bill import Bill, Question, Row, bill, moment, naming
from gpuslice.kube.api import ApiError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_DRAWN = 25
_DEAREST = 1e12


def question_of(since: str, until: str | None, by: str, prices: Sequence[str], namespace: str) -> Question:
    now = time.time()
    first, last = _time("--since", since, now), None if until is None else _time("--until", until, now)
    if first >= (now if last is None else last):
        raise Refusal(
            f"--since is {moment(first)}, "
            f"which is not before {moment(now if last is None else last)}; give an earlier one"
        )
    naming(by)
    given = [_price(text) for text in prices]
    if len(dict(given)) < len(set(given)):
        raise Refusal("--price gives one model two prices; remove one")
    return Question(first, last, by, tuple(given), namespace)


def _time(option: str, text: str, now: float) -> float:
    """A time without a zone is in UTC, so that a bill is the same wherever it is made."""
    if text.strip().lower() == "now":
        return now
    with contextlib.suppress(Refusal):
        return max(now - parse_duration(option, text), 0)
    with contextlib.suppress(ValueError, OverflowError):
        parsed = datetime.fromisoformat(text.strip().upper().replace("Z", "+00:00"))
        return max(parsed.replace(tzinfo=parsed.tzinfo or timezone.utc).timestamp(), 0)
    raise Refusal(
        f"{option} is {quoted(text)}; write how long ago, such as 7d, or a time such as 2030-01-31T18:00Z"
    )


def _price(text: str) -> tuple[str, float]:
    model, _, figure = text.rpartition("=")
    with contextlib.suppress(ValueError):
        if 0 <= (price := float(figure)) < _DEAREST:
            return model.strip(), price
    raise Refusal(
        f"--price is {quoted(text)}; write a GPU-hour's price with a point, "
        "like A100=1.20, or 1.20 for every model"
    )


async def show_report(
    cluster: Cluster, question: Question, is_everywhere: bool, form: str, plot: Path | None
) -> None:
    answer, namespace = await _answer(cluster, question, is_everywhere)
    until = min(answer.counted_until or time.time(), math.inf if question.until is None else question.until)
    period = {"since": moment(question.since), "until": moment(max(until, question.since))}
    rows = [msgspec.structs.asdict(row) for row in answer.rows]
    document = {
        **period,
        "by": question.by,
        "namespace": namespace or None,
        "rows": rows,
        "notes": answer.notes,
    }
    if form == "csv":
        figures = (
            [f"{cell:.6f}" if isinstance(cell, float) else cell for cell in row.values()] for row in rows
        )
        print(_files.as_csv([Row.__struct_fields__, *figures]), end="")
    elif not print_document(document, form):
        print(f"From {period['since']} to {period['until']}" + f", in {namespace}" * bool(namespace))
        header = [
            question.by.upper(),
            "BOOKED GPU-HOURS",
            "USED GPU-HOURS",
            "BOOKED GiB-HOURS",
            "EFFICIENCY",
            "COST",
        ]
        print(table([header, *map(_cells, answer.rows)]) if rows else "No GPU time is on record.")
    for text in answer.notes * (form not in ("json", "yaml")):
        note(text)
    if plot:
        shown = answer.rows[:_MOST_DRAWN]
        _files.write_plot(plot, lambda figure: _draw(figure, shown), 1.5 + 0.3 * len(shown))


async def _answer(cluster: Cluster, question: Question, is_everywhere: bool) -> tuple[Bill, str]:
    """Whoever may not read the whole history asks the manager about one namespace."""
    selector = f"{history.DAY_LABEL}>{max(int(question.since // DAY) - 1, 0)}"
    try:
        found = await cluster.api.get(history.ALL_HISTORIES, {"labelSelector": selector}, seconds=120)
    except ApiError as error:
        if error.status == 404:
            raise Refusal("this cluster keeps no history of GPU use yet; upgrade gpuslice there") from error
        if error.status != 403:
            raise
    else:
        items = filter(None, map(history.stored, found["items"]))
        return bill(history.read_history(items), question), question.namespace
    question = msgspec.structs.replace(question, namespace="" if is_everywhere else cluster.namespace)
    text = await cluster.ask_manager(
        question.namespace, "report", question=msgspec.json.encode(question).decode()
    )
    if text is None:
        raise Refusal(
            f"you may not read gpuhistories, nor a GpuPass in {question.namespace or 'every namespace'}; "
            "give -n a namespace that you may view and that has had a GPU pod"
        )
    return records.decode(Bill, "report", text), question.namespace


def _cells(row: Row) -> list[str]:
    return [
        row.name,
        *(f"{hours:,.3f}" for hours in (row.booked_gpu_hours, row.used_gpu_hours, row.booked_gib_hours)),
        "-" if row.efficiency is None else f"{row.efficiency:.0%}",
        "-" if row.cost is None else f"{row.cost:,.2f}",
    ]


def _draw(figure: "Figure", rows: Sequence[Row]) -> None:
    axes, names = figure.subplots(), [row.name for row in rows]
    axes.barh(names, [row.booked_gpu_hours for row in rows], color="lightgrey", label="booked")
    axes.barh(names, [row.used_gpu_hours for row in rows], height=0.4, label="used")
    axes.invert_yaxis()
    axes.set(xlabel="GPU-hours")
    axes.legend()
