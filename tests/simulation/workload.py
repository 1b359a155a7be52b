"""What users, controllers and operators do to the cluster."""

import contextlib
import itertools

from gpuslice.core.model import names
from gpuslice.kube.api import ApiError, pod_path
from tests.cluster import manifests
from tests.simulation import teams
from tests.simulation.accidents import Accidents
from tests.simulation.actor import Actor
from tests.simulation.apiserver import QUOTA, covers
from tests.simulation.kube_scheduler import SLOW_BINDS
from tests.simulation.room import (
    annotations_of,
    copies_that_the_host_takes,
    has_ended,
    is_terminating,
    name_of,
    needs_of,
    node_of,
    parts_of,
    priority_of,
    uid_of,
)

_MOST_PODS, _MOST_WAITING, _MOST_NODES = 24, 4, 4
_WHEN_ROOMY = ("low", "low", "low", "middle", "high")
_WHEN_FULL = ("low", "middle", "middle", "high", "high", "patient")
# Of pods and of nodes. With the second, kube-scheduler often preempts for CPU.
_CPUS = ((0, 1, 1, 3), (4, 8, 32)), ((1, 2, 3, 3), (4, 4, 8))
_PREFERENCE = {"weight": 1, "preference": {"matchExpressions": [{"key": "zone", "operator": "Exists"}]}}


class Workload(Actor):
    def __init__(self, world):
        super().__init__(world)
        self._numbers = itertools.count()
        self._replaced = {}  # by UID, the manifest from which a controller makes the pod again
        self._uses = self._some(
            {
                self.create_pod: 20,
                self.create_group: 3,
                self.create_sharepod: 2,
                self.bind_elsewhere: 1.5,
                self.resize: 8,
                self.use_memory: 4,
                self.change_node: 3,
                self.change_budget: 1.5,
                self.add_node: 0.5,
            }
        ) | {self.create_pod: 10, self.end_pod: 10}
        if world.has_queues:
            self._uses[world.sleepers.toggle] = 15
        self._rule_rate = self._random.choice((0.1, 0.15, 0.4))
        self._team_rate = self._random.choice((0.1, 0.3, 0.7))
        self._guarded_rate = self._random.choice((0.1, 0.3, 0.7))
        self._cpus, self._node_cpus = self._random.choice(_CPUS)
        self._api.observers["pods"].append(self._replace)
        self._accidents = Accidents(world, self).weights

    def set_up(self):
        for _ in range(self._random.randint(1, 3)):
            self.add_node()
        budget = manifests.budget("guarded", 1)
        budget["metadata"]["namespace"] = "default"
        self._api.create("poddisruptionbudgets", budget)
        hard = {QUOTA: str(self._random.choice((1500, 2000, 2500)))}
        quota = {"metadata": {"namespace": "team", "name": "gpus"}, "spec": {"hard": hard}}
        self._api.create("resourcequotas", quota)
        if self._world.has_queues:
            teams.create_queues(self._world)

    def act(self):
        actions = self._uses | self._accidents if self._world.faults.striking else self._uses
        (action,) = self._random.choices(list(actions), list(actions.values()))
        with contextlib.suppress(ApiError):
            action()

    def start_afresh(self):
        """With room to spare, only a lost wake-up can keep a pod waiting."""
        self._replaced.clear()
        for kind in ("sharepods", "pods"):
            for item in self._api.all(kind):
                self._api.delete(kind, item, 0)

    def create_pod(self):
        if self._has_room_for_more():
            self._create(self._manifest(self._name("pod")), replaced=self._random.random() < 0.2)

    def create_low_pod(self):
        """These fill the cluster, so that those who come later have someone to preempt."""
        if len(self._api.all("pods")) < _MOST_PODS - _MOST_WAITING and len(self._waiting()) < 2:
            manifest = self._manifest(self._name("low"), plain=self._coin())
            manifest["metadata"]["namespace"], manifest["spec"]["priorityClassName"] = "default", "low"
            notes = manifest["metadata"]["annotations"]
            notes.update(
                {key: "default" for key in notes.keys() & {"gpuslice.io/exclusion"} if self._world.has_queues}
            )
            self._create(manifest, replaced=False)

    def create_growing_pod(self):
        """The API server's quota goes on counting the small share that it began with."""
        manifest = manifests.pod(self._name("grower"), "team", {names.MILLIGPU: "100"})
        manifest["spec"] |= {"priorityClassName": "patient", "terminationGracePeriodSeconds": 1}
        if self._coin():
            self._create(manifest, replaced=False)
            self._world.process.after(1.5, self._wish, manifest, "milligpu=1000")

    def create_group(self):
        """Members are alike. There may be one too few, or one too many, and some come late."""
        if not self._has_room_for_more():
            return
        random, group = self._random, self._name("group")
        size, member = random.randint(2, 4), self._manifest(group, plain=True)
        member["metadata"]["annotations"] |= {"gpuslice.io/group": group, "gpuslice.io/group-size": str(size)}
        member["metadata"]["labels"] |= {SLOW_BINDS: group} if random.random() < 0.1 else {}
        replaced = random.random() < 0.3
        for number in range(size + random.choice((-1, 0, 0, 0, 1, 1))):
            pod = member | {"metadata": member["metadata"] | {"name": f"{group}-{number}"}}
            self._world.process.after(
                random.choice((0, 0, 0.02, 1)) * random.random(), self._create, pod, replaced
            )

    def create_sharepod(self):
        if len(self._api.all("sharepods")) < 2 and self._has_room_for_more():
            figures = {
                "kubeshare/gpu_request": "0.3",
                "kubeshare/gpu_limit": "1.0",
                "kubeshare/gpu_mem": str(2 << 30),
            }
            sharepod = manifests.pod(self._name("sharepod"), annotations=figures, kind="SharePod")
            sharepod["spec"]["terminationGracePeriodSeconds"] = 3
            self._api.create("sharepods", sharepod)
        elif sharepod := self._any(self._api.all("sharepods")):
            request = {"kubeshare/gpu_request": self._random.choice(("0.1", "0.5", "0.8"))}
            self._api.edit("sharepods", sharepod, {"metadata": {"annotations": request}})

    def bind_elsewhere(self):
        """As a scheduler that knows nothing of shares would."""
        if self._has_room_for_more() and (node := self._any(self._api.all("nodes"))):
            manifest = self._manifest(self._name("stray"), plain=True)
            manifest["spec"]["schedulerName"] = "another"
            pod = self._api.create("pods", manifest)
            there = [p for p in self._api.all("pods") if node_of(p) == name_of(node) and not has_ended(p)]
            if copies_that_the_host_takes(needs_of(pod), node, there):
                self._api.edit("pods", pod, {"spec": {"nodeName": name_of(node)}})
            else:
                self._api.delete("pods", pod)

    def end_pod(self):
        """Low pods live longest."""
        pods = [pod for pod in self._api.all("pods") if not is_terminating(pod) and not has_ended(pod)]
        if not pods:
            return
        (pod,) = self._random.choices(pods, [4 if node_of(p) and priority_of(p) != 1 else 1 for p in pods])
        self._replaced.pop(uid_of(pod), None)
        sharepod = self._api.find("sharepods", "default", name_of(pod))
        if sharepod and self._random.random() < 0.5:
            self._api.delete("sharepods", sharepod)
            self._world.process.after(1, self.collect_garbage)
        elif (host := self._world.hosts.get(node_of(pod))) and uid_of(pod) in host.running and self._coin():
            host.finish(uid_of(pod))
        else:
            self._api.delete("pods", pod)

    def resize(self):
        if pod := self._any(p for p in self._api.all("pods") if parts_of(p) and not needs_of(p).whole):
            count, random = needs_of(pod).gpus, self._random
            time = f"milligpu={count * random.choice((100, 300, 600, 1000))}"
            memory = f"memory={count * random.choice((1, 4, 8, 14))}Gi"
            self._wish(pod, random.choice((time, memory, f"{time},{memory}")))
            if random.random() < 0.3:
                self._world.process.after(random.random(), self._grab_memory, pod, 1)

    def use_memory(self):
        if pod := self._any(self._api.all("pods")):
            self._grab_memory(pod, self._random.choice((0.05, 0.5, 1)))

    def change_node(self, node=None):
        if node := self._this_or_any(node):
            random, spec, notes = self._random, node["spec"], annotations_of(node)
            taint = {"key": "reserved", "effect": random.choice(("NoSchedule", "PreferNoSchedule"))}
            patches = (
                {"spec": {"unschedulable": not spec.get("unschedulable") and self._coin()}},
                {"spec": {"taints": [] if spec.get("taints") else [taint]}},
                {"metadata": {"labels": {"zone": random.choice("ab")}}},
                {"metadata": {"labels": {"harmless": str(next(self._numbers))}}},
                {
                    "metadata": {
                        "annotations": {names.CORDONED_GPUS: "" if notes.get(names.CORDONED_GPUS) else "0"}
                    }
                },
            )
            self._api.edit("nodes", node, random.choice(patches))

    def change_budget(self):
        (budget,) = self._api.all("poddisruptionbudgets")
        covered = sum(covers(budget, pod) for pod in self._api.all("pods"))
        self._keep_available(self._random.randint(0, covered))

    def lift_budget(self):
        """Pods that it has held up must then search again, and no event tells them to."""
        self._keep_available(0)

    def tighten_budget(self):
        self._keep_available(self._random.choice((1, _MOST_PODS)))

    def add_node(self):
        if len(self._world.hosts) < _MOST_NODES:
            random = self._random
            model, size = random.choice((("Tesla T4", 16), ("NVIDIA A100", 40)))
            cards, cpu = [size] * random.choice((1, 2, 2, 4)), str(random.choice(self._node_cpus))
            node = manifests.gpu_node(self._name("node"), cards, model, cpu)
            node["metadata"]["labels"]["zone"] = random.choice("ab")
            if self._world.hosts and random.random() < 0.2:
                node["spec"]["taints"] = [{"key": "reserved", "effect": "NoSchedule"}]
            self._world.add_host(node)

    def _manifest(self, name, plain=False):
        """A plain pod asks for one share or for whole GPUs, and nothing rules out a GPU."""
        random = self._random
        milligpu, memory = random.choice((100, 250, 400, 500, 700, 1000)), random.choice((1, 4, 9))
        shapes = [
            {names.MILLIGPU: milligpu},
            {names.MILLIGPU: milligpu},
            {names.MILLIGPU: milligpu, names.MEMORY: f"{memory}Gi"},
            {names.WHOLE_GPU: random.choice((1, 1, 2))},
        ]
        odd = [{names.MILLIGPU: 2 * milligpu, names.GPUS: 2}, {names.WHOLE_GPU: 0}, {}]
        limits = random.choice(shapes if plain or random.random() < 0.8 else odd)
        pod = manifests.pod(
            name,
            "team" if random.random() < self._team_rate else "default",
            {key: str(figure) for key, figure in limits.items()} | {"cpu": str(random.choice(self._cpus))},
            labels={"app": "guarded" if random.random() < self._guarded_rate else "web"},
            schedulerName=names.SCHEDULER,
            terminationGracePeriodSeconds=random.choice((1, 5, 30)),
            priorityClassName=random.choice(_WHEN_FULL if self._waiting() else _WHEN_ROOMY),
        )
        notes = pod["metadata"]["annotations"] = {}
        options = [
            (pod["spec"], "nodeSelector", {"zone": random.choice("ab")}),
            (pod["spec"], "tolerations", [{"key": "reserved", "operator": "Exists"}]),
            (
                pod["spec"],
                "affinity",
                {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [_PREFERENCE]}},
            ),
        ]
        if names.MILLIGPU in limits and not plain:
            options += [(notes, "gpuslice.io/model", "T4"), (notes, "gpuslice.io/exclusion", "apart")]
        for section, key, value in options:
            if random.random() < self._rule_rate:
                section[key] = value
        if self._world.has_queues:
            namespace = pod["metadata"]["namespace"] = random.choice(teams.NAMESPACES)
            notes.update(dict.fromkeys(notes.keys() & {"gpuslice.io/exclusion"}, namespace))
        return pod

    def _create(self, manifest, replaced):
        with contextlib.suppress(ApiError):
            pod = self._api.create("pods", manifest)
            if replaced:
                self._replaced[uid_of(pod)] = manifest

    def _replace(self, old, new):
        """Under the same name, as a StatefulSet does."""
        if new is None and (manifest := self._replaced.pop(uid_of(old), None)):
            self._world.process.after(0.05, self._create, manifest, True)
        elif new and has_ended(new) and not has_ended(old) and "ownerReferences" not in new["metadata"]:
            self._world.process.after(2, self._api.delete, "pods", new)

    def collect_garbage(self):
        for pod in self._api.all("pods"):
            if node_of(pod) and node_of(pod) not in self._world.hosts:
                self._api.delete("pods", pod, 0)
            elif "ownerReferences" in pod["metadata"] and not self._api.find(
                "sharepods", "default", name_of(pod)
            ):
                self._api.delete("pods", pod)

    def _keep_available(self, count):
        (budget,) = self._api.all("poddisruptionbudgets")
        self._api.edit("poddisruptionbudgets", budget, {"spec": {"minAvailable": count}})

    def _wish(self, pod, figures):
        patch = {"metadata": {"annotations": {names.RESIZE: f"{figures},id={next(self._numbers)}"}}}
        with contextlib.suppress(ApiError):
            self._api.serve("user", "PATCH", pod_path(pod["metadata"]["namespace"], name_of(pod)), patch)

    def _grab_memory(self, pod, part):
        if host := self._world.hosts.get(node_of(pod)):
            host.use_memory(uid_of(pod), part)

    def _has_room_for_more(self):
        """A user gives up on a pod that waits, if many do."""
        if len(waiting := self._waiting()) >= _MOST_WAITING:
            pod = self._random.choice(waiting)
            for each in waiting:
                if each is pod or (needs_of(pod).group and needs_of(each).group == needs_of(pod).group):
                    self._replaced.pop(uid_of(each), None)
                    self._api.delete("pods", each)
        return len(self._api.all("pods")) < _MOST_PODS

    def _waiting(self):
        pods = (pod for pod in self._api.all("pods") if not is_terminating(pod) and not has_ended(pod))
        return [pod for pod in pods if not node_of(pod) or (needs_of(pod).gpus and parts_of(pod) == ())]

    def _name(self, kind):
        return f"{kind}{next(self._numbers)}"
