"""Ansible module: restart the engine and the kubelet of a drained node."""

from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.commands import finish
from ..module_utils.engines import restart_engine

DOCUMENTATION = """
module: engine_restart
short_description: Restart the engine and the kubelet after the engine's packages changed
description: This may stop every container on the host.
options:
  engine: {description: The engine as host_info gives it., type: dict, required: true}
  kubelet_unit: {description: The unit that runs the kubelet., type: str, required: true}
"""


def act(module: Any) -> dict[str, Any]:
    restart_engine(module.params["engine"], module.params["kubelet_unit"])
    return {"changed": True}


def main() -> None:
    options = {
        "engine": {"type": "dict", "required": True},
        "kubelet_unit": {"type": "str", "required": True},
    }
    finish(AnsibleModule(options), act)


if __name__ == "__main__":
    main()
