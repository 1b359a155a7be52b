"""Teams at work on the scheduler of scheduling.py, with a kube-scheduler that keeps trying every pod."""

import time
from collections import Counter

from gpuslice.core.model import names, records
from gpuslice.core.model.idle import Idle
from gpuslice.core.model.pods import host_requests
from gpuslice.core.model.selectors import may_run_on
from tests.unit.scheduling import stored_pod

WHOLE = {names.WHOLE_GPU: 1}


class Teams:
    def __init__(self, scheduler):
        self.scheduler, self.api = scheduler, scheduler.api
        self.replaced = True  # a controller makes each victim again
        self.victims_end = True
        self.messages, self._fields, self._binds = {}, {}, {}

    def queue(self, name, status=None, **spec):
        manifest = {"metadata": {"name": name}, "spec": {"namespaces": [name]} | spec}
        self.api.set_queue(name, (self.api.queues.get(name) or {"status": status}) | manifest)

    def create(self, team, count=1, milligpu=1000, name=None, **fields):
        made = []
        for _ in range(count):
            made.append(pod := f"{name or team}-{len(self._fields)}" if count > 1 or not name else name)
            self._make(pod, team, milligpu, fields, name or team)
        return made

    def start(self, team, count=1, milligpu=1000, **fields):
        made = self.create(team, count, milligpu, **fields)
        self.work(1)
        assert set(made) <= self.running()
        return made

    def work(self, seconds=8):
        for _ in range(2 * seconds):
            for name, pod in list(self.api.pods.items()):
                if "deletionTimestamp" in pod["metadata"]:
                    self._end(name)
                elif "nodeName" not in pod["spec"] and (name not in self._binds or self._binds[name].done()):
                    self._try(name)
            self.scheduler.pass_time(0.5)

    def fall_idle(self, name, seconds):
        self.api.pods[name]["metadata"]["annotations"][names.IDLE] = records.encode(
            Idle(int(time.time() - seconds))
        )
        self.api.show(name)

    def running(self):
        pods = self.api.pods.items()
        return {
            n for n, pod in pods if "nodeName" in pod["spec"] and "deletionTimestamp" not in pod["metadata"]
        }

    def counts(self):
        return dict(Counter(self.api.pods[name]["metadata"]["namespace"] for name in self.running()))

    def news(self, reason):
        return {name: message for name, its, message in self.api.events if its == reason}

    def _end(self, name):
        if self.victims_end:
            self.api.remove(name)
            if self.replaced:
                self._make(f"{name}+", *self._fields[name])

    def _make(self, name, team, milligpu, fields, owner):
        self._fields[name] = team, milligpu, fields, owner
        self.api.pods[name] = stored_pod(name, milligpu, namespace=team, **fields)
        self.api.pods[name]["metadata"]["ownerReferences"] = [{"uid": owner, "controller": True}]
        self.api.show(name)

    def _try(self, name):
        pod = self.api.pods[name]
        suitable = [
            node for node, its in self.scheduler.node_manifests.items() if may_run_on(pod["spec"], its)
        ]
        roomy = [node for node in suitable if self._has_room(pod, node)]
        answer = self.scheduler.extender.filter(pod, roomy) if roomy else {"NodeNames": []}
        if answer["NodeNames"]:
            self._binds[name] = self.scheduler.bind(name, answer["NodeNames"][0])
            return
        reasons = [*set(answer.get("FailedAndUnresolvableNodes", {}).values())]
        self.messages[name] = ", ".join(reasons + ["1 Insufficient cpu"] * (roomy != suitable))
        pod["status"]["conditions"] = [{"type": "PodScheduled", "message": self.messages[name]}]
        self.api.show(name)

    def _has_room(self, pod, node):
        there = [pod, *(other for other in self.api.pods.values() if other["spec"].get("nodeName") == node)]
        offered = self.scheduler.node_manifests[node]["status"]["allocatable"]
        whole = sum(
            int(p["spec"]["containers"][0]["resources"]["limits"].get(names.WHOLE_GPU, 0)) for p in there
        )
        millicpu = sum(host_requests(other["spec"]).millicpu for other in there)
        return whole <= int(offered[names.WHOLE_GPU]) and millicpu <= 1000 * int(offered["cpu"])
