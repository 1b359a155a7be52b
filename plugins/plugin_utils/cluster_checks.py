"""Matches hosts to nodes, and gathers all that preflight found into one report."""

from __future__ import annotations

from collections import Counter
from typing import Iterator

from .host_checks import Facts, host_problems, host_warnings
from .version_sets import describe, within

PODS_NAMED = 5


def assess(
    hosts: dict[str, Facts], cluster: Facts, version_set: Facts, namespace: str, allow_downgrade: bool
) -> Facts:
    """The problems, the warnings, and each host's node name."""
    names = {name: find_node(host, cluster["nodes"]) for name, host in hosts.items()}
    hosts_per_node = Counter(names.values())
    problems = list(_cluster(hosts, cluster, version_set, namespace))
    warnings = []
    for name, host in hosts.items():
        found = list(host_problems(host, version_set, allow_downgrade))
        if node := names[name]:
            found += _node(node, cluster["nodes"][node])
            if hosts_per_node[node] > 1:
                found.append(f"another inventory name is also the node {node}. List each host once.")
        elif "name" in host.get("kubelet", {}):
            found.append(
                "no node of this cluster reports this host's boot ID. Check that gpuslice_kubeconfig names "
                "the right cluster, and that the kubelet has reached it since the host booted."
            )
        problems += [f"{name}: {problem}" for problem in found]
        warnings += [f"{name}: {warning}" for warning in host_warnings(host)]
    return {"problems": problems, "warnings": warnings, "nodes": names}


def find_node(host: Facts, nodes: dict[str, Facts]) -> str:
    """By boot ID, because clouds rename nodes and two clusters may both have a gpu-1."""
    matches = [name for name, node in nodes.items() if node["boot_id"] == host["system"]["boot_id"]]
    if len(matches) == 1:
        return matches[0]
    # Nodes that are containers on one machine share its boot ID.
    name: str = host.get("kubelet", {}).get("name", "")
    return name if name in matches else ""


def _cluster(hosts: dict[str, Facts], cluster: Facts, version_set: Facts, namespace: str) -> Iterator[str]:
    if not within(cluster["version"], version_set["kubernetes"]):
        yield f"Kubernetes is {cluster['version']}. Upgrade it to {describe(version_set['kubernetes'])}."
    if cluster["installed_in"] not in ("", namespace):
        yield f"gpuslice is installed in {cluster['installed_in']}. Set gpuslice_namespace to that."
    architectures = {
        host["platform"]["architecture"] for host in hosts.values() if "architecture" in host["platform"]
    }
    if len(architectures) > 1:
        yield f"gpu_nodes mixes {' and '.join(sorted(architectures))}; only one architecture is supported."


def _node(name: str, node: Facts) -> Iterator[str]:
    if not node["ready"]:
        yield f"the node {name} is not Ready. Repair it, or leave it out with --limit."
    for system, pod in node["rivals"].items():
        yield f"{system} serves this node ({pod}), and both would hand out its GPUs. Remove it from the node."
    # On a node that is ours, such a pod is one that the scheduler is about to place.
    if (pods := node["foreign_gpu_pods"]) and not node["enabled"]:
        more = f" and {len(pods) - PODS_NAMED} more" if len(pods) > PODS_NAMED else ""
        yield (
            f"gpuslice would give away the GPUs of {', '.join(pods[:PODS_NAMED])}{more}. "
            "Let these pods finish, or drain the node."
        )
