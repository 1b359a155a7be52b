"""Ansible module: wait for our Deployments, and say why if they do not come up."""

from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.commands import InstallError, finish
from ..module_utils.kube import CLUSTER_OPTIONS, Cluster, Resource, wait_until_none
from ..module_utils.pods import why_not_ready

DOCUMENTATION = """
module: wait_for_deployments
short_description: Wait until Deployments have rolled out
description: On a timeout, fails with the reason of each pod that is not ready.
extends_documentation_fragment: gpuslice.cluster.cluster
options:
  names: {description: The Deployments., type: list, elements: str, required: true}
  timeout: {description: Seconds to wait., type: int, required: true}
"""


def rolled_out(deployment: Resource) -> bool:
    status = deployment.get("status", {})
    counts = {status.get(count, 0) for count in ("replicas", "updatedReplicas", "availableReplicas")}
    current = status.get("observedGeneration", 0) >= deployment["metadata"]["generation"]
    return current and counts == {deployment["spec"]["replicas"]}


def wait(module: Any) -> dict[str, Any]:
    cluster = Cluster(module.params["kubeconfig"], module.params["context"])
    namespace, timeout = module.params["namespace"], module.params["timeout"]

    def read(name: str) -> Resource:
        return cluster.call("GET", f"/apis/apps/v1/namespaces/{namespace}/deployments/{name}")

    late = wait_until_none(lambda: [n for n in module.params["names"] if not rolled_out(read(n))], timeout)
    if late:
        reasons = [reason for name in late for reason in _explain(cluster, read(name))]
        advice = f"See `kubectl --namespace {namespace} describe pods` and their logs."
        raise InstallError("\n".join([f"Not up after {timeout} s: {', '.join(late)}.", *reasons, advice]))
    return {"changed": False}


def _explain(cluster: Cluster, deployment: Resource) -> list[str]:
    conditions = deployment.get("status", {}).get("conditions", [])
    reasons = [condition["message"] for condition in conditions if condition["type"] == "ReplicaFailure"]
    selector = ",".join(
        f"{key}={value}" for key, value in deployment["spec"]["selector"]["matchLabels"].items()
    )
    for pod in cluster.items(
        f"/api/v1/namespaces/{deployment['metadata']['namespace']}/pods", labelSelector=selector
    ):
        reasons += [f"{pod['metadata']['name']}: {reason}" for reason in why_not_ready(pod)]
    return reasons


def main() -> None:
    options = {
        "names": {"type": "list", "elements": "str", "required": True},
        "timeout": {"type": "int", "required": True},
    }
    finish(AnsibleModule({**CLUSTER_OPTIONS, **options}), wait)


if __name__ == "__main__":
    main()
