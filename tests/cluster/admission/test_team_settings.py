"""gpuslice_strict_quota and gpuslice_open_routes, as the installer passes them on."""

import json
import urllib.error
import urllib.request

import pytest
import yaml

from gpuslice.core.model import names
from tests.cluster.manifests import NAMESPACE, gpu_node, pod
from tests.lab.shell import REPOSITORY

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def variables():
    return {"gpuslice_strict_quota": True, "gpuslice_open_routes": False}


def test_nothing_escapes_the_example_quota(here, services):
    services.cluster.apply(gpu_node("one"))
    services.start_scheduler()
    here.create(yaml.safe_load((REPOSITORY / "examples/quota.yaml").read_text()))
    here.wait("the quota's count", lambda: here.get("resourcequota", "gpus")["status"].get("used"))
    whole = pod("whole", limits={names.WHOLE_GPU: 1})
    here.wait(
        "the webhook to know the GPUs",
        lambda: '"16Gi"' in here.create(whole, options=["--dry-run=server", "-ojson"], check=False).stdout,
    )
    here.place(whole)
    for sly in (
        pod("tag", limits={names.MEMORY: "128Mi"}, annotations={"gpuslice.io/exclusion": "mine"}),
        pod("fraction", annotations={"gpu-fraction": "0.6"}),
        pod("hami", limits={names.WHOLE_GPU: 1, "nvidia.com/gpumem-percentage": 60}),
        pod("another", limits={names.WHOLE_GPU: 1}),
    ):
        assert "exceeded quota" in here.create(sly, check=False).stderr, sly
    here.place(pod("half", limits={names.MEMORY: "8Gi"}))


def test_closed_routes_answer_only_to_a_token_with_the_right(here, services):
    cluster = services.cluster
    (port,) = (
        word.partition("=")[2] for word in services.manager.command if word.startswith("--health-port")
    )

    def status(path, account=None):
        headers = {}
        if account:
            path_of_token = "/api/v1/namespaces/{}/serviceaccounts/{}/token".format(*account)
            issued = cluster.kubectl("create", f"--raw={path_of_token}", "-f-", input="{}").stdout
            headers["Authorization"] = f"Bearer {json.loads(issued)['status']['token']}"
        request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", headers=headers)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request, timeout=30
            ) as answer:
                return answer.status
        except urllib.error.HTTPError as error:
            return error.code

    cluster.kubectl("create", "clusterrole", "scrape", "--verb=get", "--non-resource-url=/metrics")
    cluster.kubectl(
        "create",
        "clusterrolebinding",
        "scrape",
        "--clusterrole=scrape",
        f"--serviceaccount={here.name}:default",
    )
    prometheus, stranger = (here.name, "default"), (NAMESPACE, "gpuslice-scheduler")
    here.wait("the right to take effect", lambda: status("/metrics", prometheus) == 200)
    assert [status("/healthz"), status("/metrics"), status("/about")] == [200, 403, 403]
    assert [status("/metrics", stranger), status("/about", prometheus)] == [403, 403]
