"""GPU time that was booked and used, by who had it and when. Nodes and the history use this form."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import msgspec

from gpuslice.core.model.durations import DAY, HOUR, MINUTE

STEPS = (MINUTE, 5 * MINUTE, HOUR, DAY)
UNBOOKED, OTHER = "(unbooked)", "(other)"  # no name in Kubernetes has a bracket


class Account(NamedTuple):
    namespace: str
    queue: str  # on a node, the one that the pods' label names
    workload: str
    model: str
    labels: tuple[tuple[str, str], ...] = ()


class Figures(NamedTuple):
    """In GPU-seconds, and GiB-seconds."""

    booked: float = 0
    used: float = 0
    gib: float = 0
    sampled: float = 0  # the part of `booked` whose use was sampled, which is that of whole GPUs

    def plus(self, other: "Figures") -> "Figures":
        return Figures(self[0] + other[0], self[1] + other[1], self[2] + other[2], self[3] + other[3])


class StoredSheet(msgspec.Struct, frozen=True):
    step: int = MINUTE
    accounts: list[Account] = []
    rows: list[tuple[int, int, float, float, float, float]] = []  # an account's place, a start, and figures

    def is_sound(self) -> bool:
        """The types are checked as it is read."""
        return self.step in STEPS and all(
            0 <= place < len(self.accounts) and 0 <= start < 1 << 34 and min(figures) >= 0
            for place, start, *figures in self.rows
        )


class Sheet:
    """Figures for each account and each step of time. Steps start at multiples of their length since 1970."""

    def __init__(self, stored: StoredSheet | None = None, step: int = MINUTE) -> None:
        self.step = step
        self.rows: dict[tuple[Account, int], Figures] = {}
        if stored is not None:
            self.step = stored.step
            self.rows = {(stored.accounts[row[0]], row[1]): Figures(*row[2:]) for row in stored.rows}

    def add(self, account: Account, at: float, figures: Figures) -> None:
        key = account, int(at // self.step * self.step)
        self.rows[key] = self.rows[key].plus(figures) if key in self.rows else figures

    def add_evenly(self, account: Account, start: float, end: float, each_second: Figures) -> None:
        while start < end:
            stop = min((start // self.step + 1) * self.step, end)
            self.add(account, start, Figures(*(figure * (stop - start) for figure in each_second)))
            start = stop

    def stored(self) -> StoredSheet:
        places = {
            account: place for place, account in enumerate(sorted({account for account, _ in self.rows}))
        }
        rows = [
            (places[account], start, round(booked, 5), round(used, 5), round(gib, 3), round(sampled, 1))
            for (account, start), (booked, used, gib, sampled) in self.rows.items()
        ]
        return StoredSheet(self.step, list(places), sorted(rows))

    def renamed(self, rename: Callable[[Account], Account], step: int = 0) -> "Sheet":
        result, names = (
            Sheet(step=max(step, self.step)),
            {account: rename(account) for account, _ in self.rows},
        )
        for (account, start), figures in self.rows.items():
            result.add(names[account], start, figures)
        return result

    def by_day(self) -> dict[int, "Sheet"]:
        days: defaultdict[int, Sheet] = defaultdict(lambda: Sheet(step=self.step))
        for (account, start), figures in self.rows.items():
            days[start // DAY].add(account, start, figures)
        return days


def merged(sheets: Iterable[Sheet]) -> Sheet:
    """With the longest of their steps."""
    filled = [sheet for sheet in sheets if sheet.rows]
    result = Sheet(step=max((sheet.step for sheet in filled), default=MINUTE))
    for sheet in filled:
        for (account, start), figures in sheet.rows.items():
            result.add(account, start, figures)
    return result


def coarser(sheet: Sheet, longest_step: int = DAY) -> Iterator[Sheet]:
    """The sheet, and ever smaller ones with the same totals. The steps grow first. Then the smallest
    workloads and the rarest labels lose their names, and only at last the smallest namespaces."""
    yield sheet
    for step in (step for step in STEPS if sheet.step < step <= longest_step):
        yield (sheet := sheet.renamed(lambda account: account, step))
    for fold in (_without_small_workloads, _without_small_namespaces):
        for most in (16_000, 8000, 4000, 2000, 1000, 500, 250, 100, 0):
            if len(sheet.rows) > most:
                yield (sheet := fold(sheet, most))


def _largest(sheet: Sheet, most: int, parts_of: Callable[[Account], Iterable[object]]) -> set[object]:
    sizes: defaultdict[object, float] = defaultdict(float)
    for (account, _), figures in sheet.rows.items():
        for part in parts_of(account):
            sizes[part] += figures.booked
    return {part for part, _ in Counter(sizes).most_common(most)}


def _without_small_workloads(sheet: Sheet, most: int) -> Sheet:
    workloads = _largest(sheet, most, lambda account: [(account.namespace, account.workload)])
    labels = _largest(sheet, most, lambda account: account.labels)

    def fold(account: Account) -> Account:
        is_named = account.namespace == UNBOOKED or (account.namespace, account.workload) in workloads
        return account._replace(
            workload=account.workload if is_named else OTHER,
            labels=tuple(label if label in labels else (label[0], OTHER) for label in account.labels),
        )

    return sheet.renamed(fold)


def _without_small_namespaces(sheet: Sheet, most: int) -> Sheet:
    kept = _largest(sheet, most, lambda account: [account.namespace])

    def fold(account: Account) -> Account:
        if account.namespace == UNBOOKED:
            return account
        namespace = account.namespace if account.namespace in kept else OTHER
        return Account(namespace, account.queue if most else OTHER, OTHER, account.model, ((OTHER, OTHER),))

    return sheet.renamed(fold)
