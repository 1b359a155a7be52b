"""Keeping the nodes in a waiting pod's reach among those that it is offered."""

import math

import numpy as np

from gpuslice.core.placement.grid import Array
from gpuslice.core.scheduling.lifecycle import State
from gpuslice.core.scheduling.offers import NO_ROWS, Waiting
from gpuslice.core.scheduling.pods import Entry
from gpuslice.core.scheduling.state import SchedulerState


def renew(state: SchedulerState, now: float) -> None:
    for entry in state.those(State.UNBOUND, State.WAITING, State.NOMINATED):
        pod, offer = entry.pod, entry.offer
        if now >= entry.wake_at:
            entry.wake_at = math.inf
            state.wake(entry)
        if (
            not entry.seen
            or pod.terminating
            or now < entry.passed_on_until
            or not (pod.request and pod.request.shares)
        ):
            continue
        reach = state.reach_of(entry, now)
        if offer is not None and offer.reach is not reach:
            entry.offer = state.node_changes.still_good(offer)
            had = entry.offer.rows
            entry.offer.widen(reach)
            if not np.array_equal(had, entry.offer.rows):
                state.room_appeared, entry.tried_at, state.search_due = True, -math.inf, now
        elif offer is None and len(reach):
            state.refuse_on(entry, NO_ROWS, now)
            state.room_appeared = True


def safe_to_clear(state: SchedulerState, entry: Entry, offer: Waiting, rows: Array) -> Array:
    """Nobody is evicted on a node where a rule that only kube-scheduler can judge may keep the pod out."""
    if not len(offer.reach) or (entry.pod.rules and state.reaches.of(entry.pod).is_certain):
        return rows
    return rows[np.isin(rows, np.union1d(offer.offered, offer.proposed_rows))]
