"""Ansible module: everything that the installer needs to know about the cluster, in one call."""

from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.commands import InstallError, finish
from ..module_utils.kube import CLUSTER_OPTIONS, Cluster, Resource
from ..module_utils.pods import LIVE, full_name, holds_foreign_gpu, rival_system

DOCUMENTATION = """
module: cluster_info
short_description: Describe the cluster and its nodes
description: Reads the version, the nodes, and the pods that would compete with gpuslice. Changes nothing.
extends_documentation_fragment: gpuslice.cluster.cluster
"""

WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/gpuslice"


def survey(module: Any) -> dict[str, Any]:
    cluster = Cluster(module.params["kubeconfig"], module.params["context"])
    _require_administrator(cluster)
    nodes = {node["metadata"]["name"]: _describe(node) for node in cluster.items("/api/v1/nodes")}
    for pod in cluster.items("/api/v1/pods", fieldSelector=LIVE):
        if node := nodes.get(pod["spec"].get("nodeName")):
            if system := rival_system(pod):
                node["rivals"][system] = full_name(pod)
            elif holds_foreign_gpu(pod):
                node["foreign_gpu_pods"].append(full_name(pod))
    webhooks = (cluster.find(WEBHOOKS) or {}).get("webhooks", [])
    services = [webhook["clientConfig"].get("service", {}) for webhook in webhooks]
    return {
        "changed": False,
        "cluster": {
            "version": cluster.call("GET", "/version")["gitVersion"],
            "nodes": nodes,
            "installed_in": services[0].get("namespace", "") if services else "",
            "webhook_closed": any(webhook["failurePolicy"] == "Fail" for webhook in webhooks),
        },
    }


def _require_administrator(cluster: Cluster) -> None:
    everything = {"spec": {"resourceAttributes": {"group": "*", "resource": "*", "verb": "*"}}}
    review = cluster.call("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", everything)
    if not review["status"]["allowed"]:
        raise InstallError(
            "The kubeconfig is not a cluster administrator's, which it takes to create roles and webhooks. "
            "Set gpuslice_kubeconfig or gpuslice_kube_context."
        )


def _describe(node: Resource) -> dict[str, Any]:
    status, metadata = node.get("status", {}), node["metadata"]
    return {
        "boot_id": status.get("nodeInfo", {}).get("bootID", ""),
        "ready": any(c["type"] == "Ready" and c["status"] == "True" for c in status.get("conditions", [])),
        "enabled": metadata.get("labels", {}).get("gpuslice.io/enabled") == "true",
        "image": metadata.get("labels", {}).get("gpuslice.io/image", ""),
        "rivals": {},
        "foreign_gpu_pods": [],
    }


def main() -> None:
    finish(AnsibleModule(CLUSTER_OPTIONS, supports_check_mode=True), survey)


if __name__ == "__main__":
    main()
