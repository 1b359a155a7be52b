"""Downloading the makers' releases, from a loopback server laid out as theirs are."""

import functools
import hashlib
import io
import os
import tarfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.lab.binaries import (
    ETCD_RELEASE,
    KUBERNETES_PROGRAMS,
    architecture,
    download_releases,
    kubernetes_binaries,
)
from tests.lab.shell import LabError, write

ETCD = f"etcd-v{ETCD_RELEASE}-linux-{architecture()}"
KUBERNETES = f"v1.34.3/bin/linux/{architecture()}"


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.fixture
def site(tmp_path):
    site = tmp_path / "site"
    for program in KUBERNETES_PROGRAMS:
        path = write(site / KUBERNETES / program, f"I am {program}")
        write(path.with_suffix(".sha256"), sha256(path))
    archive = write(site / f"v{ETCD_RELEASE}/{ETCD}.tar.gz", b"")
    with tarfile.open(archive, "w:gz") as tar:
        entry = tarfile.TarInfo(f"{ETCD}/etcd")
        entry.size = len("I am etcd")
        tar.addfile(entry, io.BytesIO(b"I am etcd"))
    write(archive.with_name("SHA256SUMS"), f"{'0' * 64}  etcd-other.zip\n{sha256(archive)}  {archive.name}\n")
    return site


@pytest.fixture
def download(site, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    out = tmp_path / "out"
    out.mkdir()
    handler = functools.partial(SimpleHTTPRequestHandler, directory=site)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}"

        def download(version="1.34.3"):
            download_releases(version, out, url, url)
            return out

        yield download
        server.shutdown()


def test_every_program_arrives_executable(download):
    programs = {path.name: path.read_text() for path in download().iterdir() if os.access(path, os.X_OK)}
    assert programs == {name: f"I am {name}" for name in (*KUBERNETES_PROGRAMS, "etcd")}


@pytest.mark.parametrize("path", [f"{KUBERNETES}/kubelet", f"v{ETCD_RELEASE}/{ETCD}.tar.gz"])
def test_an_altered_download_is_refused(site, download, path):
    (site / path).write_text("something else")
    with pytest.raises(LabError, match=f"{path} has the SHA-256 .* damaged or altered"):
        download()


def test_a_download_without_a_checksum_is_refused(site, download):
    (site / KUBERNETES / "kubectl.sha256").write_text("")
    with pytest.raises(LabError, match="gives none for it"):
        download()


def test_a_release_that_does_not_exist_is_named(download):
    with pytest.raises(LabError, match=r"v1\.99\.0.*404.*check the version"):
        download("1.99.0")


@pytest.mark.parametrize("version", ["1.34", "v1.34.3", "../1.34.3", ""])
def test_a_malformed_version_is_refused(version):
    with pytest.raises(LabError, match="write it like"):
        kubernetes_binaries(version)
