"""The routes that the console is made of, and its files."""

from functools import cache
from importlib.resources import files
from typing import Annotated, Any, Literal

import msgspec
from litestar import Request, Response, delete, get, post
from litestar.exceptions import NotFoundException
from litestar.handlers import HTTPRouteHandler
from litestar.params import JSONBody, PathParameter, QueryParameter

from frontlist.display import stylesheet
from frontlist.feedback.activity import READ
from frontlist.feedback.experiment import Result
from frontlist.models.views.learner import SESSION
from frontlist.service import catalogue, editing, headlines, messages, stories
from frontlist.service.core import Service
from frontlist.service.feeds import Feed
from frontlist.service.guard import Keys
from frontlist.store.base import Unavailable

HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; form-action 'none'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-cache",
}
_MEDIA_TYPES = {"js": "text/javascript", "css": "text/css"}
_STEPS = {"hours": 60, "day": 900, "fortnight": 14_400}
Words = Annotated[str, QueryParameter(max_length=messages.LONGEST_ID)]


class Status(msgspec.Struct):
    now: float
    role: str
    alarms: dict[str, str]
    learns_clicks: bool
    modules: list[str]
    feeds: list[str]
    origins: list[str]
    items: int
    live: int
    """The items that some module can show now."""
    lists: int
    """This and the next two are of the last 24 hours."""
    clicks: int
    reads: int


class Step(msgspec.Struct):
    time: float
    module: str | None
    bucket: str
    lists: int
    clicks: int


class Activity(msgspec.Struct):
    step: int
    steps: list[Step]


def routes(service: Service, keys: Keys) -> list[HTTPRouteHandler]:
    @post("/v1/overrides", summary="Pin, boost or ban an item")
    async def add(data: JSONBody[messages.OverrideRequest]) -> editing.OverrideStatus:
        return await editing.add(service, data)

    @get("/v1/overrides", summary="The standing overrides, and with `past=true` the others")
    async def overrides(
        past: Annotated[bool, QueryParameter()] = False,
    ) -> list[editing.OverrideStatus]:
        return await editing.listing(service, past)

    @delete("/v1/overrides/{id:str}", summary="Lift an override")
    async def lift(id: Annotated[str, PathParameter()]) -> None:
        await editing.lift(service, id)

    @get("/v1/headlines", summary="The versions of an `item`'s story, and their chances")
    async def versions(item: Words) -> list[headlines.Headline]:
        await service.catch_up()
        return headlines.standings(service.state, item, service.clock())

    @post("/v1/headlines", summary="Test another headline for an item")
    async def add_version(data: JSONBody[messages.HeadlineRequest]) -> list[headlines.Headline]:
        await service.catch_up()
        row = headlines.new_row(service.state, str(data.item), data.title, service.clock())
        await service.put_items([row], restore=True)
        return headlines.standings(service.state, row["item"], service.clock())

    @delete("/v1/headlines", summary="Withdraw the added headline whose id is `item`")
    async def withdraw(item: Words) -> None:
        await service.catch_up()
        headlines.require_added(service.state, item, service.clock())
        await service.remove_item(item)

    @get("/v1/status", summary="Alarms, and the last day's traffic")
    async def status(request: Request[Any, Any, Any]) -> Status:
        return await _status(service, keys.role(dict(request.scope["headers"])) or "admin")

    @get("/v1/stories", summary="Items by `q`, `order`, `live`, `offset` and `limit`, with counts")
    async def find(
        q: Words = "",
        order: Annotated[stories.Order, QueryParameter()] = "reads",
        live: Annotated[bool, QueryParameter()] = False,
        offset: Annotated[int, QueryParameter(ge=0, le=10**9)] = 0,
        limit: Annotated[int, QueryParameter(ge=1, le=200)] = 25,
    ) -> stories.Stories:
        return await stories.find(service, q, order, live, offset, limit)

    @get("/v1/activity", summary="Lists and clicks by module and bucket, over a `span` of time")
    async def activity(
        span: Annotated[Literal["hours", "day", "fortnight"], QueryParameter()] = "day",
    ) -> Activity:
        rows = service.state.lists.rows(_STEPS[span], service.clock())
        return Activity(_STEPS[span], [Step(*row) for row in rows])

    @get("/v1/experiment", summary="The buckets compared. It is valid however often it is read")
    async def experiment() -> Result:
        state = service.state
        buckets = [each.name for each in state.settings.buckets if each.share]
        return state.experiment.result(state.settings.run, buckets)

    @get("/v1/preview", summary="A `user`'s list in a `module`, with reasons, and one for `item`")
    async def preview(
        user: Words = "", module: Words = "", item: Words = ""
    ) -> messages.Recommendation:
        return await _preview(service, user or None, module or None, item or None)

    @get("/", media_type="text/html", response_headers=HEADERS, summary="The console")
    async def page() -> str:
        return _static()["console.html"]

    @get("/console/{name:str}", include_in_schema=False)
    async def asset(name: Annotated[str, PathParameter()]) -> Response[str]:
        if name not in _static() or not (kind := _MEDIA_TYPES.get(name.rpartition(".")[2])):
            raise NotFoundException
        return Response(_static()[name], media_type=kind, headers=HEADERS)

    @get("/frontlist.js", media_type="text/javascript", summary="The script for a site's pages")
    async def script() -> Response[str]:
        headers = {"cache-control": "public, max-age=3600", "access-control-allow-origin": "*"}
        return Response(_static()["frontlist.js"], media_type="text/javascript", headers=headers)

    edits = [add, overrides, lift, versions, add_version, withdraw]
    return [*edits, status, find, activity, experiment, preview, page, asset, script]


@cache
def _static() -> dict[str, str]:
    folder = files(__package__).joinpath("static")
    own = {each.name: each.read_text("utf-8") for each in folder.iterdir()}
    return own | {"style.css": stylesheet()}


async def _status(service: Service, role: str) -> Status:
    alarms = {}
    try:
        await service.require_store()
    except Unavailable as error:
        alarms["store_unwritable"] = f"The store cannot be used: {error}."
    state, now = service.state, service.clock()
    settings, day = state.settings, [row[3:] for row in state.lists.rows(_STEPS["day"], now)]
    lists, clicks = map(sum, zip((0, 0), *day, strict=True))
    return Status(
        now, role, alarms | service.alarms(), state.clicks, list(settings.modules),
        [Feed(url).name for url in settings.feed.urls], settings.browser.origins,
        catalogue.pipeline_of(state).learner.items.live,
        int(catalogue.live_mask(state, service.scheduler.overrides, now).sum()),
        lists, clicks, int(state.stories.site(now)[:, READ].sum()),
    )  # fmt: skip


async def _preview(
    service: Service, user: str | None, module: str | None, item: str | None
) -> messages.Recommendation:
    state, session = service.state, None
    pipeline = catalogue.pipeline_of(state)
    if user is not None and not state.users.holds(login := state.logins.get(user, user)):
        if pipeline.view_ranking.views.readers.row(SESSION + user) >= 0:
            user, session = None, user
        elif pipeline.learner.users.row(login) < 0:
            raise messages.NotFound(f"nothing is known of a reader with the id {user!r}")
    request = messages.RecommendRequest(
        user=user, session=session, module=module, fields=["title", "url"], given=[],
        explain=[item] if item else [],
    )  # fmt: skip
    return await service.recommend(request, explains_all=True)
