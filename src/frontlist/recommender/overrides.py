"""Editors' pins, boosts and bans."""

import math
from collections.abc import Iterable, Mapping
from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import Meta

from frontlist.errors import InputError

Action = Literal["pin", "boost", "ban"]
Position = Annotated[int, Meta(ge=1, le=1000)]
Factor = Annotated[float, Meta(ge=0.01, le=100)]
MOST_MODULES = 100


class Override(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """An editor's word on one item. Logged probabilities stay exact under it.

    Args:
        action: `pin` holds it in a `position` (1), `boost` multiplies its odds by a `factor` (2),
            and `ban` keeps it off every list.
        module: The only module that it applies to.
        starts, ends: Seconds since 1970.
    """

    item: str
    action: Action
    position: Position | None = None
    factor: Factor | None = None
    module: str | None = None
    starts: float | None = None
    ends: float | None = None

    def __post_init__(self) -> None:
        for name, check in _CHECKS.items():
            try:
                check(msgspec.msgpack.encode(getattr(self, name)))
            except (msgspec.ValidationError, TypeError) as error:
                raise InputError(f"the override's {name} is not valid: {error}") from error
        for name, action in ("position", "pin"), ("factor", "boost"):
            if getattr(self, name) is not None and self.action != action:
                raise InputError(f"a {name} goes with a {action}, not with a {self.action}")
        if not self.span[0] < self.span[1]:
            raise InputError("an override must end after it starts")

    @property
    def span(self) -> tuple[float, float]:
        starts, ends = self.starts, self.ends
        return -math.inf if starts is None else starts, math.inf if ends is None else ends


_CHECKS = {
    each.name: msgspec.msgpack.Decoder(each.type).decode
    for each in msgspec.structs.fields(Override)
}


class InForce(NamedTuple):
    """What applies to one module at one time."""

    pins: Mapping[str, int] = {}
    """Newest first, which is the order in which they get their positions."""
    boosts: Mapping[str, float] = {}
    bans: Mapping[str, None] = {}


NONE_IN_FORCE = InForce()


class Overrides:
    """Oldest first. Of two that give one item the same action, the newer counts."""

    def __init__(self, overrides: Iterable[Override] = ()) -> None:
        self.all = tuple(overrides)
        self._known: dict[str | None, tuple[float, float, InForce]] = {}

    def __getstate__(self) -> dict[str, object]:
        return {"all": self.all, "_known": {}}

    def in_force(self, now: float, module: str | None = None) -> InForce:
        """The answer is kept until the next override starts or ends."""
        if not self.all:
            return NONE_IN_FORCE
        since, until, found = self._known.get(module, (math.inf, -math.inf, NONE_IN_FORCE))
        if not since <= now < until:
            own = [each for each in self.all if each.module in (None, module)]
            times = [-math.inf, math.inf, *(time for each in own for time in each.span)]
            found = _resolved([each for each in own if each.span[0] <= now < each.span[1]])
            if len(self._known) >= MOST_MODULES:
                self._known.clear()
            since, until = max(t for t in times if t <= now), min(t for t in times if t > now)
            self._known[module] = since, until, found
        return found


NO_OVERRIDES = Overrides()


def _resolved(overrides: list[Override]) -> InForce:
    pins: dict[str, int] = {}
    for each in reversed(overrides):
        if each.action == "pin":
            pins.setdefault(each.item, each.position or 1)
    boosts = {each.item: each.factor or 2.0 for each in overrides if each.action == "boost"}
    return InForce(pins, boosts, {each.item: None for each in overrides if each.action == "ban"})
