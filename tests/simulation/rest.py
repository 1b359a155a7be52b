"""What must come true once the faults stop. Each complaint may stand for a while, and none for ever."""

from typing import NamedTuple

from gpuslice.core.model import names
from gpuslice.core.model.nodes import gpu_node
from gpuslice.core.model.resize_request import open_wish
from gpuslice.scheduler.books import Books, pod_record
from tests.simulation import safety
from tests.simulation.apiserver import covers
from tests.simulation.decisions import exceeds_quota, reservations
from tests.simulation.room import (
    annotations_of,
    cards_of,
    copies_that_fit,
    copies_that_the_host_takes,
    has_ended,
    is_terminating,
    may_preempt,
    name_of,
    needs_of,
    node_of,
    parts_of,
    priority_of,
    suits,
    tenant_of,
    uid_of,
)
from tests.simulation.scheduling_queue import FLUSH_SECONDS, LONGEST_BACKOFF_SECONDS, RETRY_SECONDS
from tests.simulation.teams import CLAIMS, Standings
from tests.simulation.timeline import Violation

PLACED = "whatever fits is placed"
PREEMPTS = "whoever may preempt does"
CEASE = "evictions cease"
REBUILT = "rebuilt state equals the live one"
FOLLOWS = "nodes and SharePods follow"

_LOOK_SECONDS = 5
_QUIET_SECONDS = 15
_PROMPT_SECONDS = 90  # a grace period, a reservation's expiry and a back-off, with time to spare
_EVENTUAL_SECONDS = RETRY_SECONDS + FLUSH_SECONDS + _PROMPT_SECONDS
_LONGEST_SECONDS = 3 * _EVENTUAL_SECONDS


class Complaint(NamedTuple):
    invariant: str
    text: str
    patience: float = _PROMPT_SECONDS


def come_to_rest(world):
    timeline, since = world.timeline, {}
    timeline.run_for(max(world.faults.felt_until - timeline.now, 0))
    began = troubled_at = timeline.now
    while timeline.now - max(troubled_at, world.evicted_at) < _QUIET_SECONDS:
        timeline.run_for(_LOOK_SECONDS)
        since = {complaint: since.get(complaint, timeline.now) for complaint in _complaints(world)}
        for complaint, first in since.items():
            troubled_at = timeline.now
            if timeline.now - first > complaint.patience:
                raise Violation(complaint.invariant, f"for {complaint.patience} s, {complaint.text}")
        if timeline.now - began > _LONGEST_SECONDS:
            if timeline.now - world.evicted_at < _EVENTUAL_SECONDS:
                raise Violation(CEASE, f"pods are still evicted {_LONGEST_SECONDS} s after the last fault")
            for invariant, text, _ in since:
                raise Violation(invariant, f"again and again, {text}")


def _complaints(world):
    leaders = [each for each in world.schedulers if each.process.alive and each.model and each.model.queue]
    if len(leaders) != 1 or not all(each.handler for each in world.extenders):
        yield Complaint(PLACED, "there is no one leader")
        return
    (leader,) = leaders
    cluster = _Cluster(world, leader)
    yield from cluster.unplaced_pods()
    yield from cluster.needless_reservations()
    yield from _differences(world)
    yield from _lagging_nodes(world)


class _Cluster:
    """As the API server has it."""

    def __init__(self, world, leader):
        self._world, self._kube_scheduler, self._books = world, leader.model, leader.extender.books
        self._pods = [pod for pod in world.api.all("pods") if not has_ended(pod)]
        self._pending = {uid_of(pod): pod for pod in self._pods if not node_of(pod)}
        self._held = reservations(self._books)
        cards = (card for node in world.api.all("nodes") for card in cards_of(node))
        self._standings = Standings(world.api.all("gpuqueues"), self._pods, cards)
        self._kept = {uid: room for uid, (hold, _, room) in self._held.items() if self._starves(uid, hold)}

    def _starves(self, uid, hold):
        pod, world = self._pending.get(uid), self._world
        if pod is None or hold.stage.name != "NOMINATED" or not (needs_of(pod).whole or needs_of(pod).group):
            return False
        kin = [pod, *self._members(pod)]
        return any(
            world.timeline.now - world.created_at[uid_of(p)] >= world.settings.reserve_after for p in kin
        )

    def needless_reservations(self):
        for uid, (hold, node, _) in self._held.items():
            if uid not in self._kept:
                yield Complaint(REBUILT, f"room on {node} is kept for {hold.pod.name}")
        for uid, waiting in self._books.waiting.items():
            if uid not in self._pending:
                yield Complaint(REBUILT, f"{waiting.pod.name} is thought to wait")

    def unplaced_pods(self):
        for pod in self._pods:
            if not node_of(pod) and pod["spec"]["schedulerName"] == names.SCHEDULER:
                yield from self._judge_pending(pod)
            elif node_of(pod) and needs_of(pod).gpus and parts_of(pod) == () and not is_terminating(pod):
                node = self._world.api.find("nodes", "", node_of(pod))
                if (
                    node
                    and self._gpu_room(pod, node, self._on(node))
                    and not self._exceeds_quota(pod, 1)
                    and self._is_within("limit", pod)
                ):
                    yield Complaint(PLACED, f"{name_of(pod)} fits on {node_of(pod)}, to which it is bound")

    def _judge_pending(self, pod):
        needs, members = needs_of(pod), self._members(pod)
        started = sum(parts_of(p) not in ((), None) and not is_terminating(p) for p in members)
        lacking = max(needs.group_size - started, 1)
        waiting = [p for p in members if not node_of(p)] or [pod]
        if (
            lacking > len(waiting)
            or self._exceeds_quota(pod, lacking)
            or not self._is_within("limit", pod, lacking)
        ):
            return
        nodes = [node for node in self._world.api.all("nodes") if suits(pod, node)]
        patience = max(map(self._patience, waiting))
        if sum(self._room(pod, node, self._on(node)) for node in nodes) >= lacking:
            yield Complaint(PLACED, f"{name_of(pod)} fits", patience)
            return
        rooms = (self._room(pod, node, self._safe_from(pod, node)) for node in nodes)
        if may_preempt(pod) and sum(rooms) >= lacking:
            yield Complaint(PREEMPTS, f"{name_of(pod)} would fit in place of lower pods", patience)
        if lacking == 1 and may_preempt(pod) and self._may_claim(pod):
            for node in nodes:
                for other in filter(self._is_a_borrower, self._on(node)):
                    staying = [each for each in self._on(node) if each is not other]
                    if other["metadata"]["namespace"] != pod["metadata"]["namespace"] and self._room(
                        pod, node, staying
                    ):
                        yield Complaint(
                            CLAIMS, f"{name_of(pod)} would fit in place of {name_of(other)}", patience
                        )

    def _may_claim(self, pod):
        return (
            needs_of(pod).gpus
            and names.REPLACES_IDLE not in annotations_of(pod)
            and self._is_within("guarantee", pod)
        )

    def _is_a_borrower(self, pod):
        is_queued = self._standings.spec_of(pod) is not None and parts_of(pod)
        return (
            is_queued
            and not self._is_protected(pod)
            and self._standings.can_spare(
                pod, {uid_of(p) for p in self._pods if p is pod or is_terminating(p)}
            )
        )

    def _is_within(self, field, pod, copies=1):
        """On any GPU."""
        needs = needs_of(pod)
        part = 1 if needs.exclusion else max(needs.milligpu / 1000, (needs.memory or 0) / (16 << 30))
        most = (self._standings.spec_of(pod) or {}).get(field)
        if most is None or not needs.gpus:
            return field == "limit"
        return self._standings.used(pod) + copies * needs.gpus * min(part, 1) <= most

    def _patience(self, pod):
        """A fault may cost a pod its wake-up, and kube-scheduler's own refusals are its own to retry."""
        entry = self._kube_scheduler.queue.entries.get(uid_of(pod))
        if entry is not None and entry.errors:
            return _PROMPT_SECONDS + LONGEST_BACKOFF_SECONDS
        if entry is None or entry.state != "unschedulable":
            return _PROMPT_SECONDS
        refused_at = entry.since - self._kube_scheduler.process.clock_offset
        is_ours = (
            entry.refused_by_extender and not entry.gated and refused_at > self._world.faults.felt_until + 30
        )
        return _PROMPT_SECONDS if is_ours else _EVENTUAL_SECONDS

    def _room(self, pod, node, tenants):
        """CPU is never freed here: that preemption is kube-scheduler's."""
        neighbours = self._on(node) + self._kube_scheduler.nominees(name_of(node), pod)
        if (
            needs_of(pod).group or self._world.has_queues
        ):  # the extender checks its CPU, and counts what is kept for others
            kept = (other for other in self._others_kept_for(pod) if other not in neighbours)
            neighbours += [other for other in kept if self._held[uid_of(other)][1] == name_of(node)]
        return min(
            copies_that_the_host_takes(needs_of(pod), node, neighbours), self._gpu_room(pod, node, tenants)
        )

    def _gpu_room(self, pod, node, tenants):
        if needs_of(pod).gpus and any(parts_of(other) is None for other in self._on(node)):
            return 0
        kept = [self._kept[uid_of(other)] for other in self._others_kept_for(pod)]
        return copies_that_fit(needs_of(pod), cards_of(node), [*map(tenant_of, tenants), *kept])

    def _safe_from(self, pod, node):
        """Where there are queues, it is sure to outrank only the pods of its own, and those of none."""
        outranked = (None, self._standings.spec_of(pod))
        return [
            other
            for other in self._on(node)
            if priority_of(other) >= priority_of(pod)
            or self._is_protected(other)
            or not any(self._standings.spec_of(other) is each for each in outranked)
            or names.REPLACES_IDLE in annotations_of(pod)
        ]

    def _is_protected(self, pod):
        budgets = (b for b in self._world.api.all("poddisruptionbudgets") if b["spec"]["minAvailable"])
        return is_terminating(pod) or needs_of(pod).group or any(covers(budget, pod) for budget in budgets)

    def _exceeds_quota(self, pod, copies):
        quotas, kept_for = self._world.api.all("resourcequotas"), self._others_kept_for(pod)
        return exceeds_quota(pod, self._pods, quotas, copies, kept_for)

    def _others_kept_for(self, pod):
        own = {uid_of(pod), *map(uid_of, self._members(pod))}
        return [self._pending[uid] for uid in self._kept if uid not in own]

    def _members(self, pod):
        group = needs_of(pod).group
        return [other for other in self._pods if needs_of(other).group == group] if group else []

    def _on(self, node):
        return [pod for pod in self._pods if node_of(pod) == name_of(node)]


def _differences(world):
    rebuilt = world.rebuilt(_rebuild)
    for extender in world.extenders:
        live = _summary(extender.books)
        for part, expected in rebuilt.items():
            if live[part] != expected:
                odd = sorted(
                    key for key in {*live[part], *expected} if live[part].get(key) != expected.get(key)
                )
                names = [world.names.get(key, key) for key in odd]
                yield Complaint(REBUILT, f"{extender.name} differs in its {part}: {', '.join(names)}")


def _rebuild(api):
    books = Books()
    for node in api.all("nodes"):
        books.observe_node(None, gpu_node(node))
    for pod in filter(None, map(pod_record, api.all("pods"))):
        books.observe_pod(None, pod)
    return _summary(books)


def _summary(books):
    """Without reservations, which are judged apart."""
    ledger, held = books.ledger, set(books.holds)
    states = {node: ledger.states_without(node, held) for node in ledger.nodes}
    return {
        "placed pods": dict(books.placed),
        "bound pods": dict(books.bound),
        "bookings": {
            uid: booking
            for node in ledger.nodes
            for uid, booking in ledger.bookings_on(node).items()
            if uid not in held and booking.placement.grants
        },
        "GPUs": {
            node: [(s.gpu, s.free_milligpu, s.free_memory) for s in its] for node, its in states.items()
        },
    }


def _lagging_nodes(world):
    pods = {uid_of(pod): pod for pod in world.api.all("pods") if not has_ended(pod)}
    for uid, pod in pods.items():
        host, name = world.hosts.get(node_of(pod)), name_of(pod)
        if host is None or not parts_of(pod) or is_terminating(pod):
            continue
        if uid not in host.running:
            yield Complaint(FOLLOWS, f"{name} is placed and does not start")
        elif open_wish(annotations_of(pod))[0]:
            yield Complaint(FOLLOWS, f"the resize of {name} has no answer")
        elif sorted(safety.enforced_parts(host, host.running[uid])) != sorted(parts_of(pod)):
            yield Complaint(FOLLOWS, f"the limits of {name} are not its placement's")
    for host in world.hosts.values():
        for uid in sorted(
            {*host.files.specs, *host.started_pods.placements, *(share[:36] for share in host.files.limits)}
            - pods.keys()
        ):
            yield Complaint(FOLLOWS, f"the files of {world.names[uid]} stay on {host.name}")
    for sharepod in world.api.all("sharepods"):
        pod = world.api.find("pods", sharepod["metadata"]["namespace"], name_of(sharepod))
        recorded = sharepod.get("status", {}).get("PodStatus", {}).get("phase")
        if recorded != "Succeeded" and (pod is None or pod["status"]["phase"] != recorded):
            yield Complaint(FOLLOWS, f"SharePod {name_of(sharepod)} has no pod, or not that pod's phase")
