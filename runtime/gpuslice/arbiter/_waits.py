"""What has lately kept one GPU's shares waiting: their gates, and the work that neighbours had in flight."""

import statistics
from collections import defaultdict, deque
from collections.abc import Collection, Mapping

from gpuslice.core.node.usage import Waits

_RECENT_SECONDS = 60
_MOST_WAITS, _MOST_HOLD_UPS = 500, 50
_LONG_HOLD_UP_SECONDS = 0.01  # at half speed, which a kernel of about 5 ms causes
_FEWEST_HOLD_UPS = 3  # a host's hiccup looks like one


class WaitLog:
    def __init__(self) -> None:
        self._waits = defaultdict[str, deque[tuple[float, float]]](lambda: deque(maxlen=_MOST_WAITS))
        self._hold_ups = defaultdict[str, deque[tuple[float, str, float]]](
            lambda: deque(maxlen=_MOST_HOLD_UPS)
        )
        self._in_the_way: dict[str, tuple[str, float, float]] = {}  # of whom, since when, and with what work

    def keep_only(self, shares: Collection[str]) -> None:
        for log in (self._waits, self._hold_ups):
            for name in log.keys() - set(shares):
                del log[name]

    def note_wait(self, share: str, since: float, now: float) -> None:
        self._waits[share].append((now, now - since))

    def note_overlap(self, leader: str, queued: Mapping[str, float], now: float) -> None:
        """`queued` is the work that neighbours still have on the card, although `leader` goes first. A short
        request ends before that does."""
        for neighbour in self._in_the_way.keys() - queued.keys():
            share, since, at_least = self._in_the_way.pop(neighbour)
            if (seconds := max(now - since, at_least)) > _LONG_HOLD_UP_SECONDS:
                self._hold_ups[share].append((now, neighbour, seconds))
        for neighbour, seconds in queued.items():
            self._in_the_way.setdefault(neighbour, (leader, now, seconds))

    def summary(self, now: float) -> dict[str, Waits]:
        found = {}
        for share, log in self._waits.items():
            if waits := sorted(seconds for at, seconds in log if now - at < _RECENT_SECONDS):
                p50, p99 = (round(waits[int(len(waits) * part)], 6) for part in (0.5, 0.99))
                found[share] = Waits(p50, p99, *self._worst_neighbour(share, now))
        return found

    def _worst_neighbour(self, share: str, now: float) -> tuple[str, float]:
        lengths = defaultdict(list)
        for at, neighbour, seconds in self._hold_ups.get(share, ()):
            if now - at < _RECENT_SECONDS:
                lengths[neighbour].append(seconds)
        often = [name for name in lengths if len(lengths[name]) >= _FEWEST_HOLD_UPS]
        worst = max(often, key=lambda name: sum(lengths[name]), default="")
        return worst, round(statistics.median(lengths[worst]), 6) if worst else 0.0
