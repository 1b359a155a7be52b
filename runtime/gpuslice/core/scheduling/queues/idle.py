"""The pods that have been idle for longer than their queue allows, and the pods that replace them."""

import math
from collections.abc import Iterable

from gpuslice.core.model import names
from gpuslice.core.model.durations import format_duration
from gpuslice.core.model.pods import GpuPod
from gpuslice.core.scheduling.effects import Effect, Mark, Report
from gpuslice.core.scheduling.lifecycle import RUNNING, WITHOUT_ROOM, State
from gpuslice.core.scheduling.pods import Entry
from gpuslice.core.scheduling.queues.terms import opts_out
from gpuslice.core.scheduling.state import SchedulerState

_REPLACED_WITHIN_SECONDS = 600  # of its grace period's end
_LONGEST_GRACE_SECONDS = 3600
_DOUBT_SECONDS = 60
_MOST_MARKS = 100  # in a second


def _past_their_time(state: SchedulerState, now: float) -> dict[str, float]:
    found = {}
    for uid in state.said_to_be_idle:
        entry = state.entries[uid]
        queue, idle = state.usage.queue_of(entry.pod), entry.pod.idle
        allowed = queue.idle_after if queue and entry.state in RUNNING else None
        if idle and allowed and now + state.epoch - idle.since >= allowed:
            found[uid] = allowed
    groups = {key for uid in found if (key := state.entries[uid].group)}
    for members in (state.members[key] for key in groups):
        if any(each.state in (State.SENT, *RUNNING) and uid not in found for uid, each in members.items()):
            for uid in members:
                found.pop(uid, None)
    return found


def giving_way(state: SchedulerState, now: float) -> dict[str, float]:
    """Each with its queue's idleAfter. A group is idle only if all of it is."""
    found = _past_their_time(state, now)
    doubted = [state.entries[uid] for uid in found if now < state.entries[uid].idleness_doubted_until]
    for entry in doubted:
        for uid in state.members[entry.group] if entry.group else [entry.pod.uid]:
            found.pop(uid, None)
    return found


def doubt(state: SchedulerState, uids: Iterable[str], now: float) -> None:
    """Their node has not confirmed that they are still idle."""
    for uid in uids:
        if entry := state.entries.get(uid):
            entry.idleness_doubted_until = now + _DOUBT_SECONDS


def warnings(state: SchedulerState, now: float) -> list[Effect]:
    effects: list[Effect] = []
    for uid, seconds in _past_their_time(state, now).items():
        entry = state.entries[uid]
        if (idle := entry.pod.idle) and entry.warned_of_idleness != idle.since:
            entry.warned_of_idleness = idle.since
            fate = (
                "it has opted out of eviction, so end it if it is not needed"
                if opts_out(entry.pod)
                else "it will be evicted if another pod waits for its room, unless it uses its GPU again"
            )
            message = (
                f"it has not used its GPU for {format_duration(seconds)}, the idleAfter of its queue "
                f"{state.usage.queue_name(entry.pod)}; {fate}"
            )
            effects.append(Report(entry.pod, "GpuIdle", message, occasion=str(idle.since)))
    return effects


def expect_replacement(state: SchedulerState, victim: GpuPod, now: float) -> None:
    """Its controller will make another, which would take the room back and fall idle again. So would any of
    its replicas that already waits."""
    if victim.owner:
        for entry in state.those(*WITHOUT_ROOM):
            if entry.pod.owner == victim.owner:
                entry.replaces_idle, state.to_mark[entry.pod.uid] = True, None
        until = now + _LONGEST_GRACE_SECONDS + _REPLACED_WITHIN_SECONDS
        state.to_be_replaced.setdefault(victim.owner, {})[victim.uid] = until


def note_end(state: SchedulerState, pod: GpuPod, now: float) -> None:
    if pod.uid in (victims := state.to_be_replaced.get(pod.owner, {})):
        victims[pod.uid] = now + _REPLACED_WITHIN_SECONDS


def expect_no_replacement(state: SchedulerState, spared: GpuPod) -> None:
    state.to_be_replaced.get(spared.owner, {}).pop(spared.uid, None)


def note_arrival(state: SchedulerState, entry: Entry, now: float) -> None:
    victims = state.to_be_replaced.get(entry.pod.owner, {})
    if victim := next((uid for uid, until in victims.items() if now < until), None):
        del victims[victim]
        entry.replaces_idle = True
        state.to_mark[entry.pod.uid] = None


def marks(state: SchedulerState, now: float) -> list[Effect]:
    """What a pod's node and the next leader must know goes on the pod."""
    state.to_be_replaced = {
        owner: victims
        for owner, victims in state.to_be_replaced.items()
        if now < max(victims.values(), default=now)
    }
    effects: list[Effect] = []
    while state.to_mark and len(effects) < _MOST_MARKS:
        del state.to_mark[uid := next(iter(state.to_mark))]
        if entry := state.entries.get(uid):
            effects += missing_marks(state, entry)
    return effects


def missing_marks(state: SchedulerState, entry: Entry) -> list[Effect]:
    pod, queue = entry.pod, state.usage.queue_of(entry.pod)
    seconds = math.ceil(queue.idle_after or 0) if queue and entry.state in RUNNING and pod.placement else 0
    missing: list[Effect] = []
    if entry.replaces_idle and not pod.replaces_idle:
        missing.append(Mark(pod, names.REPLACES_IDLE, "true"))
    if seconds and seconds != pod.report_idle_after:
        missing.append(Mark(pod, names.REPORT_IDLE_AFTER, str(seconds)))
    return missing
