"""The installer's one edit to a host's own configuration."""

import fnmatch

import pytest
import tomlkit

from plugins.module_utils.commands import InstallError
from plugins.plugin_utils.containerd_config import load, plan

MAIN = "/etc/containerd/config.toml"
V2, V3 = "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime"
SITE = f"""# The site's own notes
version = 2

[plugins."{V2}"]
  sandbox_image = "pause:3.10"  # pinned

[plugins."{V2}".containerd.runtimes.runc.options]
  SystemdCgroup = true
"""


def edit_for(files, engine_major=1):
    def read(patterns):
        return [
            (path, text)
            for pattern in patterns
            for path, text in files.items()
            if fnmatch.fnmatch(path, pattern)
        ]

    return plan(load(MAIN, read), engine_major)


@pytest.mark.parametrize(
    "text",
    [
        SITE,
        SITE.replace("\n", "\r\n"),
        SITE.rstrip(),
        SITE.replace(f'[plugins."{V2}"]\n  sandbox_image = "pause:3.10"  # pinned\n', ""),
        "",
        "# only a comment\n",
    ],
)
def test_cdi_is_turned_on_and_every_line_is_kept(text):
    edited = edit_for({MAIN: text}).content
    assert tomlkit.parse(edited)["plugins"][V2]["enable_cdi"] is True
    remaining = iter(edited.splitlines())
    assert all(line in remaining for line in text.splitlines() if line)
    assert ("\r\n" in edited) == ("\r\n" in text)
    assert edit_for({MAIN: edited}) is None


def test_the_import_that_is_in_force_is_the_one_edited():
    files = {MAIN: 'version = 2\nimports = ["conf.d/*.toml"]\n', "/etc/containerd/conf.d/site.toml": SITE}
    assert edit_for(files).path == "/etc/containerd/conf.d/site.toml"


def test_containerd_2_needs_an_edit_only_where_cdi_was_turned_off_or_moved():
    assert edit_for({}, 2) is None
    moved = edit_for(
        {MAIN: f'version = 3\n[plugins."{V3}"]\nenable_cdi = false\ncdi_spec_dirs = ["/opt/cdi"]\n'}, 2
    )
    assert tomlkit.parse(moved.content)["plugins"][V3] == {
        "enable_cdi": True,
        "cdi_spec_dirs": ["/opt/cdi", "/var/run/cdi"],
    }


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("version = 9\n", "knows only"),
        ("version = 2\n[plugins", "not valid TOML"),
        ("[plugins.cri]\nx = 1\n", "version 1 format"),
    ],
)
def test_a_file_that_is_not_understood_is_refused(text, words):
    with pytest.raises(InstallError, match=words):
        edit_for({MAIN: text})
