"""What counts as training data.

The service learns one event at a time, and retraining reads whole tables. So each rule is here in
both forms, side by side, and a test holds them equal.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import ClassVar

import msgspec
import polars as pl

from frontlist.data.table import plain
from frontlist.feedback.events import SEEN, Impression, Outcome, Response, TrainingEvent

CAP_PERIOD = 3600.0
IS_SHOWN, IS_IMPORTED = pl.col("token").is_not_null(), pl.col("number") == 0
IS_BARE = pl.col("is_bare")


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

    def rewind(self, now: float) -> None:
        """The clock has gone back. A decision from its future would hold up all that follow."""
        for waiting in self.waiting.values():
            waiting.time = min(waiting.time, now)

    def due(self, made_by: float, most: int) -> int | None:
        """The number up to which about `most` items are ready to be learned, if any are."""
        through = None
        for number, waiting in self._in_order(self._last):
            if waiting.time > made_by or most <= 0:
                break
            through, most = number, most - max(len(waiting.shown.items), 1)
        return through

    def settle(self, through: int, clicks: bool, require_seen: bool) -> list[TrainingEvent]:
        """No click is a 0, but no rating is nothing; and so is an item that was not seen.

        Every item counts as seen, unless some were reported as seen or that is required.
        """
        examples = []
        for number, waiting in self._in_order(through):
            del self.waiting[number]
            shown, given, seen = waiting.shown, waiting.responses or {}, waiting.seen or ()
            for position, item in enumerate(shown.items, 1):
                if item in given or (clicks and (item in seen or not (seen or require_seen))):
                    event = Response(shown.visit, item, given.get(item, 0.0), position)
                    if waiting.others:
                        event.facets = waiting.others.get(item)
                    examples.append(TrainingEvent(event, waiting.time, shown.bucket))
        self.settled = max(self.settled, through)
        return examples

    def forget(self, users: Sequence[str]) -> None:
        names = set(users)
        for number in [n for n, each in self.waiting.items() if each.shown.visit.user in names]:
            del self.waiting[number]

    def _in_order(self, through: int) -> Iterator[tuple[int, Waiting]]:
        # Finding the front of a dict that is emptied from the front gets slower and slower.
        for number in range(self.settled + 1, through + 1) if self.waiting else ():
            if (waiting := self.waiting.get(number)) is not None:
                yield number, waiting


def join_rewards(
    events: pl.DataFrame, outcomes: pl.DataFrame, outcome: str, clicks: bool, require_seen: bool
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """`RewardJoiner` for tables: events with `response`, `seen` and `is_bare`; and summed outcomes.

    A shown item's response is its `outcome`, however late that came. A bare event's is 1.
    """
    kind, value = pl.col("type"), pl.col("value")
    total = pl.when(kind.first().is_in([outcome, SEEN])).then(value.last()).otherwise(value.sum())
    outcomes = outcomes.group_by("item", "type", number="decision").agg(total)
    for name, label in (outcome, "given"), (SEEN, "seen"):
        found = outcomes.filter(kind == name).select("number", "item", value.alias(label))
        events = events.join(found, ["number", "item"], "left", maintain_order="left")
    given, seen = pl.col("given"), pl.col("seen").is_not_null()
    told = outcomes.filter(kind == SEEN)["number"].implode()
    reports_seen = pl.col("number").is_in(told) | require_seen
    events = events.with_columns(
        is_bare=~IS_SHOWN & pl.col("response").is_null(),
        response=pl.when(IS_SHOWN)
        .then(pl.coalesce(given, 0.0 if clicks else None))
        .otherwise(pl.col("response").fill_null(1.0)),
        seen=~IS_SHOWN | seen | given.is_not_null() | ~reports_seen,
    )
    return events.drop("given"), outcomes


def is_settled(through: int) -> pl.Expr:
    """The rows of `join_rewards` that `RewardJoiner.settle` would have given."""
    has_waited = ~IS_SHOWN | (pl.col("number") <= through)
    return has_waited & pl.col("seen") & pl.col("response").is_not_null()


class UserCap:
    """Lets each user teach only so many events in each hour of the clock."""

    def __init__(self) -> None:
        self._counts: dict[int, dict[str, int]] = {}

    def allowed(self, examples: list[TrainingEvent], cap: int) -> list[TrainingEvent]:
        if not cap:
            return examples
        kept = []
        for example in examples:
            if (user := example.event.visit.user) is not None:
                hour = int(example.time // CAP_PERIOD)
                if (counts := self._counts.get(hour)) is None:
                    # The hour before is kept for the decisions that are still waiting.
                    self._counts = {
                        at: each for at, each in self._counts.items() if abs(at - hour) <= 1
                    }
                    counts = self._counts[hour] = {}
                counts[user] = taught = counts.get(user, 0) + 1
                if taught > cap:
                    continue
            kept.append(example)
        return kept

    def forget(self, users: Sequence[str]) -> None:
        for counts in self._counts.values():
            for user in users:
                counts.pop(user, None)


def within_cap(tables: Iterable[pl.DataFrame], cap: int) -> Iterator[pl.DataFrame]:
    """`UserCap` for tables that follow each other in time order. Imported logs are taken whole."""
    keys, before = ["user", "hour"], None
    for rows in tables:
        if cap and len(rows):
            hour = (pl.col("time") // CAP_PERIOD).alias("hour")
            counts = rows.select(pl.when(~IS_IMPORTED).then("user"), hour)
            if before is None:
                before = counts.clear().with_columns(taught=pl.lit(0, pl.Int64))
            counts = counts.join(before, keys, "left", maintain_order="left").with_columns(
                taught=pl.col("taught").fill_null(0) + pl.int_range(1, pl.len() + 1).over(keys)
            )
            rows = rows.filter(counts["user"].is_null() | (counts["taught"] <= cap))
            before = pl.concat([before.filter(pl.col("hour") >= counts["hour"][-1] - 1), counts])
            before = before.drop_nulls("user").unique(keys, keep="last")
        yield rows


def move_to_logins(examples: list[TrainingEvent], logins: Mapping[str, str]) -> None:
    """A cookie's events belong to its login."""
    for example in examples if logins else ():
        if (user := example.event.visit.user) is not None and user in logins:
            example.event.visit.user = logins[user]


def login_of(column: str, cookies: pl.Series, logins: pl.Series) -> pl.Expr:
    return pl.col(column).replace(cookies, logins)


def from_buckets(
    examples: list[TrainingEvent], buckets: Sequence[str] | None
) -> list[TrainingEvent]:
    """Those that these buckets showed, or that none did. `None` is every bucket."""
    if buckets is None:
        return examples
    return [each for each in examples if each.bucket is None or each.bucket in buckets]


def is_from_buckets(buckets: Sequence[str] | None) -> pl.Expr:
    return pl.lit(True) if buckets is None else ~IS_SHOWN | pl.col("bucket").is_in(buckets)
