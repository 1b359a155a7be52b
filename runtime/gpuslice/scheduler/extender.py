"""kube-scheduler's two questions: where does this pod fit, and will you bind it there.

Each decision is made and entered in the books with no await in between.
"""

import time

from gpuslice.core import names, records
from gpuslice.core.errors import Refusal
from gpuslice.core.ledger import Booking
from gpuslice.core.manifest import Json
from gpuslice.core.placement import explain, options
from gpuslice.core.pods import GpuPod, gpu_pod
from gpuslice.kube.api import Api, ApiError, pod_path
from gpuslice.scheduler.books import Books, Stage
from gpuslice.scheduler.leadership import BIND_SECONDS


class Extender:
    def __init__(self, api: Api, books: Books) -> None:
        self._api = api
        self._books = books

    def filter(self, manifest: Json, nodes: list[str]) -> Json:
        books, pod = self._books, gpu_pod(manifest)
        if pod is not None and pod.request is None:
            return _none_of(nodes, pod.fault)
        if pod is None or pod.request is None or not pod.request.shares:
            return {"NodeNames": nodes}
        if books.settled(pod.uid):
            raise Refusal("an earlier bind of this pod may have succeeded; it is being checked")
        books.withdraw(pod.uid)
        if found := options(books.ledger, pod.request, nodes):
            best = found[0].placement
            books.refused.discard(pod.uid)
            books.hold(pod, Booking(best, pod.request.constraints), Stage.RESERVED, time.monotonic())
            return {"NodeNames": [best.node]}
        if others := [node for node in nodes if self._passes_through(pod, node)]:
            return {"NodeNames": others}
        books.refused.add(pod.uid)
        return _none_of(nodes, explain(books.ledger, pod.request, nodes))

    async def bind(self, namespace: str, name: str, uid: str, node: str) -> None:
        books = self._books
        hold = books.holds.get(uid)
        pod = hold.pod if hold else gpu_pod(await self._api.get(pod_path(namespace, name)))
        annotations = {}
        if pod is not None and not self._passes_through(pod, node):
            if pod.uid != uid:
                raise Refusal("the pod was replaced by another of the same name")
            annotations[names.PLACEMENT] = self.commit(pod, node)
        binding = {
            "metadata": {"name": name, "uid": uid, "annotations": annotations},
            "target": {"kind": "Node", "name": node},
        }
        try:
            await self._api.create(pod_path(namespace, name) + "/binding", binding, seconds=BIND_SECONDS)
        except ApiError as error:
            if error.refused and uid in books.holds:
                books.release(uid)
            raise

    def commit(self, pod: GpuPod, node: str) -> str:
        """Book the pod on the node as things stand now, and give the record that must be written on it."""
        books = self._books
        if pod.request is None:
            raise Refusal(pod.fault)
        if books.settled(pod.uid):
            raise Refusal("this pod has been placed already")
        books.withdraw(pod.uid)
        found = options(books.ledger, pod.request, [node])
        if not found:
            raise Refusal(explain(books.ledger, pod.request, [node]))
        books.hold(pod, Booking(found[0].placement, pod.request.constraints), Stage.SENT, time.monotonic())
        return records.encode(found[0].placement)

    def _passes_through(self, pod: GpuPod, node: str) -> bool:
        """Nodes without gpuslice serve whole GPUs through a plugin of their own."""
        if pod.request is None or not pod.request.shares:
            return pod.request is not None
        wants = pod.request.constraints
        choosy = wants.alias or wants.models or wants.excluded_models or wants.uuids or wants.excluded_uuids
        whole = all(share.whole for share in pod.request.shares)
        return whole and not choosy and node not in self._books.ledger.nodes


def _none_of(nodes: list[str], reason: str) -> Json:
    # One text for all nodes, because kube-scheduler groups identical reasons into one phrase.
    return {"NodeNames": [], "FailedAndUnresolvableNodes": dict.fromkeys(nodes, f"gpuslice: {reason}")}
