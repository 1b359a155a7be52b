"""Reading pods: whose they are, and why they do not run."""

from __future__ import annotations

from .kube import Resource

PLACEMENT_ANNOTATION = "gpuslice.io/placement"
LIVE = "status.phase!=Succeeded,status.phase!=Failed"
FOREIGN_GPU_RESOURCES = ("nvidia.com/gpu", "nvidia.com/gpu.shared", "aliyun.com/gpu-mem")
# Part of an image's name -> the system that it belongs to.
RIVAL_IMAGES = {
    "nvidia/k8s-device-plugin": "NVIDIA's device plugin",
    "nvidia/k8s/container-toolkit": "the GPU Operator",
    "gpushare-plugin": "gpushare",
    "kubeshare": "KubeShare",
    "projecthami/hami": "HAMi",
}


def full_name(pod: Resource) -> str:
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"


def is_placed(pod: Resource) -> bool:
    return PLACEMENT_ANNOTATION in pod["metadata"].get("annotations", {})


def rival_system(pod: Resource) -> str:
    """The other GPU plugin that this pod is a part of, if any."""
    if is_placed(pod):
        return ""
    images = [container.get("image", "") for container in pod["spec"]["containers"]]
    return next((system for part, system in RIVAL_IMAGES.items() if any(part in i for i in images)), "")


def holds_foreign_gpu(pod: Resource) -> bool:
    """Whether the pod uses a GPU that gpuslice would take for free."""
    containers = pod["spec"]["containers"] + pod["spec"].get("initContainers", [])
    return not is_placed(pod) and any(
        container.get("resources", {}).get("limits", {}).get(resource, "0") != "0"
        for container in containers
        for resource in FOREIGN_GPU_RESOURCES
    )


def scheduling_refusal(pod: Resource) -> str:
    for condition in pod.get("status", {}).get("conditions", []):
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            return str(condition.get("message", condition.get("reason", "")))
    return ""


def why_not_ready(pod: Resource) -> list[str]:
    """Empty for a pod whose containers are all ready."""
    status = pod.get("status", {})
    if not pod["spec"].get("nodeName"):
        return [f"not scheduled: {scheduling_refusal(pod) or 'no scheduler has looked at it'}"]
    if not status.get("containerStatuses"):
        return [status.get("message", f"the kubelet of {pod['spec']['nodeName']} has not started it")]
    return [
        f"container {container['name']} {_container_trouble(container)}"
        for container in status["containerStatuses"]
        if not container["ready"]
    ]


def _container_trouble(container: Resource) -> str:
    state = container["state"].get("waiting") or container["state"].get("terminated")
    if not state:
        return "runs but is not ready"
    return f"is in {state.get('reason', 'an unknown state')} {state.get('message', '')}".strip()
