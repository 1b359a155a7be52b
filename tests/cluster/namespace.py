"""A test's namespace on a control plane without kubelets."""

import json
from dataclasses import dataclass

from tests.cluster.services import Services
from tests.lab.shell import wait_for


@dataclass(frozen=True)
class Namespace:
    services: Services
    name: str

    def kubectl(self, *arguments, **options):
        return self.services.cluster.kubectl(f"--namespace={self.name}", *arguments, **options)

    def send(self, verb, *objects, options=(), check=True):
        for item in objects:
            item["metadata"].pop("namespace", None)
        manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        return self.kubectl(verb, "--filename=-", "--validate=false", *options, input=manifest, check=check)

    def create(self, *objects, **options):
        return self.send("create", *objects, **options)

    def get(self, kind, name):
        return self.services.cluster.get(kind, name, f"--namespace={self.name}")

    def pods(self):
        return {
            pod["metadata"]["name"]: pod
            for pod in self.services.cluster.items("pods", f"--namespace={self.name}")
        }

    def events(self):
        return self.kubectl("get", "events").stdout

    def wait(self, what, probe):
        def explain():
            logs = [process.output() for pair in self.services.schedulers for process in pair[1:]]
            return "\n".join([self.events()[-3000:], self.services.manager.output(), *logs])

        return wait_for(what, probe, explain=explain)

    def homes(self):
        """Each bound pod's GPUs, or its node if it has none on record."""
        return {
            name: gpus_of(pod) or [pod["spec"]["nodeName"]]
            for name, pod in self.pods().items()
            if "nodeName" in pod["spec"]
        }

    def place(self, *pods):
        """Create the pods one after another, and give each one's home."""
        homes = []
        for pod in pods:
            self.create(pod)
            homes.append(self.await_home(pod["metadata"]["name"]))
        return homes

    def await_home(self, name):
        return self.wait(f"{name} to be bound", lambda: self.homes().get(name))

    def await_refusal(self, name, words):
        def refusal():
            pod = self.get("pod", name)
            assert "nodeName" not in pod["spec"]
            return any(
                words in condition.get("message", "") for condition in pod["status"].get("conditions", ())
            )

        self.wait(f"{name} to wait with {words!r}", refusal)

    def set_status(self, kind, name, **status):
        """As a kubelet or a controller would."""
        item = self.get(kind, name)
        item["status"] = {**item.get("status", {}), **status}
        group = "api/v1" if item["apiVersion"] == "v1" else f"apis/{item['apiVersion']}"
        del item["metadata"]["resourceVersion"]
        path = f"/{group}/namespaces/{self.name}/{kind}s/{name}/status"
        self.services.cluster.kubectl(
            "replace", f"--raw={path}", "--filename=-", "--validate=false", input=json.dumps(item)
        )

    def end(self, *names):
        self.kubectl("delete", "pods", *names, "--force", "--wait=false")

    def end_all(self):
        now = json.dumps({"kind": "DeleteOptions", "apiVersion": "v1", "gracePeriodSeconds": 0})
        self.services.cluster.kubectl(
            "delete", f"--raw=/api/v1/namespaces/{self.name}/pods", "--filename=-", input=now
        )

    def clear(self):
        self.kubectl("delete", "sharepods,deployments,jobs", "--all")
        self.end_all()
        self.kubectl("delete", "nodes", "--all")


def gpus_of(pod):
    placement = json.loads(
        pod["metadata"].get("annotations", {}).get("gpuslice.io/placement", '{"grants": []}')
    )
    return [gpu["uuid"] for grant in placement["grants"] for gpu in grant["gpus"]]
