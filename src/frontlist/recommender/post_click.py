"""What goals need to know besides click rates: values after a click, groups and segments."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
import polars as pl

from frontlist.data.events import LARGEST
from frontlist.data.ids import IdColumn
from frontlist.data.table import plain
from frontlist.feedback.events import Outcome, Visit
from frontlist.objectives.forecast import AfterClick
from frontlist.objectives.values import NO_SEGMENT, GammaValues
from frontlist.recommender.filters import as_labels, as_number

DECISIONS_REMEMBERED = 200_000
_VISIT = ["user", "user_features", "features", "context", "module"]


class Tracked(msgspec.Struct, frozen=True):
    half_lives: dict[str, float]
    """For each objective that is learned from the outcomes of its name."""
    features: dict[str, str]
    """For each other objective, the item feature that is its value after a click."""
    group: str
    segment: str | None


class PostClickValues:
    def __init__(self, tracked: Tracked) -> None:
        self.tracked = tracked
        self.groups: dict[str, list[str]] = {}
        self.regroupings = 0
        self.reported: dict[str, int] = dict.fromkeys(tracked.half_lives, 0)
        self._values = {name: GammaValues(life) for name, life in tracked.half_lives.items()}
        self._amounts: dict[str, dict[str, float]] = {name: {} for name in tracked.features}
        self._of_users: dict[str, str] = {}
        self._of_decisions: dict[int, str] = {}

    def objectives(self) -> dict[str, AfterClick]:
        learned = {name: AfterClick(values) for name, values in self._values.items()}
        return learned | {name: AfterClick(amounts) for name, amounts in self._amounts.items()}

    def put(self, side: str, rows: Iterable[Mapping[str, Any]]) -> None:
        for row in rows:
            name = row[side]
            if side == "user":
                if self.tracked.segment:
                    self._of_users[name] = _label(row, self.tracked.segment)
                continue
            groups = as_labels(_cell(row, self.tracked.group))
            if groups != self.groups.get(name, []):
                self.groups[name] = groups
                self.regroupings += 1
            for objective, feature in self.tracked.features.items():
                amount = as_number(_cell(row, feature))
                self._amounts[objective][name] = amount if abs(amount) < LARGEST else 0.0

    def link(self, cookie: str, login: str) -> None:
        if segment := self._of_users.pop(cookie, None):
            self._of_users.setdefault(login, segment)

    def forget(self, users: Sequence[str]) -> None:
        for user in users:
            self._of_users.pop(user, None)

    def segment_of(self, visit: Visit) -> str:
        if not (name := self.tracked.segment):
            return NO_SEGMENT
        given = visit.features, visit.user_features
        for row in *given, {"context": visit.context, "module": visit.module}:
            if row and (label := _label(row, name)):
                return label
        return self._of_users.get(visit.user or "", NO_SEGMENT)

    def note(self, outcome: Outcome, visit: Visit | None, click: str, now: float) -> None:
        """`visit` is `None` once its decision waits no more. `click` is the type of a click."""
        if outcome.type != click and outcome.type not in self._values:
            return
        segments = self._of_decisions
        if visit is not None and self.tracked.segment:
            segments[outcome.decision] = self.segment_of(visit)
            if len(segments) > DECISIONS_REMEMBERED:
                self._of_decisions = dict(list(segments.items())[DECISIONS_REMEMBERED // 2 :])
        segment = segments.get(outcome.decision)
        if outcome.type == click:
            for values in self._values.values():
                values.learn(outcome.item, float(outcome.value != 0), 0.0, segment, now)
        elif abs(outcome.value) < LARGEST:
            self._values[outcome.type].learn(outcome.item, 0.0, outcome.value, segment, now)
            self.reported[outcome.type] += 1

    def catch_up(self, events: pl.DataFrame, outcomes: pl.DataFrame, click: str) -> None:
        """Learn the tables of a history. An outcome takes the time of its decision."""
        kind, value = pl.col("type"), pl.col("value")
        is_amount = kind.is_in(list(self._values)) & (value.abs() < LARGEST)
        wanted = outcomes.filter((kind == click) | is_amount)
        rows = wanted.join(events.select("number", "item", "time", *_VISIT), ["number", "item"])
        rows = rows.sort("number", "item", "type").with_columns(segment=pl.lit(NO_SEGMENT))
        if self.tracked.segment:
            rows = rows.with_columns(self._segments(rows))
            self._of_decisions.update(rows["number", "segment"].tail(DECISIONS_REMEMBERED).rows())
        for name, values in self._values.items():
            own = rows.filter(kind.is_in([click, name]))
            is_click, amounts = (own["type"] == click).to_numpy(), own["value"].to_numpy()
            clicks, worth = 1.0 * (is_click & (amounts != 0)), np.where(is_click, 0.0, amounts)
            items, segments = IdColumn.of(own["item"]), IdColumn.of(own["segment"])
            values.learn_many(items, clicks, worth, segments, own["time"].to_numpy())
            self.reported[name] += int((~is_click).sum())

    def _segments(self, rows: pl.DataFrame) -> pl.Series:
        """Each row's, which is worked out once for all visits that are alike."""
        visits, found = rows.select(_VISIT), []
        for user, *described, context, module in (distinct := visits.unique()).iter_rows():
            of_user, of_visit = (each and msgspec.json.decode(each) for each in described)
            found.append(self.segment_of(Visit(user, of_user, of_visit, context, module)))
        distinct = distinct.with_columns(pl.Series("segment", found, pl.String))
        return visits.join(distinct, _VISIT, nulls_equal=True, maintain_order="left")["segment"]


def _cell(row: Mapping[str, Any], name: str) -> Any:
    if name in row:
        return row[name]
    return next((cell for key, cell in row.items() if plain(key) == plain(name)), None)


def _label(row: Mapping[str, Any], name: str) -> str:
    return "|".join(as_labels(_cell(row, name)))
