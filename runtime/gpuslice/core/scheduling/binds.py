"""Binding a pod, which books its room for good until the API server has said how that came out."""

from dataclasses import replace

from gpuslice.core.model.errors import Refusal
from gpuslice.core.model.ledger import Placement
from gpuslice.core.placement.no_fit import explain
from gpuslice.core.scheduling import groups
from gpuslice.core.scheduling.decide import entry_as_asked
from gpuslice.core.scheduling.effects import WRITE_SECONDS, Bind, Effect, Failure, Reply
from gpuslice.core.scheduling.events import BindAsked
from gpuslice.core.scheduling.lifecycle import UNDECIDED, WITH_RESERVATION, Cause, State
from gpuslice.core.scheduling.pods import Entry
from gpuslice.core.scheduling.queues import bounds
from gpuslice.core.scheduling.state import SchedulerState

_MEMBERS_BOUND_AT_ONCE = 16  # more would only queue at the API server, and time out there
_RETRY_PAUSE_SECONDS = 1
_RETRY_SECONDS = 20
_CALLED_OFF = "its group's start was called off"


def bind_asked(state: SchedulerState, asked: BindAsked, now: float) -> list[Effect]:
    pod, uid = asked.pod, asked.target.uid

    def refusal(reason: str) -> list[Effect]:
        return [Reply(asked.call, failure=Failure(reason))]

    if uid in state.binding:
        return refusal("an earlier bind of this pod is still under way")
    if pod is None or state.passes_through(pod, asked.node):
        state.binding.add(uid)
        return [Bind(asked.call, asked.target, asked.node, None)]
    if pod.uid != uid:
        return refusal("the pod was replaced by another of the same name")
    if pod.node:
        return refusal("this pod has been placed already")
    entry = entry_as_asked(state, pod, now)
    if entry.state is State.GATHERING:
        reserved = state.held_placement(uid)
        if reserved is None or reserved.node != asked.node:
            return groups.call_off(state, entry.group, now) + refusal(_CALLED_OFF)
        state.binding.add(uid)
        bind = Bind(asked.call, asked.target, asked.node, reserved, is_member=True)
        return groups.arrive(state, entry, bind, now) + send_for_members(state, now)
    if entry.state not in UNDECIDED:
        return refusal("this pod has been placed already")
    if groups.must_gather(state, entry):
        return refusal(_CALLED_OFF)
    try:
        placement = commit(state, entry, asked.node, now)
    except Refusal as reason:
        return refusal(str(reason))
    state.binding.add(uid)
    return [Bind(asked.call, asked.target, asked.node, placement)]


def commit(state: SchedulerState, entry: Entry, node: str, now: float) -> Placement:
    """Book the pod on the node as things stand now. Raises Refusal."""
    pod = entry.pod
    if pod.request is None:
        raise Refusal(pod.fault)
    if entry.state not in (*UNDECIDED, State.STRAY):
        raise Refusal("this pod has been placed already")
    placement = state.held_placement(pod.uid) if entry.state is State.RESERVED else None
    if placement is None or placement.node != node or not state.is_sound(placement):
        if entry.state in WITH_RESERVATION:
            state.give_up(entry, now)
        if reason := state.quota_obstacle(pod):
            raise Refusal(reason)
        rows = state.cluster.rows([node])
        if (placement := bounds.place_within(state, pod, rows)) is None:
            raise Refusal(bounds.obstacle(state, pod, rows) or explain(state.cluster, pod.request, rows).text)
    state.move(entry, Cause.COMMITTED, now, placement)
    return placement


def bind_ended(state: SchedulerState, bind: Bind, failure: Failure | None, now: float) -> list[Effect]:
    if not bind.is_member:
        return _end(state, bind, failure, now)
    binds, effects = state.member_binds, []
    failing_since = now if bind.failing_since is None else bind.failing_since
    if failure and failure.may_pass and now - failing_since < _RETRY_SECONDS:
        # The others of its group may run already, and are of no use without it.
        landed = bind.may_have_landed or not failure.changed_nothing
        again = replace(bind, failing_since=failing_since, may_have_landed=landed)
        binds.to_retry.append((now + _RETRY_PAUSE_SECONDS, again))
        return []
    binds.under_way -= 1
    if failure is None:
        binds.succeeded_at = now
    elif failure.may_pass and binds.succeeded_at <= failing_since + WRITE_SECONDS:
        # No later bind has succeeded either, so the rest would fare no better.
        while binds.unsent:
            effects += _end(state, binds.unsent.popleft(), Failure(failure.message), now)
    return effects + _end(state, bind, failure, now) + send_for_members(state, now)


def send_for_members(state: SchedulerState, now: float) -> list[Effect]:
    binds = state.member_binds
    effects: list[Effect] = []
    if due := [bind for at, bind in binds.to_retry if at <= now]:
        binds.to_retry = [(at, bind) for at, bind in binds.to_retry if at > now]
        binds.unsent.extendleft(reversed(due))
        binds.under_way -= len(due)
    while binds.unsent and binds.under_way < _MEMBERS_BOUND_AT_ONCE:
        bind = binds.unsent.popleft()
        entry = state.by_state[State.SENT].get(bind.target.uid)
        if entry is None:
            other = state.entries.get(bind.target.uid)
            is_ours = other is not None and other.pod.placement == bind.placement
            failure = (
                None
                if is_ours
                else Failure("the pod was deleted or bound by another while its group started")
            )
            effects += _end(state, bind, failure, now)
        elif bind.placement and not state.is_sound(bind.placement):
            effects += _end(state, bind, Failure("its GPU was lost while its group started"), now)
        else:
            entry.since = now
            binds.under_way += 1
            effects.append(bind)
    return effects


def _end(state: SchedulerState, bind: Bind, failure: Failure | None, now: float) -> list[Effect]:
    state.binding.discard(bind.target.uid)
    entry = state.by_state[State.SENT].get(bind.target.uid)
    if entry and bind.placement and failure and failure.changed_nothing and not bind.may_have_landed:
        if bind.is_member and not entry.pod.node and state.is_sound(bind.placement):
            state.move(entry, Cause.MEMBER_NOT_BOUND, now)  # kube-scheduler will try it again
        else:
            state.give_up(entry, now)
    return [Reply(bind.call, failure=failure)]
