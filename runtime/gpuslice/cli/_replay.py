"""gpuslice plan --replay: run a trace through time under some GpuQueues, and report."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from gpuslice.cli import _files
from gpuslice.cli.output import note, table
from gpuslice.cli.plan import Choices, with_progress
from gpuslice.core.model.durations import HOUR, format_duration
from gpuslice.core.model.errors import Refusal
from gpuslice.core.model.quantity import FULL
from gpuslice.core.offline.plan import capacity
from gpuslice.core.offline.plan_input import LARGEST_INPUT, read_nodes
from gpuslice.core.offline.replay import Happening, Replay
from gpuslice.core.offline.replay_input import read_queues, read_trace, remarks
from gpuslice.core.offline.replay_summary import ReplaySummary, moments, summarize_replay
from gpuslice.core.teams.charge import GPU

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NO_QUEUE = "(none)"


def replay(
    nodes_file: str, pods_file: str, queues_file: str | None, timeline: Path | None, choices: Choices
) -> None:
    if choices.inflate is not None or choices.seed is not None or choices.placements:
        raise Refusal("--inflate, --seed and --placements are not for --replay; --timeline lists each start")
    _files.check_paths([nodes_file, pods_file, *filter(None, [queues_file])], [timeline], choices.plot)
    nodes, pods = (
        _files.read(nodes_file, read_nodes, LARGEST_INPUT),
        _files.read(pods_file, read_trace, LARGEST_INPUT),
    )
    queues, labels = _files.read(queues_file, read_queues, LARGEST_INPUT) if queues_file else ([], [])
    for remark in remarks(nodes, pods, queues, labels):
        note(f"gpuslice: {remark}")
    happenings: list[Happening] = []

    def ends() -> Iterator[Happening]:
        for each in Replay(nodes, queues, labels, choices.policy, choices.spread_cpu_pods).run(pods):
            happenings.append(each)
            yield from [each] * (each.event == "end")

    for _ in with_progress(ends(), len(pods)):
        pass
    gpus = capacity(nodes) // FULL
    summary = summarize_replay(happenings, gpus)
    if choices.as_json:
        document = {"policy": choices.policy, "nodes": len(nodes), "gpus": gpus} | msgspec.to_builtins(
            summary
        )
        print(json.dumps(document, indent=2))
    else:
        print(*_lines(summary, len(nodes), gpus), sep="\n")
    if timeline:
        rows = (
            (
                f"{each.time:.6f}".rstrip("0").rstrip("."),
                each.pod.name,
                each.event,
                each.node,
                "|".join(map(str, each.gpus)),
            )
            for each in happenings
            if each.event != "arrive"
        )
        _files.write(timeline, _files.as_csv([("time", "pod", "event", "node", "gpus"), *rows]).encode())
    if choices.plot:
        _files.write_plot(choices.plot, lambda figure: _draw(figure, happenings, gpus), 6)


def _lines(summary: ReplaySummary, nodes: int, gpus: int) -> Iterator[str]:
    yield f"Cluster     {nodes:,} nodes, {gpus:,} GPUs, for {format_duration(summary.seconds)}"
    yield (
        f"Pods        {summary.pods - summary.never_started:,} of "
        f"{summary.pods:,} started, {summary.evictions:,} evictions"
    )
    waited = summary.allocated_while_waiting_percent
    yield f"Allocated   {summary.allocated_percent:.2f} %" + (
        ", and no pod waited" if waited is None else f", and {waited:.2f} % while pods waited"
    )
    yield ""
    rows = (
        [
            *(each.name or _NO_QUEUE, each.pods, each.never_started, each.evictions),
            *(
                "-" if seconds is None else format_duration(seconds)
                for seconds in (each.median_wait_seconds, each.p95_wait_seconds, each.longest_wait_seconds)
            ),
            *(f"{each.gpu_hours:,.1f}", f"{each.allocated_percent:.1f}%"),
        ]
        for each in summary.queues
    )
    header = [
        "QUEUE",
        "PODS",
        "UNSTARTED",
        "EVICTIONS",
        "MEDIAN WAIT",
        "P95",
        "LONGEST",
        "GPU-HOURS",
        "ALLOCATED",
    ]
    yield table([header, *rows])


def _draw(figure: "Figure", happenings: Sequence[Happening], gpus: int) -> None:
    course, names = moments(happenings), sorted({each.queue for each in happenings})
    hours = [(moment.time - course[0].time) / HOUR for moment in course]
    above, below = figure.subplots(2, sharex=True)
    layers = ([moment.charges[name] / GPU for moment in course] for name in names)
    above.stackplot(hours, *layers, labels=[name or _NO_QUEUE for name in names], step="post")
    above.axhline(gpus, linestyle="--", color="grey")
    above.set(ylabel="GPUs allocated")
    above.legend()
    for name in names:
        below.step(hours, [moment.waiting[name] for moment in course], where="post")
    below.set(xlabel="hours", ylabel="pods waiting")
