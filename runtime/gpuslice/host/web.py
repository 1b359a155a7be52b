"""Serving HTTP from a long-running service."""

import asyncio
import ssl
from collections.abc import Callable

from aiohttp import web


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


def health_app(is_ready: Callable[[], bool]) -> web.Application:
    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def ready(_: web.Request) -> web.Response:
        return web.Response(text="ok\n") if is_ready() else web.Response(status=503, text="not ready\n")

    app = web.Application()
    app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready)])
    return app
