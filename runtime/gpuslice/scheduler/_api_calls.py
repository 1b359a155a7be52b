"""Each of the state machine's effects as calls to the API server, and their outcome as an event."""

import asyncio
import time
from collections.abc import Callable, Sequence

from gpuslice.core.model import names, records
from gpuslice.core.model.idle import Idle, idle_record
from gpuslice.core.model.pods import GpuPod, gpu_pod
from gpuslice.core.placement.victims import protected_by_budgets
from gpuslice.core.scheduling.effects import (
    WRITE_SECONDS,
    AnswerResize,
    Bind,
    CheckVictims,
    Evict,
    Failure,
    LookUp,
    Mark,
    Report,
    Wake,
    Write,
    WritePlacement,
    WriteQueueStatus,
)
from gpuslice.core.scheduling.events import Event, LookedUp, VictimsChecked, WriteEnded
from gpuslice.core.teams.queues import ALL_QUEUES
from gpuslice.kube import events
from gpuslice.kube.api import Api, ApiError, pod_path

ApiCall = Write | LookUp | CheckVictims

_READ_AT_ONCE = 16
_IDLE_ANSWER_PAUSES = (0.1, 0.1, 0.2, 0.2, 0.4, 0.5, 0.5, 1, 1, 1)


async def result_of(api: Api, call: ApiCall, is_leading: Callable[[], bool]) -> Event:
    if isinstance(call, LookUp):
        try:
            return LookedUp(call, await _is_placed(api, call.pod))
        except ApiError:
            return LookedUp(call, None)
    if isinstance(call, CheckVictims):
        try:
            if protected := await _protected(api, call.victims):
                return VictimsChecked(call, frozenset(protected))
            return VictimsChecked(call, frozenset(), maybe_awake=await _maybe_awake(api, call))
        except ApiError as error:
            return VictimsChecked(call, frozenset(), Failure(str(error), error.status))
    # The next leader waits only for writes that were sent in our time.
    if not isinstance(call, Report) and not is_leading():
        return WriteEnded(call, Failure("this replica is no longer the leader"))
    try:
        await _write(api, call)
    except ApiError as error:
        return WriteEnded(call, Failure(str(error), error.status))
    return WriteEnded(call, None)


async def _write(api: Api, write: Write) -> None:
    match write:
        case Bind(target=(namespace, name, uid), placement=placement):
            annotations = {names.PLACEMENT: records.encode(placement)} if placement else {}
            binding = {
                "metadata": {"name": name, "uid": uid, "annotations": annotations},
                "target": {"kind": "Node", "name": write.node},
            }
            await api.create(pod_path(namespace, name) + "/binding", binding, seconds=WRITE_SECONDS)
        case WritePlacement(pod, placement):
            await annotate(api, pod, names.PLACEMENT, records.encode(placement))
        case Wake(pod):
            await annotate(api, pod, names.RETRY, str(time.time_ns()))
        case Mark(pod, key, value):
            await annotate(api, pod, key, value)
        case WriteQueueStatus(name, status):
            await api.merge(f"{ALL_QUEUES}/{name}/status", {"status": status}, seconds=WRITE_SECONDS)
        case Evict(victim=victim):
            await api.evict(victim.namespace, victim.name, victim.uid, False)
        case AnswerResize(pod, answer, placement):
            annotations = {names.PLACEMENT: records.encode(placement)} if placement else {}
            annotations[names.RESIZE_ANSWER] = records.encode(answer)
            patch = {"metadata": {"resourceVersion": pod.wished_at, "annotations": annotations}}
            await api.patch(pod_path(pod.namespace, pod.name) + "/status", patch, seconds=WRITE_SECONDS)
        case Report(pod, reason, message, kind, occasion):
            subject = events.reference("Pod", pod.namespace, pod.name, pod.uid)
            await events.write(
                api, events.event("gpuslice-scheduler", subject, kind, reason, message, occasion)
            )


async def annotate(api: Api, pod: GpuPod, key: str, value: str) -> None:
    # Through the status, which a scheduler may write anyway.
    patch = {"metadata": {"uid": pod.uid, "annotations": {key: value}}}
    await api.patch(pod_path(pod.namespace, pod.name) + "/status", patch, seconds=WRITE_SECONDS)


async def _is_placed(api: Api, pod: GpuPod) -> bool:
    manifest = await api.find(pod_path(pod.namespace, pod.name))
    current = gpu_pod(manifest) if manifest else None
    return (
        current is not None and current.uid == pod.uid and (current.booking is not None or current.unreadable)
    )


async def _protected(api: Api, victims: Sequence[GpuPod]) -> set[str]:
    """All are checked before any goes. A dry run alone would pass two pods under a budget for one."""
    found = []
    for first in range(0, len(victims), _READ_AT_ONCE):
        paths = (pod_path(victim.namespace, victim.name) for victim in victims[first : first + _READ_AT_ONCE])
        found += await asyncio.gather(*map(api.find, paths))
    budgets = [
        budget
        for namespace in sorted({victim.namespace for victim in victims})
        for budget in (await api.get(f"/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets"))["items"]
    ]
    if protected := protected_by_budgets([manifest for manifest in found if manifest], budgets):
        return protected
    for victim in victims:
        try:
            await api.evict(victim.namespace, victim.name, victim.uid, True)
        except ApiError as error:
            if not error.status:
                raise
            if error.status != 404:
                return {victim.uid}
    return set()


async def _maybe_awake(api: Api, check: CheckVictims) -> frozenset[str]:
    """Each idle victim's node is asked to look again. Its answer is timed by its own clock alone.

    Several pods may want one victim, and a new question makes the node start again. So one that is still
    open will do, and so will any that comes after ours.
    """
    own_question, turns = str(time.time_ns()), asyncio.Semaphore(_READ_AT_ONCE)

    async def read(pod: GpuPod) -> tuple[str, Idle | None]:
        async with turns:
            annotations = (await api.get(pod_path(pod.namespace, pod.name)))["metadata"].get(
                "annotations"
            ) or {}
        return annotations.get(names.IDLE_CHECK, ""), idle_record(annotations)

    async def is_confirmed(pod: GpuPod) -> bool:
        question, idle = await read(pod)
        if not question or (idle and idle.check == question):
            async with turns:
                await annotate(api, pod, names.IDLE_CHECK, question := own_question)
        questions = {question}
        for pause in _IDLE_ANSWER_PAUSES:
            await asyncio.sleep(pause)
            question, idle = await read(pod)
            questions.add(question)
            if idle is None or (idle.check and idle.check in questions):
                return idle is not None and idle.checked_at - idle.since >= check.idle[pod.uid]
        return False

    asked = [victim for victim in check.victims if victim.uid in check.idle]
    answers = await asyncio.gather(*map(is_confirmed, asked), return_exceptions=True)
    for answer in answers:
        if isinstance(answer, BaseException) and not isinstance(answer, ApiError):
            raise answer
    return frozenset(pod.uid for pod, answer in zip(asked, answers, strict=True) if answer is not True)
