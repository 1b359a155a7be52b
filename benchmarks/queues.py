"""GpuQueues against fixed quotas, on the openb trace's pods: one team floods, and two arrive later.

The files are in cluster-trace-gpu-v2023/csv of github.com/alibaba/clusterdata.
"""

import argparse
import csv
import io
import os
import random
import time
from pathlib import Path

from benchmarks._report import heading, row
from gpuslice.core.model.durations import HOUR, format_duration
from gpuslice.core.model.quantity import FULL
from gpuslice.core.offline.plan import capacity
from gpuslice.core.offline.plan_input import read_nodes
from gpuslice.core.offline.replay import Replay
from gpuslice.core.offline.replay_input import read_trace
from gpuslice.core.offline.replay_summary import summarize_replay
from gpuslice.core.teams.queues import parse_queue

# Each team's first and last arrival in hours, and the part of the cluster that its pods would fill together.
TEAMS = {"flood": (0, 0, 4.0), "second": (1, 3, 0.8), "third": (2, 4, 0.8)}
MEAN_HOURS = 1


def trace(shapes: list[dict[str, str]], gpus: int, seed: int) -> bytes:
    """The trace's own times leave the cluster nearly empty, so only its shapes are taken."""
    chance, text = random.Random(seed), io.StringIO()
    writer = csv.DictWriter(text, [*shapes[0], "namespace"])
    writer.writeheader()
    for team, (first, last, part) in TEAMS.items():
        asked, number = 0.0, 0
        while asked < part * gpus * FULL:
            shape, created = chance.choice(shapes), round(chance.uniform(first, last) * HOUR)
            deleted = created + round(chance.uniform(0.5, 1.5) * MEAN_HOURS * HOUR)
            writer.writerow(
                shape
                | {
                    "name": f"{team}-{number}",
                    "namespace": team,
                    "creation_time": created,
                    "deletion_time": deleted,
                }
            )
            asked, number = asked + int(shape["num_gpu"]) * int(shape["gpu_milli"]), number + 1
    return text.getvalue().encode()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--traces", type=Path, default=os.environ.get("OPENB"), help="their directory; default: $OPENB"
    )
    parser.add_argument("--every", type=int, default=4, metavar="N", help="take every Nth node")
    parser.add_argument("--seed", type=int, default=42)
    options = parser.parse_args()
    if options.traces is None:
        print("Queues were not measured: set OPENB to the directory of the openb traces.")
        return
    nodes = read_nodes((options.traces / "openb_node_list_gpu_node.csv").read_bytes())[:: options.every]
    with (options.traces / "openb_pod_list_default.csv").open() as file:
        shapes = [shape for shape in csv.DictReader(file) if shape["num_gpu"] != "0"]
    gpus = capacity(nodes) // FULL
    pods = read_trace(trace(shapes, gpus, options.seed))
    print(f"{len(nodes)} nodes, {gpus} GPUs, {len(pods)} pods")
    heading(
        "Policy",
        "Allocated while pods wait",
        "Until the last pod ends",
        "Evictions",
        *(f"95th-percentile wait, {team}" for team in TEAMS),
        "Replayed in",
    )
    third = gpus // 3
    policies = {
        "A guarantee of a third each": {"guarantee": third},
        "A fixed quota of a third each": {"guarantee": third, "limit": third},
        "No queues": None,
    }
    for name, spec in policies.items():
        manifests = (
            {"metadata": {"name": team}, "spec": {"namespaces": [team], **spec}} for team in TEAMS if spec
        )
        began = time.process_time()
        happenings = list(Replay(nodes, map(parse_queue, manifests), [], "pack", False).run(pods))
        seconds = time.process_time() - began
        summary = summarize_replay([each._replace(queue=each.pod.namespace) for each in happenings], gpus)
        waits = (format_duration(each.p95_wait_seconds or 0) for each in summary.queues)
        row(
            name,
            f"{summary.allocated_while_waiting_percent} %",
            format_duration(summary.seconds),
            summary.evictions,
            *waits,
            f"{seconds:.0f} s",
        )


if __name__ == "__main__":
    main()
