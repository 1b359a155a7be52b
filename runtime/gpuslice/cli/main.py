"""The gpuslice command. Each subcommand imports what it needs only when it runs."""

import sys

import typer

from gpuslice.core.errors import Refusal

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.callback()
def gpuslice() -> None:
    """Share NVIDIA GPUs, each tenant with guaranteed time, a ceiling and a hard memory limit."""


def main() -> None:
    try:
        app()
    except Refusal as refusal:
        print(f"gpuslice: {refusal}", file=sys.stderr)
        sys.exit(2)
