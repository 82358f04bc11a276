"""Which users and items have been idle for so long that their memory is freed.

Those that a model was fitted on stay until it is replaced: its own arrays hold them anyway.
"""

from collections.abc import Iterable, Sequence
from itertools import islice, takewhile
from typing import Annotated

import msgspec
import numpy as np
import polars as pl
from msgspec import Meta

from frontlist.feedback.influence import hash_of
from frontlist.models.entities import EntityState
from frontlist.online.gaussian import DAY
from frontlist.recommender.recommender import Recommender

ONE_VISIT = 1800.0
Span = Annotated[float, Meta(gt=0)]


class MemoryLimits(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    users: Annotated[int, Meta(ge=2)] = 200_000
    one_time_visitors: Span = 2 * DAY
    ended_items: Span = 2 * DAY
    idle: Span = 30 * DAY
    """For visitors who have come back, and items that have only been candidates or been viewed."""


class UserActivity:
    """Visitors who came once cannot push out more than half of those who came back."""

    def __init__(self) -> None:
        self._once: dict[str, float] = {}
        self._returning: dict[str, float] = {}
        self.described: dict[str, None] = {}
        """Users of the site's own table, whose features nothing would send again."""

    def __len__(self) -> int:
        return len(self._once) + len(self._returning)

    def holds(self, user: str) -> bool:
        return user in self._once or user in self._returning or user in self.described

    def note(self, user: str, time: float) -> None:
        if self._returning.pop(user, None) is not None:
            self._returning[user] = time
        elif time > self._once.setdefault(user, time) + ONE_VISIT:
            del self._once[user]
            self._returning[user] = time

    def link(self, cookie: str, login: str, time: float) -> None:
        if cookie in self.described:
            self.described[login] = None
        self._once.pop(login, None)
        self._returning.pop(login, None)
        self._returning[login] = time

    def forget(self, users: Iterable[str]) -> None:
        for user in users:
            for table in self._once, self._returning, self.described:
                table.pop(user, None)

    def expire(self, now: float, limits: MemoryLimits) -> list[str]:
        """Stop holding those who are idle or too many, and return them."""
        half, gone = limits.users // 2, []
        for table, other, span in (
            (self._once, self._returning, limits.one_time_visitors),
            (self._returning, self._once, limits.idle),
        ):
            idle = sum(1 for _ in takewhile((now - span).__gt__, table.values()))
            excess = len(table) - max(half, limits.users - len(other))
            for user in list(islice(table, max(idle, excess))):
                del table[user]
                gone.append(user)
        return [user for user in gone if user not in self.described]


class ItemActivity:
    """An ended or deleted item leaves eight bytes, so that naming it does not bring it back."""

    def __init__(self) -> None:
        self._idle_since: dict[str, float] = {}
        self._retired = np.zeros(0, np.int64)

    def note(self, items: Iterable[str]) -> None:
        for item in items if self._idle_since else ():
            self._idle_since.pop(item, None)

    def retire(self, items: Iterable[str]) -> None:
        self._retired = np.union1d(self._retired, _hashes(items))

    def revive(self, items: Sequence[str]) -> None:
        if len(self._retired):
            self._retired = self._retired[~np.isin(self._retired, _hashes(items))]

    def retired_among(self, items: Sequence[str], recommenders: Iterable[Recommender]) -> set[str]:
        if not len(self._retired):
            return set()
        rows = (each.learner.items.find(items) for each in recommenders)
        unknown = [
            items[place] for place in np.flatnonzero(np.min(list(rows), axis=0) < 0).tolist()
        ]
        places = self._retired.searchsorted(hashes := _hashes(unknown)) % len(self._retired)
        return {unknown[place] for place in np.flatnonzero(self._retired[places] == hashes)}

    def expire(
        self, recommenders: Iterable[Recommender], now: float, limits: MemoryLimits
    ) -> list[str]:
        reasons: dict[str, str] = {}
        for recommender in recommenders:
            learner, catalogue = recommender.learner, recommender.catalogue
            rows = np.arange(len(learner.vocabulary.items), len(learner.items))
            if not catalogue.has_listings:  # Its items are live only for having had page views.
                reasons |= {learner.items.names[row]: "unlisted" for row in rows.tolist()}
                reasons.pop("", None)
            for row in np.setdiff1d(rows, catalogue.pool(now)).tolist():
                if (name := learner.items.names[row]) and (
                    why := catalogue.absence(row, now, False)
                ):
                    reasons[name] = why[0]
        spans = {
            "ended": limits.ended_items,
            "deleted": limits.ended_items,
            "unlisted": limits.idle,
        }
        since = {
            name: self._idle_since.get(name, now) for name in reasons if reasons[name] in spans
        }
        gone = [name for name, time in since.items() if time <= now - spans[reasons[name]]]
        self._idle_since = since
        self.note(gone)
        self.retire(name for name in gone if reasons[name] != "unlisted")
        return gone


def is_retired(now: float, limits: MemoryLimits) -> pl.Expr:
    """`ItemActivity.expire` for a catalogue with the time of each item's `last` mention."""
    before = now - limits.ended_items
    is_over = (pl.col("status") == "removed") | (pl.col("ends") < before).fill_null(False)
    return is_over & (pl.col("last") < before)


def is_idle(now: float, limits: MemoryLimits) -> pl.Expr:
    is_unused = pl.col("status").is_in(["unlisted", "viewed"]) & (
        pl.col("last") < now - limits.idle
    )
    return is_retired(now, limits) | is_unused


def added_online(entities: EntityState, fitted: int, names: Sequence[str]) -> list[str]:
    return [names[place] for place in np.flatnonzero(entities.find(names) >= fitted).tolist()]


def _hashes(names: Iterable[str]) -> np.ndarray:
    return np.fromiter(map(hash_of, names), np.int64)
