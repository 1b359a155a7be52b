"""Reporting pods that asked for a share while the webhook was away, and so will get none."""

from typing import NamedTuple

from gpuslice.core import names
from gpuslice.core.admission import read_request
from gpuslice.core.dialects.base import Settings
from gpuslice.core.errors import Refusal
from gpuslice.core.manifest import Json
from gpuslice.kube import events
from gpuslice.kube.api import Api
from gpuslice.manager.queue import WorkQueue
from gpuslice.manager.sharepods import COMPONENT


class MissedPod(NamedTuple):
    namespace: str
    name: str
    uid: str


def sight_missed_pod(pod: Json, settings: Settings) -> MissedPod | None:
    metadata = pod["metadata"]
    if names.REQUEST in metadata.get("annotations", {}) or pod["status"].get("phase") in (
        "Succeeded",
        "Failed",
    ):
        return None
    try:
        if all(share.whole for share in read_request(pod, settings).shares):
            return None
    except Refusal:
        pass  # creating it again will say what is wrong with it
    return MissedPod(metadata["namespace"], metadata["name"], metadata["uid"])


class MissedPodReporter:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._queue: WorkQueue[MissedPod] = WorkQueue(self._report)

    def observe(self, pod: MissedPod) -> None:
        self._queue.add(pod)

    async def run(self) -> None:
        await self._queue.run(workers=1)

    async def _report(self, pod: MissedPod) -> bool:
        message = (
            "this pod asks for part of a GPU but did not pass the gpuslice webhook, so gpuslice gives it "
            "no share and no limits; create it again"
        )
        await events.warn(self._api, COMPONENT, events.reference("Pod", *pod), "MissedAdmission", message)
        return True
