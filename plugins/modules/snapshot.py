"""Ansible module: keep a way back for a host that a rollout changes, and take it."""

from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils import snapshots
from ..module_utils.commands import finish
from ..module_utils.files import put

DOCUMENTATION = """
module: snapshot
short_description: Save, restore or discard a host's packages, configuration and units
description: Returns C(families), the kinds of package that went back.
options:
  state:
    description: C(repaired) restores only a host that an interrupted run left half changed.
    choices: [taken, needed, restored, repaired, absent]
    required: true
  host: {description: The host as the survey action gives it. For C(taken)., type: dict}
"""


def act(module: Any) -> dict[str, Any]:
    state, host = module.params["state"], module.params["host"]
    if state == "taken":
        files = host["plan"]["runtime"]["files"]
        return {
            "changed": snapshots.take(
                host["system"]["manager"], host["engine"], host["kubelet"]["unit"], files
            )
        }
    if state == "needed":
        put(snapshots.NEEDED, b"")
        return {"changed": True}
    if state == "absent":
        return {"changed": snapshots.release()}
    due = snapshots.is_half_changed() if state == "repaired" else snapshots.NEEDED.exists()
    return {"changed": due, "families": sorted(snapshots.restore()) if due else []}


def main() -> None:
    options = {
        "state": {"choices": ["taken", "needed", "restored", "repaired", "absent"], "required": True},
        "host": {"type": "dict"},
    }
    finish(AnsibleModule(options, required_if=[("state", "taken", ["host"])]), act)


if __name__ == "__main__":
    main()
