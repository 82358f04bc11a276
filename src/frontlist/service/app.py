"""The HTTP routes."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Annotated, Any
from urllib.parse import unquote_to_bytes

from litestar import Litestar, Request, Response, delete, get, post, put
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.openapi.spec import Components, SecurityScheme
from litestar.params import JSONBody, QueryParameter
from prometheus_client import generate_latest

from frontlist.errors import InputError
from frontlist.service import browser, console, messages
from frontlist.service.core import Service
from frontlist.service.following import Follower
from frontlist.service.front import REFUSALS, Front, Problem
from frontlist.service.guard import Keys
from frontlist.service.messages import MOST_BYTES, MOST_ROWS, Accepted, Row
from frontlist.service.metrics import Metrics
from frontlist.service.reference import ReferencePage
from frontlist.store.base import Unavailable

log = logging.getLogger("frontlist")
AnyRequest = Request[Any, Any, Any]


def create_app(service: Service, keys: Keys | None = None) -> Litestar:
    metrics, keys = Metrics(service), keys or Keys()

    @post("/v1/recommend", status_code=200, summary="Choose a list, and log the decision")
    async def recommend(data: JSONBody[messages.RecommendRequest]) -> messages.Recommendation:
        return await service.recommend(data)

    @post("/v1/page", status_code=200, summary="Choose several lists, with no item twice")
    async def page(data: JSONBody[messages.PageRequest]) -> messages.Page:
        return await service.page(data)

    @post("/v1/feedback", status_code=200, summary="Report outcomes and complete events")
    async def feedback(data: JSONBody[list[messages.Feedback]]) -> messages.FeedbackReceipt:
        metrics.note(receipt := await service.report(_bounded(data)))
        return receipt

    @post("/v1/links", status_code=200, summary="Link cookie ids to logins")
    async def link(data: JSONBody[list[messages.Link]]) -> Accepted:
        await service.link(_bounded(data))
        return Accepted(len(data))

    @put(
        "/v1/items", summary="Add items, or replace their features. `restore=true` undoes deletion"
    )
    async def put_items(
        data: JSONBody[list[Row]], restore: Annotated[bool, QueryParameter()] = False
    ) -> Accepted:
        return await service.put_items(_bounded(data), restore)

    @put("/v1/users", summary="Add users, or replace their features")
    async def put_users(data: JSONBody[list[Row]]) -> Accepted:
        await service.put("user", _bounded(data))
        return Accepted(len(data))

    @put("/v1/contexts", summary="Add contexts, or replace their features")
    async def put_contexts(data: JSONBody[list[Row]]) -> Accepted:
        await service.put("context", _bounded(data))
        return Accepted(len(data))

    @delete("/v1/items/{id:path}", summary="Never show an item again")
    async def delete_item(request: AnyRequest) -> None:
        await service.remove_item(_id_in_path(request))

    @delete("/v1/users/{id:path}", summary="Erase a user")
    async def delete_user(request: AnyRequest) -> None:
        await service.forget_user(_id_in_path(request))

    @get("/v1/users/{id:path}", summary="All that is held on a user")
    async def describe_user(request: AnyRequest) -> dict[str, Any]:
        return await service.describe_user(_id_in_path(request))

    @post("/v1/reload", status_code=204, summary="Read the settings file again")
    async def reload() -> None:
        await service.reload()

    @get("/v1/models", summary="Each model's versions, and how its last retraining went")
    async def models() -> dict[str, dict[str, Any]]:
        return await service.describe_models()

    @get("/v1/plans", summary="This replica's plan for each bucket that has a goal")
    async def plans() -> dict[str, dict[str, Any]]:
        return service.describe_plans()

    @post("/v1/retrain", status_code=202, summary="Fit a new version in the background")
    async def retrain(
        data: JSONBody[messages.RetrainRequest | None] = None,
    ) -> dict[str, dict[str, Any]]:
        await service.retrain(data or messages.RetrainRequest())
        return await service.describe_models()

    @post("/v1/rollback", status_code=202, summary="Go back to an earlier version")
    async def rollback(
        data: JSONBody[messages.RollbackRequest | None] = None,
    ) -> dict[str, dict[str, Any]]:
        await service.roll_back(data or messages.RollbackRequest())
        return await service.describe_models()

    @get("/health/live", summary="Whether the process answers")
    async def live() -> dict[str, str]:
        return {"status": "live"}

    @get("/health/ready", summary="Whether it can log what it is sent")
    async def ready() -> dict[str, Any]:
        await service.require_store()
        model = next(iter(service.state.models.values())).version.name
        return {"status": "ready", "model": model, "alarms": list(service.alarms())}

    @get("/metrics", media_type="text/plain; version=0.0.4", summary="Prometheus metrics")
    async def exposition() -> str:
        return generate_latest(metrics.registry).decode()

    @asynccontextmanager
    async def running(_: Litestar) -> AsyncIterator[None]:
        await service.scheduler.start()
        following = asyncio.create_task(Follower(service).run())
        try:
            yield
        finally:
            following.cancel()
            await service.scheduler.stop()
            service.store.close()
            log.info("stopped")

    handlers = [recommend, feedback, link, put_items, put_users, delete_item, delete_user]
    handlers += [put_contexts, models, plans, retrain, rollback, live, ready, exposition, page]
    handlers += [describe_user, reload]
    handlers += [*console.routes(service, keys), *browser.routes(service, metrics)]
    app = Litestar(
        handlers,
        lifespan=[running],
        logging_config=None,
        request_max_body_size=MOST_BYTES,
        exception_handlers=dict.fromkeys([*REFUSALS, Unavailable, 500], _explain),
        openapi_config=OpenAPIConfig(
            "frontlist",
            version("frontlist"),
            path="/docs",
            render_plugins=[ReferencePage(path="/"), JsonRenderPlugin()],
            components=Components(
                security_schemes={"key": SecurityScheme("http", scheme="bearer")}
            ),
            security=[{"key": []}],
        ),
    )
    app.asgi_handler = Front(app.asgi_handler, service, keys, metrics)
    return app


def _bounded(rows: list[Any]) -> list[Any]:
    if len(rows) > MOST_ROWS:
        raise InputError(f"a request can hold {MOST_ROWS:,} rows, and this has {len(rows):,}")
    return rows


def _id_in_path(request: AnyRequest) -> str:
    """The router tidies slashes, which would change an id that has them."""
    escaped = request.scope["raw_path"].partition(b"?")[0].split(b"/", 3)[-1]
    return unquote_to_bytes(escaped).decode()


def _explain(_: AnyRequest, error: Exception) -> Response[Problem]:
    problem = Problem.of(error)
    return Response(problem, status_code=problem.status_code)
