"""When a share of the latency class goes first.

It saves up the part of its guarantee that it leaves unused, and spends that while it has the GPU, pauses
included. With nothing left it is an ordinary tenant. So going first changes when it runs, and not how much.
"""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

WINDOW = 3.0  # no neighbour is held back for longer at a stretch

_RESUMING_PART = 0.1  # of the most that it can save, with which it goes first again
_TURN = 0.005  # between latency shares that have work at once
_MOST_PREPAID = 0.02
_LOOK_AT_SPENT = 0.05
_PAUSES_REMEMBERED, _PAUSES_BETWEEN_LESSONS = 64, 8
_FIRST_LINGER = 0.002
_PAUSE_WORTH = 0.01  # the idle time that it is worth to keep neighbours out of one pause
_SPREAD, _JITTER = 1.25, 0.0002


def linger_for(pauses: Iterable[float]) -> float:
    """How long to keep the GPU for a service that pauses. Those inside its requests are short and many, and
    covering the others would only leave the GPU idle."""
    ordered = sorted(pauses)
    best_gain = best_length = covered = 0.0
    for count, pause in enumerate(ordered, 1):
        covered += pause
        gain = count * _PAUSE_WORTH - covered - (len(ordered) - count) * pause
        if gain > best_gain:
            best_gain, best_length = gain, pause
    # A few short pauses happen by chance between any requests.
    return best_length * _SPREAD + _JITTER if best_gain > _PAUSE_WORTH * len(ordered) / 16 else 0.0


@dataclass(eq=False)
class Allowance:
    """One latency share's. Its owner keeps the first five fields up to date."""

    rate: float = 0.0  # its guarantee, as a part of the GPU
    busy: int = 0  # processes with work on the card
    active: bool = False  # it is busy, or about to be
    may_save: bool = True
    may_run: bool = True
    seconds: float = 0.0
    most: float = 0.0
    first: bool = False
    _is_spent: bool = False
    _paid: float = 0.0  # for work that has not been reported yet
    _progress: float = 0.0  # its time so far, over its rate
    _was_active: bool = False
    _active_at: float = -math.inf
    _linger: float = _FIRST_LINGER
    _pauses: deque[float] = field(default_factory=lambda: deque(maxlen=_PAUSES_REMEMBERED))
    _pause_count: int = 0

    def charge(self, seconds: float) -> float:
        """For measured work. It has mostly paid already, unless its reports were late. Gives what it
        could not pay."""
        unpaid, self._paid = max(seconds - self._paid, 0), min(max(self._paid - seconds, 0), _MOST_PREPAID)
        owed, self.seconds = max(unpaid - self.seconds, 0), max(self.seconds - unpaid, 0)
        return owed

    def _judge(self, most: float, has_rivals: bool) -> None:
        if not self.most or not has_rivals:
            self.seconds = max(self.seconds, most * _RESUMING_PART)
        self.most = most
        self._is_spent = self.seconds < most * _RESUMING_PART if self._is_spent else self.seconds <= 0
        self.first = self.may_run and not self._is_spent

    def _learn(self, now: float) -> None:
        if self.active and not self._was_active and self._active_at > -math.inf:
            self._pauses.append(now - self._active_at)
            self._pause_count += 1
            if self._pause_count % _PAUSES_BETWEEN_LESSONS == 0:
                self._linger = linger_for(self._pauses)
        self._was_active = self.active


@dataclass
class Precedence:
    """One GPU's. While there is a leader, no ordinary tenant may launch."""

    allowances: Sequence[Allowance] = ()
    engaged: Sequence[Allowance] = ()  # those that go first, and are in a request
    leader: Allowance | None = None
    _turn_ends: float = 0.0

    def advance(self, now: float, elapsed: float, processes: int) -> None:
        """`processes` have had work on the card, of any class."""
        for each in self.allowances:
            pausing = each is self.leader and not each.busy
            had = elapsed * (each.busy + pausing) / max(processes + pausing, 1)
            each.seconds = min(max(each.seconds + each.may_save * each.rate * elapsed - had, 0), each.most)
            each._progress += had / each.rate
            each._paid += had
            if each.active:
                each._active_at = now

    def decide(self, now: float, has_rivals: bool) -> float:
        """Gives the time at which to decide again if nothing happens."""
        others_part = max(1 - sum(each.rate for each in self.allowances), 0.01)
        for each in self.allowances:
            each._judge(WINDOW * each.rate * others_part, has_rivals)
            each._learn(now)
        engaged = [
            each
            for each in self.allowances
            if each.first and (each.active or now < each._active_at + each._linger)
        ]
        level = min((each._progress for each in engaged if each in self.engaged), default=0.0)
        for each in engaged:
            each._progress = each._progress - level if each in self.engaged else 0.0
        self.engaged = engaged
        if self.leader not in engaged or now >= self._turn_ends:
            self.leader = min(engaged, key=lambda each: each._progress, default=None)
            self._turn_ends = now + _TURN
        return self._next_look(now)

    def _next_look(self, now: float) -> float:
        times = [each._active_at + each._linger for each in self.engaged if not each.active]
        times += [now + each.seconds / (1 - each.rate) for each in self.engaged]
        if len(self.engaged) > 1:
            times.append(self._turn_ends)
        if not all(each.first for each in self.allowances):
            times.append(now + _LOOK_AT_SPENT)
        return min(times, default=math.inf)
