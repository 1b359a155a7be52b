"""What `why` and `resize` are about: a pod, a workload such as deploy/x, or the pods that -l selects."""

from typing import NamedTuple

from gpuslice.cli.cluster import Cluster, path_of
from gpuslice.core.model.errors import Refusal
from gpuslice.core.model.manifest import Json
from gpuslice.core.model.owners import Workload, workload_of
from gpuslice.core.teams.workloads import COLLECTIONS

_SHORT = {"deploy": "deployment", "sts": "statefulset", "ds": "daemonset", "rs": "replicaset"}
_KINDS = _SHORT | {spelling: kind for kind in COLLECTIONS for spelling in (kind, f"{kind}s")}


class Target(NamedTuple):
    name: str  # for people
    owners: list[tuple[Workload, Json]]
    pods: list[Json]
    is_a_workload: bool = False


def workload_in(argument: str, namespace: str) -> Workload | None:
    kind, _, name = argument.rpartition("/")
    known = _KINDS.get(kind.lower().partition(".")[0])
    return Workload(namespace, known, name) if known and name else None


def path_to(workload: Workload) -> str:
    group, plural = COLLECTIONS[workload.kind]
    return path_of(plural, workload.namespace, workload.name, group)


async def target_of(cluster: Cluster, argument: str, selector: str | None) -> Target | None:
    """None for one pod."""
    if bool(argument) == (selector is not None):
        raise Refusal("name one pod or workload, such as deploy/web, or else select pods with -l")
    pods_path = path_of("pods", cluster.namespace)
    if selector is not None:
        if not selector.strip():
            raise Refusal("-l is empty, which would select every pod; write it like app=web")
        if not (pods := (await cluster.api.get(pods_path, {"labelSelector": selector}))["items"]):
            raise Refusal(
                f"no pod in {cluster.namespace} has {selector}; name a workload, such as deploy/web"
            )
        workloads = sorted(
            each for each in {workload_of(pod["metadata"]) for pod in pods} if each.kind in COLLECTIONS
        )
        found = [(each, await cluster.may_get(path_to(each))) for each in workloads]
        return Target(selector, [(each, owner) for each, owner in found if owner], pods)
    if (workload := workload_in(argument, cluster.namespace)) is None:
        return None
    if (owner := await cluster.api.find(path_to(workload))) is None:
        raise Refusal(
            f"there is no {workload.kind} {workload.name} in {cluster.namespace}; "
            "give another namespace with -n"
        )
    return Target(
        f"{workload.kind}/{workload.name}", [(workload, owner)], await pods_of(cluster, workload, owner), True
    )


async def pods_of(cluster: Cluster, workload: Workload, owner: Json) -> list[Json]:
    labels = (owner["spec"].get("selector") or {}).get("matchLabels") or {}
    selector = ",".join(f"{key}={value}" for key, value in labels.items())
    pods = (await cluster.api.get(path_of("pods", cluster.namespace), {"labelSelector": selector}))["items"]
    return [
        pod
        for pod in pods
        if workload_of(pod["metadata"]) == workload
        or any(
            each["uid"] == owner["metadata"]["uid"] for each in pod["metadata"].get("ownerReferences") or ()
        )
    ]
