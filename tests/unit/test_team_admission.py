"""Strict quotas, and the shares of resized workloads, as new pods get them."""

import base64

import pytest

from gpuslice.core.admission.create import admit
from gpuslice.core.admission.dialects.base import Settings
from gpuslice.core.model import names
from gpuslice.core.model.inventory import Gpu
from gpuslice.core.model.ledger import gpu_states
from gpuslice.core.model.owners import Workload
from gpuslice.core.model.resize_request import parse_wish
from gpuslice.core.placement.fit import fit_node
from gpuslice.core.resize.rules import resized, resized_request
from gpuslice.core.teams.workloads import resize_patch, standing_wishes
from gpuslice.manager.review import Known, answer
from tests.cluster.manifests import GIB, deployment, pod

STRICT = Settings(quota_cards=(16 * GIB, 40 * GIB))


def counted(admitted):
    limits = admitted.manifest["spec"]["containers"][0]["resources"]["limits"]
    return limits.get(names.MILLIGPU), limits.get(names.MEMORY)


@pytest.mark.parametrize(
    ("limits", "annotations", "plain", "strict"),
    [
        ({names.WHOLE_GPU: 2}, None, (None, None), ("2000", "80Gi")),
        ({names.MILLIGPU: 250}, None, ("250", None), ("250", "10Gi")),
        ({names.MEMORY: "12Gi"}, None, (None, "12Gi"), ("750", "12Gi")),
        ({names.MEMORY: "32Gi", names.MILLIGPU: 100}, None, ("100", "32Gi"), ("1000", "32Gi")),
        ({names.MEMORY: "128Mi"}, {"gpuslice.io/exclusion": "mine"}, (None, "128Mi"), ("1000", "40Gi")),
        ({"aliyun.com/gpu-mem": 4}, None, (None, "4Gi"), ("250", "4Gi")),
        ({"nvidia.com/gpu": 1, "nvidia.com/gpumem-percentage": 50}, None, (None, None), ("500", "20Gi")),
    ],
)
def test_a_strict_quota_counts_what_a_pod_keeps_from_others(limits, annotations, plain, strict):
    written = pod("pod", limits=limits, annotations=annotations)
    assert counted(admit(written, Settings())) == plain
    assert counted(admitted := admit(written, STRICT)) == strict
    assert admit(admitted.manifest, STRICT).manifest == admitted.manifest
    assert admit(admitted.manifest, Settings()).request.shares == admitted.request.shares


def test_under_a_strict_quota_more_memory_costs_time_and_less_costs_nothing():
    request = admit(pod("pod", limits={names.MILLIGPU: 250}), STRICT).request
    placement = fit_node("node", gpu_states([Gpu("a", 0, "A100", 40 * GIB)], ()), request).placement
    assert resized(placement, request, parse_wish("memory=12Gi")).surplus == (500, 2 * GIB)
    assert resized(placement, request, parse_wish("memory=8Gi")).surplus == (0, -2 * GIB)


def test_a_later_pod_gets_the_share_that_its_running_siblings_were_resized_to():
    request = admit(pod("pod", limits={names.MILLIGPU: 250}), Settings()).request
    idle = gpu_states([Gpu("a", 0, "T4", 16 * GIB)], ())
    for text in ("milligpu=500", "memory=2Gi", "milligpu=0,limit=300", "limit=400,memory=9Gi"):
        in_place = resized(fit_node("node", idle, request).placement, request, parse_wish(text))
        assert (
            fit_node("node", idle, resized_request(request, parse_wish(text))).placement.grants
            == in_place.grants
        )


def test_wishes_add_up_and_lapse_with_the_templates_share():
    workload = deployment("web", 1)
    workload["metadata"]["uid"] = "uid"
    for figures in ({"milligpu": "500", "limit": "600"}, {"memory": "2Gi", "limit": "700"}):
        workload["metadata"] |= resize_patch(workload, figures)["metadata"]
    (container,) = workload["spec"]["template"]["spec"]["containers"]
    container["image"] = "newer"
    assert standing_wishes(workload) == ("milligpu=500,limit=700,memory=2Gi",)
    container["resources"] = {"limits": {names.MILLIGPU: 50}}
    assert standing_wishes(workload) == ()


@pytest.mark.parametrize("workload", [("deployment", "web"), ("replicaset", "web-abc")])
def test_a_new_pod_gets_the_share_of_its_replica_set_or_of_its_deployment(workload):
    new = pod("web-abc-x", limits={names.MILLIGPU: 100}, labels={"pod-template-hash": "abc"})
    new["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "name": "web-abc", "controller": True}]
    review = {"request": {"uid": "", "kind": {"kind": "Pod"}, "object": new}}
    known = Known(wishes={Workload("default", *workload): ("milligpu=700",)})
    patch = base64.b64decode(answer(review, Settings(), "", known)["response"]["patch"]).decode()
    assert f'"{names.MILLIGPU}":"700"' in patch
