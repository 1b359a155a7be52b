"""Who calls one of our routes. The API server is asked about the caller's token."""

import time
from collections.abc import Callable

from aiohttp import web
from aiohttp.typedefs import Handler

from gpuslice.core.model.manifest import Json
from gpuslice.kube.api import Api, ApiError

NODE_AUDIENCE = "gpuslice-node"  # a token for it is of no use at the API server

_BELIEVED_SECONDS = 60
_MOST_BELIEVED = 256
_MOST_REVIEWS_A_SECOND = 5
_LONGEST_TOKEN = 8192


class Callers:
    def __init__(self, api: Api, namespace: str) -> None:
        self._api, self._manager = api, f"system:serviceaccount:{namespace}:gpuslice-manager"
        self._believed: dict[tuple[str, str], tuple[float, bool]] = {}
        self._paid_until = 0.0

    def manager_only(self, handler: Handler) -> Handler:
        return self._guarded(handler, "only gpuslice's manager may ask this", lambda _: "")

    def readers_only(self, handler: Handler) -> Handler:
        """The manager, and whoever Kubernetes lets get the route's path, as it does for its own /metrics."""
        fix = "gpuslice_open_routes is off; send the token of an account that may get this path"
        return self._guarded(handler, fix, lambda request: request.path)

    def _guarded(self, handler: Handler, refusal: str, path_of: Callable[[web.Request], str]) -> Handler:
        async def guarded(request: web.Request) -> web.StreamResponse:
            scheme, _, token = request.headers.get("Authorization", "").partition(" ")
            is_token = scheme.lower() == "bearer" and 0 < len(token) <= _LONGEST_TOKEN and token.isascii()
            if not is_token or not await self._allows(token, path_of(request)):
                raise web.HTTPForbidden(text=refusal + "\n")
            return await handler(request)

        return guarded

    async def _allows(self, token: str, path: str) -> bool:
        now = time.monotonic()
        until, verdict = self._believed.get((token, path), (0, False))
        if now < until:
            return verdict
        if not verdict:  # strangers must not crowd out a caller that we know
            if self._paid_until > now + 1:
                raise web.HTTPTooManyRequests(text="too many unknown tokens; try again\n")
            self._paid_until = max(self._paid_until, now) + 1 / _MOST_REVIEWS_A_SECOND
        try:
            verdict = await self._review(token, path)
        except ApiError as error:
            raise web.HTTPServiceUnavailable(text=f"cannot check the token: {error}\n") from error
        if len(self._believed) >= _MOST_BELIEVED:
            del self._believed[min(self._believed, key=lambda key: self._believed[key][::-1])]
        self._believed[token, path] = now + _BELIEVED_SECONDS, verdict
        return verdict

    async def _review(self, token: str, path: str) -> bool:
        if (await self._owner(token, [NODE_AUDIENCE])).get("username") == self._manager:
            return True
        if not path or not (user := await self._owner(token, [])):
            return False
        spec = {key: user.get(key) for key in ("uid", "groups", "extra")}
        spec |= {"user": user.get("username"), "nonResourceAttributes": {"path": path, "verb": "get"}}
        review = await self._api.create(
            "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec}, 5
        )
        return bool(review["status"]["allowed"])

    async def _owner(self, token: str, audiences: list[str]) -> Json:
        spec = {"token": token, "audiences": audiences}
        status = (await self._api.create("/apis/authentication.k8s.io/v1/tokenreviews", {"spec": spec}, 5))[
            "status"
        ]
        is_valid = status.get("authenticated") and set(audiences) <= set(status.get("audiences") or ())
        return dict(status["user"]) if is_valid else {}
