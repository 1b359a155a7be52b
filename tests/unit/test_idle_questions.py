"""Asking a node whether its pod is still idle, when several pods want that pod's room."""

import asyncio
from types import SimpleNamespace

import pytest

from gpuslice.core.model import names, records
from gpuslice.core.model.idle import Idle
from gpuslice.scheduler import _api_calls

VICTIM = SimpleNamespace(namespace="lab", name="notebook", uid="uid")
CHECK = SimpleNamespace(victims=[VICTIM], idle={"uid": 60})


class Node:
    """It answers a question once that has stood for a few reads."""

    def __init__(self, is_alive=True):
        self.annotations = {names.IDLE: records.encode(Idle(0, "old", 100)), names.IDLE_CHECK: "old"}
        self.is_alive, self.reads = is_alive, 0

    async def patch(self, _, patch, seconds):
        await asyncio.sleep(0)
        self.annotations |= patch["metadata"]["annotations"]
        self.reads = 0

    async def get(self, _):
        await asyncio.sleep(0)
        self.reads += 1
        if self.is_alive and self.reads > 8:
            self.annotations[names.IDLE] = records.encode(Idle(0, self.annotations[names.IDLE_CHECK], 100))
        return {"metadata": {"annotations": dict(self.annotations)}}


@pytest.fixture
def doubts(monkeypatch):
    monkeypatch.setattr(_api_calls, "_IDLE_ANSWER_PAUSES", [0] * 10)

    async def ask(node, delay):
        for _ in range(delay):
            await asyncio.sleep(0)
        return await _api_calls._maybe_awake(node, CHECK)

    async def ask_all(node, delays):
        return await asyncio.gather(*(ask(node, delay) for delay in delays))

    return lambda node, delays: asyncio.run(ask_all(node, delays))


@pytest.mark.parametrize("delays", [[0, 0], [0, 5], range(0, 60, 3)])
def test_one_question_does_not_cancel_another(doubts, delays):
    assert not any(doubts(Node(), delays))


def test_an_answer_that_a_dead_daemon_left_confirms_nothing(doubts):
    assert doubts(Node(is_alive=False), [0, 5]) == [{"uid"}, {"uid"}]
