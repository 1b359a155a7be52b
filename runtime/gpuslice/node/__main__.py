"""Run the node daemon: GPU inventory and device plugin."""

import argparse
import sys
from pathlib import Path

from gpuslice.core import names
from gpuslice.core.errors import Refusal
from gpuslice.kube.api import connect
from gpuslice.node.config import NodeConfig, read_config
from gpuslice.node.containers import Containers
from gpuslice.node.plugin import DevicePlugin
from gpuslice.node.publisher import Publisher
from gpuslice.node.specs import SpecDirectory
from gpuslice.node.survey import InventoryKeeper
from gpuslice.node.watchdog import report_overuse
from gpuslice.service import configure_logging, notify_systemd_ready, run_service, run_together

SLOTS = 256  # fixed, and more than a kubelet's pods would use: memory and time are the real limits


async def main(config: NodeConfig) -> None:
    keeper, specs = InventoryKeeper(config.state_directory), SpecDirectory(config.cdi_directory)
    async with connect(config.kubeconfig) as api:
        containers = Containers(config, api, specs, lambda: keeper.inventory)
        slots, whole_gpus = (
            DevicePlugin(config.plugin_directory, resource, count, config.injection, containers.pre_start)
            for resource, count in ((names.SLOT, SLOTS), (names.WHOLE_GPU, len(keeper.inventory.gpus)))
        )
        publisher = Publisher(api, config.node_name, keeper, specs, [slots, whole_gpus])
        # The kubelet starts after this, so it must wait for neither the driver nor the API server.
        notify_systemd_ready()
        await run_together(
            slots.run(),
            whole_gpus.run(),
            keeper.run(whole_gpus.set_count),
            containers.pods.run(),
            containers.sweep(),
            publisher.node.run(),
            publisher.run(),
            report_overuse(api, keeper, containers.pods.items),
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m gpuslice.node", description=__doc__)
    parser.add_argument("--config", type=Path, default=Path("/etc/gpuslice/node.json"))
    configure_logging()
    try:
        run_service(main(read_config(parser.parse_args().config)))
    except Refusal as refusal:
        sys.exit(f"gpuslice: {refusal}")
