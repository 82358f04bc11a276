"""From a data set to each key's row for every event, and the features of those rows."""

from dataclasses import replace

import numpy as np

from frontlist.data.dataset import CONTEXT_ROLES, Dataset
from frontlist.data.entities import EntityTable
from frontlist.data.events import NO_COLUMNS
from frontlist.data.ids import IdColumn, Index
from frontlist.errors import InputError
from frontlist.models.context.parameters import pair_codes
from frontlist.models.context.situations import Calendar, Situations
from frontlist.models.context.terms import CORE, DRIFT, USER, USER_DAY, Shape
from frontlist.models.latent.design import (
    SideDesign,
    design_events,
    design_side,
    design_sides,
    sweep_order,
)
from frontlist.models.latent.responses import moments
from frontlist.models.vocabulary import Vocabulary
from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.team import Partitioning
from frontlist.sampler.designs import distinct, in_order_met
from frontlist.sampler.formula import Key


class Design:
    """A log with a row for each observed outcome, in the order that the sampler reads it.

    Without `situations` the contexts are left to the event's regression.
    """

    def __init__(
        self, data: Dataset, situations: Situations, clicks: bool, context_is_item: bool
    ) -> None:
        self.vocabulary, self.situations = Vocabulary.of(data, clicks), situations
        self.context_is_item = context_is_item
        self.centres, self.scales = np.zeros(1), np.ones(1)
        if situations.facets:
            data, labels = self._stack(data, clicks)
        else:
            labels = situations.read(data.events.features.event, len(data))
        labels = {name: ids.united(data.team) for name, ids in labels.items()}
        self.data, events = data, data.events

        users, items = design_sides(data, self.vocabulary)
        self.sides: dict[str, SideDesign] = {"user": users, "item": items}
        self.tables: dict[str, EntityTable | None] = {"user": data.users, "item": data.items}
        self.names = {"user": self.vocabulary.users, "item": self.vocabulary.items}
        self.names |= {name: ids.names for name, ids in labels.items()}
        for role in CONTEXT_ROLES:
            if role in labels:
                self._add_context(role, labels[role])

        self.events = data.team.sum(len(data))
        self.order = sweep_order(users, items)
        columns = {"user": users.entities, "item": items.entities}
        columns |= {name: ids.codes for name, ids in labels.items()}
        self.columns: dict[str, Ints] = {name: each[self.order] for name, each in columns.items()}
        self.calendar: Calendar | None = None
        self._pairs: dict[Key, tuple[Ints, Ints]] = {}

        rest = events.features._replace(event=situations.others(events.features.event))
        table = None if "context" in situations.roles else data.contexts
        plain = replace(data, events=replace(events, features=rest), contexts=table)
        self.regression = design_events(plain, self.order)

    @property
    def shape(self) -> Shape:
        present = [role for role in CONTEXT_ROLES if role in self.sides]
        return Shape({role: self.sides[role].named for role in present}, self.situations.part_keys)

    def add_dates(self, spell: float) -> None:
        events = self.data.events
        times, users = events.numbers["time"], events.users
        self.calendar = Calendar.of(times, users.codes, len(users.names), spell, self.spread(USER))
        self.columns |= self.calendar.periods(times[self.order])

    def spread(self, key: Key) -> Partitioning:
        return self.data.spread(*(USER_DAY if key == DRIFT else key))

    def rows(self, key: Key) -> Ints:
        if key == CORE:
            return np.zeros(len(self.order), np.int32)
        key = USER_DAY if key == DRIFT else key
        return self.columns[key[0]] if len(key) == 1 else self.pairs(key)[1]

    def pairs(self, key: Key) -> tuple[Ints, Ints]:
        """The codes of the pairs that have events, and each event's place among them."""
        if key not in self._pairs:
            entities, values = (self.columns[name].astype(np.int64) for name in key)
            team = self.spread(key).events
            low = int(team.min(values.min()))
            count = int(team.max(values.max())) - low + 1
            present, rows = distinct(entities * count + values - low, team)
            if team.size == 1:
                present, rows = in_order_met(present, rows)
            self._pairs[key] = pair_codes(present // count, present % count + low), rows
        return self._pairs[key]

    def repeated_share(self) -> float:
        """The share of events whose named user and item met in an earlier one."""
        codes, cells = self.pairs(("user", "item"))
        named = np.bincount(cells)[codes >> 32 < self.sides["user"].named]
        return float(self.data.team.sum((named - 1).sum()) / self.events)

    def distances(self) -> Floats:
        """For each user's day."""
        assert self.calendar is not None
        codes = self.pairs(USER_DAY)[0]
        return self.calendar.distances(codes >> 32, codes.astype(np.int32))[:, None]

    def _add_context(self, role: str, ids: IdColumn) -> None:
        data, table, logged = self.data, None, NO_COLUMNS
        if role == "context" and not self.situations.facets:
            items = data.whole_tables.get("item", data.items)
            table = items if self.context_is_item else data.contexts
            logged = self.situations.describe(data.events.features.event)
        index = Index(ids.names)
        index.add(table.ids.names if table else [])
        self.sides[role] = design_side(data, role, ids, logged, table, index.names)
        self.tables[role], self.names[role] = table, index.names

    def _stack(self, data: Dataset, clicks: bool) -> tuple[Dataset, dict[str, IdColumn]]:
        """A row for each outcome. Numbers are standardised facet by facet."""
        facets, outcomes = self.situations.facets, self.situations.outcomes(data.events)
        observed = ~np.isnan(outcomes)
        for name, count in zip(facets, data.team.sum(observed.sum(axis=0)), strict=True):
            if not count:
                raise InputError(f"the outcome {name!r} of {data.events.source.name} is empty")
        self.centres, self.scales = np.zeros(len(facets)), np.ones(len(facets))
        if not clicks:
            found = [moments(each[~np.isnan(each)], None, data.team) for each in outcomes.T]
            self.centres, variances = np.array(found).T.copy()
            self.scales = np.where(variances > 0, variances**0.5, 1)
        rows, kinds = np.nonzero(observed)
        events = data.events.take(rows)
        responses = ((outcomes - self.centres) / self.scales)[observed]
        events = replace(events, numbers=events.numbers | {"response": responses})
        return data.with_events(events), {"context": IdColumn(facets, kinds.astype(np.int32))}
