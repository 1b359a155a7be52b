"""What every long-running gpuslice process needs: logs, readiness and a clean stop."""

import asyncio
import contextlib
import json
import logging
import os
import signal
import socket
import time
from collections import deque
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

_ASIDE_PAUSE_SECONDS = 60

Job = Coroutine[Any, Any, object]


_recent_errors: deque[str] = deque(maxlen=20)


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": _time_of(record), "level": record.levelname, "logger": record.name}
        return json.dumps({**line, "message": super().format(record)})


class _Remembering(logging.Handler):
    file: Path | None = None

    def emit(self, record: logging.LogRecord) -> None:
        _recent_errors.append(
            f"{_time_of(record)} {record.name}: {' '.join(record.getMessage().split())[:500]}"
        )
        if self.file:
            with contextlib.suppress(OSError):
                self.file.write_text("\n".join(_recent_errors), errors="replace")


_remembering = _Remembering(logging.WARNING)


def _time_of(record: logging.LogRecord) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created))


def configure_logging() -> None:
    stream = logging.StreamHandler()
    if os.environ.get("GPUSLICE_LOG_FORMAT") == "json":
        stream.setFormatter(_JsonLines())
    # Text has no timestamps: the journal and the container runtime add their own.
    form = "%(levelname)s %(name)s: %(message)s"
    logging.basicConfig(level=logging.WARNING, format=form, handlers=[stream, _remembering])
    logging.getLogger("gpuslice").setLevel(logging.INFO)


def keep_errors_in(file: Path) -> None:
    """So that they outlast this process."""
    _recent_errors.extend(errors_in(file))
    _remembering.file = file


def errors_in(file: Path) -> list[str]:
    try:
        return file.read_text(errors="replace").splitlines()
    except OSError:
        return []


def recent_errors() -> list[str]:
    return list(_recent_errors)


def notify_systemd_ready() -> None:
    _notify_systemd(b"READY=1")


def _notify_systemd(message: bytes) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with (
            socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as channel,
            contextlib.suppress(BlockingIOError),
        ):
            channel.sendto(message, "\0" + address[1:] if address.startswith("@") else address)


def _feed_watchdog(seconds: float) -> None:
    """From the event loop, so that systemd restarts a service whose loop is stuck."""
    _notify_systemd(b"WATCHDOG=1")
    asyncio.get_running_loop().call_later(seconds, _feed_watchdog, seconds)


def run_service(main: Job, run: Callable[[Job], object] = asyncio.run) -> None:
    """Run `main` until it ends, or cancel it at SIGTERM or SIGINT."""

    async def supervise() -> None:
        task = asyncio.create_task(main)
        if microseconds := os.environ.get("WATCHDOG_USEC"):
            _feed_watchdog(int(microseconds) / 6e6)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        try:
            await task
        except asyncio.CancelledError:
            pass
        except Exception as error:
            logging.getLogger(__name__).critical("ended with %r", error)
            raise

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


async def run_aside(what: str, job: Callable[[], Job]) -> None:
    """For a job that pods do not depend on. A fault in it is logged, and must not end the service."""
    while True:
        try:
            await job()
        except Exception as error:
            logging.getLogger(__name__).error("%s failed with %r, and is tried again", what, error)
        await asyncio.sleep(_ASIDE_PAUSE_SECONDS)
