"""Reaching the cluster as kubectl would, and reading as much of it as the user may."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import quote

from gpuslice.core.model import records
from gpuslice.core.model.errors import Refusal
from gpuslice.core.model.manifest import Json
from gpuslice.core.model.nodes import GpuNode, gpu_node
from gpuslice.core.model.pods import FINISHED_PHASES
from gpuslice.core.node.usage import NodeReport
from gpuslice.core.reports.occupancy import Tenant, is_ready, tenants_by_node
from gpuslice.core.teams import passes
from gpuslice.core.teams.queues import ALL_QUEUES, OURS, Membership, gpu_queue, namespace_labels
from gpuslice.kube.api import Api, ApiError, connect_as_user

T = TypeVar("T")

LIVE = ",".join(f"status.phase!={phase}" for phase in FINISHED_PHASES)
_REPORT_SECONDS = 5
_REPORTS_AT_ONCE = 64
_MANAGER_SECONDS = 60
_PASS_PAUSES = (0.5, 2)


@dataclass(frozen=True)
class Reach:
    kubeconfig: str | None
    context: str | None
    namespace: str | None = None


@dataclass(frozen=True)
class Cluster:
    api: Api
    namespace: str  # the one given, or the context's

    async def may_get(self, path: str) -> Json | None:
        """None if it is missing or forbidden."""
        with _unless_forbidden():
            return await self.api.find(path)
        return None

    async def may_list(self, path: str, fields: str = "", metadata_only: bool = False) -> list[Json] | None:
        """None if it is forbidden."""
        with _unless_forbidden():
            return await self.api.list(path, fields, metadata_only)
        return None

    async def live_pods(self, fields: str, metadata_only: bool = True) -> tuple[list[Json], bool]:
        """Also whether they are those of the whole cluster."""
        if (pods := await self.may_list("/api/v1/pods", f"{LIVE},{fields}", metadata_only)) is not None:
            return pods, True
        return await self.api.list(path_of("pods", self.namespace), f"{LIVE},{fields}", metadata_only), False

    async def tenants(self, fields: str) -> tuple[dict[str, list[Tenant]], bool]:
        """By node, and whether they are those of the whole cluster."""
        pods, whole = await self.live_pods(fields)
        if "" not in (found := tenants_by_node(pods)):
            return found, whole
        # Only its spec gives the node of a pod whose record cannot be read.
        pods, whole = await self.live_pods(fields, metadata_only=False)
        return tenants_by_node(pods), whole

    async def reports(self, nodes: Iterable[Json]) -> dict[str, NodeReport | str | None]:
        """From each node's daemon, through the API server. A text is why none came. None is for lack of
        rights, or of a port."""
        turns = asyncio.Semaphore(_REPORTS_AT_ONCE)

        async def ask(node: GpuNode, ready: bool) -> tuple[str, NodeReport | str | None]:
            if not ready:  # asking would only wait out the deadline
                return node.name, "the node is not Ready"
            path = f"/api/v1/nodes/{node.name}:{node.inventory.port}/proxy/report"
            try:
                async with turns:
                    text = await self.api.text(path, _REPORT_SECONDS) if node.inventory.port else ""
                return node.name, records.decode(NodeReport, "report", text) if text else None
            except (ApiError, Refusal) as error:
                return node.name, None if getattr(error, "status", 0) == 403 else str(error)

        questions = (ask(node, is_ready(manifest)) for manifest in nodes if (node := gpu_node(manifest)))
        return dict(await asyncio.gather(*questions))

    async def ask_manager(self, namespace: str, route: str, **query: str) -> str | None:
        """About one namespace, or all if that is empty. None without the right to its pass."""
        for pause in (*_PASS_PAUSES, None):
            if namespace:
                held = await self.may_get(path_of("gpupasses", namespace, passes.NAME, passes.GROUP))
            else:
                held = await self._pass_for_all()
            if held is None:
                break
            service = (
                path_of("services", held["spec"]["managerNamespace"]) + "/https:gpuslice-manager:webhook"
            )
            try:
                return await self.api.text(
                    f"{service}/proxy/teams/{route}",
                    _MANAGER_SECONDS,
                    query,
                    {passes.HEADER: held["spec"]["secret"]},
                )
            except ApiError as error:
                if pause is None or error.status not in (403, 429):  # the pass may just have been renewed
                    raise Refusal(
                        f"gpuslice's manager does not answer ({error}); run `gpuslice doctor`"
                    ) from error
                await asyncio.sleep(pause)
        return None

    async def _pass_for_all(self) -> Json | None:
        """A team may be able to write its own pass, but not to label its namespace as ours."""
        for held in await self.listed(f"{passes.GROUP}/gpupasses"):
            if (name := held["metadata"]["namespace"]) == held["spec"]["managerNamespace"]:
                namespace = await self.may_get(path_of("namespaces", "", name))
                if namespace and OURS in namespace["metadata"].get("labels", {}).items():
                    return held
        return None

    async def listed(self, path: str, fields: str = "") -> list[Json]:
        """Empty if it is forbidden, or of a kind that the cluster does not have."""
        try:
            return await self.api.list(path, fields)
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            return []

    async def visible(self, plural: str, group: str = "/api/v1", fields: str = "") -> list[Json]:
        """Of all namespaces, or else of the user's own."""
        everywhere = await self.may_list(path_of(plural, "", "", group), fields)
        return (
            await self.listed(path_of(plural, self.namespace, "", group), fields)
            if everywhere is None
            else everywhere
        )

    async def membership(self) -> Membership:
        membership = Membership()
        for item in await self.listed(ALL_QUEUES):
            membership.observe_queue(None, gpu_queue(item))
        for item in await self.listed("/api/v1/namespaces") if membership.queues else ():
            membership.observe_namespace(None, namespace_labels(item))
        return membership


def path_of(kind: str, namespace: str, name: str = "", group: str = "/api/v1") -> str:
    for part in (namespace, name):
        if part != quote(part, safe="") or part.startswith("."):
            raise Refusal(f"{part!r} cannot be a name in Kubernetes")
    return f"{group}/{f'namespaces/{namespace}/' * bool(namespace)}{kind}/{name}".rstrip("/")


def in_cluster(reach: Reach, work: Callable[[Cluster], Awaitable[T]]) -> T:
    async def main() -> T:
        async with connect_as_user(reach.kubeconfig, reach.context) as (api, namespace):
            return await work(Cluster(api, reach.namespace or namespace))

    try:
        return asyncio.run(main())
    except ApiError as error:
        raise Refusal(
            str(error) + "; check --kubeconfig and --context" * (error.status in (0, 401))
        ) from None


@contextlib.contextmanager
def _unless_forbidden() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status != 403:
            raise
