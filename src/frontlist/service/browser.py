"""What the script on a site's pages may ask: lists, and to be heard on what became of them."""

import asyncio
import ipaddress
from collections import Counter
from collections.abc import Mapping
from hashlib import blake2b
from typing import Annotated, Any, Literal

import msgspec
from litestar import post
from litestar.exceptions import PermissionDeniedException, TooManyRequestsException
from litestar.handlers import HTTPRouteHandler
from litestar.params import JSONBody
from litestar.types import ASGIApp
from msgspec import Meta

from frontlist.service import catalogue, messages
from frontlist.service.core import Service
from frontlist.service.feeds import story_id
from frontlist.service.messages import Name, Text
from frontlist.service.metrics import Metrics

MOST_LISTS, MOST_SLOTS, MOST_BYTES, MOST_CLIENTS = 10, 50, 200_000, 100_000
Address = Annotated[str, Meta(max_length=4000)]
"""An item's id, or the URL of its page."""


class BrowserList(msgspec.Struct, forbid_unknown_fields=True):
    module: Name | None = None
    k: Annotated[int, Meta(ge=1, le=MOST_SLOTS)] = 5
    related: bool = False
    given: Annotated[list[Address], Meta(max_length=MOST_SLOTS)] = []


class BrowserPage(msgspec.Struct, forbid_unknown_fields=True):
    token: Annotated[str, Meta(pattern="^[0-9a-f]{32}$")]
    """The browser's own secret. The reader's id is a hash of it, so no other id can be named."""
    lasting: bool = False
    page: Address = ""
    lists: Annotated[list[BrowserList], Meta(max_length=MOST_LISTS)] = []


class BrowserOutcome(msgspec.Struct, forbid_unknown_fields=True):
    decision: Text
    item: Text
    type: Literal["seen", "click"]


BrowserOutcomes = Annotated[list[BrowserOutcome], Meta(max_length=2 * MOST_LISTS * MOST_SLOTS)]


class Entry(msgspec.Struct):
    item: str
    fields: dict[str, str | None] | None


class FilledList(msgspec.Struct):
    decision: str | None
    items: list[Entry]


class FilledPage(msgspec.Struct):
    reader: str
    lists: list[FilledList]


def routes(service: Service, metrics: Metrics) -> list[HTTPRouteHandler]:
    """They take no key. Their bodies come as plain text, which spares browsers a preflight."""
    limit = RateLimit()

    def admitting(app: ASGIApp) -> ASGIApp:
        async def admit(scope: Any, receive: Any, send: Any) -> None:
            settings, headers = service.state.settings.browser, dict(scope["headers"])
            if (origin := headers.get(b"origin")) not in settings.allowed:
                raise PermissionDeniedException("this origin is not listed. Add it with --origin")
            client = client_of((scope.get("client") or [""])[0], headers, settings.address_header)
            if not limit.allows(client, settings.requests_per_minute, service.clock()):
                raise TooManyRequestsException("this address has sent too many requests")

            async def readable(message: Any) -> None:
                if "status" in message:
                    allowed = b"access-control-allow-origin", origin
                    message["headers"] = [*message["headers"], allowed]
                await send(message)

            await app(scope, receive, readable)

        return admit

    options: dict[str, Any] = {"status_code": 200, "middleware": [admitting]}
    options["request_max_body_size"] = MOST_BYTES

    @post("/v1/browser/page", summary="The script's page view and lists", **options)
    async def page(data: JSONBody[BrowserPage]) -> FilledPage:
        return await _fill(service, data)

    @post("/v1/browser/feedback", summary="What the script saw and what was clicked", **options)
    async def feedback(data: JSONBody[BrowserOutcomes]) -> messages.FeedbackReceipt:
        batch = [messages.Feedback(**msgspec.structs.asdict(each)) for each in data]
        metrics.note(receipt := await service.report(batch))
        return receipt

    return [page, feedback]


async def _fill(service: Service, asked: BrowserPage) -> FilledPage:
    """Only stories that the site has listed can be read or shown. A browser adds none."""
    state, now = service.state, service.clock()

    def story_at(address: str) -> str | None:
        names = (address, story_id(address)) if address else ()
        return next((name for name in names if catalogue.is_listed(state, name, now)), None)

    reader = "web-" + blake2b(asked.token.encode(), digest_size=12).hexdigest()
    user, session, story = reader if asked.lasting else None, reader, story_at(asked.page)
    if story is not None:
        await service.report([messages.Feedback(item=story, user=user, session=session)])
    lists = [
        messages.ListRequest(
            module=each.module, k=each.k, related_to=story if each.related else None,
            given=[item for item in map(story_at, each.given) if item is not None],
        )
        for each in asked.lists
    ]  # fmt: skip
    page = await service.page(
        messages.PageRequest(
            user=user, session=session, lists=lists, fields=state.settings.browser.fields,
            exclude=None if story is None else [story],
        )
    )  # fmt: skip
    # A list may lie below the fold, or come too late to be drawn. Only what is seen will count.
    await asyncio.gather(*(service.withdraw(each.decision) for each in page.lists if each.decision))
    filled = [
        FilledList(each.decision, [Entry(shown.item, shown.fields) for shown in each.items])
        for each in page.lists
    ]
    return FilledPage(reader, filled)


class RateLimit:
    """Counts each client's requests in the current minute, on this replica."""

    def __init__(self) -> None:
        self._minute, self._counts = 0, Counter[str]()

    def allows(self, client: str, most: int, now: float) -> bool:
        if (minute := int(now // 60)) != self._minute:
            self._minute, self._counts = minute, Counter()
        if client not in self._counts and len(self._counts) >= MOST_CLIENTS:
            client = ""
        self._counts[client] += 1
        return self._counts[client] <= most


def client_of(peer: str, headers: Mapping[bytes, bytes], header: str) -> str:
    """The nearest public address. Only hops on the site's own network can speak for another.

    >>> client_of("10.0.0.2", {b"x-forwarded-for": b"10.1.1.1, 10.0.0.9"}, "X-Forwarded-For")
    '10.1.1.1'
    """
    hops = headers.get(header.lower().encode(), b"").decode("latin-1").split(",")
    client = peer
    for hop in peer, *reversed(hops[-10:]):
        try:
            address = ipaddress.ip_address(hop.strip())
        except ValueError:
            break
        address = getattr(address, "ipv4_mapped", None) or address
        # One subscriber has a whole IPv6 network.
        client = str(address) if address.version == 4 else address.packed[:8].hex()
        if address.is_global:
            break
    return client
