"""The workload that a pod belongs to."""

from typing import NamedTuple

from gpuslice.core.model.manifest import Json


class Workload(NamedTuple):
    namespace: str
    kind: str  # in small letters
    name: str


def controller_of(metadata: Json) -> Json:
    return next((owner for owner in metadata.get("ownerReferences") or () if owner.get("controller")), {})


def workload_of(metadata: Json) -> Workload:
    """A pod without a controller is its own. A Deployment names its ReplicaSets after itself and a label."""
    owner, namespace = controller_of(metadata), metadata.get("namespace", "")
    kind, name = owner.get("kind", "Pod").lower(), str((owner or metadata).get("name", ""))
    suffix = f"-{(metadata.get('labels') or {}).get('pod-template-hash', '')}"
    if kind == "replicaset" and name.endswith(suffix):
        return Workload(namespace, "deployment", name.removesuffix(suffix))
    return Workload(namespace, kind, name)
