"""What stands before the router: the guard, the timer, and a short cut for the busiest route."""

import logging
import time
from typing import Any

import msgspec
from litestar.exceptions import ValidationException

from frontlist.errors import InputError
from frontlist.service.core import Service
from frontlist.service.guard import OPEN, SERVING, Keys
from frontlist.service.messages import RecommendRequest
from frontlist.service.metrics import Metrics
from frontlist.store.base import Unavailable

log = logging.getLogger("frontlist")
REFUSALS = (InputError, ValidationException, RecursionError, UnicodeDecodeError)
_ROUTES = {*OPEN, *SERVING, "/", "/metrics", "/v1/items", "/v1/users", "/v1/models", "/v1/plans"}
_ROUTES |= {"/v1/contexts", "/v1/retrain", "/v1/rollback"}
_ASK_FOR_KEY = b"www-authenticate", b'Basic realm="frontlist", charset="UTF-8"'
_decode, _encode = msgspec.json.Decoder(RecommendRequest).decode, msgspec.json.Encoder().encode


class Problem(msgspec.Struct):
    status_code: int
    detail: str

    @classmethod
    def of(cls, error: Exception) -> "Problem":
        detail = str(error)
        if isinstance(error, ValidationException):
            faults = error.extra if isinstance(error.extra, list) else []
            detail = "; ".join(f"{each.get('key')}: {each['message']}" for each in faults) or detail
        if isinstance(error, (*REFUSALS, Unavailable)):
            return cls(503 if isinstance(error, Unavailable) else 422, detail)
        log.error("a request failed", exc_info=error)
        return cls(500, "the request failed. The service's log has the cause")


class Front:
    """An ASGI app. It sees every request, including those that match no route."""

    def __init__(self, router: Any, service: Service, keys: Keys, metrics: Metrics) -> None:
        self._router, self._service, self._keys, self._metrics = router, service, keys, metrics

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        started, method, path = time.perf_counter(), scope.get("method", ""), scope["path"]
        if objection := self._keys.objection(method, path, dict(scope["headers"])):
            status = await _answer(send, Problem(*objection))
        elif path == "/v1/recommend" and method == "POST":
            status = await self._recommend(scope, receive, send)
        else:
            status = await self._route(scope, receive, send)
        route = path if path in _ROUTES else "/".join(path.split("/", 3)[:3])
        seconds = time.perf_counter() - started
        self._metrics.latency_of(route if route in _ROUTES else "other", status).observe(seconds)

    async def _recommend(self, scope: Any, receive: Any, send: Any) -> int:
        """The router would take as long as the ranking. It gets only long bodies, and bad ones."""
        first = await receive()
        try:
            request = None if first.get("more_body") else _decode(first.get("body", b""))
        except (msgspec.DecodeError, *REFUSALS):
            request = None
        if request is None:
            unread = [first]

            async def again() -> Any:
                return unread.pop() if unread else await receive()

            return await self._route(scope, again, send)
        try:
            answer: Any = await self._service.recommend(request)
        except Exception as error:
            answer = Problem.of(error)
        return await _answer(send, answer)

    async def _route(self, scope: Any, receive: Any, send: Any) -> int:
        status = 500

        async def noting(message: Any) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        await self._router(scope, receive, noting)
        return status


async def _answer(send: Any, content: Any) -> int:
    body, status = _encode(content), content.status_code if type(content) is Problem else 200
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    if status == 401:
        headers.append(_ASK_FOR_KEY)
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
    return status
