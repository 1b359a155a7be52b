"""GpuQueues and idle pods in a history, and what the queues allow. It shares no arithmetic with them."""

from gpuslice.core.model import names, records
from gpuslice.core.model.pods import gpu_pod
from gpuslice.core.node.idleness import Quiet, word_for
from tests.simulation.apiserver import EPOCH
from tests.simulation.room import (
    annotations_of,
    is_terminating,
    name_of,
    needs_of,
    node_of,
    parts_of,
    priority_of,
    uid_of,
)

GUARANTEE = "no queue is taken below its guarantee"
LIMIT = "no queue passes its limit"
AWAKE = "a pod that woke is spared"
CLAIMS = "a queue gets its guarantee"

NAMESPACES = ("default", "team", "third")
_IDLE_SECONDS = 20
_SLACK = 1e-4


def create_queues(world):
    """A queue has its namespace's name. The third namespace may have none."""
    random = world.random
    for name in NAMESPACES[: random.choice((2, 3))]:
        spec = {
            "namespaces": [name],
            "guarantee": random.choice((0, 1, 1, 1.5, 2, 3)),
            "weight": random.choice((0, 1, 5)),
        }
        spec |= {"limit": spec["guarantee"] + random.choice((0.5, 2))} if random.random() < 0.3 else {}
        spec |= {"idleAfter": f"{_IDLE_SECONDS}s"} if random.random() < 0.5 else {}
        world.api.create("gpuqueues", {"metadata": {"name": name}, "spec": spec})
        world.timeline.note("the queue", name, spec)


class Sleepers:
    """Pods fall idle and wake. Their nodes say so by the node daemon's own rule, unless they are down."""

    def __init__(self, world):
        self._world = world
        self.idle_since, self.woke_at, self.asked_at = {}, {}, {}
        world.api.observers["pods"].append(self._observe)

    def toggle(self):
        world = self._world
        if running := [
            pod for pod in world.api.all("pods") if parts_of(pod) and pod["status"]["phase"] == "Running"
        ]:
            reported = [pod for pod in running if names.IDLE in annotations_of(pod)]
            pod = world.random.choice(reported if reported and world.random.random() < 0.4 else running)
            if self.idle_since.pop(uid_of(pod), None):
                self.woke_at[uid_of(pod)] = world.timeline.now
            else:
                self.idle_since[uid_of(pod)] = self._clock() - world.random.choice((0, _IDLE_SECONDS))
                self.woke_at.pop(uid_of(pod), None)
            world.timeline.note(name_of(pod), "falls idle" if uid_of(pod) in self.idle_since else "wakes")
            for delay in (world.faults.delay(10) if world.faults.striking else 0.2, _IDLE_SECONDS + 1):
                world.process.after(delay, self._report, pod)

    def _observe(self, old, new):
        keys = names.IDLE_CHECK, names.REPORT_IDLE_AFTER
        if old and new and any(annotations_of(old).get(key) != annotations_of(new).get(key) for key in keys):
            if names.IDLE_CHECK in annotations_of(new):
                self.asked_at[uid_of(new)] = self._world.timeline.now
            self._world.process.after(0.3, self._report, new)

    def _report(self, manifest):
        world = self._world
        if not (manifest := world.api.current("pods", manifest)) or not (
            host := world.hosts.get(node_of(manifest))
        ):
            return
        if not host.daemon.process.alive:
            world.process.after(2, self._report, manifest)
            return
        pod, since, now = gpu_pod(manifest), self.idle_since.get(uid_of(manifest)), self._clock()
        word = word_for(pod, [since and Quiet(since, now, None)] * len(parts_of(manifest) or ()), now, now)
        world.api.edit(
            "pods", manifest, {"metadata": {"annotations": {names.IDLE: word and records.encode(word)}}}
        )

    def _clock(self):
        return EPOCH + self._world.process.time()


class Standings:
    """Of some pods on some cards."""

    def __init__(self, queues, pods, cards):
        self._specs = {name_of(queue): queue["spec"] for queue in queues}
        self._pods, self._sizes = list(pods), {card.uuid: card.memory for card in cards}

    def spec_of(self, pod):
        return self._specs.get(pod["metadata"]["namespace"])

    def used(self, pod, without=(), parts=()):
        """By the pod's queue, with the pod itself on `parts`. Each namespace has its own exclusion tag."""
        own = [p for p in self._pods if p["metadata"]["namespace"] == pod["metadata"]["namespace"]]
        held = [(p, parts_of(p) or ()) for p in own if uid_of(p) not in without] + [(pod, parts)]
        parts = [(needs_of(p).exclusion, part) for p, its in held for part in its if part.uuid in self._sizes]
        plain = (
            max(part.milligpu / 1000, part.memory / self._sizes[part.uuid]) for tag, part in parts if not tag
        )
        return sum(plain) + len({part.uuid for tag, part in parts if tag})

    def is_within(self, field, pod, parts, without=()):
        most = (self.spec_of(pod) or {}).get(field)
        return (
            field == "limit"
            if most is None
            else self.used(pod, {uid_of(pod), *without}, parts) <= most + _SLACK
        )

    def can_spare(self, pod, victims):
        """Whether the pod's queue keeps its guarantee without them."""
        spec = self.spec_of(pod)
        return spec is None or self.used(pod, victims) >= spec["guarantee"] - _SLACK

    def is_idle(self, pod):
        return "idleAfter" in (self.spec_of(pod) or {}) and names.IDLE in annotations_of(pod)

    def objection(self, preemptor, parts, victims, all_victims):
        """Why the preemptor has no right to these, a pod or a whole group."""
        (victim, *_), name = victims, name_of(preemptor)
        if all(self.is_idle(each) or is_terminating(each) or not node_of(each) for each in victims):
            return f"{name} replaces an idle pod" * (names.REPLACES_IDLE in annotations_of(preemptor))
        own, theirs = self.spec_of(preemptor), self.spec_of(victim)
        if parts_of(victim) and own is not theirs and not self.can_spare(victim, all_victims):
            return GUARANTEE
        if own is None or theirs is None or own is theirs or not parts_of(victim):
            return f"{name} does not outrank it" * (priority_of(victim) >= priority_of(preemptor))
        return f"{name} is not within its guarantee" * (
            not self.is_within("guarantee", preemptor, parts, all_victims)
        )
