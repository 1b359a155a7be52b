"""Deployments, Jobs and their like: whose a pod is, and the share to which its workload has been resized."""

import hashlib
from typing import NamedTuple

import msgspec

from gpuslice.core.admission.dialects.reader import ANNOTATIONS, LABELS, RESOURCES
from gpuslice.core.model import names
from gpuslice.core.model.manifest import Json, raw_containers
from gpuslice.core.model.owners import Workload

COLLECTIONS = {
    "deployment": ("/apis/apps/v1", "deployments"),
    "statefulset": ("/apis/apps/v1", "statefulsets"),
    "daemonset": ("/apis/apps/v1", "daemonsets"),
    "replicaset": ("/apis/apps/v1", "replicasets"),
    "job": ("/apis/batch/v1", "jobs"),
}
_SHARE_KEYS = ("limit", "request", "mem", "fraction")  # in the annotations and labels that size a share


class Resized(NamedTuple):
    workload: Workload
    wishes: tuple[str, ...]


def template_of(workload: Json) -> Json:
    """As a pod."""
    spec = workload["spec"]
    template = (spec["jobTemplate"]["spec"] if "jobTemplate" in spec else spec)["template"]
    namespace = workload["metadata"].get("namespace", "")
    return {
        "metadata": {**(template.get("metadata") or {}), "namespace": namespace},
        "spec": template["spec"],
    }


def share_digest(workload: Json) -> str:
    """It changes when the template asks for another share."""
    pod = template_of(workload)
    figures = [
        (container["name"], name, figure)
        for container in raw_containers(pod)
        for name, figure in sorted((container.get("resources", {}).get("limits") or {}).items())
        if name in RESOURCES
    ]
    notes = [
        (key, value)
        for section, keys in (("annotations", ANNOTATIONS), ("labels", LABELS))
        for key, value in sorted((pod["metadata"].get(section) or {}).items())
        if key in keys and any(word in key for word in _SHARE_KEYS)
    ]
    return hashlib.sha256(msgspec.json.encode([figures, notes])).hexdigest()[:16]


def standing_wishes(workload: Json) -> tuple[str, ...]:
    """One for each container that was resized. They lapse when the template's share is changed."""
    annotations, digest = workload["metadata"].get("annotations") or {}, share_digest(workload)
    if annotations.get(names.RESIZED_TEMPLATE, digest) != digest:
        return ()
    return tuple(filter(None, annotations.get(names.RESIZE, "").split(";")))


def resized(kind: str, workload: Json) -> Resized | None:
    metadata, wishes = workload["metadata"], standing_wishes(workload)
    return Resized(Workload(metadata["namespace"], kind, metadata["name"]), wishes) if wishes else None


def resize_patch(workload: Json, figures: dict[str, str]) -> Json:
    """What a new wish does not name stays as the earlier ones left it."""
    earlier = [
        dict(pair.partition("=")[::2] for pair in wish.split(",")) for wish in standing_wishes(workload)
    ]
    same = next((wish for wish in earlier if wish.get("container") == figures.get("container")), {})
    wishes = [*(wish for wish in earlier if wish is not same), same | figures]
    text = ";".join(",".join(f"{key}={value}" for key, value in wish.items()) for wish in wishes)
    annotations = {names.RESIZE: text, names.RESIZED_TEMPLATE: share_digest(workload)}
    return {
        "metadata": {
            "uid": workload["metadata"]["uid"],
            "annotations": annotations,
            "labels": {names.RESIZED_LABEL: "true"},
        }
    }
