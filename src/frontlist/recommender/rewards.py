"""Joining outcomes to decisions, and deciding which events a model may learn."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, TypeVar

import msgspec

from frontlist.data.table import plain
from frontlist.errors import InputError

CLICK, RATING, SEEN = "click", "rating", "seen"
CAP_PERIOD = 3600.0

Row = TypeVar("Row")


class Visit(msgspec.Struct, omit_defaults=True, gc=False):
    """Who came, and in what setting."""

    user: str | None = None
    user_features: dict[str, Any] | None = None
    features: dict[str, Any] | None = None
    context: str | None = None
    module: str | None = None


class Impression(msgspec.Struct, gc=False):
    """What one visit was shown, in the order of the page."""

    token: str
    """The secret half of the decision's id. The other half is its number in the log."""
    bucket: str
    visit: Visit
    items: tuple[str, ...]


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
    """It came without a response, and says only that the item was chosen."""


class Lesson(msgspec.Struct, gc=False):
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


class Waiting(msgspec.Struct, array_like=True, gc=False):
    is_plain: ClassVar[bool] = True
    """A snapshot may hold many of these as JSON."""

    time: float
    shown: Impression
    responses: dict[str, float] | None = None
    seen: list[str] | None = None
    others: dict[str, dict[str, float]] | None = None
    """For each item, the sum of each named outcome. A model's facets are among them."""


class RewardJoiner:
    """Holds decisions for a while, so that their clicks and non-clicks are learned together.

    Clicks arrive sooner than their absence can be known, so learning them at once would inflate
    every new item.
    """

    def __init__(self) -> None:
        self.waiting: dict[int, Waiting] = {}
        self.settled = 0
        """Decisions up to this number wait no more."""
        self._last = 0

    def open(self, number: int, time: float, shown: Impression) -> None:
        if not self.waiting:
            self.settled = number - 1
        self.waiting[number], self._last = Waiting(time, shown), number

    def note(self, outcome: Outcome, learned_type: str) -> bool:
        """Whether the decision was still waiting."""
        if (waiting := self.waiting.get(outcome.decision)) is None:
            return False
        if outcome.type == learned_type:
            waiting.responses = {**(waiting.responses or {}), outcome.item: outcome.value}
        elif outcome.type == SEEN:
            waiting.seen = [*(waiting.seen or ()), outcome.item]
        else:
            waiting.others = waiting.others or {}
            sums, name = waiting.others.setdefault(outcome.item, {}), plain(outcome.type)
            sums[name] = sums.get(name, 0.0) + outcome.value
        return True

    def due(self, made_by: float, most: int) -> int | None:
        """The number up to which about `most` items are ready to be learned, if any are."""
        through = None
        for number, waiting in self._in_order(self._last):
            if waiting.time > made_by or most <= 0:
                break
            through, most = number, most - max(len(waiting.shown.items), 1)
        return through

    def settle(self, through: int, clicks: bool, require_seen: bool) -> list[Lesson]:
        """No click is a 0, but no rating is nothing; and so is an item that was not seen.

        Every item counts as seen, unless some were reported as seen or that is required.
        """
        lessons = []
        for number, waiting in self._in_order(through):
            del self.waiting[number]
            shown, given, seen = waiting.shown, waiting.responses or {}, waiting.seen or ()
            for position, item in enumerate(shown.items, 1):
                if item in given or (clicks and (item in seen or not (seen or require_seen))):
                    event = Response(shown.visit, item, given.get(item, 0.0), position)
                    if waiting.others:
                        event.facets = waiting.others.get(item)
                    lessons.append(Lesson(event, waiting.time, shown.bucket))
        self.settled = max(self.settled, through)
        return lessons

    def forget(self, users: Sequence[str]) -> None:
        names = set(users)
        for number in [n for n, each in self.waiting.items() if each.shown.visit.user in names]:
            del self.waiting[number]

    def _in_order(self, through: int) -> Iterator[tuple[int, Waiting]]:
        # Finding the front of a dict that is emptied from the front gets slower and slower.
        for number in range(self.settled + 1, through + 1) if self.waiting else ():
            if (waiting := self.waiting.get(number)) is not None:
                yield number, waiting


class TeachingCap:
    """Lets each user teach only so many events in each hour of the clock."""

    def __init__(self) -> None:
        self._counts: dict[int, dict[str, int]] = {}

    def allowed(self, lessons: list[Lesson], cap: int) -> list[Lesson]:
        if not cap:
            return lessons
        kept = []
        for lesson in lessons:
            if (user := lesson.event.visit.user) is not None:
                hour = int(lesson.time // CAP_PERIOD)
                if (counts := self._counts.get(hour)) is None:
                    # The hour before is kept for the decisions that are still waiting.
                    self._counts = {at: each for at, each in self._counts.items() if at >= hour - 1}
                    counts = self._counts[hour] = {}
                counts[user] = taught = counts.get(user, 0) + 1
                if taught > cap:
                    continue
            kept.append(lesson)
        return kept

    def forget(self, users: Sequence[str]) -> None:
        for counts in self._counts.values():
            for user in users:
                counts.pop(user, None)
