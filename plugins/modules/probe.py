"""Ansible module: run a probe pod on every node at once."""

from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.commands import finish
from ..module_utils.kube import CLUSTER_OPTIONS, Cluster, RefusedError, Resource, wait_until_none
from ..module_utils.pods import LIVE, is_placed, why_not_ready
from ..module_utils.probes import (
    PROBE_LABEL,
    failed,
    found_no_room,
    node_obstacle,
    probe_pod,
    skipped,
    verdict,
)

DOCUMENTATION = """
module: probe
short_description: Prove that each node can run a share
description:
  - Returns an outcome and a detail for each node, and deletes its pods, so it reports no change.
  - A node whose GPUs are all booked by other pods is skipped.
extends_documentation_fragment: gpuslice.cluster.cluster
options:
  image: {description: The gpuslice image., type: str, required: true}
  nodes: {description: The names of the nodes., type: list, elements: str, required: true}
  timeout: {description: Seconds to wait for all the results., type: int, required: true}
"""


class Probes:
    def __init__(self, cluster: Cluster, namespace: str, image: str, nodes: list[str]) -> None:
        self._cluster = cluster
        self._namespace = f"/api/v1/namespaces/{namespace}"
        self._image = image
        self._unready = dict.fromkeys(nodes, "it is no longer a node of the cluster")
        self._running: dict[str, str] = {}  # pod -> node
        self.results: dict[str, dict[str, str]] = {}

    def advance(self) -> list[str]:
        """Start the probes that can start, judge those that have ended, and return the nodes still open."""
        if self._unready:
            self._start_on_ready_nodes()
        for pod in self._pods():
            node = self._running[pod["metadata"]["name"]]
            if result := self._judge(pod, node):
                self.results[node] = result
                del self._running[pod["metadata"]["name"]]
        return [*self._unready, *self._running.values()]

    def give_up(self) -> None:
        for node, obstacle in self._unready.items():
            self.results[node] = failed(f"{obstacle}; see `journalctl -u gpuslice-node` there")
        self.results.update({node: failed("its probe pod was deleted") for node in self._running.values()})
        for pod in self._pods():
            reasons = [*why_not_ready(pod), *self._warnings(pod)[-1:]]
            detail = "; ".join(reasons) or "it still runs; see `journalctl -u gpuslice-arbiter` there"
            self.results[self._running[pod["metadata"]["name"]]] = failed(f"no result in time: {detail}")

    def delete_pods(self) -> None:
        self._cluster.call("DELETE", f"{self._namespace}/pods", labelSelector=PROBE_LABEL)

    def _start_on_ready_nodes(self) -> None:
        for node in self._cluster.items("/api/v1/nodes"):
            name = node["metadata"]["name"]
            if name in self._unready:
                self._unready[name] = node_obstacle(node) or self._start(name)
                if not self._unready[name]:
                    del self._unready[name]

    def _start(self, node: str) -> str:
        try:
            pod = self._cluster.call("POST", f"{self._namespace}/pods", probe_pod(self._image, node))
        except RefusedError as error:
            return str(error)
        self._running[pod["metadata"]["name"]] = node
        return ""

    def _pods(self) -> list[Resource]:
        pods = self._cluster.items(f"{self._namespace}/pods", labelSelector=PROBE_LABEL)
        return [pod for pod in pods if pod["metadata"]["name"] in self._running]

    def _judge(self, pod: Resource, node: str) -> dict[str, str] | None:
        if pod["status"].get("phase") in ("Succeeded", "Failed"):
            return verdict(_last_words(pod))
        if found_no_room(pod) and self._has_tenants(node):
            return skipped()
        return None

    def _has_tenants(self, node: str) -> bool:
        pods = self._cluster.items("/api/v1/pods", fieldSelector=f"{LIVE},spec.nodeName={node}")
        return any(is_placed(pod) and PROBE_LABEL not in pod["metadata"].get("labels", {}) for pod in pods)

    def _warnings(self, pod: Resource) -> list[str]:
        selector = f"involvedObject.uid={pod['metadata']['uid']},type=Warning"
        return [
            event["message"]
            for event in self._cluster.items(f"{self._namespace}/events", fieldSelector=selector)
        ]


def _last_words(pod: Resource) -> str:
    containers = pod["status"].get("containerStatuses") or [{"state": {}}]
    ending = containers[0]["state"].get("terminated", {})
    return str(ending.get("message") or pod["status"].get("message") or ending.get("reason", ""))


def probe(module: Any) -> dict[str, Any]:
    params = module.params
    cluster = Cluster(params["kubeconfig"], params["context"])
    probes = Probes(cluster, params["namespace"], params["image"], params["nodes"])
    probes.delete_pods()
    try:
        if wait_until_none(probes.advance, params["timeout"]):
            probes.give_up()
    finally:
        probes.delete_pods()
    return {"changed": False, "nodes": probes.results}


def main() -> None:
    options = {
        "image": {"type": "str", "required": True},
        "nodes": {"type": "list", "elements": "str", "required": True},
        "timeout": {"type": "int", "required": True},
    }
    finish(AnsibleModule({**CLUSTER_OPTIONS, **options}), probe)


if __name__ == "__main__":
    main()
