"""The way back for apt, with a real dpkg and a database of the test's own."""

import shutil

import pytest

from plugins.module_utils.debs import repack
from tests.lab.shell import run, write

pytestmark = pytest.mark.skipif(not shutil.which("dpkg"), reason="needs dpkg")


def build(directory, name, version, files):
    tree = directory / f"{name}-{version}"
    fields = f"Package: {name}\nVersion: {version}\nArchitecture: all\nMaintainer: none\nDescription: none\n"
    write(tree / "DEBIAN/control", f"{fields}Replaces: engine, other-engine\n")
    write(tree / "DEBIAN/conffiles", "".join(f"{path}\n" for path in files))
    for path in files:
        write(tree / path.relative_to("/"), tree.name)
    run(["dpkg-deb", "--root-owner-group", "--build", tree])
    return f"{tree}.deb"


@pytest.mark.parametrize("successor", ["engine", "other-engine"])
def test_an_edited_file_still_counts_as_edited_after_a_rollback(tmp_path, monkeypatch, successor):
    monkeypatch.setenv("DPKG_ADMINDIR", str(tmp_path / "database"))
    (tmp_path / "database").mkdir()
    files = [edited := tmp_path / "etc/edited", tmp_path / "etc/untouched"]
    old, new = build(tmp_path, "engine", 1, files), build(tmp_path, successor, 2, files)

    def dpkg(*words):
        options = ["--force-not-root", "--force-bad-path", "--force-confold", "--log=/dev/null"]
        run(["dpkg", *options, *words])

    def move(to, package, away_from):
        if away_from != package:
            dpkg("--remove", away_from)
        dpkg("--install", to)

    dpkg("--install", old)
    edited.write_text("the site's")
    way_back = repack("engine", tmp_path)
    move(new, successor, "engine")
    move(way_back, "engine", successor)
    assert [path.read_text() for path in files] == ["the site's", "engine-1"]

    move(new, successor, "engine")

    assert [path.read_text() for path in files] == ["the site's", f"{successor}-2"]
