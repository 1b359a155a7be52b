"""Filters that turn what preflight found into what the roles install and report."""

from __future__ import annotations

from collections import Counter
from typing import Any, Callable

from ..module_utils.packages import plain_address
from ..plugin_utils.host_checks import Facts
from ..plugin_utils.version_sets import numbers

IMAGE_LABEL = "gpuslice.io/image"
OWN_SOURCE = "/etc/apt/sources.list.d/gpuslice-nvidia-container-toolkit.list"
OWN_KEY = "/usr/share/keyrings/gpuslice-nvidia-container-toolkit.asc"


def package_plan(packages: Facts, version_set: Facts, repository_url: str) -> Facts:
    """What to install, what to hold, and the source to add unless the host has one for that address."""
    wanted, installed = version_set["toolkit"]["apt"], packages["installed"]
    differs = any(installed.get(name, {}).get("version") != version for name, version in wanted.items())
    root = repository_url.rstrip("/")
    address = f"{root}/stable/deb/{packages['architecture']}"
    # apt refuses to work at all once two sources give one address different keys.
    adopted = any(
        plain_address(address) in found for file, found in packages["sources"].items() if file != OWN_SOURCE
    )
    family = [*wanted, *filter(None, [packages["engine"]])]
    return {
        "install": [f"{name}={version}" for name, version in wanted.items()] if differs else [],
        # Installing over a hold lifts it.
        "hold": [name for name in family if differs or not installed[name]["held"]],
        "adopted": adopted,
        "source": {"path": OWN_SOURCE, "line": f"deb [signed-by={OWN_KEY}] {address} /"},
        "key": {"path": OWN_KEY, "url": f"{root}/gpgkey"},
    }


def matching_scheduler_image(cluster: Facts) -> str:
    return f"registry.k8s.io/kube-scheduler:v{'.'.join(map(str, numbers(cluster['version'])))}"


def template_inputs(cluster: Facts, image: Facts) -> Facts:
    """An imported image is only on the nodes that carry its tag as a label."""
    return {
        "image": image["name"],
        "kubernetes_minor": numbers(cluster["version"])[1],
        "node_selector": {IMAGE_LABEL: _tag(image["name"])} if "archive" in image else {},
    }


def node_patches(names: list[str], cluster: Facts, image: str) -> list[Facts]:
    marks = {"labels": {"gpuslice.io/enabled": "true", IMAGE_LABEL: _tag(image)}}
    return [
        {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, **marks}}
        for name in names
        if not cluster["nodes"][name]["enabled"] or cluster["nodes"][name]["image"] != _tag(image)
    ]


def _tag(image: str) -> str:
    return image.rpartition(":")[2]


def failing_open(manifests: list[Facts]) -> list[Facts]:
    """Only the webhook configurations, changed to let pods through when the webhook cannot be reached."""
    return [
        {**manifest, "webhooks": [{**webhook, "failurePolicy": "Ignore"} for webhook in manifest["webhooks"]]}
        for manifest in manifests
        if manifest["kind"] == "MutatingWebhookConfiguration"
    ]


def result_table(hosts: dict[str, Facts], nodes: dict[str, str], probes: Facts, version_set: Facts) -> str:
    toolkit = version_set["toolkit"]["apt"]["nvidia-container-toolkit"]
    rows = [["NODE", "GPUS", "DRIVER", "ENGINE", "TOOLKIT", "PROBE"]]
    for name, host in hosts.items():
        models = Counter(gpu["model"] for gpu in host["driver"]["gpus"] if not gpu["mig"])
        probe = probes[nodes[name]]
        rows.append(
            [
                nodes[name],
                ", ".join(f"{count} x {model}" for model, count in models.items()),
                host["driver"]["version"],
                f"{host['engine']['name']} {host['engine']['version']}",
                toolkit,
                f"{probe['outcome']}: {' '.join(probe['detail'].split())}",
            ]
        )
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        functions: list[Callable[..., Any]] = [
            failing_open,
            matching_scheduler_image,
            node_patches,
            package_plan,
            result_table,
            template_inputs,
        ]
        return {function.__name__: function for function in functions}
