import copy

import pytest

from plugins.plugin_utils.cluster_checks import assess
from plugins.plugin_utils.settings import setting_problems
from plugins.plugin_utils.version_sets import load_version_set

HOST = {
    "system": {"debian_family": True, "systemd": True, "selinux_enforcing": False, "boot_id": "boot"},
    "platform": {"architecture": "x86_64", "python": "3.12", "executable": "/usr/bin/python3.12"},
    "driver": {"version": "580.95.05", "gpus": [{"index": 0, "mig": False, "exclusive": False}]},
    "kubelet": {"name": "node"},
    "engine": {"name": "containerd", "version": "1.7.24", "cdi": False, "restart_keeps_pods": True},
    "config": {"edit": None},
    "packages": {"installed": {}, "engine": "containerd"},
}
NODE = {"boot_id": "boot", "ready": True, "enabled": False, "rivals": {}, "foreign_gpu_pods": []}


def report(host, node):
    cluster = {"version": "v1.34.3", "installed_in": "", "nodes": {"node": node}}
    return assess({"alias": host}, cluster, load_version_set("toolkit-1.20"), "gpuslice-system", False)


def test_a_sound_host_is_matched_to_its_node_whatever_its_name():
    assert report(HOST, NODE) == {"problems": [], "warnings": [], "nodes": {"alias": "node"}}


def test_every_problem_is_reported_at_once():
    host = copy.deepcopy(HOST)
    host["platform"]["python"] = "3.8"
    host["driver"]["gpus"][0]["exclusive"] = True
    host["engine"].update(version="1.6.20", restart_keeps_pods=False)
    host["packages"]["installed"] = {"nvidia-container-toolkit": {"version": "1.20.1-1", "whole": True}}
    node = {**NODE, "rivals": {"HAMi": "kube-system/hami"}, "foreign_gpu_pods": ["team/trainer"]}
    fixes = [
        "gpuslice_python",
        "-c DEFAULT",
        "containerd is 1.6.20",
        "KillMode",
        "gpuslice_allow_downgrade",
        "HAMi serves",
        "team/trainer",
    ]
    problems = report(host, node)["problems"]
    assert [fix in problem for fix, problem in zip(fixes, problems, strict=True)] == [True] * len(fixes)


def test_a_host_of_another_cluster_is_refused():
    assert "no node of this cluster" in report(HOST, {**NODE, "boot_id": "other"})["problems"][0]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"gpuslice_regsitry": "x"}, "Did you mean gpuslice_registry?"),
        ({"gpuslice_registry": "https://a.example"}, "without https://"),
    ],
)
def test_a_wrong_variable_is_named(settings, words):
    assert words in setting_problems(settings)[0]
