import yaml

from tests.cluster.manifests import DEFAULTS
from tests.lab.shell import REPOSITORY


def test_the_defaults_the_argument_specs_and_the_manual_agree():
    specs = yaml.safe_load((REPOSITORY / "roles/gpuslice/meta/argument_specs.yml").read_text())
    options = specs["argument_specs"]["main"]["options"]
    assert {name: option["default"] for name, option in options.items()} == DEFAULTS
    rows = [line.split(" | ") for line in (REPOSITORY / "docs/install.md").read_text().splitlines()]
    documented = {row[0].strip("|` "): row[2] for row in rows if row[0].startswith("| `gpuslice_")}
    assert documented.keys() == options.keys()
    assert all(documented[name].startswith(option["description"]) for name, option in options.items())
