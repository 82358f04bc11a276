"""What goals need to know besides click rates: values after a click, groups and segments."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
import polars as pl

from frontlist.data.events import LARGEST
from frontlist.data.table import plain
from frontlist.objectives.forecast import AfterClick
from frontlist.objectives.values import NO_SEGMENT, GammaValues
from frontlist.recommender.rewards import Outcome, Visit
from frontlist.recommender.rules import as_labels, as_number

DECISIONS_REMEMBERED = 200_000


class Tracked(msgspec.Struct, frozen=True):
    half_lives: dict[str, float]
    """For each objective that is learned from the outcomes of its name."""
    features: dict[str, str]
    """For each other objective, the item feature that is its value after a click."""
    group: str
    segment: str | None


class Earnings:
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
        wanted = outcomes.filter(pl.col("type").is_in([click, *self._values]))
        columns = "time", "user", "user_features", "features", "context", "module"
        rows = wanted.join(events.select("number", "item", *columns), ["number", "item"])
        rows = rows.sort("number", "item", "type").select(
            "number", "item", "type", "value", *columns
        )
        for number, item, kind, value, time, user, *described, context, module in rows.iter_rows():
            of_user, of_visit = (each and msgspec.json.decode(each) for each in described)
            visit = Visit(user, of_user, of_visit, context, module)
            self.note(Outcome(number, item, kind, value), visit, click, time)


def _cell(row: Mapping[str, Any], name: str) -> Any:
    if name in row:
        return row[name]
    return next((cell for key, cell in row.items() if plain(key) == plain(name)), None)


def _label(row: Mapping[str, Any], name: str) -> str:
    return "|".join(as_labels(_cell(row, name)))
