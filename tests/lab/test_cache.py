"""The cache never hands out a stale or half-built entry."""

import os

import pytest

from tests.lab.cache import cached
from tests.lab.shell import write


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUSLICE_LAB_CACHE", str(tmp_path / "cache"))


def writing(text):
    return lambda out: write(out / "result", text)


def test_the_same_inputs_are_built_once():
    cached("thing", ["a"], writing("first"))
    assert (cached("thing", ["a"], writing("second")) / "result").read_text() == "first"


@pytest.mark.parametrize(
    "change",
    [
        lambda file: file.write_text("edited"),
        lambda file: file.rename(file.with_name("renamed")),
        lambda file: file.chmod(0o755),
        lambda file: file.with_name("added").touch(),
    ],
)
def test_any_change_to_a_source_builds_anew(tmp_path, change):
    file = write(tmp_path / "source/deep/file", "original")
    cached("thing", [tmp_path / "source"], writing("first"))
    change(file)
    assert (cached("thing", [tmp_path / "source"], writing("second")) / "result").read_text() == "second"


def test_an_interrupted_build_leaves_nothing_in_the_next():
    def interrupted(out):
        write(out / "half", "")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached("thing", ["a"], interrupted)
    assert [path.name for path in cached("thing", ["a"], writing("")).iterdir()] == ["result"]


def test_only_entries_long_unused_are_removed():
    old, recent = (cached("thing", [name], writing("")) for name in ("old", "recent"))
    os.utime(old, (0, 0))
    cached("thing", ["new"], writing(""))
    assert (old.exists(), recent.exists()) == (False, True)
