"""The HTTP routes. Handlers run on the event loop, one at a time, so the core needs no locks."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

from litestar import Litestar, Request, Response, delete, get, post, put
from litestar.exceptions import PermissionDeniedException, ValidationException
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.params import JSONBody

from frontlist.errors import InputError
from frontlist.service.core import Service
from frontlist.service.messages import (
    MOST_ROWS,
    Feedback,
    FeedbackReceipt,
    Recommendation,
    RecommendRequest,
)

AnyRequest = Request[Any, Any, Any]
LEARN_EVERY = 0.25


def create_app(service: Service) -> Litestar:
    @post("/v1/recommend", status_code=200)
    async def recommend(data: JSONBody[RecommendRequest]) -> Recommendation:
        return service.recommend(data)

    @post("/v1/feedback", status_code=200)
    async def feedback(data: JSONBody[list[Feedback]]) -> FeedbackReceipt:
        return service.report(_bounded(data))

    @put("/v1/items")
    async def put_items(data: JSONBody[list[dict[str, Any]]]) -> dict[str, int]:
        service.put("items", _bounded(data))
        return {"accepted": len(data)}

    @put("/v1/users")
    async def put_users(data: JSONBody[list[dict[str, Any]]]) -> dict[str, int]:
        service.put("users", _bounded(data))
        return {"accepted": len(data)}

    @delete("/v1/items/{id:path}")
    async def delete_item(request: AnyRequest) -> None:
        service.delete("items", _id_in_path(request))

    @delete("/v1/users/{id:path}")
    async def delete_user(request: AnyRequest) -> None:
        service.delete("users", _id_in_path(request))

    @get("/health/live")
    async def live() -> dict[str, str]:
        return {"status": "live"}

    @get("/health/ready")
    async def ready() -> dict[str, str]:
        return {"status": "ready", "model": service.model_version}

    @asynccontextmanager
    async def learning(_: Litestar) -> AsyncIterator[None]:
        async def keep_learning() -> None:
            while True:
                await asyncio.sleep(LEARN_EVERY)
                service.learn_due()

        task = asyncio.create_task(keep_learning())
        yield
        task.cancel()
        service.store.close()

    return Litestar(
        [recommend, feedback, put_items, put_users, delete_item, delete_user, live, ready],
        lifespan=[learning],
        before_request=_refuse_other_sites,
        exception_handlers={InputError: _refuse, ValidationException: _refuse},
        openapi_config=OpenAPIConfig(
            "frontlist", version("frontlist"), path="/docs", render_plugins=[JsonRenderPlugin()]
        ),
    )


def _bounded(rows: list[Any]) -> list[Any]:
    if len(rows) > MOST_ROWS:
        raise InputError(f"a request can hold {MOST_ROWS:,} rows, and this has {len(rows):,}")
    return rows


def _id_in_path(request: AnyRequest) -> str:
    """The router tidies slashes, which would change an id that has them."""
    escaped = request.scope["raw_path"].partition(b"?")[0].split(b"/", 3)[-1]
    return unquote_to_bytes(escaped).decode(errors="replace")


async def _refuse_other_sites(request: AnyRequest) -> None:
    """Any web page can make a browser post to loopback, but cannot hide where it came from."""
    origin = request.headers.get("origin")
    if origin is not None and urlsplit(origin).netloc != request.headers.get("host"):
        raise PermissionDeniedException("pages on other sites cannot call this service")


def _refuse(_: AnyRequest, error: Exception) -> Response[dict[str, Any]]:
    detail = str(error)
    if isinstance(error, ValidationException):
        faults = error.extra if isinstance(error.extra, list) else []
        detail = "; ".join(f"{each.get('key')}: {each['message']}" for each in faults) or detail
    return Response({"status_code": 422, "detail": detail}, status_code=422)
