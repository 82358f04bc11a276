"""What the event log holds. Replaying its records in order rebuilds the service's state."""

from typing import Any, Literal

import msgspec

from frontlist.recommender.decision import Shown
from frontlist.recommender.rewards import Response, Visit

Side = Literal["items", "users"]


class _Record(msgspec.Struct, tag_field="kind", tag=str.lower, omit_defaults=True):
    time: float


class Decided(_Record):
    token: str
    """The secret half of the decision's id. The other half is the record's number."""
    model: str
    visit: Visit
    items: list[Shown]
    candidates: list[str | dict[str, Any]] | None = None
    exclude: list[str] = []
    module: str | None = None


class Outcome(msgspec.Struct):
    decision: str
    item: str
    type: str
    value: float


class Reported(_Record):
    outcomes: list[Outcome] = []
    responses: list[Response] = []


class Put(_Record):
    side: Side
    rows: list[dict[str, Any]]


class Deleted(_Record):
    side: Side
    id: str


Record = Decided | Reported | Put | Deleted
