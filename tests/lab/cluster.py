"""A client's view of a running cluster: kubectl, and kubeconfigs for any user."""

import json
import subprocess
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.lab.pki import Authority
from tests.lab.shell import run


@dataclass(frozen=True)
class Cluster:
    directory: Path
    binaries: Path
    server: str

    @property
    def kubeconfig(self) -> Path:
        """An administrator's kubeconfig."""
        return self.directory / "kubeconfig"

    @property
    def authority(self) -> Authority:
        return Authority(self.directory / "pki")

    def kubeconfig_for(self, user: str, groups: Sequence[str] = ()) -> Path:
        path = self.directory / "users" / f"{uuid.uuid4()}.kubeconfig"
        return self.authority.write_kubeconfig(path, self.server, user, groups)

    def kubeconfig_for_node(self, name: str) -> Path:
        return self.kubeconfig_for(f"system:node:{name}", ["system:nodes"])

    def kubeconfig_for_service_account(self, namespace: str, name: str) -> Path:
        groups = ["system:serviceaccounts", f"system:serviceaccounts:{namespace}"]
        return self.kubeconfig_for(f"system:serviceaccount:{namespace}:{name}", groups)

    def kubectl_command(self, *arguments: str | Path) -> list[str]:
        options = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.directory / 'kubectl-cache'}"]
        return [str(self.binaries / "kubectl"), *options, *map(str, arguments)]

    def kubectl(
        self, *arguments: str | Path, input: str = "", check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        return run(self.kubectl_command(*arguments), input=input, check=check, timeout=300)

    def get(self, *arguments: str) -> Any:
        """`kubectl get`, decoded; None for a named object that does not exist."""
        output = self.kubectl("get", *arguments, "--ignore-not-found", "--output=json").stdout
        return json.loads(output) if output.strip() else None

    def items(self, *arguments: str) -> list[Any]:
        return list(json.loads(self.kubectl("get", *arguments, "--output=json").stdout)["items"])

    def apply(self, *objects: object) -> None:
        manifest = {"apiVersion": "v1", "kind": "List", "items": objects}
        self.kubectl("apply", "--filename=-", input=json.dumps(manifest))
