"""Answering a running pod's request for another share."""

import math

from gpuslice.core.model.errors import Refusal
from gpuslice.core.model.ledger import Placement
from gpuslice.core.model.pods import GpuPod
from gpuslice.core.model.resize_request import Answer, parse_wish
from gpuslice.core.resize.rules import bounded, check_room, described_share, lowered, resized
from gpuslice.core.scheduling.effects import AnswerResize, Effect, Failure, Log, Report
from gpuslice.core.scheduling.lifecycle import Cause, State
from gpuslice.core.scheduling.queues import bounds
from gpuslice.core.scheduling.state import SchedulerState

_PAUSE_SECONDS = 1


def answer_requests(state: SchedulerState, now: float) -> list[Effect]:
    effects: list[Effect] = []
    for entry in state.those(State.RESIZE_REQUESTED):
        pod, old = entry.pod, entry.pod.placement
        if old is None or (lowered(pod) and not pod.vetted) or now - entry.tried_at < _PAUSE_SECONDS:
            continue
        try:
            new = _granted(state, pod, old)
        except Refusal as refusal:
            state.move(entry, Cause.RESIZE_ANSWERED, now)
            effects.append(AnswerResize(pod, Answer(pod.wish, "refused", str(refusal)), None, entry.version))
            continue
        both = bounded(old, new, larger=True)
        state.move(entry, Cause.RESIZE_ANSWERED, now, both)
        state.quotas.note(pod, both.surplus)
        answer = Answer(pod.wish, "granted", f"it now has {described_share(new, parse_wish(pod.wish))}")
        effects.append(AnswerResize(pod, answer, new, entry.version))
    return effects


def _granted(state: SchedulerState, pod: GpuPod, old: Placement) -> Placement:
    new = resized(old, pod.request, parse_wish(pod.wish))
    if old.node not in state.ledger.nodes:
        raise Refusal(f"gpuslice no longer serves its node {old.node}")
    check_room(old, new, state.ledger.states_without(old.node, {pod.uid}))
    if reason := state.quotas.refuses_resize(pod, new) or bounds.resize_obstacle(state, pod, new):
        raise Refusal(reason)
    return new


def answer_ended(
    state: SchedulerState, write: AnswerResize, failure: Failure | None, now: float
) -> list[Effect]:
    """The write lands only on the pod that we decided on, so its next watch event ends the reservation."""
    pod = write.pod
    if failure is None:
        kind, reason = ("Normal", "Resized") if write.placement else ("Warning", "ResizeRefused")
        return [Report(pod, reason, write.answer.message, kind, pod.wished_at)]
    entry = state.by_state[State.RESIZING].get(pod.uid)
    if entry is None or entry.version != write.version or failure.status in (404, 409):
        return []
    if failure.may_pass:
        state.move(entry, Cause.RESIZE_ANSWER_LOST, now)
        entry.tried_at = now
        return [Log(f"cannot answer a resize, will keep trying: {failure.message}")]
    if pod.placement and entry.tried_at == -math.inf:  # or else an earlier try may have landed
        state.move(entry, Cause.RESIZE_ANSWER_REFUSED, now, pod.placement)
        state.quotas.note(pod, pod.placement.surplus)
    return [Report(pod, "ResizeRefused", failure.message)]
