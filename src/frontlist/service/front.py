"""What stands before the router: the guard, shedding, and a short cut for the busiest route."""

import logging
import time
from typing import Any

import msgspec
from litestar.exceptions import ValidationException

from frontlist.errors import InputError
from frontlist.service.core import Service
from frontlist.service.guard import BROWSER, EDITORS_READ, OPEN, SERVING, Keys
from frontlist.service.messages import MOST_BYTES, NotFound, RecommendRequest
from frontlist.service.metrics import Metrics
from frontlist.service.overload import TARGET_WAIT, Shedder, is_abandoned
from frontlist.store.base import Unavailable

log = logging.getLogger("frontlist")
REFUSALS = (InputError, ValidationException, RecursionError, UnicodeDecodeError)
_ROUTES = {*OPEN, *SERVING, *BROWSER, *EDITORS_READ, "/", "/metrics", "/v1/items", "/v1/users"}
_ROUTES |= {"/v1/contexts", "/v1/retrain", "/v1/rollback", "/v1/reload", "/v1/overrides"}
_LISTS = {"/v1/recommend", "/v1/page", "/v1/browser/page"}
_NEVER_SHED = {*OPEN, "/metrics"}
_ASK_FOR_KEY = b"www-authenticate", b'Bearer realm="frontlist"'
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
        if isinstance(error, NotFound):
            return cls(404, detail)
        if isinstance(error, (*REFUSALS, Unavailable)):
            return cls(503 if isinstance(error, Unavailable) else 422, detail)
        log.error("a request failed", exc_info=error)
        return cls(500, "the request failed. The service's log has the cause")


_ABANDONED = Problem(499, "the sender has hung up")


class Front:
    """An ASGI app. It sees every request, including those that match no route."""

    def __init__(self, router: Any, service: Service, keys: Keys, metrics: Metrics) -> None:
        self._router, self._service, self._keys, self._metrics = router, service, keys, metrics
        self._shedder = Shedder()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        started, method, path = time.perf_counter(), scope.get("method", ""), scope["path"]
        arrived, is_list = scope.get("state", {}).get("arrived", started), path in _LISTS
        if method == "HEAD" and path in OPEN:
            scope = scope | {"method": "GET"}  # The server leaves the body out.
        if objection := self._keys.objection(method, path, dict(scope["headers"])):
            status = await _answer(send, Problem(*objection))
        elif path not in _NEVER_SHED and not self._shedder.admits(arrived, started, is_list):
            status = await _answer(send, Problem(503, "the service is overloaded. Try again"))
        else:
            self._shedder.in_flight += 1
            try:
                handle = (
                    self._recommend if (method, path) == ("POST", "/v1/recommend") else self._route
                )
                status = await handle(scope, receive, send)
            finally:
                self._shedder.in_flight -= 1
        route = path if path in _ROUTES else "/".join(path.split("/", 3)[:3])
        seconds = time.perf_counter() - arrived
        self._metrics.latency_of(route if route in _ROUTES else "other", status).observe(seconds)

    async def _recommend(self, scope: Any, receive: Any, send: Any) -> int:
        """The router would take as long as the ranking. It gets only bad bodies, to explain."""
        received, size = [message := await receive()], len(message.get("body", b""))
        while message.get("more_body") and size <= MOST_BYTES:
            received.append(message := await receive())
            size += len(message.get("body", b""))
        if is_abandoned(scope):
            return await _answer(send, _ABANDONED)
        try:
            body = b"".join([each.get("body", b"") for each in received])
            request = _decode(body) if size <= MOST_BYTES else None
        except (msgspec.DecodeError, *REFUSALS):
            request = None
        if request is None:

            async def again() -> Any:
                return received.pop(0) if received else await receive()

            return await self._route(scope, again, send)
        try:
            began, answer = time.perf_counter(), await self._service.recommend(request)
            if (
                answer.decision
                and time.perf_counter() - began > TARGET_WAIT
                and is_abandoned(scope)
            ):
                await self._service.withdraw(answer.decision)
                return await _answer(send, _ABANDONED)
        except Exception as error:
            return await _answer(send, Problem.of(error))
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
    elif status == 503:
        headers.append((b"retry-after", b"1"))
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
    return status
