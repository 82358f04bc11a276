"""An experiment's table as arrays, and its metrics."""

import math
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from frontlist.data.cells import as_numbers, as_text
from frontlist.data.ids import NOBODY, IdColumn, Index
from frontlist.data.roles import SPELLINGS, Columns, assign_roles, missing_role, refuse_lookalikes
from frontlist.data.table import Table, plain
from frontlist.data.times import as_seconds
from frontlist.errors import InputError
from frontlist.evaluation.columns import decisions_of, outcome, shown_rows
from frontlist.evaluation.experiments.selection import buckets_left_out
from frontlist.evaluation.experiments.totals import Totals
from frontlist.evaluation.report.tables import heading
from frontlist.metrics.estimate import Units
from frontlist.numerics.arrays import Bools, Floats, Ints
from frontlist.online.gaussian import DAY

ROLES = ("bucket", "user", "session", "time", "views", "weight")
PER_USER, ANY = "per_user", "any"
MOST_BUCKETS = 100
# Beside the response, these count views on which something happened. Revenue may only look so.
COUNTS = {"conversions", "orders", "purchases", "signups", "subscriptions", "registrations"}
# Under buckets by request most returning users meet several. Far fewer do by accident.
CROSSING_BY_REQUEST = 0.1


@dataclass(frozen=True)
class Trial:
    table: Table
    roles: dict[str, str]
    buckets: IdColumn
    """The control is first."""
    users: IdColumn
    requests: Ints
    times: Floats | None
    left_out: dict[str, int]
    """The rows of each bucket that is no part of it."""

    @classmethod
    def of(
        cls,
        table: Table,
        columns: Columns,
        control: str | None,
        skip_days: float,
        shares: Mapping[str, float] | None = None,
    ) -> "Trial":
        if not len(table):
            raise InputError(f"{table.name} has no rows")
        roles = assign_roles(table := shown_rows(table), columns, roles=ROLES)
        if "bucket" not in roles:
            raise missing_role(table, "bucket")
        unused = [name for name in table.frame.columns if name not in roles.values()]
        refuse_lookalikes(table, {*roles, *columns}, unused, ["user"])
        times = None
        if "time" in roles:
            times = as_seconds(table, roles["time"])
            table.refuse(np.isnan(times), roles["time"], "is not a time")
        if not 0 <= skip_days < math.inf:
            raise InputError(f"skip_days must be 0 or more, not {skip_days}")
        if skip_days:
            if times is None:
                raise InputError(f"{table.name} has no time, so no days can be skipped")
            if not len(rows := np.flatnonzero(times >= times.min() + skip_days * DAY)):
                raise InputError(f"{table.name} has no rows after its first {skip_days:g} days")
            table, times = table.take(rows), times[rows]
        buckets = IdColumn.of(as_text(table, roles["bucket"]))
        table.refuse(buckets.codes == NOBODY, roles["bucket"], "is not a bucket")
        users = IdColumn.anonymous(len(table))
        if "user" in roles:
            users = IdColumn.of(as_text(table, roles["user"]))
        views = _amounts(table, roles.get("views"))
        if left_out := buckets_left_out(buckets, users, views, shares or {}, control):
            rows = np.flatnonzero(buckets.spread(Index(left_out).find(buckets.names)) == NOBODY)
            if len(buckets.names) - len(left_out) < 2:
                raise InputError(
                    f"{table.name} needs two buckets besides those with no share or next to no "
                    f"views: {', '.join(map(repr, left_out))}"
                )
            table, buckets, users = table.take(rows), buckets.take(rows), users.take(rows)
            times = None if times is None else times[rows]
        names = _control_first(table, buckets.names, control)
        _refuse_respellings(table, roles["bucket"], buckets)
        buckets = IdColumn(names, buckets.spread(Index(names).find(buckets.names)))
        return cls(table, roles, buckets, users, decisions_of(table).codes, times, left_out)

    @cached_property
    def totals(self) -> Totals | None:
        """If each row sums the views of many people."""
        has_lists = self.requests.max() + 1 < len(self.table)
        if "views" not in self.roles or self.users.names or has_lists or "session" in self.roles:
            return None
        return Totals.of(self.table, self.roles, self.buckets.codes, self.amounts("views"))

    @cached_property
    def units(self) -> Units:
        """Users. A row without one counts with its session, its request or its stratum."""
        visits = self.totals.strata if self.totals else self.requests
        if "session" in self.roles:
            sessions = IdColumn.of(as_text(self.table, self.roles["session"]))
            visits = Units.of(sessions.codes, visits).codes
        return Units.of(self.users.codes, visits)

    @cached_property
    def unit(self) -> str:
        """What a reader would call one of `units`."""
        if self.users.names:
            return "user"
        if "session" in self.roles:
            return "session"
        return "request" if self.requests.max() + 1 < len(self.table) else "row"

    @cached_property
    def sizes(self) -> Floats:
        """What was put in each bucket: users, requests or views."""
        if self.totals:
            return np.bincount(self.buckets.codes, self.totals.views).astype(float)
        return 1.0 * np.bincount(
            self.buckets.codes[self.assignments], None, len(self.buckets.names)
        )

    @cached_property
    def crossing_users(self) -> int:
        """How many appear in more than one bucket."""
        return self._users_with_several(self.buckets.codes) if self.users.names else 0

    @cached_property
    def is_by_request(self) -> bool:
        returning = self._users_with_several(self.requests)
        return not self.users.names or self.crossing_users > CROSSING_BY_REQUEST * returning

    @cached_property
    def assignments(self) -> Ints:
        """A row for each user or request that was put in a bucket."""
        # Without users, a unit that stays in one bucket was assigned as a whole.
        is_whole = not (self.users.names or self._users_with_several(self.buckets.codes))
        keys = self.requests if self.is_by_request and not is_whole else self.units.codes
        return np.unique(keys, return_index=True)[1]

    def amounts(self, role: str) -> Floats:
        """Each row's views or weight."""
        return _amounts(self.table, self.roles.get(role))

    def _users_with_several(self, values: Ints) -> int:
        one = np.zeros(self.units.count, values.dtype)
        one[self.units.codes] = values
        return int(np.count_nonzero(self.units.sum(values != one[self.units.codes])))


class Metric:
    """A column's mean for a view; with `:per_user`, for a user; with `:any`, the share with any."""

    def __init__(self, trial: Trial, name: str, missing: float | None) -> None:
        column, _, kind = name.rpartition(":")
        kind = kind.replace("-", "_")
        if trial.table.find(name) or kind not in (PER_USER, ANY):
            column, kind = name, ""
        if kind and not trial.users.names:
            raise InputError(f"{name} needs users. Name them with --column user=NAME")
        values, weights = outcome(trial.table, column, missing), trial.amounts("weight")
        self.name, self._kind, self._units = name, kind, trial.units
        self.blanks = 0 if kind else int(np.isnan(values).sum())
        self._tops = np.nan_to_num(values) * weights
        if kind:
            self._bottoms = 1.0 * (trial.users.codes != NOBODY)
        else:
            is_views = trial.table.find(column) == trial.roles.get("views")
            self._bottoms = (
                weights * ~np.isnan(values) * (1 if is_views else trial.amounts("views"))
            )

        found = trial.table.require(column)
        self.counts_views = found == trial.roles.get("response") or (
            plain(found) in SPELLINGS["response"] | COUNTS
        )
        if trial.totals and plain(found) == "clicks" and self._tops.sum() > self._bottoms.sum():
            problem = f"is more than the row's {trial.roles['views']}. Check how they are written"
            trial.table.refuse(self._tops > self._bottoms, found, problem)
        self.is_binomial = bool(
            trial.totals
            and self.counts_views
            and "weight" not in trial.roles
            and trial.totals.are_independent(self._tops, self._bottoms)
        )
        self.unit = "view" if self.is_binomial else trial.unit
        is_rate = (self._tops >= 0).all() and (self._tops <= self._bottoms).all()
        is_count = not (np.nan_to_num(values) % 1).any()
        is_flag = self.counts_views or "views" not in trial.roles
        self.is_share = kind == ANY or bool(not kind and is_rate and is_count and is_flag)
        labels = {PER_USER: f"{column} per user", ANY: f"the share of users with any {column}"}
        self.label = labels.get(kind, column)
        self.title = heading(self.label.removeprefix("the ") if kind else column)

    def totals(self, rows: Ints | Bools, units: Units | None = None) -> tuple[Floats, Floats]:
        """The numerator and the denominator of these rows, by the trial's units or their own."""
        units, tops, bottoms = (
            units or self._units.take(rows),
            self._tops[rows],
            self._bottoms[rows],
        )
        if not self._kind:
            return units.sum(tops), units.sum(bottoms)
        present = 1.0 * (units.sum(bottoms) > 0)
        return present * (
            units.sum(tops > 0) > 0 if self._kind == ANY else units.sum(tops)
        ), present


def _amounts(table: Table, column: str | None) -> Floats:
    if column is None:
        return np.ones(len(table))
    amounts = as_numbers(table, column)
    table.refuse(~(amounts >= 0), column, "is not a number of 0 or more")
    return amounts


def _refuse_respellings(table: Table, column: str, buckets: IdColumn) -> None:
    """A stray `OLD` beside `old` would be one more bucket, and perhaps the control."""
    usual: dict[str, str] = {}
    for code in np.argsort(-np.bincount(buckets.codes), kind="stable").tolist():
        name = buckets.names[code]
        first = usual.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
        if first != name:
            problem = f"looks like the bucket {first!r}. Spell them alike, or rename one"
            table.refuse(buckets.codes == code, column, problem)


def _control_first(table: Table, names: list[str], control: str | None) -> list[str]:
    if not 2 <= len(names) <= MOST_BUCKETS:
        raise InputError(f"{table.name} has {len(names):,} buckets; it needs 2 to {MOST_BUCKETS}")
    names = sorted(names)
    if control is None:
        control = next((name for name in names if plain(name) == "control"), names[0])
    elif control not in names:
        raise InputError(
            f"{table.name} has no bucket {control!r}. It has: {', '.join(map(repr, names))}"
        )
    return [control, *(name for name in names if name != control)]
