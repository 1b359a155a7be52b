"""One history: a small cluster, storms of faults, and a rest after each. All of it follows from the seed."""

import contextlib
import functools
import math
import random
from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timezone

from gpuslice.core.model import names
from tests.cluster.manifests import render
from tests.simulation.apiserver import EPOCH, ApiServer
from tests.simulation.election import LEASE
from tests.simulation.faults import Faults
from tests.simulation.kubelet import Host
from tests.simulation.rest import come_to_rest
from tests.simulation.room import (
    annotations_of,
    cards_of,
    is_terminating,
    name_of,
    needs_of,
    node_of,
    parts_of,
    uid_of,
)
from tests.simulation.safety import Grants
from tests.simulation.services import (
    Extender,
    Manager,
    SchedulerContainer,
    replaced_surroundings,
    review_by_any,
)
from tests.simulation.teams import Sleepers
from tests.simulation.timeline import Process, Timeline, Violation
from tests.simulation.workload import Workload

_STORMS, _PODS_IN_A_FILLING, _ACTIONS_IN_A_STORM, _ACTIONS_IN_A_CALM = 3, 14, 100, 4


@functools.cache
def _http_timeout():
    (configuration,) = render("scheduler-config.yml.j2", 34)
    return float(configuration["extenders"][0]["httpTimeout"].removesuffix("s"))


@dataclass(frozen=True)
class Settings:
    policy: str = "pack"
    reserve_after: float = 300
    queueing_hints: bool = True
    cycle_seconds: float = 0.005  # that kube-scheduler spends on a pod
    seconds_per_reading: float = 0.0  # of a clock: the work that was done since the last
    seconds_between_actions: float = 0.5
    longest_nap: float = 0.0  # of a process without news

    @property
    def http_timeout(self):
        return _http_timeout()

    @classmethod
    def drawn(cls, random):
        return cls(
            random.choice(("pack", "bestfit", "spread")),
            random.choice((15, 300, 3600)),
            random.random() < 0.5,
            random.choice((0.005, 0.005, 0.05, 0.2)),
            random.choice((0, 0, 0.006)),
            random.choice((0.1, 0.3, 1)),
            random.choice((0.3, 2, 3, 3, 3)),
        )


class World:
    def __init__(self, seed, settings=None, has_queues=False):
        self.has_queues = has_queues
        self.random = random.Random(seed)
        self.settings = settings or Settings.drawn(self.random)
        self.timeline = Timeline(self.settings.longest_nap)
        self.faults = Faults(self.timeline, self.random)
        self.process, self._processes = Process(self.timeline, "cluster"), []
        self.api = ApiServer(self.process, self.random)
        self.names, self.created_at, self.evicted_at = {}, {}, -math.inf
        self.api.observers["pods"].append(self._note_pod)
        self.api.observers["nodes"].append(self._note_node)
        self.grants, self.hosts = Grants(self), {}
        self.api.create("leases", LEASE)
        self.managers, self.extenders, self.schedulers = [], [], []
        self.on_decision = lambda *_: None  # it is told what an extender is about to do, and on which node
        self._rebuilt = None, None
        self.sleepers = Sleepers(self) if has_queues else None

    def start_services(self):
        self.api.webhook = lambda review: review_by_any(self.managers, review)
        self.managers = [Manager(self, f"manager-{replica}") for replica in "ab"]
        self.extenders = [Extender(self, replica) for replica in "ab"]
        self.schedulers = [SchedulerContainer(self, *pair) for pair in zip("ab", self.extenders, strict=True)]

    @contextlib.contextmanager
    def running(self):
        with replaced_surroundings(self):
            try:
                yield self
            finally:
                length = len(self.timeline.history)
                for process in (*self._processes, self.process):
                    process.kill()
                self.timeline.unwind()
                del self.timeline.history[length:]

    def spawn(self, name, on_death=None):
        """No two clocks agree."""
        self._processes.append(Process(self.timeline, name, self.random.uniform(100, 104), on_death))
        return self._processes[-1]

    def add_host(self, node):
        self.hosts[name_of(node)] = Host(self, self.api.create("nodes", node))

    def services(self):
        return [*self.managers, *self.extenders, *self.schedulers, *(h.daemon for h in self.hosts.values())]

    def latency(self):
        return 0.001 + 0.02 * self.random.random()

    def seconds_before_bind(self):
        """A volume that is slow to come puts a silence between filter and bind."""
        return self.faults.delay(25) if self.faults.draw("bind", "kube-scheduler") else 0.001

    def timestamp(self, process):
        return datetime.fromtimestamp(EPOCH + process.time(), timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ")

    def note_eviction(self, *words):
        self.evicted_at = self.timeline.now
        self.timeline.note(*words)

    def rebuilt(self, rebuild):
        versions = [
            item["metadata"]["resourceVersion"] for kind in ("pods", "nodes") for item in self.api.all(kind)
        ]
        if self._rebuilt[0] != versions:
            self._rebuilt = versions, rebuild(self.api)
        return self._rebuilt[1]

    def _note_pod(self, old, new):
        if old is None:
            self.names[uid_of(new)], self.created_at[uid_of(new)] = name_of(new), self.timeline.now
        self.timeline.note(_Change(_describe_pod, old, new))

    def _note_node(self, old, new):
        self.timeline.note(_Change(_describe_node, old, new))


@dataclass
class _Change:
    """Put into words only if the history is read."""

    describe: object
    old: dict | None
    new: dict | None

    def __str__(self):
        before, after = (self.describe(item) if item else ["gone"] for item in (self.old, self.new))
        news = [fact for fact in after if fact and fact not in before]
        return f"api: {name_of(self.new or self.old)}: {', '.join(news) or 'changed'}"


def _describe_pod(pod):
    needs, notes, spec = needs_of(pod), annotations_of(pod), pod["spec"]
    rules = [key for key in ("nodeSelector", "affinity") if key in spec] + [needs.model, needs.exclusion]
    rules += [each["key"] for each in spec.get("tolerations", ()) if each["key"] != names.WHOLE_GPU]
    return [
        f"new in {pod['metadata']['namespace']} with priority {spec['priority']}",
        str(spec["containers"][0].get("resources", {}).get("limits", "")),
        pod["metadata"].get("labels", {}).get("app", ""),
        needs.group and f"one of {needs.group_size}",
        *rules,
        node_of(pod) and f"on {node_of(pod)}",
        *(f"has {p.milligpu} and {p.memory >> 20}Mi of {p.uuid}" for p in parts_of(pod) or ()),
        *(
            f"{key}={notes[key]}"
            for key in (names.IDLE, names.RETRY, names.RESIZE, names.RESIZE_ANSWER)
            if key in notes
        ),
        (nominated := pod["status"].get("nominatedNodeName")) and f"nominated for {nominated}",
        pod["status"]["phase"],
        is_terminating(pod) and "terminating",
    ]


def _describe_node(node):
    cards = (f"{c.uuid} {c.model} {'in' if c.in_service else 'out of'} service" for c in cards_of(node))
    return [
        str(node["spec"]),
        str(node["metadata"]["labels"]),
        f"{node['status']['allocatable']['cpu']} CPUs",
        *cards,
    ]


@dataclass
class Outcome:
    seed: int
    faults: Counter
    violation: Violation | None
    history: list
    has_queues: bool = False

    def lines(self, last=None):
        return [f"{at:9.3f} {' '.join(map(str, words))}" for at, *words in self.history[-(last or 0) :]]

    def report(self, last=60):
        replay = f".venv/bin/python -m tests.simulation --replay {self.seed}" + " --queues" * self.has_queues
        return "\n".join(
            [*self.lines(last), f"seed {self.seed} breaks: {self.violation}", f"replay: {replay}"]
        )


def simulate(seed, has_queues=False):
    world, violation = World(seed, has_queues=has_queues), None
    with world.running():
        try:
            _play(world)
        except Violation as broken:
            violation = broken.with_traceback(None)
    return Outcome(seed, world.faults.counts, violation, world.timeline.history, has_queues)


def _play(world):
    """A few actions after each rest show whether pods are woken when nothing else stirs the queue."""
    timeline, workload = world.timeline, Workload(world)

    def do(name, actions):
        timeline.note("---", name)
        for action in actions:
            action()
            timeline.run_for(world.random.expovariate(1 / world.settings.seconds_between_actions))

    def rest():
        timeline.note("--- a rest")
        come_to_rest(world)

    timeline.note(world.settings)
    world.start_services()
    workload.set_up()
    timeline.run_for(6)
    for _ in range(_STORMS):
        workload.tighten_budget()
        workload.create_growing_pod()
        timeline.run_for(2)
        do("a filling", [workload.create_low_pod] * _PODS_IN_A_FILLING)
        world.faults.striking = True
        do("a storm", [workload.act] * _ACTIONS_IN_A_STORM)
        world.faults.striking = False
        rest()
        do("a calm", [workload.act] * _ACTIONS_IN_A_CALM + [workload.lift_budget])
        rest()
    workload.start_afresh()
    rest()
    do("a group in an empty cluster", [workload.create_group])
    rest()
