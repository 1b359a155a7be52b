"""Asking the node daemons, straight and not through the API server."""

import asyncio
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple, TypeVar

import aiohttp

from gpuslice.core.model import records
from gpuslice.core.model.errors import Refusal
from gpuslice.core.model.manifest import Json
from gpuslice.core.model.nodes import gpu_node
from gpuslice.core.model.records import Record

R = TypeVar("R", bound=Record)

_SECONDS = 5
_AT_ONCE = 64
_LARGEST_ANSWER = 16 << 20


class Daemon(NamedTuple):
    node: str
    address: str
    port: int


def daemon_of(manifest: Json) -> Daemon | None:
    node, addresses = gpu_node(manifest), (manifest.get("status") or {}).get("addresses") or ()
    inside = next((each["address"] for each in addresses if each["type"] == "InternalIP"), "")
    return Daemon(node.name, inside, node.inventory.port) if node else None


class Daemons:
    def __init__(self, session: aiohttp.ClientSession, token_file: Path) -> None:
        self._session, self._token_file, self._turns = session, token_file, asyncio.Semaphore(_AT_ONCE)
        self.by_node: dict[str, Daemon] = {}

    def observe(self, old: Daemon | None, new: Daemon | None) -> None:
        if old is not None and self.by_node.get(old.node) == old:
            del self.by_node[old.node]
        if new is not None:
            self.by_node[new.node] = new

    async def ask(self, node: str, kind: type[R], path: str, **query: str) -> R | str:
        """A text is why no answer came."""
        daemon = self.by_node.get(node)
        if daemon is None or not (daemon.address and daemon.port):
            return "it has no internal address, or no gpuslice_metrics_port"
        try:
            address = ip_address(daemon.address)
            url = f"http://{f'[{address}]' if address.version == 6 else address}:{daemon.port}{path}"
            headers = {"Authorization": f"Bearer {self._token_file.read_text().strip()}"}
            async with self._turns:
                timeout = aiohttp.ClientTimeout(_SECONDS)
                async with self._session.get(
                    url, params=query, headers=headers, timeout=timeout, allow_redirects=False
                ) as answer:
                    if not 0 < (answer.content_length or 0) <= _LARGEST_ANSWER:
                        return "its answer is not one of gpuslice"
                    text = await answer.text(errors="replace")
            return records.decode(kind, path, text) if answer.status == 200 else text[:200].strip()
        except (aiohttp.ClientError, asyncio.TimeoutError, OSError, ValueError, Refusal) as error:
            return str(error) or "it timed out"
