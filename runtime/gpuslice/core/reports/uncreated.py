"""Pods that a controller wants and cannot create, as when a quota or the webhook refuses them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpuslice.core.admission.create import read_request
from gpuslice.core.admission.dialects.base import Settings
from gpuslice.core.model.errors import Refusal
from gpuslice.core.model.manifest import Json
from gpuslice.core.model.owners import Workload, workload_of
from gpuslice.core.reports.why_pod import Finding
from gpuslice.core.teams.workloads import template_of

_FIXES = {
    "exceeded quota": "raise that ResourceQuota, ask for less, or end a pod of the namespace",
    "denied the request": "correct the pod template; `gpuslice check FILE` tries one",
    "failed calling webhook": "run `gpuslice doctor`",
}


class Uncreated(NamedTuple):
    workload: Workload
    missing: int
    finding: Finding


def _missing(kind: str, owner: Json) -> int:
    spec, status = owner["spec"], owner.get("status") or {}
    if kind == "daemonset":
        return int(status.get("desiredNumberScheduled", 0) - status.get("currentNumberScheduled", 0))
    if kind != "job":
        return int(spec.get("replicas", 1) - status.get("replicas", 0))
    is_over = any(
        c["type"] in ("Complete", "Failed") and c["status"] == "True" for c in status.get("conditions", ())
    )
    wanted, succeeded = spec.get("parallelism", 1), status.get("succeeded", 0)
    left = spec["completions"] - succeeded if "completions" in spec else wanted * (not succeeded)
    return 0 if is_over or spec.get("suspend") else int(min(wanted, left) - status.get("active", 0))


def wants_gpus(owner: Json) -> bool:
    try:
        return bool(read_request(template_of(owner), Settings()).shares)
    except Refusal:
        return True


def uncreated(owners: Iterable[tuple[str, Json]], events: Iterable[Json]) -> Iterator[Uncreated]:
    """`owners` are the controllers that make pods themselves, each with its kind. A ReplicaSet keeps the
    reason in its status, and the others only in an event."""
    in_order = sorted(
        events, key=lambda event: event.get("lastTimestamp") or event["metadata"]["creationTimestamp"]
    )
    told = {
        e["involvedObject"].get("uid"): e.get("message", "")
        for e in in_order
        if e.get("reason") == "FailedCreate"
    }
    for kind, owner in owners:
        metadata, conditions = owner["metadata"], (owner.get("status") or {}).get("conditions") or ()
        failures = [
            c.get("message", "") for c in conditions if (c["type"], c["status"]) == ("ReplicaFailure", "True")
        ]
        message = failures[0] if failures else told.get(metadata["uid"], "") * (kind != "replicaset")
        if message and (count := _missing(kind, owner)) > 0:
            workload = Workload(metadata["namespace"], kind, metadata["name"])
            if kind == "replicaset" and (above := workload_of(metadata)).kind == "deployment":
                workload = above
            cause = (
                message.partition("is forbidden: ")[2] or message.partition("Error creating: ")[2] or message
            )
            fix = next((fix for words, fix in _FIXES.items() if words in message), "")
            yield Uncreated(workload, count, Finding(f"{count} of its pods cannot be created: {cause}", fix))
