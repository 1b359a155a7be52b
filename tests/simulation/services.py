"""The real scheduler and device manager, each started through its own `main`.

Only their clocks, their listening sockets and their way to the API server are replaced.
"""

import argparse
import asyncio
import contextlib
import datetime
import logging
import random
import time
from types import SimpleNamespace
from unittest import mock

import msgspec

from gpuslice.kube import events
from gpuslice.kube.api import ApiError
from gpuslice.manager import __main__ as manager_main
from gpuslice.manager import sharepods
from gpuslice.node.prepare import containers
from gpuslice.scheduler import __main__ as scheduler_main
from gpuslice.scheduler.books import Books
from tests.simulation.apiserver import EPOCH, SCHEDULER_USER
from tests.simulation.decisions import Decisions
from tests.simulation.kube_scheduler import CycleError, KubeScheduler
from tests.simulation.network import Client
from tests.simulation.timeline import settle

_PORT = 1
_COMMON = {"namespace": "gpuslice-system", "kubeconfig": None, "port": _PORT, "health_port": 2}


class Service:
    """A container, which its kubelet starts again whenever it ends."""

    def __init__(self, world, name):
        self.world, self.name = world, name
        self.process = self.handler = None
        self.start()

    def start(self):
        self.process = self.world.spawn(self.name, self._restart_soon)
        self.process.service, self.handler = self, None
        self.process.start(self._run())

    async def _run(self):
        await self.main()
        raise RuntimeError("it ended by itself")

    def _restart_soon(self):
        world = self.world
        world.timeline.note(self.name, "ends")
        self.handler = None
        world.process.after(world.faults.lasting(0.5 + world.faults.delay(20)), self.start)


class Manager(Service):
    async def main(self):
        self.client = Client(
            self.world, self.process, "system:serviceaccount:gpuslice-system:gpuslice-manager"
        )
        options = {"gpushare_unit": "auto", "only_namespace": [], "host_name": None, "ca_directory": None}
        await manager_main.main(argparse.Namespace(**_COMMON, **options, address=None))


def review_by_any(managers, review):
    """The webhook fails closed. Its handler never waits, so it is run on the spot."""
    for manager in managers:
        if manager.handler and not manager.process.paused:
            try:
                manager.handler(_request("", review)).send(None)
            except StopIteration as returned:
                return msgspec.json.decode(returned.value.body)
    raise ApiError(500, "failed calling webhook")


class Extender(Service):
    def __init__(self, world, pod_name):
        self._pod_name, self._calls = pod_name, {}
        super().__init__(world, f"extender-{pod_name}")

    async def main(self):
        settings = self.world.settings
        self.books = None
        self.decisions = decisions = Decisions(self.world, self)
        self.client = Client(
            self.world, self.process, SCHEDULER_USER, decisions.judge_write, decisions.note_landed
        )
        self.process.after_each_step = decisions.judge_bookings
        options = {"identity": self._pod_name, "policy": settings.policy, "health_address": None}
        await scheduler_main.main(
            argparse.Namespace(**_COMMON, **options, reserve_after=settings.reserve_after)
        )

    async def ask(self, verb, arguments):
        """In kube-scheduler's process. The handler goes on if its caller dies, as under aiohttp."""
        caller = asyncio.get_running_loop()
        answer = caller.create_future()
        if self.handler is None or not caller.alive:
            raise CycleError
        self._calls[answer] = caller.after(self.world.settings.http_timeout, settle, answer, None)
        self.process.start(self._answer(verb, arguments, answer))
        try:
            result = await answer
        finally:
            self._calls.pop(answer).cancel()
        if result is None or (verb in ("filter", "bind") and result.get("Error")):
            raise CycleError
        if verb == "prioritize" and not isinstance(result, list):
            raise CycleError
        return result

    async def _answer(self, verb, arguments, answer):
        process, decisions = self.process, self.decisions
        process.hear_news()
        decisions.note_question(verb, arguments)
        result = msgspec.json.decode((await self.handler(_request(verb, arguments))).body)
        if process.alive:
            decisions.judge_answer(verb, arguments, result)
            answer.get_loop().after(self.world.latency() / 10, settle, answer, result)

    def _restart_soon(self):
        for answer in self._calls:
            settle(answer, None)
        super()._restart_soon()


class SchedulerContainer(Service):
    def __init__(self, world, pod_name, extender):
        self._pod_name, self.extender, self.model = pod_name, extender, None
        super().__init__(world, f"kube-scheduler-{pod_name}")

    async def main(self):
        identity = f"{self._pod_name}_{self.world.random.getrandbits(32):x}"
        self.model = KubeScheduler(self.world, self.process, identity, self.extender.ask)
        await self.model.run()


def _request(verb, body):
    async def read():
        return msgspec.json.encode(body)

    return SimpleNamespace(match_info={"verb": verb}, read=read)


class _IntoHistory(logging.Handler):
    def __init__(self, timeline):
        super().__init__()
        self._timeline = timeline

    def emit(self, record):
        if (process := self._timeline.current) and process.alive:
            self._timeline.note(process.name, "logs:", record.getMessage())
            if record.exc_info:
                process.call_exception_handler({"exception": record.exc_info[1]})


@contextlib.contextmanager
def replaced_surroundings(world):
    timeline = world.timeline

    def clock():
        return timeline.current.read_clock(world.settings.seconds_per_reading) if timeline.current else 0.0

    class Datetime(datetime.datetime):
        @classmethod
        def now(cls, tz=None):
            return cls.fromtimestamp(EPOCH + clock(), tz)

    async def serve(app, _address, port, _tls=None):
        if port == _PORT:
            (route,) = (route for route in app.router.routes() if route.method == "POST")
            timeline.current.service.handler = route.handler
        await asyncio.Event().wait()

    def books(policy):
        timeline.current.service.books = Books(policy)
        return timeline.current.service.books

    def nothing(*_):
        return None

    edges = {
        "connect": lambda _: contextlib.nullcontext(timeline.current.service.client),
        "serve": serve,
        "health_app": nothing,
    }
    certificate = SimpleNamespace(tls=None, keep_fresh=lambda: asyncio.Event().wait())
    replacements = {
        time: {
            "monotonic": clock,
            "time": lambda: EPOCH + clock(),
            "time_ns": lambda: int((EPOCH + clock()) * 1e9),
            "process_time": lambda: timeline.current.cpu_seconds,
        },
        random: {"uniform": world.random.uniform},
        events: {"datetime": Datetime},
        sharepods: {"datetime": Datetime},
        scheduler_main: {**edges, "Books": books, "REGISTRY": SimpleNamespace(register=nothing)},
        manager_main: {
            **edges,
            "REGISTRY": SimpleNamespace(register=nothing),
            "ServingCertificate": lambda *_: certificate,
        },
        # The history and the passes touch no pod, and test_accounts.py has its own faults for them.
        manager_main.Teams: {"run": lambda *_: asyncio.Event().wait()},
        containers: {
            "shares": _OnCurrentHost(timeline, "files"),
            "_started_pods": _OnCurrentHost(timeline, "started_pods"),
            "pods_with_processes": lambda: timeline.current.service.host.pods_with_processes(),
        },
        logging.getLogger("gpuslice"): {"handlers": [_IntoHistory(timeline)], "propagate": False},
    }
    with contextlib.ExitStack() as stack:
        for target, attributes in replacements.items():
            stack.enter_context(mock.patch.multiple(target, **attributes))
        yield


class _OnCurrentHost:
    def __init__(self, timeline, part):
        self._timeline, self._part = timeline, part

    def __getattr__(self, name):
        return getattr(getattr(self._timeline.current.service.host, self._part), name)
