"""Editors' overrides. They are in the manifest, so no archiving or rebuild can lose one."""

import logging
import secrets
from typing import Literal

import msgspec

from frontlist.data.times import seconds_of
from frontlist.errors import InputError
from frontlist.recommender.overrides import Action, Override
from frontlist.service import catalogue
from frontlist.service.core import Service
from frontlist.service.messages import NotFound, OverrideRequest
from frontlist.store.manifest import Manifest, RecordedOverride

log = logging.getLogger("frontlist")
MOST_STANDING, MOST_PAST = 1000, 1000


class OverrideStatus(msgspec.Struct):
    id: str
    item: str
    action: Action
    position: int | None
    factor: float | None
    module: str | None
    starts: float | None
    ends: float | None
    created: float
    lifted: float | None
    state: Literal["active", "scheduled", "ended", "lifted"]
    title: str | None
    obstacle: str | None
    """Why an active pin or boost has no effect."""


async def add(service: Service, request: OverrideRequest) -> OverrideStatus:
    await service.catch_up()
    now, item, action = service.clock(), str(request.item), request.action
    catalogue.require_known(service.state, item)
    service.state.settings.rules_of(request.module)
    starts, ends = (None if t is None else seconds_of(t) for t in (request.starts, request.ends))
    if ends is not None and ends <= now:
        raise InputError("the override would already have ended")
    position = request.position or (1 if action == "pin" else None)
    factor = request.factor or (2.0 if action == "boost" else None)
    override = Override(item, action, position, factor, request.module, starts, ends)
    recorded = RecordedOverride(secrets.token_hex(6), now, override)

    def change(manifest: Manifest) -> None:
        past = [each.id for each in manifest.overrides if each.until <= now]
        if len(manifest.overrides) - len(past) >= MOST_STANDING:
            raise InputError(
                f"{MOST_STANDING:,} overrides are standing, which is the most. "
                "Lift some, or delete the items that are banned for good"
            )
        dropped = set(past[:-MOST_PAST])
        manifest.overrides = [*(e for e in manifest.overrides if e.id not in dropped), recorded]

    await service.change_manifest(change)
    log.info("added an override", extra={"override": msgspec.to_builtins(recorded)})
    return _status(service, recorded, now)


async def lift(service: Service, name: str) -> None:
    now = service.clock()

    def change(manifest: Manifest) -> None:
        if (found := next((each for each in manifest.overrides if each.id == name), None)) is None:
            raise NotFound(f"no override has the id {name!r}")
        if found.until > now:
            found.lifted = now

    await service.change_manifest(change)
    log.info("lifted an override", extra={"override": name})


async def listing(service: Service, with_past: bool) -> list[OverrideStatus]:
    """Newest first."""
    recorded, now = (await service.scheduler.refresh()).overrides, service.clock()
    return [_status(service, e, now) for e in reversed(recorded) if with_past or e.until > now]


def _status(service: Service, recorded: RecordedOverride, now: float) -> OverrideStatus:
    own, obstacle = recorded.override, None
    state: Literal["active", "scheduled", "ended", "lifted"] = "active"
    if recorded.until <= now:
        state = "ended" if recorded.lifted is None else "lifted"
    elif own.span[0] > now:
        state = "scheduled"
    elif own.action != "ban":
        found = catalogue.obstacle(
            service.state, service.scheduler.overrides, own.item, now, own.module
        )
        obstacle = found and found[1]
    [fields] = catalogue.fields_of(service.state, [own.item], ["title"])
    return OverrideStatus(
        recorded.id, own.item, own.action, own.position, own.factor, own.module, own.starts,
        own.ends, recorded.created, recorded.lifted, state, fields["title"], obstacle,
    )  # fmt: skip
