"""The manager and the scheduler as local processes, under the installer's own RBAC and configuration."""

import itertools
import json
import socket
import subprocess
import sys
import urllib.request
from contextlib import ExitStack, contextmanager

import yaml

from tests.cluster.link import Link
from tests.cluster.manifests import NAMESPACE, pod, render
from tests.lab.pki import Authority
from tests.lab.shell import DIES_WITH_US, last_lines, wait_for


class Process:
    """A program that can be killed and started again. Its output goes to `log`."""

    def __init__(self, log, command):
        self.log, self.command, self.child = log, [str(word) for word in command], None

    def start(self):
        with self.log.open("ab") as log:
            self.child = subprocess.Popen(self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def kill(self):
        if self.child:
            self.child.kill()
            self.child.wait()

    def output(self):
        return last_lines(self.log.read_text(errors="replace"))


class Services:
    def __init__(self, cluster, stack, variables):
        self.cluster, self.variables, self._stack = cluster, variables, stack
        version = json.loads(cluster.kubectl("get", "--raw=/version").stdout)
        self.minor = int(version["gitVersion"].split(".")[1])
        self.authority = Authority.create(cluster.directory / "webhook-ca")
        self.webhook_port = self.free_port()
        self.manager = None
        self.schedulers = []
        self.link = Link(int(cluster.server.rpartition(":")[2]))  # the extenders' way to the API server
        stack.callback(self.link.close)
        self.numbers = itertools.count()

    def render(self, template):
        return render(template, self.minor, self.authority.certificate.read_text(), **self.variables)

    def free_port(self):
        """Held, so that the kernel gives it to nobody else; a server with SO_REUSEADDR can still listen."""
        holder = self._stack.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return holder.getsockname()[1]

    def start_manager(self):
        """Returns once the API server's calls reach it."""
        if self.manager is None:
            secret = self.cluster.directory / "webhook-secret"
            secret.mkdir()
            (secret / "tls.crt").symlink_to(self.authority.certificate)
            (secret / "tls.key").symlink_to(self.authority.certificate.with_suffix(".key"))
            options = [f"--ca-directory={secret}", "--host-name=localhost", "--address=127.0.0.1"]
            options += [f"--port={self.webhook_port}", f"--health-port={self.free_port()}"]
            self.manager = self.process("manager", self._command("manager", "manager", options))
            self.register_webhook()
        self.manager.start()
        wait_for("the webhook to be called", self.webhook_answers, explain=self.manager.output)

    def start_second_manager(self):
        """It runs the controller, and no admission call reaches it."""
        ports = [f"--port={self.free_port()}", f"--health-port={(health_port := self.free_port())}"]
        second = self.process("second-manager", [*self.manager.command, *ports])
        second.start()
        wait_for(
            "the second manager",
            lambda: answers(f"http://127.0.0.1:{health_port}/readyz"),
            120,
            second.output,
        )

    def register_webhook(self):
        (configuration,) = self.render("admission.yml.j2")
        for webhook in configuration["webhooks"]:
            path = webhook["clientConfig"].pop("service")["path"]
            webhook["clientConfig"]["url"] = f"https://localhost:{self.webhook_port}{path}"
        self.cluster.kubectl("delete", "mutatingwebhookconfiguration", "gpuslice", "--ignore-not-found")
        self.cluster.apply(configuration)

    def webhook_answers(self):
        trial = json.dumps(pod("trial", NAMESPACE, {"gpuslice.io/milligpu": 1}))
        result = self.cluster.kubectl("create", "-f-", "--dry-run=server", "-ojson", input=trial, check=False)
        return "gpuslice.io/request" in result.stdout

    def start_scheduler(self, through_link=True):
        """One more replica, as (kube-scheduler, extender)."""
        name, port, health_port = f"scheduler-{len(self.schedulers)}", self.free_port(), self.free_port()
        options = [f"--identity={name}", f"--port={port}", f"--health-port={health_port}"]
        command = self._command("scheduler", "extender", [*options, "--health-address=127.0.0.1"])
        if through_link:
            kubeconfig = self.kubeconfig("scheduler")
            kubeconfig.write_text(
                kubeconfig.read_text().replace(self.cluster.server, f"https://127.0.0.1:{self.link.port}")
            )
            command.append(f"--kubeconfig={kubeconfig}")
        extender = self.process(f"{name}-extender", command)
        extender.start()
        wait_for(
            "the extender", lambda: answers(f"http://127.0.0.1:{health_port}/readyz"), 120, extender.output
        )

        (config,) = self.render("scheduler-config.yml.j2")
        config["extenders"][0]["urlPrefix"] = f"http://127.0.0.1:{port}"
        config.setdefault("clientConnection", {})["kubeconfig"] = str(self.kubeconfig("scheduler"))
        path = self.cluster.directory / f"{name}.yaml"
        path.write_text(yaml.safe_dump(config))
        # It holds the Lease under its host name, so each replica needs one of its own.
        rename = (
            "import os, socket, sys; socket.sethostname(sys.argv[1]); os.execvp(sys.argv[2], sys.argv[2:])"
        )
        own_host = ["unshare", "--user", "--map-root-user", "--uts", sys.executable, "-c", rename, name]
        flags = [
            *self._container("scheduler", "kube-scheduler")["args"],
            f"--config={path}",
            "--secure-port=0",
        ]
        program = [self.cluster.binaries / "kube-scheduler", *flags]
        scheduler = self.process(name, [*own_host, *DIES_WITH_US, *program])
        scheduler.start()
        self.schedulers.append((scheduler, extender))
        return scheduler, extender

    def _container(self, service, container_name):
        (deployment,) = (
            item for item in self.render(f"{service}-workload.yml.j2") if item["kind"] == "Deployment"
        )
        containers = deployment["spec"]["template"]["spec"]["containers"]
        (container,) = (item for item in containers if item["name"] == container_name)
        return container

    def _command(self, service, container_name, options):
        container = self._container(service, container_name)
        words = [*container["command"][1:], *container["args"], *options]
        return [*DIES_WITH_US, sys.executable, *words, f"--kubeconfig={self.kubeconfig(service)}"]

    def kubeconfig(self, service):
        return self.cluster.kubeconfig_for_service_account(NAMESPACE, f"gpuslice-{service}")

    def process(self, name, command):
        process = Process(self.cluster.directory / f"gpuslice-{name}.log", command)
        self._stack.callback(process.kill)
        return process


@contextmanager
def deployed(cluster, **variables):
    """Apply the SharePod type and the permissions. The caller starts the services that it needs."""
    with ExitStack() as stack:
        services = Services(cluster, stack, variables)
        cluster.apply(*services.render("base.yml.j2"))
        cluster.kubectl("wait", "--for=condition=Established", "crd", "--all", "--timeout=120s")
        yield services


def answers(url):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5):
            return True
    except OSError:
        return False


def new_namespace(cluster, name, labels=None):
    cluster.apply(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels or {}}}
    )
    wait_for(
        "the namespace's account", lambda: cluster.get("serviceaccount", "default", f"--namespace={name}")
    )
    return name
