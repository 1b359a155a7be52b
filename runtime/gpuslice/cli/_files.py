"""The files that a command reads and writes. Paths are checked before the work, so that none of it is
lost."""

import csv
import importlib.util
import io
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from gpuslice.cli.terminal import read_input
from gpuslice.core.model.errors import Refusal
from gpuslice.host.files import write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure

T = TypeVar("T")


def check_paths(inputs: Sequence[str], outputs: Sequence[Path | None], plot: Path | None) -> None:
    if inputs.count("-") > 1:
        raise Refusal("standard input can be read only once; save it to a file and give that for both")
    for path in filter(None, (*outputs, plot)):
        if path.is_dir() or not path.absolute().parent.is_dir():
            raise Refusal(f"cannot write {path}; name a file in a directory that exists")
        if path.resolve() in (Path(name).resolve() for name in inputs):
            raise Refusal(f"{path} is an input, and would be overwritten; name another file")
    if plot and plot.suffix.lower() not in ("", ".png", ".svg", ".pdf"):
        raise Refusal(f"--plot cannot make {plot}; end the name with .png, .svg or .pdf")
    if plot and not importlib.util.find_spec("matplotlib"):
        raise Refusal("--plot needs matplotlib; run `pip install 'gpuslice[plot]'`")


def read(file: str, reader: Callable[[bytes], T], largest: int) -> T:
    try:
        return reader(read_input(file, largest))
    except OSError as error:
        raise Refusal(f"cannot read {file}: {error.strerror}") from error
    except Refusal as refusal:
        raise Refusal(f"{file}: {refusal}") from refusal
    except (AttributeError, KeyError, TypeError) as error:
        raise Refusal(
            f"{file}: an object is not shaped as Kubernetes wants it ({error}); "
            "try `kubectl apply --dry-run=server`"
        ) from error


def write(path: Path, data: bytes) -> None:
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout
            sys.stdout.flush()
            path.write_bytes(data)
        else:
            write_atomically(path.resolve(), data)
    except OSError as error:
        raise Refusal(f"cannot write {path}: {error.strerror}") from error


def write_plot(path: Path, draw: Callable[["Figure"], None], height: float = 4) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    picture = io.BytesIO()
    with rc_context({"text.parse_math": False}):  # a name may have dollar signs
        draw(figure := Figure(figsize=(7, height), layout="constrained"))
        figure.savefig(picture, format=path.suffix.lower()[1:] or "png", dpi=120)
    write(path, picture.getvalue())


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_as_text, row) for row in rows)
    return text.getvalue()


def _as_text(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@")) else cell
