import pytest
from typer.testing import CliRunner

from gpuslice.cli.main import app


@pytest.fixture
def gpuslice():
    """Runs the command. A Refusal comes out as an exception."""
    return lambda *words, stdin=None: CliRunner().invoke(
        app, list(map(str, words)), input=stdin, catch_exceptions=False
    )
