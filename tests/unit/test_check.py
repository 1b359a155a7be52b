import json

import pytest
import yaml

from tests.cluster.manifests import pod
from tests.lab.shell import REPOSITORY

EXAMPLES = REPOSITORY / "examples"
NATIVE = (EXAMPLES / "native.yaml").read_text()
SHARE = {"containers": ["main"], "gpus": 1, "milligpu": 300, "milligpu_limit": 600, "memory_bytes": 4 << 30}
ENTRY = {
    "file": "-",
    "kind": "Pod",
    "name": "native",
    "ok": True,
    "error": None,
    "warnings": [],
    "shares": [SHARE],
}


@pytest.fixture
def check(gpuslice):
    def run(data):
        result = gpuslice("check", "-", "-o", "json", stdin=data)
        return result.exit_code, json.loads(result.stdout)

    return run


@pytest.mark.parametrize(
    "data",
    [
        NATIVE,
        b"\xef\xbb\xbf" + NATIVE.replace("\n", "\r\n").encode(),
        NATIVE.encode("utf-16"),
        f"---\n# nothing\n---\n{NATIVE}---\nkind: Service\n",
        json.dumps(yaml.safe_load(NATIVE), indent="\t"),
        json.dumps({"kind": "List", "items": [yaml.safe_load(NATIVE)]}),
    ],
)
def test_a_file_as_it_is_saved_gives_the_same_entry(check, data):
    assert check(data) == (0, [ENTRY])


def test_templates_are_found_in_any_kind(check):
    template = pod("", annotations={"gpu-fraction": "0.5"})
    del template["kind"]
    cron = {"kind": "CronJob", "spec": {"jobTemplate": {"spec": {"template": template}}}}
    ray = {
        "kind": "RayCluster",
        "spec": {"head": {"template": template}, "workers": [{"template": template}]},
    }
    _, entries = check(json.dumps([cron, ray]))
    assert [(entry["kind"], entry["shares"][0]["memory_bytes"]) for entry in entries] == [
        ("CronJob", None)
    ] + [("RayCluster", None)] * 2


def test_one_refusal_fails_the_run_and_hides_nothing(check):
    status, (refused, fine) = check(NATIVE.replace('"600"', '"200"') + "---\n" + NATIVE)
    assert (status, refused["ok"], refused["shares"], fine) == (1, False, [], ENTRY)
    assert "above gpuslice.io/milligpu-limit" in refused["error"]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        pytest.param(
            "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 30)),
            "aliases stand for",
            id="bomb",
        ),
        pytest.param("[" * 100_000, "nested", id="json depth"),
        pytest.param("a: " + "[" * 100_000, "nest", id="yaml depth"),
        pytest.param(b" " * (65 << 20), "larger than 64 MiB", id="size"),
        ("a: &a [*a]", "inside what it stands for"),
        ("kind: Pod\nspec:\n\tcontainers: []", "indent with spaces"),
        ("kind: Pod\nspec: {{ .Values.x }}\n  y: z", "render the template"),
    ],
)
def test_input_past_the_limits_or_broken_is_refused(check, data, words):
    status, (entry,) = check(data)
    assert status == 1
    assert words in entry["error"]


def test_names_are_shown_as_text(gpuslice):
    assert "\x1b" not in gpuslice("check", "-", stdin=json.dumps(pod("\x1b[2J"))).stdout


def test_every_example_passes_without_a_warning(gpuslice):
    result = gpuslice("check", EXAMPLES, EXAMPLES / "jupyterhub/pods.yaml", "-o", "json")
    entries = json.loads(result.stdout)
    assert (result.exit_code, len(entries)) == (0, 11)
    assert all(entry["shares"] and not entry["warnings"] for entry in entries)


def test_the_jupyterhub_pods_are_what_the_profiles_ask_for():
    profiles = yaml.safe_load((EXAMPLES / "jupyterhub/values.yaml").read_text())["singleuser"]["profileList"]
    pods = yaml.safe_load_all((EXAMPLES / "jupyterhub/pods.yaml").read_text())
    for profile, made in zip(profiles, pods, strict=True):
        assert profile["kubespawner_override"].get("extra_annotations") == made["metadata"].get("annotations")
        assert (
            profile["kubespawner_override"]["extra_resource_limits"]
            == made["spec"]["containers"][0]["resources"]["limits"]
        )
