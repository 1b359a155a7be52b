"""A GpuPass lets a team's members ask the manager about their own namespace.

The API server does not tell a proxied service who calls it. So each namespace holds a secret that whoever may
view the namespace can read, and the caller shows that. The one in gpuslice's own namespace is good for all.
"""

import hmac

from gpuslice.core.model.manifest import Json

GROUP, NAME = "/apis/gpuslice.io/v1", "gpuslice"
HEADER = "X-Gpuslice-Pass"
LIFE_SECONDS = 3600  # so long after losing the right, a user may still be let in


def path_of(namespace: str) -> str:
    return f"{GROUP}/namespaces/{namespace}/gpupasses/{NAME}"


def new_pass(namespace: str, own_namespace: str, secret: str, now: float, old: Json | None) -> Json:
    metadata = {"name": NAME, "namespace": namespace, "labels": {"app.kubernetes.io/part-of": "gpuslice"}}
    return {
        "apiVersion": "gpuslice.io/v1",
        "kind": "GpuPass",
        "metadata": metadata | ({"resourceVersion": old["metadata"]["resourceVersion"]} if old else {}),
        "spec": {"secret": secret, "issuedAt": int(now), "managerNamespace": own_namespace},
    }


def is_due(stored: Json | None, now: float) -> bool:
    return stored is None or not 0 <= now - stored["spec"]["issuedAt"] + 60 < LIFE_SECONDS


def admits(stored: Json | None, shown: str) -> bool:
    return stored is not None and hmac.compare_digest(
        stored["spec"]["secret"].encode(), shown.encode(errors="replace")
    )
