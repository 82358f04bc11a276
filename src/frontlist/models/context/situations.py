"""Each event's contexts: from one column or several, or from the kind of outcome."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from frontlist.data.cells import as_text
from frontlist.data.dataset import CONTEXT_ROLES, Layout
from frontlist.data.events import FACET, NO_COLUMNS, Events
from frontlist.data.ids import NOBODY, IdColumn, Index
from frontlist.data.table import Table, plain
from frontlist.numerics.arrays import Array, Floats, Ints
from frontlist.numerics.team import UNDIVIDED, Partitioning
from frontlist.online.gaussian import DAY
from frontlist.sampler.designs import distinct

NOT_GIVEN = ""  # a context like any other, and never a real id
JOIN = "\x1f"
BINS = 30
POWER = 0.4
UNDATED = -(2**31)


class Situations(msgspec.Struct, frozen=True):
    roles: list[str]
    """The kinds of context that have a column of their own."""
    parts: list[str]
    """The columns whose combination is the context."""
    facets: list[str]
    """Every outcome, the response first, if there are several. They are then the contexts."""

    @classmethod
    def of(cls, layout: Layout, wanted: Sequence[str] = CONTEXT_ROLES) -> "Situations":
        roles = [role for role in wanted if role in layout.features]
        if layout.facets:
            return cls([], [], [layout.columns["response"] or "", *layout.facets])
        return cls(roles, layout.contexts, [])

    @property
    def part_keys(self) -> list[str]:
        return [f"context {name}" for name in self.parts]

    def read(self, table: Table, rows: int) -> dict[str, IdColumn]:
        """Each kind of context, by the name that keys use for it. Facets are left to the caller."""
        found = {role: _labels(table, role, rows) for role in self.roles}
        if self.parts:
            parts = [_labels(table, name, rows) for name in self.parts]
            found |= {"context": _combined(parts), **dict(zip(self.part_keys, parts, strict=True))}
        return found

    def asked_for(self, table: Table, rows: int) -> Ints:
        """The facet that each visit's context names, or else the first."""
        named = _labels(table, "context", rows)
        places = Index(map(plain, self.facets)).find([plain(name) for name in named.names])
        return np.maximum(named.spread(places), 0)

    def describe(self, table: Table) -> Table:
        """The columns that are features of the context."""
        names = [found for name in self.parts if (found := table.find(name))]
        return table.select(names) if names else NO_COLUMNS

    def others(self, table: Table) -> Table:
        """The columns that are left for the event's regression.

        The parts stay, as a few combinations are too few for their prior to find each one's bias.
        """
        used = {table.find(name) for name in self.roles}
        names = [name for name in table.frame.columns if name not in used]
        return table.select(names) if names else NO_COLUMNS

    def outcomes(self, events: Events) -> Floats:
        """A column for each facet, with NaN where it was not observed."""
        further = (events.column(FACET + name, np.nan) for name in self.facets[1:])
        return np.column_stack([events.responses, *further])

    def require_clicks(self, events: Events) -> None:
        events.require_clicks()
        self.require_facet_clicks(events)

    def require_facet_clicks(self, events: Events) -> None:
        for name in self.facets[1:]:
            if (values := events.numbers.get(FACET + name)) is not None:
                numbers = events.numbers | {"response": np.nan_to_num(values)}
                replace(events, numbers=numbers, columns={"response": name}).require_clicks()


def _labels(table: Table, name: str, rows: int) -> IdColumn:
    if (column := table.find(name)) is None:
        return IdColumn([NOT_GIVEN], np.zeros(rows, np.int32))
    ids = IdColumn.of(as_text(table, column))
    if not (missing := ids.codes == NOBODY).any():
        return ids
    return IdColumn([*ids.names, NOT_GIVEN], np.where(missing, len(ids.names), ids.codes))


def _combined(parts: list[IdColumn]) -> IdColumn:
    combined = parts[0]
    for part in parts[1:]:
        count = len(part.names)
        present, codes = distinct(combined.codes.astype(np.int64) * count + part.codes)
        pairs = (divmod(code, count) for code in present.tolist())
        index = Index()
        merged = index.add([f"{combined.names[a]}{JOIN}{part.names[b]}" for a, b in pairs])
        combined = IdColumn(index.names, merged[codes])
    return combined


class Calendar(msgspec.Struct, frozen=True):
    first_day: int
    bin_days: int
    habits: Array
    """Each user's first, mean and last day in the training log."""
    unit: float
    spell: float
    """In seconds."""

    @classmethod
    def of(
        cls, times: Floats, users: Ints, named: int, spell: float, spread: Partitioning = UNDIVIDED
    ) -> "Calendar":
        """`users` is negative for an anonymous visit."""
        days, team, sharing = days_of(times), spread.everyone, spread.events
        first = int(team.min(days.min()))
        span = int(team.max(days.max())) - first + 1
        who, when = users[users >= 0], days[users >= 0].astype(float)
        earliest, latest = np.full(named, np.inf), np.full(named, -np.inf)
        np.minimum.at(earliest, who, when)
        np.maximum.at(latest, who, when)
        sums, counts = (sharing.sum(np.bincount(who, each, named)) for each in (when, None))
        habits = np.column_stack([sharing.min(earliest), sums / counts, sharing.max(latest)])
        raw = cls(first, -(-span // BINS), habits, 1.0, spell)
        unit = float(
            np.sqrt(team.sum(np.sum(raw.distances(users, days) ** 2)) / team.sum(len(days)))
        )
        return msgspec.structs.replace(raw, unit=max(unit, 1.0))

    def periods(self, times: Floats) -> dict[str, Ints]:
        """They go on past the training log, where each starts empty."""
        days = days_of(times)
        bins = np.where(days == UNDATED, UNDATED, (days - self.first_day) // self.bin_days)
        return {"day": days, "bin": bins, "spell": _count(times, self.spell or DAY)}

    def distances(self, users: Ints, days: Ints) -> Floats:
        """`sign(t − t̄)·|t − t̄|^0.4`. A trend is never extended past its user's last day."""
        distances = np.zeros(len(users))
        known = np.flatnonzero((users >= 0) & (users < len(self.habits)))
        first, middle, last = self.habits[users[known]].T
        gaps = np.where(days[known] == UNDATED, last, np.clip(days[known], first, last)) - middle
        distances[known] = np.sign(gaps) * np.abs(gaps) ** POWER / self.unit
        return distances


def days_of(times: Floats) -> Ints:
    """Days since 1970 in UTC. A time of −∞ is `UNDATED`, which counts as after the log."""
    return _count(times, DAY)


def _count(times: Floats, length: float) -> Ints:
    return np.clip(np.floor(times / length), UNDATED, 2**31 - 1).astype(np.int64)
