"""The cluster's part of uninstall.yml, on a control plane without hosts."""

import json
import sys
from pathlib import Path

from tests.cluster.manifests import DEFAULTS
from tests.lab.shell import REPOSITORY, run


def test_everything_that_the_installer_applies_first_is_removed(services, tmp_path):
    cluster, applied = services.cluster, services.render("base.yml.j2")
    play = {
        "hosts": "localhost",
        "gather_facts": False,
        "vars": DEFAULTS
        | {
            "gpuslice_kubeconfig": str(cluster.kubeconfig),
            "gpuslice_uninstall_sharepods": True,
            "gpuslice_uninstall_teams": True,
        },
        "tasks": [{"gpuslice.cluster.remove_services": {"part": part}} for part in ("admission", "rest")],
    }
    playbook = tmp_path / "remove.yml"
    playbook.write_text(json.dumps([play]))

    def remaining():
        wanted = json.dumps({"apiVersion": "v1", "kind": "List", "items": applied})
        found = cluster.kubectl("get", "--filename=-", "--ignore-not-found", "-ojson", input=wanted).stdout
        items = json.loads(found or "{}")
        return [
            f"{item['kind']}/{item['metadata']['name']}"
            for item in items.get("items", [items] if items else [])
            if "deletionTimestamp" not in item["metadata"]
        ]

    assert len(remaining()) == len(applied)
    ansible = Path(sys.executable).with_name("ansible-playbook")
    run(["env", f"ANSIBLE_CONFIG={REPOSITORY}/ansible.cfg", ansible, "--inventory=localhost,", playbook])
    assert remaining() == []
