"""Draw the manual's plots from its own tables, so that the two cannot disagree."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"


def table(first_title: str) -> list[list[str]]:
    text = (DOCS / "benchmarks.md").read_text()
    lines = text[text.index(f"| {first_title} |") :].partition("\n\n")[0].splitlines()
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines[2:]]


def accuracy(axes: Axes) -> None:
    tenants = [
        (float(due), float(measured))
        for _, dues, measurements, *_ in table("Scenario")
        for due, measured in zip(dues.split("/"), measurements.split("/"), strict=True)
    ]
    axes.axhspan(-2, 2, color="0.93")
    axes.scatter([due for due, _ in tenants], [measured - due for due, measured in tenants], alpha=0.6)
    axes.set(xlabel="a tenant's due, % of the simulated GPU's time", ylabel="measured less due, points")


def packing(axes: Axes) -> None:
    rows = table("Trace")
    results = [(float(fgd), *map(float, ours.split("±"))) for _, fgd, ours in rows]
    gains, deviations = [mean - fgd for fgd, mean, _ in results], [result[2] for result in results]
    axes.bar([trace for trace, *_ in rows], gains, yerr=deviations, capsize=3)
    axes.set(ylabel="pack less published FGD, points")


def latency(axes: Axes) -> None:
    rows = table("Batch work")
    for kind, marker in (("kernels", "o-"), ("graphs", "s--")):
        points = [(float(length), float(ratio)) for name, length, ratio, _ in rows if name == kind]
        axes.plot(*zip(*points, strict=True), marker, label=kind)
    axes.axhspan(1, 1.15, color="0.93")
    axes.set(
        xscale="log", xlabel="length of the neighbour's launches, ms", ylabel="the service's p99 over alone"
    )
    axes.legend()


def main() -> None:
    for draw in (accuracy, latency, packing):
        figure = Figure(figsize=(8, 3), layout="constrained")
        draw(axes := figure.subplots())
        axes.grid(axis="y", alpha=0.3)
        figure.savefig(DOCS / f"{draw.__name__}.png", dpi=100)


if __name__ == "__main__":
    main()
