"""Ansible module: wait until the API server really reaches our webhook."""

from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.commands import InstallError, finish
from ..module_utils.kube import CLUSTER_OPTIONS, Cluster, RefusedError, wait_until_none
from ..module_utils.probes import probe_pod

DOCUMENTATION = """
module: wait_for_webhook
short_description: Wait until a server-side dry run is changed by the webhook
description: Ready pods prove too little, since the API server may have no route to them.
extends_documentation_fragment: gpuslice.cluster.cluster
options:
  image: {description: The image to name in the dry run., type: str, required: true}
  node: {description: The node to name in it., type: str, required: true}
  timeout: {description: Seconds to wait., type: int, required: true}
"""


def wait(module: Any) -> dict[str, Any]:
    params = module.params
    cluster = Cluster(params["kubeconfig"], params["context"])
    pods, pod = f"/api/v1/namespaces/{params['namespace']}/pods", probe_pod(params["image"], params["node"])

    def obstacles() -> list[str]:
        try:
            admitted = cluster.call("POST", pods, pod, dryRun="All")
        except RefusedError as error:
            return [str(error)]
        return [] if admitted["spec"].get("schedulerName") == "gpuslice" else ["A GPU pod passes unchanged."]

    if remaining := wait_until_none(obstacles, params["timeout"]):
        raise InstallError(
            f"The API server did not reach the webhook in {params['timeout']} s. {remaining[0]}\n"
            "Let the control plane connect to the gpuslice-manager pods; its log says what stops it."
        )
    return {"changed": False}


def main() -> None:
    options = {
        "image": {"type": "str", "required": True},
        "node": {"type": "str", "required": True},
        "timeout": {"type": "int", "required": True},
    }
    finish(AnsibleModule({**CLUSTER_OPTIONS, **options}), wait)


if __name__ == "__main__":
    main()
