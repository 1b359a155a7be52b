"""Ansible action: plan the edit of containerd's configuration. Hosts have no TOML library, so it runs here.

Takes `engine` from host_info. Returns `config`, holding an `edit` (or None) or a `problem`. The edit has the
whole file, passwords included, so set no_log.
"""

from __future__ import annotations

from typing import Any

from ansible.plugins.action import ActionBase

from ..module_utils.commands import InstallError
from ..plugin_utils.containerd_config import load, plan
from ..plugin_utils.version_sets import numbers


class ActionModule(ActionBase):  # type: ignore[misc]
    _VALID_ARGS = frozenset({"engine"})

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        engine = self._task.args["engine"]

        def read(patterns: list[str]) -> list[tuple[str, str]]:
            answer = self._execute_module(
                "gpuslice.cluster.config_files", {"patterns": patterns}, task_vars=task_vars
            )
            if answer.get("failed"):
                raise InstallError(answer["msg"])
            return [(str(path), str(text)) for path, text in answer["files"]]

        try:
            edit = plan(load(str(engine["config"]), read), engine_major=numbers(engine["version"])[0])
        except InstallError as error:
            return {"changed": False, "config": {"problem": str(error)}}
        return {"changed": False, "config": {"edit": edit._asdict() if edit else None}}
