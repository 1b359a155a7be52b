"""Ansible module: everything that the installer needs to know about a host, in one call."""

from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.commands import finish
from ..module_utils.containerd import survey_engine
from ..module_utils.driver import survey_driver
from ..module_utils.host import survey_installation, survey_platform, survey_system
from ..module_utils.kubelet import survey_kubelet
from ..module_utils.packages import survey_packages

DOCUMENTATION = """
module: host_info
short_description: Describe a GPU host
description:
  - Asks the running kubelet, container engine and driver, and changes nothing.
  - A part that cannot be read holds a C(problem), so that all problems are reported at once.
options:
  python:
    description: The interpreter that the daemons will run on.
    type: path
    required: true
"""

DRIVER_SECONDS = 45


def survey(module: Any) -> dict[str, Any]:
    system = survey_system()
    host: dict[str, Any] = {
        "system": system,
        "platform": survey_platform(module.params["python"]),
        "driver": survey_driver(DRIVER_SECONDS),
    }
    if system["systemd"]:
        host["installation"] = survey_installation()
        host["kubelet"] = survey_kubelet()
        if "engine_socket" in host["kubelet"]:
            host["engine"] = survey_engine(host["kubelet"]["engine_socket"])
    if system["debian_family"]:
        host["packages"] = survey_packages(host.get("engine", {}).get("executable", ""))
    return {"changed": False, "host": host}


def main() -> None:
    finish(AnsibleModule({"python": {"type": "path", "required": True}}, supports_check_mode=True), survey)


if __name__ == "__main__":
    main()
