"""Visits, impressions, outcomes and responses, as the service's log holds them."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import msgspec

from frontlist.errors import InputError

CLICK, RATING, SEEN = "click", "rating", "seen"

Row = TypeVar("Row")


class Visit(msgspec.Struct, omit_defaults=True, gc=False):
    """Who came, and in what setting."""

    user: str | None = None
    user_features: dict[str, Any] | None = None
    features: dict[str, Any] | None = None
    context: str | None = None
    module: str | None = None
    session: str | None = None
    """Of a reader who has no id."""


class Impression(msgspec.Struct, omit_defaults=True, gc=False):
    """What one visit was shown, in the order of the page."""

    token: str
    """The secret half of the decision's id. The other half is its number in the log."""
    bucket: str
    visit: Visit
    items: tuple[str, ...]
    cell: str | None = None
    """Where an experiment counts it; see `cell_of`."""


class Outcome(msgspec.Struct, array_like=True, gc=False):
    decision: int
    item: str
    type: str
    value: float


class Response(msgspec.Struct, omit_defaults=True, gc=False):
    """One event to learn."""

    visit: Visit
    item: str
    response: float
    position: int = 1
    views: float | None = None
    weight: float = 1.0
    facets: dict[str, float] | None = None
    """Other outcomes, by name."""
    is_bare: bool = False
    """It came without a response: it is a page view."""


class TrainingEvent(msgspec.Struct, gc=False):
    """An event, with when it happened and the bucket that showed it, if one did."""

    event: Response
    time: float
    bucket: str | None = None


def refused_by(use: Callable[[Sequence[Row]], object], rows: Sequence[Row]) -> list[Row]:
    """Use all the rows that can be used, in order, and return the others.

    `use` must change nothing when it raises. Rows are checked before they are logged, but a later
    model may read a column more strictly than the one that checked it.
    """
    try:
        if rows:
            use(rows)
    except InputError:
        if (half := len(rows) // 2) == 0:
            return list(rows)
        return refused_by(use, rows[:half]) + refused_by(use, rows[half:])
    return []
