"""Ranks on several GPUs of one host that wait for each other, under equal ceilings.

While one rests, the others' kernels wait for it on their cards and are charged. Their own rests are then
longer, and so on. So tenants that are seen to do this rest together, each from the end of a step. Nothing is
forgiven, so a wrong guess moves a tenant's rests and cannot lift its ceiling.
"""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from gpuslice.core.model.quantity import FULL
from gpuslice.core.timeshare import LONGEST_REST, SOLITUDE, Tenant

_PERIOD = 0.1  # of a run and a rest; each stop can cost a wait of a few milliseconds
_LONG_WAIT = 0.02
# A wait that another's rest explains is a sign, and a long one is many. One that none explains counts
# against.
_SIGNS_NEEDED, _LONG_WAITS_SIGNS, _COUNTER_SIGNS = 20, 10, 2
_NOTICED_AFTER = 0.003  # a wait has lasted this long before it is reported
_CLEAN_REST = 0.01
_LONGEST_STOP = 0.5  # ranks that have not come to rest by then have no step's end at which they all could
_REVIEW = 1.5  # how often it is asked whether a member loses its guarantee by resting with the others
_APART, _STRANGERS_APART = 5.0, 60.0
_PROMPT_STOP = 0.05

Card = TypeVar("Card", bound=Hashable)


@dataclass(eq=False)
class _Rank(Generic[Card]):
    tenant: Tenant
    card: Card
    overdue_since: float = math.inf
    rest: tuple[float, float] = (-math.inf, -math.inf)  # its latest; the end is infinite while it lasts
    signs: "dict[_Rank[Card], int]" = field(default_factory=dict)  # that it waits for each
    seen_at: float = 0.0
    apart_until: float = -math.inf
    party: "_Party[Card] | None" = None


@dataclass(eq=False)
class _Party(Generic[Card]):
    ranks: list[_Rank[Card]]
    stopping_since: float = math.inf  # infinite while it runs, and once it has come to rest
    resting_since: float = math.inf
    reviewed_at: float = math.inf
    seconds_then: tuple[float, ...] = ()
    has_waited: bool = False  # since the last review


class Ranks(Generic[Card]):
    def __init__(self) -> None:
        self._ranks: dict[Tenant, _Rank[Card]] = {}

    def forget(self, tenants: Iterable[Tenant]) -> set[Card]:
        """Gives the cards that must decide again, as `follow` does."""
        gone = [self._ranks.pop(tenant) for tenant in tenants if tenant in self._ranks]
        return {card for rank in gone if rank.party for card in _dissolve(rank.party, -math.inf)}

    def follow(self, card: Card, tenants: Iterable[Tenant], now: float) -> set[Card]:
        """After each of a card's decisions. It sets `rests_with_ranks`, and gives the cards where that
        changed."""
        changed: set[Card] = set()
        for tenant in tenants:
            if tenant.limit == FULL or tenant.allowance:
                changed |= self.forget([tenant]) if tenant in self._ranks else set()
                continue
            rank = self._ranks.get(tenant) or self._ranks.setdefault(tenant, _Rank(tenant, card))
            self._observe(rank, now)
            if rank.party:
                changed |= _lead(rank.party, now)
        return changed

    def _observe(self, rank: _Rank[Card], now: float) -> None:
        (began, ended), rank.seen_at = rank.rest, now
        if rank.tenant.resting != (ended == math.inf):
            rank.rest = (now, math.inf) if rank.tenant.resting else (began, now)
        if rank.tenant.overdue:
            rank.overdue_since = min(rank.overdue_since, now)
        elif rank.overdue_since < math.inf:
            since, rank.overdue_since = rank.overdue_since, math.inf
            rank.signs = {
                other: signs
                for other in self._ranks.values()
                if _may_join(rank, other, now)
                and (signs := rank.signs.get(other, 0) + _signs(other, since, now)) > 0
            }
            for other in [other for other, signs in rank.signs.items() if signs >= _SIGNS_NEEDED]:
                _join(rank, other)


def _may_join(rank: _Rank[Card], other: _Rank[Card], now: float) -> bool:
    return (
        other.card != rank.card
        and other.tenant.limit == rank.tenant.limit
        and (rank.party is None or other.party is not rank.party)
        and now >= max(other.apart_until, rank.apart_until)
    )


def _signs(other: _Rank[Card], since: float, now: float) -> int:
    """That a wait from `since` was for this one: it rested when that began, and came back before it ended."""
    began, ended = other.rest
    if not (began <= since <= ended + _NOTICED_AFTER and ended <= now):
        return -_COUNTER_SIGNS
    return _LONG_WAITS_SIGNS if now - since > max(_LONG_WAIT, 4 * (now - ended)) else 1


def _join(one: _Rank[Card], other: _Rank[Card]) -> None:
    ranks = [
        *dict.fromkeys(rank for each in (one, other) for rank in (each.party.ranks if each.party else [each]))
    ]
    party = _Party(ranks)
    for rank in ranks:
        rank.party, rank.signs = party, {}


def _dissolve(party: _Party[Card], apart_until: float) -> set[Card]:
    for rank in party.ranks:
        rank.party, rank.signs, rank.apart_until = None, {}, apart_until
    return _tell(party, None)


def _tell(party: _Party[Card], rests: bool | None) -> set[Card]:
    told = [rank for rank in party.ranks if rank.tenant.rests_with_ranks is not rests]
    for rank in told:
        rank.tenant.rests_with_ranks = rests
    return {rank.card for rank in told}


def _holds_a_stranger(party: _Party[Card], now: float) -> bool:
    """A rank that gets less than the others makes them wait."""
    if 0 <= now - party.reviewed_at < _REVIEW:
        return False
    tenants, is_found = [rank.tenant for rank in party.ranks], False
    if party.seconds_then and not party.has_waited:
        used = [tenant.seconds - then for tenant, then in zip(tenants, party.seconds_then, strict=True)]
        is_found = any(
            tenant.wants and own < 0.9 * min(max(used), (now - party.reviewed_at) * tenant.request / FULL)
            for tenant, own in zip(tenants, used, strict=True)
        )
    party.reviewed_at, party.has_waited = now, False
    party.seconds_then = tuple(tenant.seconds for tenant in tenants)
    return is_found


def _lead(party: _Party[Card], now: float) -> set[Card]:
    tenants = [rank.tenant for rank in party.ranks]
    rate, is_resting = tenants[0].rate, party.resting_since < math.inf
    is_waiting = any(tenant.overdue for tenant in tenants)
    party.has_waited |= is_waiting
    if _holds_a_stranger(party, now):
        return _dissolve(party, now + _STRANGERS_APART)
    # A card with nothing to do has not brought its books up to date.
    least = min(
        rank.tenant.credit + rate * (now - rank.seen_at) * (not rank.tenant.busy) for rank in party.ranks
    )
    would_be_forgiven = least <= -0.9 * rate * LONGEST_REST
    if now - party.stopping_since > (_PROMPT_STOP if would_be_forgiven else _LONGEST_STOP):
        return _dissolve(party, now + _APART)
    if any(t.rate != rate or (not t.present and now - t.last_seen > SOLITUDE) for t in tenants):
        return _dissolve(party, now)
    if least >= rate * (1 - rate) * _PERIOD / 2:
        party.stopping_since = party.resting_since = math.inf
    elif is_resting and is_waiting and not all(tenant.busy for tenant in tenants):
        # One had begun the next step, so all make that one too.
        party.stopping_since, party.resting_since = min(party.stopping_since, now), math.inf
    elif is_resting:
        if now - party.resting_since > _CLEAN_REST and not any(tenant.busy for tenant in tenants):
            party.stopping_since = math.inf
    elif least <= 0:
        party.stopping_since = min(party.stopping_since, now)
        party.resting_since = math.inf if is_waiting else now
    return _tell(party, party.resting_since < math.inf)
