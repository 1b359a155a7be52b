"""gpuslice plan --replay, with its timeline judged by a count that shares nothing with it."""

import csv
import json
import random
from collections import Counter

import pytest
import yaml

from gpuslice.core.offline.tables import Row
from tests.cluster.command import PROGRAMS
from tests.lab.shell import run

HEADER = "name,namespace,cpu_milli,memory_mib,num_gpu,gpu_milli,creation_time,deletion_time\n"


@pytest.fixture
def replay(tmp_path):
    def replay(pods, queues, *options, nodes=((8, 64000),), status=0):
        table = "".join(f"node-{number},{cpu},262144,{gpus},T4\n" for number, (gpus, cpu) in enumerate(nodes))
        (tmp_path / "nodes.csv").write_text("sn,cpu_milli,memory_mib,gpu,model\n" + table)
        (tmp_path / "pods.csv").write_text(
            pods
            if isinstance(pods, str)
            else HEADER + "".join(",".join(map(str, pod)) + "\n" for pod in pods)
        )
        manifests = [
            {
                "apiVersion": "gpuslice.io/v1",
                "kind": "GpuQueue",
                "metadata": {"name": name},
                "spec": {"namespaces": [name]} | spec,
            }
            for name, spec in queues.items()
        ]
        (tmp_path / "queues.yaml").write_text(yaml.safe_dump_all(manifests))
        words = [
            "--nodes=nodes.csv",
            "--pods=pods.csv",
            "--timeline=out.csv",
            *["--queues=queues.yaml"] * bool(queues),
        ]
        result = run([PROGRAMS / "gpuslice", "plan", "--replay", *words, *options], cwd=tmp_path, check=False)
        assert result.returncode == status, result.stderr
        return result, [] if status else list(csv.reader((tmp_path / "out.csv").open()))[1:]

    return replay


def test_an_evicted_pod_waits_again_for_the_rest_of_its_time(replay, tmp_path):
    pods = [
        ("=hog", "hog", 1, 1, 2, 1000, 0, 100),
        ("late", "late", 1, 1, 1, 500, 30.5, 50.5),
        ("huge", "late", 1, 1, 4, 1000, 0, 9),
    ]
    result, timeline = replay(
        pods, {"hog": {}, "late": {"guarantee": 1}}, "-ojson", "--plot=out.png", nodes=[(2, 8)]
    )
    assert timeline == [
        ["0", "'=hog", "start", "node-0", "0|1"],
        ["30.5", "'=hog", "evict", "node-0", "0|1"],
        ["30.5", "late", "start", "node-0", "0"],
        ["50.5", "late", "end", "node-0", "0"],
        ["50.5", "'=hog", "start", "node-0", "0|1"],
        ["120", "'=hog", "end", "node-0", "0|1"],
    ]
    summary = json.loads(result.stdout)
    assert (summary["allocated_percent"], summary["allocated_while_waiting_percent"]) == (87.5, 25)
    assert [(q["name"], q["evictions"], q["never_started"]) for q in summary["queues"]] == [
        ("hog", 1, 0),
        ("late", 0, 1),
    ]
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("seed", range(3))
def test_no_promise_is_broken_and_nothing_that_could_start_waits(replay, seed):
    chance, nodes = random.Random(seed), [(4, 16000), (2, 8000), (8, 32000)]
    queues = {"a": {"guarantee": 6}, "b": {"guarantee": 4, "limit": 6}, "c": {"guarantee": 2.5, "weight": 3}}
    pods = {}
    for number in range(200):
        gpus, created = chance.choice((0, 1, 1, 1, 1, 2, 4)), chance.randrange(2000)
        milligpu = chance.choice((200, 500, 1000)) if gpus == 1 else 1000 * bool(gpus)
        team, cpu = chance.choice("aaabbcd"), chance.choice((500, 2000, 6000))
        pods[f"p{number}"] = (
            f"p{number}",
            team,
            cpu,
            1,
            gpus,
            milligpu,
            created,
            created + chance.randrange(400),
        )
    _, timeline = replay(pods.values(), queues, nodes=nodes)
    running, ran, ended = {}, Counter(), set()

    def used(team):
        return sum(pods[name][4] * pods[name][5] for name in running if pods[name][1] == team) / 1000

    def fits(name, node, without=()):
        there = [
            (pods[other], gpus)
            for other, (its, gpus, _) in running.items()
            if its == node and other not in without
        ]
        free = [
            1000 - sum(pod[5] for pod, gpus in there if str(gpu) in gpus) for gpu in range(nodes[node][0])
        ]
        _, _, cpu, _, gpus, milligpu, *_ = pods[name]
        assert min(free) >= 0
        return (
            sum(pod[2] for pod, _ in there) + cpu <= nodes[node][1]
            and sum(f >= milligpu for f in free) >= gpus
        )

    def spares(victim):
        _, team, _, _, gpus, milligpu, *_ = pods[victim]
        return team in queues and gpus and used(team) - gpus * milligpu / 1000 >= queues[team]["guarantee"]

    for (at, name, event, node, gpus), following in zip(timeline, [*timeline[1:], [None]], strict=True):
        if event == "start":
            assert fits(name, int(node[-1]))
            running[name] = int(node[-1]), gpus.split("|"), float(at)
            assert used("b") <= 6
        else:
            assert event == "end" or spares(name)
            assert event == "end" or following[2] != "end"
            ran[name] += float(at) - running.pop(name)[2]
            ended.update([name] * (event == "end"))
        for other, (_, team, _, _, count, milligpu, created, _) in pods.items() if following[0] != at else ():
            then, queue = used(team) + count * milligpu / 1000, queues.get(team, {})
            if (
                created <= float(at)
                and other not in running
                and other not in ended
                and then <= queue.get("limit", 99)
            ):
                assert not any(fits(other, node) for node in range(len(nodes))), (at, other)
                for victim, (node, *_) in (
                    running.items() if count and then <= queue.get("guarantee", 0) else ()
                ):
                    assert not (spares(victim) and fits(other, node, [victim])), (at, other, victim)
    assert ran == Counter({name: pod[7] - pod[6] for name, pod in pods.items()})
    assert sum(event == "evict" for _, _, event, *_ in timeline) > 5


@pytest.mark.parametrize(
    ("pods", "queues", "words"),
    [
        ("name,cpu_milli,memory_mib,num_gpu,gpu_milli\np,1,1,1,1\n", {}, "names creation_time nowhere"),
        (HEADER + "p,a,1,1,1,1,9,8\n", {}, "line 2: deletion_time is before creation_time"),
        (HEADER + "p,a,1,1,1,1,2030-01-01,8\n", {}, 'line 2: creation_time is "2030-01-01"'),
        (HEADER + "p,a,1,1,1,1,0,8\n", {"a": {"gaurantee": 1}}, 'GpuQueue "a": its spec has "gaurantee"'),
        (
            HEADER + "p,a,1,1,1,1,0,8\n",
            {"a": {"guarantee": 2, "limit": 1}},
            "lower the guarantee or raise the limit",
        ),
        (HEADER + "p,a,1,1,1,1,0,8\n", {"a": {"idleAfter": 2}}, "write a time with its unit"),
    ],
)
def test_bad_input_is_named(replay, pods, queues, words):
    assert words in replay(pods, queues, status=2)[0].stderr


def test_guarantees_that_cannot_be_met_and_pods_in_no_queue_are_remarked_on(replay):
    result, _ = replay([("p", "stray", 1, 1, 1, 1, 0, "")], {"a": {"guarantee": 9}})
    assert "no queue takes the pods of stray" in result.stderr
    assert "lower them by 1, or add GPUs" in result.stderr


@pytest.mark.parametrize(
    ("text", "decimal_mark", "seconds"),
    [
        ("17,200.25", ".", 17200.25),
        ("17.200,25", ",", 17200.25),
        ("17 200,00", ".", 17200),
        ("5E-01", ".", 0.5),
        ("1.800", ".", 1.8),
        ("1.800", ",", 1800),
        ("1,800", ".", 1800),
    ],
)
def test_times_are_read_as_spreadsheets_write_them(text, decimal_mark, seconds):
    assert Row(1, {"time": text}, decimal_mark).figure("time", 10**6) == seconds
