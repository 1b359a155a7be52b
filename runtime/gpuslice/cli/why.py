"""gpuslice why: the cause of a pod's trouble, and the fix."""

import asyncio
import textwrap
from collections import Counter
from collections.abc import Iterable

from gpuslice.cli._workloads import Target, target_of
from gpuslice.cli.cluster import Cluster, path_of
from gpuslice.cli.output import print_document, table
from gpuslice.cli.terminal import plain
from gpuslice.core.admission import sharepod
from gpuslice.core.model.errors import Refusal
from gpuslice.core.model.manifest import Json
from gpuslice.core.model.owners import workload_of
from gpuslice.core.model.pods import any_pod
from gpuslice.core.model.quantity import format_memory
from gpuslice.core.node.usage import NodeReport
from gpuslice.core.reports import why_pod
from gpuslice.core.reports.in_the_way import Surroundings, surplus_of
from gpuslice.core.reports.occupancy import condition_of
from gpuslice.core.reports.uncreated import uncreated
from gpuslice.core.reports.why_nodes import chances
from gpuslice.core.resize.quotas import gpu_quota

_KINDS = ("", "pod", "pods", "po", "sharepod", "sharepods", "shp")
_NODES_NAMED = 5
_MOST_EXPLAINED = 20  # of a workload's pods, those in trouble first


def pod_name(argument: str) -> str:
    """A SharePod and its pod have one name."""
    kind, _, name = argument.rpartition("/")
    if not name or kind.lower().partition(".")[0] not in _KINDS:
        raise Refusal(
            f"{argument!r} is not a pod or a SharePod; "
            "write NAME or deploy/NAME, and give a namespace with -n"
        )
    return name


async def explain(cluster: Cluster, argument: str, form: str, selector: str | None = None) -> int:
    if target := await target_of(cluster, argument, selector):
        return await _explain_many(cluster, target, form)
    name = pod_name(argument)
    if pod := await cluster.api.find(path_of("pods", cluster.namespace, name)):
        report = await _about_pod(cluster, pod)
    elif owner := await cluster.may_get(
        path_of("sharepods", cluster.namespace, name, f"/apis/{sharepod.API_VERSION}")
    ):
        report = _report(cluster, name, "is a SharePod without a pod", why_pod.sharepod_findings(owner))
    else:
        raise Refusal(
            f"there is no pod or SharePod {name} in {cluster.namespace}; give another namespace with -n"
        )
    if not print_document(report, form):
        _print(report, form)
    return 1 if report["findings"] else 0


def _report(cluster: Cluster, name: str, summary: str, findings: Iterable[why_pod.Finding]) -> Json:
    return {
        "namespace": cluster.namespace,
        "name": name,
        "ruled_out": {},
        "largest_shares": [],
        "summary": summary,
        "findings": [finding._asdict() for finding in findings],
    }


async def _about_pod(cluster: Cluster, pod: Json) -> Json:
    report = _report(cluster, pod["metadata"]["name"], why_pod.summary(pod), await _findings(cluster, pod))
    stored = any_pod(pod)
    if stored.node or not (stored.request and stored.request.shares):
        return report
    nodes, (tenants, whole), membership, quotas = await asyncio.gather(
        cluster.may_list("/api/v1/nodes"),
        cluster.tenants("spec.nodeName!="),
        cluster.membership(),
        cluster.listed(path_of("resourcequotas", cluster.namespace)),
    )
    if nodes and whole:
        around = Surroundings(pod, nodes, tenants, membership)
        report["ruled_out"], largest = chances(pod, nodes, tenants)
        report["largest_shares"] = around.allowed(
            largest, [*filter(None, map(gpu_quota, quotas))], surplus_of(stored, tenants)
        )
        report["findings"] += [finding._asdict() for finding in around.findings()]
    return report


async def _explain_many(cluster: Cluster, target: Target, form: str) -> int:
    """Of pods that wait for one reason, one is explained."""
    owners = [(workload.kind, owner) for workload, owner in target.owners if workload.kind != "deployment"]
    if deployments := {workload for workload, _ in target.owners if workload.kind == "deployment"}:
        sets = await cluster.listed(path_of("replicasets", cluster.namespace, "", "/apis/apps/v1"))
        owners += [("replicaset", each) for each in sets if workload_of(each["metadata"]) in deployments]
    events = await cluster.listed(path_of("events", cluster.namespace), "reason=FailedCreate")
    phases = Counter(pod["status"].get("phase", "Pending") for pod in target.pods)
    summary = (
        "has " + (", ".join(f"{count} {phase}" for phase, count in sorted(phases.items())) or "no") + " pods"
    )
    report = _report(cluster, target.name, summary, (each.finding for each in uncreated(owners, events)))
    alike: dict[object, list[Json]] = {}
    for pod in sorted(target.pods, key=lambda pod: not why_pod.pod_findings(pod, (), None, ())):
        waits_for = not pod["spec"].get("nodeName") and condition_of(pod, "PodScheduled").get("message", "?")
        alike.setdefault(waits_for or pod["metadata"]["uid"], []).append(pod)
    report["pods"] = [
        await _about_pod(cluster, first) | {"alike": [pod["metadata"]["name"] for pod in rest]}
        for first, *rest in list(alike.values())[:_MOST_EXPLAINED]
    ]
    troubled = [each for each in report["pods"] if each["findings"]]
    if not print_document(report, form):
        _print(report, form, is_well=not report["findings"] and not troubled)
        for each in troubled:
            print()
            _print(each, form)
    return 1 if report["findings"] or troubled else 0


async def _findings(cluster: Cluster, pod: Json) -> list[why_pod.Finding]:
    metadata, node_name = pod["metadata"], pod["spec"].get("nodeName")
    events = (
        await cluster.may_list(path_of("events", cluster.namespace), f"involvedObject.uid={metadata['uid']}")
        or []
    )
    node = await cluster.may_get(path_of("nodes", "", node_name)) if node_name else None
    report = (await cluster.reports([node] if node else [])).get(node_name)
    uses = report.shares if isinstance(report, NodeReport) else []
    events.sort(key=lambda event: event.get("lastTimestamp") or event["metadata"]["creationTimestamp"])
    own = [use for use in uses if (use.namespace, use.pod) == (metadata["namespace"], metadata["name"])]
    return why_pod.pod_findings(pod, events, node, own)


def _print(report: Json, form: str, is_well: bool = True) -> None:
    most_nodes = None if form == "wide" else _NODES_NAMED
    print(
        plain(
            f"{report['namespace']}/{report['name']} "
            f"{report['summary']}.{' Nothing is wrong with it.' * (is_well and not report['findings'])}"
            + f" The same holds for {len(report.get('alike', ()))} more."
            * bool(report.get("alike"))
        )
    )
    for finding in report["findings"]:
        print(plain(f"Cause: {finding['cause']}"))
        if finding["fix"]:
            print(plain(f"Fix:   {finding['fix']}"))
    rows = [
        [
            f"{reason}:",
            ", ".join(nodes[:most_nodes])
            + f" and {len(nodes) - len(nodes[:most_nodes])} more" * (nodes[:most_nodes] != nodes),
        ]
        for reason, nodes in report["ruled_out"].items()
    ]
    if rows:
        print("Nodes:", textwrap.indent(table(rows), "  "), sep="\n")
    for share in report["largest_shares"]:
        size = f"{share['milligpu']} milligpu and {format_memory(share['memory_bytes'])}"
        print(plain(f"Would fit now: {size}, on {share['node']} GPU {share['gpu']}"))
