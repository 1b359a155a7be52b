"""What every long-running gpuslice process needs: logs, readiness and a clean stop."""

import asyncio
import contextlib
import logging
import os
import signal
import socket
from collections.abc import Callable, Coroutine
from typing import Any

Job = Coroutine[Any, Any, object]


def configure_logging() -> None:
    # No timestamps: the journal and the container runtime add their own.
    logging.basicConfig(level=logging.WARNING, format="%(levelname)s %(name)s: %(message)s")
    logging.getLogger("gpuslice").setLevel(logging.INFO)


def notify_systemd_ready() -> None:
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    if address.startswith("@"):
        address = "\0" + address[1:]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.sendto(b"READY=1", address)


def run_service(main: Job, run: Callable[[Job], object] = asyncio.run) -> None:
    """Run `main` until it ends, or cancel it at SIGTERM or SIGINT."""

    async def supervise() -> None:
        task = asyncio.create_task(main)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        with contextlib.suppress(asyncio.CancelledError):
            await task

    run(supervise())


async def run_together(*jobs: Job) -> None:
    """Run the jobs until one ends, then stop the rest: a half-dead service must not look alive."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in ended:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
