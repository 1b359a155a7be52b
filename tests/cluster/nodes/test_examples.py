import pytest
import yaml

from tests.cluster.manifests import GIB, pod
from tests.cluster.namespace import gpus_of
from tests.lab.shell import REPOSITORY, wait_for

pytestmark = pytest.mark.slow
MIB_SEEN = {
    "nvidia": 16128,
    "native": 4096,
    "kubeshare": 1024,
    "kubeshare-deployment": 1536,
    "kubeshare2": 2048,
    "gpushare": 3072,
    "hami": 3000,
    "kai": 16128 // 4,
}


def example(name):
    return list(yaml.safe_load_all((REPOSITORY / f"examples/{name}.yaml").read_text()))


def test_every_dialects_example_runs_under_the_example_quota(space):
    space.apply(*example("quota"))
    wait_for("the quota", lambda: "requests.nvidia.com/gpu: 0/1" in space.kubectl("get", "quota").stdout)
    space.apply(*(item for name in MIB_SEEN if "-" not in name for item in example(name)))

    pods = {
        item["metadata"].get("labels", {}).get("app", name): item
        for name, item in space.await_running(8).items()
    }
    for name, item in pods.items():
        seen = space.run(item["metadata"]["name"], "gpuslice-load", "info").stdout
        assert f'"uuid": "{gpus_of(item)[0]}", "total_bytes": {MIB_SEEN[name] << 20},' in seen
    assert "4096 MiB" in space.log("native")
    assert gpus_of(pods["kubeshare"]) == gpus_of(pods["kubeshare-deployment"])
    assert [gpus_of(item) for item in pods.values()].count(gpus_of(pods["nvidia"])) == 1
    assert "ALIYUN_COM_GPU_MEM_CONTAINER=3\n" in space.run("gpushare", "env").stdout
    assert "gpuslice" not in space.run("nvidia", "cat", "/proc/self/maps").stdout

    refused = space.apply(
        pod("over", limits={"gpuslice.io/milligpu": 1, "gpuslice.io/memory": 12 * GIB}), check=False
    )
    assert "exceeded quota: gpus" in refused.stderr
