"""A model of kube-scheduler with one extender: filters, scores, binds, and preemption of its own."""

import contextlib
from collections import defaultdict

from gpuslice.core.model import names
from gpuslice.kube.api import ApiError, pod_path
from tests.simulation.apiserver import SCHEDULER_USER, covers
from tests.simulation.election import Elector
from tests.simulation.network import Client, inform
from tests.simulation.room import (
    copies_that_the_host_takes,
    has_ended,
    is_terminating,
    may_preempt,
    name_of,
    needs_of,
    node_of,
    priority_of,
    suits,
    uid_of,
)
from tests.simulation.scheduling_queue import SchedulingQueue

# Pods with one value of this label come to their binds in turn, so four take as long as thousands.
SLOW_BINDS = "slow-binds"

_SLOW_BIND_SECONDS = 8
_PREEMPTED = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}


class CycleError(Exception):
    """The extender gave no answer, an error, or an answer that kube-scheduler cannot use."""


class KubeScheduler:
    def __init__(self, world, process, identity, ask):
        """`ask(verb, arguments)` calls the extender."""
        self._world, self.process, self._ask = world, process, ask
        self._client = Client(world, process, SCHEDULER_USER)
        self.elector = Elector(world, process, self._client, identity)
        self.queue = None  # until it leads
        self._nodes, self._budgets = {}, {}
        self._assigned = {}  # by UID, the pod and its node; also while its bind is under way
        self._nominated = {}  # by UID, a node
        self._last_slow_bind = defaultdict(float)

    async def run(self):
        await self.elector.acquire()
        self._world.timeline.note(self.process.name, "leads")
        self.process.start(self.elector.keep())
        self.queue = SchedulingQueue(self.process, self._world.settings.queueing_hints)
        inform(self._world, self.process, "nodes", self._observe_node)
        inform(self._world, self.process, "poddisruptionbudgets", self._observe_budget)
        inform(self._world, self.process, "pods", self._observe_pod)
        while True:
            entry = await self.queue.pop()
            await self.process.sleep(self._world.settings.cycle_seconds)
            try:
                await self._schedule(entry)
            except CycleError:
                self._nominate(entry.pod, "")
                self.queue.retry_after_error(entry)

    def nominees(self, node, pod):
        """The pods for which it keeps CPU on the node that this pod may not take."""
        others = (self.queue.entries[uid].pod for uid, kept in self._nominated.items() if kept == node)
        return [o for o in others if priority_of(o) >= priority_of(pod) and uid_of(o) != uid_of(pod)]

    def _observe_node(self, node, exists):
        if exists:
            self._nodes[name_of(node)] = node
            self.queue.announce("room")
        else:
            del self._nodes[name_of(node)]

    def _observe_budget(self, budget, _):
        self._budgets[uid_of(budget)] = budget

    def _observe_pod(self, pod, exists):
        uid, exists = uid_of(pod), exists and not has_ended(pod)
        if node_of(pod) or not exists:
            self.queue.remove(uid)
            self._nominated.pop(uid, None)
        if not exists:
            if self._assigned.pop(uid, None):
                self.queue.announce("pod gone")
        elif node_of(pod):
            self._assigned[uid] = pod, node_of(pod)
            self.queue.announce("other")
        elif pod["spec"]["schedulerName"] == names.SCHEDULER and uid not in self._assigned:
            if uid not in self.queue.entries and (node := pod["status"].get("nominatedNodeName")):
                self._nominated[uid] = node
            self.queue.put(pod)

    async def _schedule(self, entry):
        pod, uid, occupants = entry.pod, uid_of(entry.pod), defaultdict(list)
        if uid not in self.queue.entries:
            return
        for other, node in self._assigned.values():
            occupants[node].append(other)
        suitable = {name: node for name, node in self._nodes.items() if suits(pod, node)}
        roomy = [name for name, node in suitable.items() if self._has_room(pod, node, occupants[name])]
        self._world.random.shuffle(roomy)
        feasible = []
        if (nominated := self._nominated.get(uid)) in roomy:  # that node is offered alone first
            with contextlib.suppress(CycleError):
                feasible = await self._filter(entry, [nominated])
        if feasible := feasible or await self._filter(entry, roomy):
            node = feasible[0] if len(feasible) == 1 else await self._best(pod, feasible)
            self._nominated.pop(uid, None)
            self._assigned.setdefault(uid, (pod, node))
            self.process.start(self._bind(entry, node))
            return
        short = {name: node for name, node in suitable.items() if name not in roomy}
        with contextlib.suppress(CycleError):
            await self._preempt(entry, short, occupants)
        self.queue.set_aside(entry)
        if self._world.has_queues:  # nothing else reads why a pod waits
            condition = {
                "type": "PodScheduled",
                "status": "False",
                "message": "Insufficient cpu" * bool(short),
            }
            self._world.api.edit("pods", pod, {"status": {"conditions": [condition]}})

    def _has_room(self, pod, node, occupants):
        return copies_that_the_host_takes(needs_of(pod), node, occupants + self.nominees(name_of(node), pod))

    async def _filter(self, entry, nodes):
        if not nodes or not needs_of(entry.pod).managed:
            return nodes
        passed = (await self._ask("filter", {"Pod": entry.pod, "NodeNames": nodes})).get("NodeNames") or []
        if not set(passed) <= set(nodes):
            raise CycleError
        entry.refused_by_extender = len(passed) < len(nodes)
        return passed

    async def _best(self, pod, nodes):
        """A pod's preference is for any of the nodes, and outweighs the extender's scores."""
        scores = {}
        with contextlib.suppress(CycleError):
            if needs_of(pod).managed:
                answer = await self._ask("prioritize", {"Pod": pod, "NodeNames": nodes})
                scores = {each["Host"]: each["Score"] for each in answer}
        if "affinity" in pod["spec"]:
            return self._world.random.choice(nodes)
        return max(nodes, key=lambda node: scores.get(node, 0))

    async def _bind(self, entry, node):
        pod, uid, (namespace, name) = entry.pod, uid_of(entry.pod), _address(entry.pod)
        try:
            if needs_of(pod).managed:
                await self.process.sleep(self._world.seconds_before_bind() + self._wait_for_turn(pod))
                await self._ask(
                    "bind", {"PodNamespace": namespace, "PodName": name, "PodUID": uid, "Node": node}
                )
            else:
                binding = {"metadata": {"uid": uid}, "target": {"name": node}}
                await self._client.create(pod_path(namespace, name) + "/binding", binding)
        except (CycleError, ApiError):
            if uid in self._assigned and not node_of(self._assigned[uid][0]):
                del self._assigned[uid]
                self.queue.announce("pod gone")
            self.queue.retry_after_error(entry)

    def _wait_for_turn(self, pod):
        if (key := pod["metadata"].get("labels", {}).get(SLOW_BINDS)) is None:
            return 0
        now = self.process.time()
        self._last_slow_bind[key] = max(self._last_slow_bind[key], now) + _SLOW_BIND_SECONDS
        return self._last_slow_bind[key] - now

    async def _preempt(self, entry, short, occupants):
        """Only where its own filters refused: the extender's refusals are final."""
        pod = entry.pod
        nominated = self._nominated.get(uid_of(pod))
        lower = {name: [o for o in occupants[name] if priority_of(o) < priority_of(pod)] for name in short}
        if not may_preempt(pod) or any(map(is_terminating, lower.get(nominated, ()))):
            return
        chosen = {
            name: self._victims(pod, node, occupants[name], lower[name]) for name, node in short.items()
        }
        proposals = {name: proposal for name, proposal in chosen.items() if proposal}
        if not proposals:
            self._nominate(pod, "")
            return
        if needs_of(pod).managed:
            answer = await self._ask("preempt", {"Pod": pod, "NodeNameToMetaVictims": proposals})
            proposals = answer.get("NodeNameToMetaVictims") or {}
        victims = {name: _among(occupants[name], proposal) for name, proposal in proposals.items()}
        if victims:
            node = min(victims, key=lambda name: (max(map(priority_of, victims[name])), len(victims[name])))
            self._nominate(pod, node)
            for uid, kept in list(self._nominated.items()):
                if kept == node and priority_of(other := self.queue.entries[uid].pod) < priority_of(pod):
                    self._nominate(other, "")
            # A real 1.34 did not try such a pod again for a new node, until its victim had gone.
            entry.gated = self._world.settings.queueing_hints and self._world.random.random() < 0.5
            await self._delete(victims[node], pod)

    def _victims(self, pod, node, occupants, lower):
        """All lower pods go, and then as many as can be are spared: first those that a budget protects."""
        staying = [other for other in occupants if priority_of(other) >= priority_of(pod)]
        if not lower or not self._has_room(pod, node, staying):
            return None
        allowed = {uid: budget["status"]["disruptionsAllowed"] for uid, budget in self._budgets.items()}
        protected, victims = set(), []
        for other in (lower := sorted(lower, key=priority_of, reverse=True)):
            for uid, budget in self._budgets.items():
                allowed[uid] -= covers(budget, other)
                if covers(budget, other) and allowed[uid] < 0:
                    protected.add(uid_of(other))
        for other in sorted(lower, key=lambda each: uid_of(each) not in protected):
            (staying if self._has_room(pod, node, [*staying, other]) else victims).append(other)
        uids = list(map(uid_of, victims))
        proposal = {
            "Pods": [{"UID": uid} for uid in uids],
            "NumPDBViolations": len(protected.intersection(uids)),
        }
        return proposal if uids else None

    async def _delete(self, victims, preemptor):
        for victim in victims:
            if not is_terminating(victim):
                self._world.note_eviction(
                    self.process.name, "deletes", name_of(victim), "for", name_of(preemptor)
                )
            try:
                path = pod_path(*_address(victim))
                await self._client.patch(path + "/status", {"status": {"conditions": [_PREEMPTED]}})
                await self._client.delete(path, uid_of(victim))
            except ApiError as error:
                if error.status != 404:
                    self.queue.announce("pod gone")  # it activates the preemptor
                    return

    def _nominate(self, pod, node):
        uid = uid_of(pod)
        if uid in self.queue.entries and self._nominated.get(uid, "") != node:
            self._nominated[uid] = node
            if not node:
                del self._nominated[uid]
            self._world.api.edit("pods", pod, {"status": {"nominatedNodeName": node or None}})


def _address(pod):
    return pod["metadata"]["namespace"], name_of(pod)


def _among(occupants, proposal):
    """An answer without victims, or with one that is not on the node, fails the whole preemption."""
    by_uid, uids = (
        {uid_of(pod): pod for pod in occupants},
        [each["UID"] for each in proposal.get("Pods") or ()],
    )
    if not uids or not by_uid.keys() >= set(uids):
        raise CycleError
    return [by_uid[uid] for uid in uids]
