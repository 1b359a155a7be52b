"""How the running kubelet was started: its credentials, its name and its container engine."""

from __future__ import annotations

import re
import socket
from pathlib import Path
from typing import Any, Sequence

from .services import describe_service, option

CONTAINERD_SOCKET = "/run/containerd/containerd.sock"
OTHER_LAYOUTS = {
    "k3s": "k3s",
    "k3s-agent": "k3s",
    "rke2-server": "RKE2",
    "rke2-agent": "RKE2",
    "snap.microk8s.daemon-kubelite": "MicroK8s",
}
ENDPOINT_SETTING = re.compile(r"""^\s*["']?containerRuntimeEndpoint["']?\s*:\s*["']?([^\s"',#]+)""", re.M)


def survey_kubelet() -> dict[str, Any]:
    """{"kubeconfig", "name", "engine_socket"}, or {"problem"}."""
    kubelet = describe_service("kubelet")
    if not kubelet.running:
        for unit, layout in OTHER_LAYOUTS.items():
            if describe_service(unit).running:
                return {
                    "problem": f"this is a {layout} node; only kubelet.service with containerd is supported."
                }
        return {
            "problem": "kubelet.service is not running. Join the host to the cluster, or start the kubelet."
        }
    kubeconfig = option(kubelet.command, "--kubeconfig")
    if not kubeconfig:
        return {"problem": "the kubelet runs without --kubeconfig. Join the host to the cluster."}
    config = Path(option(kubelet.command, "--config"))
    return {
        "kubeconfig": kubeconfig,
        "name": (option(kubelet.command, "--hostname-override") or socket.gethostname()).lower(),
        "engine_socket": engine_socket(
            kubelet.command, config.read_text("utf-8") if config.is_file() else ""
        ),
    }


def engine_socket(command: Sequence[str], config: str) -> str:
    if option(command, "--container-runtime") == "docker":
        return "/var/run/dockershim.sock"
    setting = ENDPOINT_SETTING.search(config)
    endpoint = option(command, "--container-runtime-endpoint") or (
        setting[1] if setting else CONTAINERD_SOCKET
    )
    return re.sub("^unix://", "", endpoint)
