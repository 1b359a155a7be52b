"""500 pods for 100 places, while the leader is killed, watches are cut and pods are force-deleted."""

import json
import random
import subprocess
from collections import Counter

import pytest

from tests.cluster.manifests import NAMESPACE, gpu_node, share
from tests.cluster.namespace import gpus_of

pytestmark = pytest.mark.slow


def revisions(path):
    """Each GPU's number of tenants, and how many pods there have been, after every change to any pod."""
    live = {}
    for line in path.read_text().split("\n")[:-1]:
        event = json.loads(line)
        live[event["object"]["metadata"]["uid"]] = (
            [] if event["type"] == "DELETED" else gpus_of(event["object"])
        )
        yield Counter(gpu for gpus in live.values() for gpu in gpus), len(live)


def test_exactly_the_places_are_filled_and_nothing_leaks(here, tmp_path):
    services, chance, history = here.services, random.Random(1), tmp_path / "history"
    services.start_scheduler()
    watch = services.cluster.kubectl_command(
        "get", f"--raw=/api/v1/namespaces/{here.name}/pods?watch=true&timeoutSeconds=3000"
    )

    def await_bound(count):
        return here.wait(f"{count} bound pods", lambda: len(homes := here.homes()) >= count and sorted(homes))

    def leader():
        holder = services.cluster.get("lease", "gpuslice-scheduler", f"--namespace={NAMESPACE}")["spec"][
            "holderIdentity"
        ]
        return services.schedulers[int(holder.partition("_")[0].removeprefix("scheduler-"))]

    with history.open("w") as output, subprocess.Popen(watch, stdout=output) as watcher:
        try:
            here.create(*(share(f"tenant-{number}", 250) for number in range(500)))
            here.create(*(gpu_node(f"node-{number}", [16] * 5) for number in range(5)))
            await_bound(1)
            for process in leader():
                process.kill()
            here.end(*chance.sample(await_bound(100), 30))

            services.link.cut()
            here.end(*chance.sample(sorted(here.homes()), 20))
            services.link.mend()
            here.end(*chance.sample(await_bound(100), 30))
            leader()[1].kill()
            leader()[1].start()
            assert len(await_bound(100)) == 100

            here.end_all()
            here.create(*(share(f"whole-{number}", 1000) for number in range(25)))
            assert len(await_bound(25)) == 25
            here.wait(
                "the history",
                lambda: (
                    list(revisions(history))[-1]
                    == (Counter(g for h in here.homes().values() for g in h), 525)
                ),
            )
        finally:
            watcher.kill()
    assert max(max(tenants.values(), default=0) for tenants, _ in revisions(history)) == 4
