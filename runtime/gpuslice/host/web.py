"""Serving HTTP from a long-running service."""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import Callable

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, disable_created_metrics, generate_latest

from gpuslice.host.release import release_id
from gpuslice.service import recent_errors


async def serve(
    app: web.Application, address: str | None, port: int, tls: ssl.SSLContext | None = None
) -> None:
    """Serve until cancelled, then finish the requests under way."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=5)
    await runner.setup()
    try:
        await web.TCPSite(runner, address, port, ssl_context=tls).start()
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()


def is_listening(address: str | None, port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_connection((address or "127.0.0.1", port), timeout=1):
        return True
    return False


def health_app(
    is_ready: Callable[[], bool], guard: Callable[[Handler], Handler] | None = None
) -> web.Application:
    """A service's jobs end together, so an answer on /healthz shows that all run and that none blocks.
    `guard` goes before the routes that name pods."""

    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def ready(_: web.Request) -> web.Response:
        return web.Response(text="ok\n") if is_ready() else web.Response(status=503, text="not ready\n")

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def about(_: web.Request) -> web.Response:
        return web.json_response({"release": release_id(), "errors": recent_errors()})

    disable_created_metrics()  # type: ignore[no-untyped-call]
    app = web.Application()
    app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready)])
    for path, handler in (("/metrics", metrics), ("/about", about)):
        app.router.add_get(path, guard(handler) if guard else handler)
    return app
