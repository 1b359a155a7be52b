"""The gpuslice command. Each subcommand imports what it needs only when it runs."""

import sys
from typing import Annotated, Literal

import typer

from gpuslice.core.errors import Refusal

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.callback()
def gpuslice() -> None:
    """Share NVIDIA GPUs, each tenant with guaranteed time, a ceiling and a hard memory limit."""


@app.command()
def check(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="YAML or JSON; - is standard input.")],
    output: Annotated[Literal["text", "json"], typer.Option("--output", "-o")] = "text",
    gpushare_unit: Annotated[
        Literal["auto", "GiB", "MiB"], typer.Option(help="The cluster's unit of aliyun.com/gpu-mem.")
    ] = "auto",
) -> None:
    """Say, without a cluster, what each pod in the manifests would get. Exits 1 if any is refused."""
    from gpuslice.cli.check import check_files
    from gpuslice.core.dialects.base import Settings

    raise typer.Exit(check_files(files, Settings(gpushare_unit), as_json=output == "json"))


def main() -> None:
    try:
        app()
    except Refusal as refusal:
        print(f"gpuslice: {refusal}", file=sys.stderr)
        sys.exit(2)
