"""Ansible module: make the running containerd inject CDI devices, or leave it as it was."""

from __future__ import annotations

import difflib
import hashlib
import os
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.commands import InstallError, finish, run
from ..module_utils.containerd import reads_cdi_specs
from ..module_utils.cri import engine_settings

DOCUMENTATION = """
module: containerd_cdi
short_description: Apply a planned edit to containerd's configuration and restart it
description:
  - Has containerd check the new file, backs up the old one beside it, replaces it atomically and restarts.
  - Unless the running engine then reports CDI, the old file is put back and the engine restarted on that.
options:
  executable: {description: The containerd program., type: path, required: true}
  socket: {description: Its CRI socket., type: path, required: true}
  config: {description: Its main configuration file., type: path, required: true}
  path: {description: The file to replace. Without it the engine is only restarted., type: path}
  content: {description: The new text., type: str}
  replaces: {description: SHA-256 of the text that the edit was planned on., type: str}
"""

START_SECONDS = 120


class Edit:
    def __init__(self, path: str, content: str, replaces: str) -> None:
        # A link stays a link: it is often how another tool keeps the file in its own tree.
        self.path = Path(os.path.realpath(path))
        self.new = content.encode()
        self.old = self.path.read_bytes() if self.path.exists() else None
        if hashlib.sha256(self.old or b"").hexdigest() != replaces:
            raise InstallError(f"{path} changed while the playbook ran, and was left alone. Run it again.")

    def diff(self) -> str:
        """Without context, because the lines nearby may hold a registry's password."""
        old, new = (text.decode().splitlines(keepends=True) for text in (self.old or b"", self.new))
        return "".join(difflib.unified_diff(old, new, str(self.path), str(self.path), n=0))

    def apply(self, containerd: str) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        candidate = self._stage(self.new)
        try:
            run(containerd, "--config", candidate, "config", "dump")
            if self.old is not None:
                self._stage(self.old).replace(f"{self.path}.gpuslice-{time.strftime('%Y%m%dT%H%M%S')}~")
            candidate.replace(self.path)
        except InstallError as error:
            raise InstallError(f"containerd rejects {self.path}, which was left as it is. {error}") from error
        finally:
            candidate.unlink(missing_ok=True)

    def undo(self) -> None:
        if self.old is None:
            self.path.unlink()
        else:
            self._stage(self.old).replace(self.path)

    def _stage(self, content: bytes) -> Path:
        """Beside the file, so that relative imports resolve, and named so that no *.toml matches it."""
        with tempfile.NamedTemporaryFile(dir=self.path.parent, suffix="~", delete=False) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        staged = Path(file.name)
        if self.old is None:
            staged.chmod(0o644)
        else:
            shutil.copymode(self.path, staged)
            os.chown(staged, self.path.stat().st_uid, self.path.stat().st_gid)
        return staged


def configure(module: Any) -> dict[str, Any]:
    params = module.params
    edit = Edit(params["path"], params["content"], params["replaces"]) if params["path"] else None
    result = {"changed": True, "diff": {"prepared": edit.diff() if edit else ""}}
    if module.check_mode:
        return result
    if edit:
        edit.apply(params["executable"])
    else:
        run(params["executable"], "--config", params["config"], "config", "dump")
    try:
        if not reads_cdi_specs(_restart(params["socket"])):
            raise InstallError("containerd started, but still does not read CDI specs from /var/run/cdi.")
    except InstallError as error:
        undone = _go_back(edit, params["socket"]) if edit else "No file was changed."
        raise InstallError(f"{error}\n{undone} See `journalctl -u containerd`.") from error
    return result


def _go_back(edit: Edit, socket: str) -> str:
    edit.undo()
    try:
        _restart(socket)
    except InstallError:
        return f"{edit.path} was restored, but CONTAINERD DOES NOT START on it either: repair this host now."
    return f"{edit.path} was restored, and containerd runs as before."


def _restart(socket: str) -> dict[str, Any]:
    # Otherwise systemd's limit on failed starts could refuse the start that repairs the host.
    run("systemctl", "reset-failed", "containerd")
    run("systemctl", "restart", "containerd", timeout=START_SECONDS)
    deadline = time.monotonic() + START_SECONDS
    while True:
        try:
            return engine_settings(socket)
        except InstallError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)


def main() -> None:
    options = {
        "executable": {"type": "path", "required": True},
        "socket": {"type": "path", "required": True},
        "config": {"type": "path", "required": True},
        "path": {"type": "path"},
        "content": {"type": "str", "no_log": True},
        "replaces": {"type": "str"},
    }
    together = [("path", "content", "replaces")]
    finish(AnsibleModule(options, required_together=together, supports_check_mode=True), configure)


if __name__ == "__main__":
    main()
