from collections.abc import Iterable, Sequence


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
