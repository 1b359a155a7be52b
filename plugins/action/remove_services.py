"""Ansible action: remove a `part` of gpuslice from the cluster: "admission" first, and "rest" last."""

from __future__ import annotations

from typing import Iterator

from ..module_utils.commands import InstallError
from ..plugin_utils.actions import ClusterAction
from ..plugin_utils.cluster.kube import PRIORITY_CLASSES, WEBHOOKS, wait_until_none
from ..plugin_utils.cluster.pods import LIVE, full_name, is_placed, is_probe
from ..plugin_utils.cluster.rivals import SHAREPOD_TYPE, lift_fences, restart_kubeshare
from ..plugin_utils.plan.version_sets import Facts

OURS = "app.kubernetes.io/part-of=gpuslice"
RBAC = "/apis/rbac.authorization.k8s.io/v1"
TYPES = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
IN_NAMESPACE = {
    "/apis/apps/v1": ("deployments",),
    "/apis/policy/v1": ("poddisruptionbudgets",),
    "/api/v1": ("services", "configmaps", "secrets", "serviceaccounts", "resourcequotas"),
    RBAC: ("rolebindings", "roles"),
}
CLUSTER_WIDE = (
    f"{RBAC}/clusterrolebindings",
    f"{RBAC}/clusterroles",
    "/apis/node.k8s.io/v1/runtimeclasses",
    PRIORITY_CLASSES,
)


class ActionModule(ClusterAction):
    def act(self, part: str) -> Facts:
        self._namespace = self.settings["namespace"]
        done = list(self._admission() if part == "admission" else self._rest())
        return {
            "changed": bool(done),
            "done": done,
            "stranded": list(self._stranded()) if part == "rest" else [],
        }

    def _admission(self) -> Iterator[str]:
        """A webhook that outlived its pods would refuse every GPU pod."""
        yield from self._remove(WEBHOOKS)
        yield from self._remove(f"/apis/apps/v1/namespaces/{self._namespace}/deployments/gpuslice-manager")
        if not self.check_mode:
            self._await_no_pods("app.kubernetes.io/name=gpuslice-manager")
            yield from restart_kubeshare(self.cluster)

    def _rest(self) -> Iterator[str]:
        collections = [
            f"{api}/namespaces/{self._namespace}/{kind}"
            for api, kinds in IN_NAMESPACE.items()
            for kind in kinds
        ]
        for collection in (*collections, *CLUSTER_WIDE):
            for item in list(self.cluster.items(collection, labelSelector=OURS)):
                if not self._is_still_needed(item["metadata"]["name"]):
                    yield from self._remove(f"{collection}/{item['metadata']['name']}")
        if self.settings["uninstall_sharepods"]:
            yield from self._remove(SHAREPOD_TYPE)
        for plural in ("gpupasses", *(("gpuqueues", "gpuhistories") * self.settings["uninstall_teams"])):
            yield from self._remove(f"{TYPES}/{plural}.gpuslice.io")
        if not self.check_mode:
            self._await_no_pods(OURS)
            yield from lift_fences(self.cluster)
        if not self._namespace_has_other_users():
            yield from self._remove(f"/api/v1/namespaces/{self._namespace}")

    def _is_still_needed(self, name: str) -> bool:
        """Users keep their rights to the SharePods that stay."""
        return name.endswith("-sharepods") and not self.settings["uninstall_sharepods"]

    def _namespace_has_other_users(self) -> bool:
        kinds = [
            ("/api/v1", kind)
            for kind in ("pods", "secrets", "configmaps", "persistentvolumeclaims", "services")
        ]
        kinds += [
            ("/apis/apps/v1", "deployments"),
            ("/apis/apps/v1", "statefulsets"),
            ("/apis/batch/v1", "cronjobs"),
        ]
        return any(
            item["metadata"]["name"] != "kube-root-ca.crt"
            and "service-account" not in item.get("type", "")
            and not is_probe(item)
            for api, kind in kinds
            for item in self.cluster.items(
                f"{api}/namespaces/{self._namespace}/{kind}", labelSelector=OURS.replace("=", "!=")
            )
        )

    def _stranded(self) -> Iterator[str]:
        for pod in self.cluster.items("/api/v1/pods", fieldSelector=f"{LIVE},spec.schedulerName=gpuslice"):
            if not pod["spec"].get("nodeName") and not is_placed(pod):
                yield f"{full_name(pod)} waits for gpuslice's scheduler; create it again"

    def _await_no_pods(self, selector: str) -> None:
        path = f"/api/v1/namespaces/{self._namespace}/pods"

        def running() -> list[str]:
            return [full_name(pod) for pod in self.cluster.items(path, labelSelector=selector)]

        if remaining := wait_until_none(running, self.settings["wait_seconds"]):
            raise InstallError(
                f"These pods do not end: {', '.join(remaining)}. Check their nodes, and run this again."
            )

    def _remove(self, path: str) -> Iterator[str]:
        found = self.cluster.find(path)
        if found and "deletionTimestamp" not in found["metadata"]:
            if not self.check_mode:
                self.cluster.remove(path)
            yield f"removed {'/'.join(path.split('/')[-2:])}"
