import statistics
import time
from collections.abc import Callable, Iterable, Sequence


def median_seconds(command: Callable[[], object], runs: int = 3) -> float:
    times = []
    for _ in range(runs):
        began = time.monotonic()
        command()
        times.append(time.monotonic() - began)
    return statistics.median(times)


def percentile(values: Iterable[float], part: float) -> float:
    ordered = sorted(values)
    return ordered[min(int(len(ordered) * part), len(ordered) - 1)]


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*titles: str) -> None:
    print()
    row(*titles)
    print("|" + "---|" * len(titles))


def percents(fractions: Sequence[float]) -> str:
    return " / ".join(f"{100 * fraction:.1f}" for fraction in fractions)
