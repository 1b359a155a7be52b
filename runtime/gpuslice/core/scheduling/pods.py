"""Every pod's state, and the room that goes with it.

Only `PodTable` changes a state, and only as lifecycle.py allows. It changes the bookings in the same step, so
the two cannot disagree.
"""

import contextlib
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gpuslice.core.model.ledger import Booking, Ledger, Placement
from gpuslice.core.model.pods import GpuPod
from gpuslice.core.scheduling.lifecycle import (
    ON_A_NODE,
    WITH_RESERVATION,
    WITHOUT_ROOM,
    Cause,
    State,
    after,
)
from gpuslice.core.scheduling.offers import Waiting

GroupKey = tuple[str, str]  # namespace and name

_MAY_HAVE_AN_OFFER = (State.WAITING, State.NOMINATED, State.GATHERING)


@dataclass(slots=True, eq=False)
class Entry:
    pod: GpuPod
    group: GroupKey | None
    since: float  # when its state began, or was last renewed
    state: State = State.UNBOUND
    version: int = 0  # a result is dropped if this has changed since its effect
    seen: bool = False  # kube-scheduler's watch may be ahead of ours
    offer: Waiting | None = None
    victims: tuple[str, ...] = ()  # the pods whose end a nomination waits for
    leaves_by: float = 0.0  # past this, nobody counts on a leaving pod's end
    tried_at: float = -math.inf  # the last search for room, or the last lost answer to a resize
    asked_at: float = -math.inf  # by kube-scheduler; until then, when we learnt of the pod
    told: str = ""  # why it cannot be placed on the node that another scheduler chose
    # These matter only where there are queues.
    vain_evictions: int = 0  # times that it did not start in the room that its victims left
    has_cost_victims: bool = False  # since then
    out_of_reach_until: float = (
        -math.inf
    )  # after a vain reservation, it is offered only what kube-scheduler offers
    passed_on_until: float = -math.inf  # it may be being bound to a node that another plugin serves
    wake_at: float = math.inf
    has_waited_for_our_search: bool = False
    idleness_doubted_until: float = -math.inf
    warned_of_idleness: int = 0  # the start of the idle time of which it was last warned
    replaces_idle: bool = False  # until the watch shows that on the pod


def group_of(pod: GpuPod) -> GroupKey | None:
    wants = pod.request.constraints if pod.request else None
    return (pod.namespace, wants.group) if wants and wants.group and wants.group_size > 1 else None


def _key_of(pod: GpuPod) -> GroupKey | None:
    return group_of(pod) if pod.request and pod.request.shares else None


def cause_seen_in(pod: GpuPod) -> Cause:
    if not pod.node:
        return Cause.SEEN_UNBOUND
    if pod.booking is None and not pod.unreadable and (pod.request is None or pod.request.shares):
        return Cause.SEEN_STRAY
    if pod.unreadable:
        return Cause.SEEN_UNREADABLE
    return Cause.SEEN_RESIZE_REQUEST if pod.wish else Cause.SEEN_PLACED


class PodTable:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.entries: dict[str, Entry] = {}
        self.by_state: dict[State, dict[str, Entry]] = {state: {} for state in State}
        self.members: dict[GroupKey, dict[str, Entry]] = {}
        self.member_counts: dict[GroupKey, Counter[State]] = {}
        self.room_appeared = False
        self.host_room_matters = False  # a pod waits whose CPU and memory we check, so any pod's end may help
        self.on_trial: set[str] = set()
        self.gone_on_trial: set[str] = set()
        self._version = 0

    def state_of(self, uid: str) -> State | None:
        return self.entries[uid].state if uid in self.entries else None

    def those(self, *states: State) -> list[Entry]:
        return [entry for state in states for entry in self.by_state[state].values()]

    def held_placement(self, uid: str) -> Placement | None:
        """The room that is reserved or kept for the pod."""
        booking = self.ledger.booking(uid) if self.state_of(uid) in WITH_RESERVATION else None
        return booking.placement if booking else None

    def entry_for(self, pod: GpuPod, now: float) -> Entry:
        if (entry := self.entries.get(pod.uid)) is None:
            entry = self.entries[pod.uid] = Entry(pod, None, now, asked_at=now)
            self._index(entry)
        return entry

    def update(self, entry: Entry, pod: GpuPod) -> None:
        """A pod that stays in its group keeps its place in every index."""
        is_regrouped = _key_of(pod) != entry.group
        if is_regrouped:
            self._unindex(entry)
        entry.pod = pod
        if is_regrouped:
            self._index(entry)

    def move(self, entry: Entry, cause: Cause, now: float, placement: Placement | None = None) -> None:
        """Without a placement, a pod keeps the room that it has, if its new state has any."""
        before, state = entry.state, after(entry.state, cause)
        if state is not before:
            del self.by_state[before][entry.pod.uid]
            self.by_state[state][entry.pod.uid] = entry
            if entry.group:
                self.member_counts[entry.group][before] -= 1
                self.member_counts[entry.group][state] += 1
        if state is not before or placement is not None:
            self._version += 1
            entry.state, entry.since, entry.version = state, now, self._version
        if state not in _MAY_HAVE_AN_OFFER or cause is Cause.OFFER_DROPPED:
            entry.offer = None
        if state is not before and state in (State.PLACED, State.STRAY):
            entry.tried_at = -math.inf
        if state is not State.NOMINATED:
            entry.victims = ()
        if state in WITHOUT_ROOM:
            self._book(entry, None)
        elif placement is not None:
            self._book(entry, entry.pod.booking_at(placement))
        self._charge_again(entry.pod.uid)

    def show(self, entry: Entry, now: float) -> None:
        """Bring the state and the room into line with what the watch last showed."""
        pod, cause = entry.pod, cause_seen_in(entry.pod)
        is_confirmed = after(entry.state, cause) in ON_A_NODE
        self.move(entry, cause, now, (pod.placement or Placement(pod.node, ())) if is_confirmed else None)
        if is_confirmed and pod.terminating:
            self.move(entry, Cause.SEEN_TERMINATING, now)

    def give_up(self, entry: Entry, now: float) -> None:
        """Give up a reservation or a nomination. The pod goes back to what it was without it."""
        offer = entry.offer
        self.move(entry, Cause.RELEASED, now)
        if entry.pod.node:
            self.show(entry, now)
        elif offer is not None:
            self.move(entry, Cause.REFUSED, now)
            entry.offer = offer

    def spare(self, entry: Entry, now: float) -> None:
        """Its booking stays as it is, since a resize of it may be on its way."""
        self.move(entry, Cause.SPARED, now)
        self.move(entry, cause_seen_in(entry.pod), now)

    def remove(self, entry: Entry) -> None:
        self._unindex(entry)
        del self.entries[entry.pod.uid]
        self._book(entry, None)

    @contextlib.contextmanager
    def trial(self, entries: Iterable[Entry]) -> Iterator[None]:
        """Inside, these pods have no room and may be booked anywhere. Afterwards all is as it was."""
        before = {entry.pod.uid: self.ledger.release(entry.pod.uid) for entry in entries}
        self.on_trial.update(before)
        try:
            yield
        finally:
            self.on_trial.difference_update(before)
            while self.gone_on_trial:
                self._charge_again(self.gone_on_trial.pop())
            for uid, booking in before.items():
                self._charge_again(uid)
                if booking is None:
                    self.ledger.release(uid)
                else:
                    self.ledger.book(uid, booking)

    def suppose_gone(self, uids: Iterable[str]) -> None:
        """Until the trial ends, their queues are not charged for these pods."""
        for uid in uids:
            self.gone_on_trial.add(uid)
            self._charge_again(uid)

    def _charge_again(self, uid: str) -> None:
        if booking := self.ledger.booking(uid):
            self.ledger.changed_for_queues.add(booking.placement.node)

    def _book(self, entry: Entry, new: Booking | None) -> None:
        uid = entry.pod.uid
        old = self.ledger.booking(uid)
        if old is not None and old != new:
            self.room_appeared |= self.host_room_matters or bool(old.placement.grants or old.fault)
        if new is not None:
            self.ledger.book(uid, new)
        elif old is not None:
            self.ledger.release(uid)

    def _index(self, entry: Entry) -> None:
        pod = entry.pod
        self.by_state[entry.state][pod.uid] = entry
        entry.group = _key_of(pod)
        if entry.group:
            self.members.setdefault(entry.group, {})[pod.uid] = entry
            self.member_counts.setdefault(entry.group, Counter())[entry.state] += 1

    def _unindex(self, entry: Entry) -> None:
        del self.by_state[entry.state][entry.pod.uid]
        if entry.group:
            del self.members[entry.group][entry.pod.uid]
            self.member_counts[entry.group][entry.state] -= 1
            if not self.members[entry.group]:
                del self.members[entry.group], self.member_counts[entry.group]
