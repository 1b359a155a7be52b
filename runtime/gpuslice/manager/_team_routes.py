"""The report and live use of one namespace, for callers who hold its pass."""

import asyncio
import contextlib
import random
import secrets
import time
from collections import Counter
from collections.abc import AsyncIterator

import msgspec
from aiohttp import web

from gpuslice.core.model import records
from gpuslice.core.model.durations import DAY
from gpuslice.core.model.errors import Refusal
from gpuslice.core.node.usage import NodeReport
from gpuslice.core.teams import passes
from gpuslice.core.teams.bill import Question, bill
from gpuslice.core.teams.history import HEAD_DAY, read_history
from gpuslice.kube.api import Api, ApiError
from gpuslice.kube.mirror import Mirror
from gpuslice.manager._history import Historian
from gpuslice.manager._nodes import Daemons
from gpuslice.service import run_aside, run_together

_LOOK_SECONDS = 2
_RETRY_SECONDS = 60
_MOST_WAITING = 4  # of one namespace's questions


class TeamRoutes:
    def __init__(self, api: Api, own_namespace: str, historian: Historian, daemons: Daemons) -> None:
        self._api, self._own, self._historian, self._daemons = api, own_namespace, historian, daemons
        self._homes: Counter[tuple[str, str]] = Counter()  # GPU pods, by namespace and node
        self._passes = Mirror(
            api, f"{passes.GROUP}/gpupasses", lambda item: item, lambda *_: None, optional=True
        )
        self._billing, self._asking = asyncio.Lock(), Counter[str]()

    def add_to(self, app: web.Application) -> None:
        app.add_routes([web.get("/teams/report", self._report), web.get("/teams/use", self._use)])

    def observe_home(self, old: tuple[str, str] | None, new: tuple[str, str] | None) -> None:
        if old != new:
            self._homes.update(filter(None, [new]))
            if old is not None:
                self._homes[old] -= 1
                if not self._homes[old]:
                    del self._homes[old]

    async def run(self) -> None:
        await run_together(self._passes.run(), run_aside("issuing passes", self._issue_passes))

    def _pass_of(self, namespace: str) -> dict[str, object] | None:
        stored = self._passes.items.values()
        return next(
            (
                each
                for each in stored
                if (each["metadata"]["namespace"], each["metadata"]["name"]) == (namespace, passes.NAME)
            ),
            None,
        )

    async def _issue_passes(self) -> None:
        """To every namespace that has had a GPU pod."""
        await self._passes.synced.wait()
        retry_at: dict[str, float] = {}
        while True:
            await asyncio.sleep(random.uniform(0.5, 1) * _LOOK_SECONDS)
            stored = {
                p["metadata"]["namespace"]: p
                for p in self._passes.items.values()
                if p["metadata"]["name"] == passes.NAME
            }
            retry_at = {namespace: at for namespace, at in retry_at.items() if at > time.monotonic()}
            for namespace in sorted(
                {self._own, *stored, *(namespace for namespace, _ in self._homes)} - retry_at.keys()
            ):
                if passes.is_due(old := stored.get(namespace), time.time()):
                    new = passes.new_pass(namespace, self._own, secrets.token_urlsafe(32), time.time(), old)
                    path = passes.path_of(namespace)
                    try:
                        await (
                            self._api.replace(path, new)
                            if old
                            else self._api.create(path.rpartition("/")[0], new)
                        )
                    except ApiError:  # the other replica was first, or the namespace is being deleted
                        retry_at[namespace] = time.monotonic() + _RETRY_SECONDS

    @contextlib.asynccontextmanager
    async def _admitted(self, request: web.Request, namespace: str) -> AsyncIterator[None]:
        shown = request.headers.get(passes.HEADER, "")
        if not any(passes.admits(self._pass_of(name), shown) for name in (namespace, self._own)):
            raise web.HTTPForbidden(text="this takes the secret of the namespace's GpuPass\n")
        if self._asking[namespace] >= _MOST_WAITING:
            raise web.HTTPTooManyRequests(text="too many questions about this namespace at once; try again\n")
        self._asking += Counter([namespace])
        try:
            yield
        finally:
            self._asking -= Counter([namespace])

    async def _report(self, request: web.Request) -> web.Response:
        try:
            question = msgspec.json.decode(request.query.get("question", ""), type=Question)
            async with self._admitted(request, question.namespace), self._billing:
                if not self._historian.mirror.synced.is_set():
                    raise web.HTTPServiceUnavailable(text="the manager is still reading the history\n")
                last = float("inf") if question.until is None else question.until
                items = [
                    item
                    for day, item in self._historian.by_day.items()
                    if day == HEAD_DAY or question.since - DAY <= day * DAY <= last
                ]
                answer = await asyncio.to_thread(lambda: bill(read_history(items), question))
        except (msgspec.DecodeError, Refusal) as error:
            raise web.HTTPBadRequest(text=f"{error}\n") from error
        return web.Response(text=records.encode(answer), content_type="application/json")

    async def _use(self, request: web.Request) -> web.Response:
        namespace = request.query.get("of", "")
        async with self._admitted(request, namespace):
            nodes = sorted({node for its, node in self._homes if node and namespace in ("", its)})
            reports = await asyncio.gather(
                *(self._daemons.ask(node, NodeReport, "/report") for node in nodes)
            )
        own = {
            node: report if isinstance(report, str) else _only_of(namespace, report)
            for node, report in zip(nodes, reports, strict=True)
        }
        return web.Response(body=msgspec.json.encode(own), content_type="application/json")


def _only_of(namespace: str, report: NodeReport) -> NodeReport:
    shares = [use for use in report.shares if namespace in ("", use.namespace)]
    return msgspec.structs.replace(report, shares=shares, faults=[], errors=[])
