"""Context models online: ids, features, facets and dates in, rows of blocks underneath."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from frontlist.data.cells import as_text
from frontlist.data.entities import EntityTable
from frontlist.data.events import FACET, Descriptions, Events
from frontlist.data.ids import NOBODY, IdColumn, Index
from frontlist.data.table import Table
from frontlist.errors import InputError
from frontlist.models.base import Learner
from frontlist.models.context.live import LiveTerms
from frontlist.models.context.pairs import LivePairs
from frontlist.models.context.parameters import FittedContext
from frontlist.models.rlfm.learner import LivePopulation
from frontlist.models.rlfm.offsets import event_offsets
from frontlist.numerics.arrays import Floats, Ints
from frontlist.online.slots import slots_of

Priors = dict[LivePopulation, tuple[Floats, Floats] | None]


class ContextLearner(Learner):
    def __init__(self, fitted: FittedContext) -> None:
        super().__init__(fitted.roster, clicks=fitted.family == "logistic")
        self._fitted, self._situations = fitted, fitted.situations
        self.context_is_item, self.reads_time = fitted.context_is_item, fitted.calendar is not None
        self._indices = {name: Index(values) for name, values in fitted.names.items()}
        self._indices |= {"user": self.users, "item": self.items}
        self._terms = LiveTerms(fitted, self._indices)
        self._now, self._unknown_pasts = -np.inf, list[int]()
        self._plain_offset = float(event_offsets(fitted.offsets, Descriptions().event, 1)[0])

    def add_items(self, names: Sequence[str]) -> Ints:
        known, rows = len(self.items), self.items.add(names)
        for population in self._terms.populations("item") if len(self.items) > known else ():
            population.add(names)
        return rows

    def put_items(self, table: EntityTable) -> Ints:
        rows = self._put("item", table)
        if self.context_is_item:
            self._put("context", table)
        return rows

    def put_users(self, table: EntityTable) -> None:
        self._put("user", table)

    def reset_user(self, name: str) -> None:
        if (row := int(self.users.find([name])[0])) == NOBODY:
            return
        self._unknown_pasts.append(row)
        for block in self._terms.blocks:
            if "user" in block.key and isinstance(block.state, LivePopulation | LivePairs):
                block.state.reset(row)

    def check(self, events: Events) -> None:
        self._check_responses(events)
        self._read(events.features, len(events))

    def score(
        self, users: IdColumn, features: Descriptions, starts: Ints, candidates: Ints
    ) -> Floats:
        """With facets, a visit whose context names one is scored for that facet."""
        count = len(users.codes)
        offsets, labels, priors = self._read(features._replace(item=Descriptions().item), count)
        visits = np.repeat(np.arange(count), np.diff(starts))
        facets = self._facets_named(features.event, count)
        if self._situations.facets:
            labels["context"] = IdColumn(self._situations.facets, facets)
        rows, keys = self._find(labels | {"user": users}, priors, features.event, False, visits)
        items = candidates.astype(np.int32)
        rows |= dict.fromkeys(self._terms.populations("item"), items)
        columns = np.zeros((4, len(items)))
        columns[0], columns[1] = offsets[visits], self._now
        keys |= {"item": items, "slot": np.zeros(len(items), np.int32)}
        return self._run(rows, keys, columns, columns[1], facets[visits], False)

    def follow(self, events: Events, now: float, *, predict: bool, learn: bool) -> Floats:
        return self._follow(events, now, int(predict), learn)[0]

    def predictions(self, events: Events, online: bool) -> dict[str, Floats]:
        facets = self._situations.facets
        found = self._follow(events, -np.inf, len(facets) or 1, online)
        endings = ["", *(f"_{name}" for name in facets[1:])]
        return {
            name + ending: values
            for ending, moments in zip(endings, found, strict=True)
            for name, values in zip(("mean", "sd"), moments, strict=True)
        }

    def stages(self, users: IdColumn, items: Ints) -> Floats:
        raise InputError("the scores of a context or time model cannot be split into parts")

    def _follow(self, events: Events, now: float, predicted: int, learn: bool) -> Floats:
        """The means and sds of the first `predicted` facets, before any of the event is learned."""
        fitted, count, names = self._fitted, len(events), self._situations.facets
        if learn:
            self._check_responses(events)
        offsets, labels, priors = self._read(events.features, count)

        # Each event becomes a run of steps. The first that learns also predicts the response.
        learned = (len(names) or 1) * learn
        steps = np.array([*range(1, predicted), *range(max(learned, 1))], np.int32)
        source, facets = np.repeat(np.arange(count), len(steps)), np.tile(steps, count)
        slots, times = slots_of(events.column("position", 1)), events.column("time", now)
        columns = np.zeros((4, count, len(steps)))
        columns[0] = (offsets + fitted.offsets.slot_effects[slots])[:, None]
        if learn:
            outcomes = (self._situations.outcomes(events) - fitted.centres) / fitted.scales
            weights = events.column("weight", 1)[:, None] * ~np.isnan(outcomes)
            columns[2, :, -learned:] = np.nan_to_num(outcomes) * weights
            columns[3, :, -learned:] = events.column("views", 1)[:, None] * weights
            # A late event keeps its day, but fades nothing: it counts as happening now.
            clock = np.maximum.accumulate(np.append(self._now, times))
            columns[1], self._now = clock[1:, None], float(clock[-1])

        labels |= {"user": events.users, "item": events.items}
        rows, keys = self._find(labels, priors, events.features.event, learn, source)
        if names:
            keys["context"] = facets
            rows |= dict.fromkeys(self._terms.populations("context"), facets)
        keys["slot"] = slots[source]
        scores = self._run(rows, keys, columns.reshape(4, -1), times[source], facets, learn)
        by_step = scores[:2].reshape(2, count, len(steps)).transpose(2, 0, 1)
        return by_step[[max(predicted - 1, 0), *range(predicted - 1)]]

    def _run(
        self,
        rows: dict[LivePopulation, Ints],
        keys: dict[str, Ints],
        columns: Floats,
        times: Floats,
        facets: Ints,
        learn: bool,
    ) -> Floats:
        fitted, distances = self._fitted, None
        if (calendar := fitted.calendar) is not None:
            keys |= calendar.periods(times)
            users = np.where(np.isin(keys["user"], self._unknown_pasts), NOBODY, keys["user"])
            distances = calendar.distances(users, keys["day"])
        scores = self._terms.follow(rows, keys, distances, columns, self._now, learn)
        if not self.clicks:
            scores[:2] *= fitted.scales[facets]
            scores[0] += fitted.centres[facets]
        return scores

    def _read(
        self, features: Descriptions, count: int
    ) -> tuple[Floats, dict[str, IdColumn], Priors]:
        """All that can fail, before anything changes: offsets, contexts and described priors."""
        offsets, rest = np.full(count, self._plain_offset), self._situations.others(features.event)
        if rest.frame.width:
            offsets = event_offsets(self._fitted.offsets, rest, count)
        priors = {
            population: population.priors_from(table)
            for name, table in (("user", features.user), ("item", features.item))
            for population in self._terms.populations(name)
        }
        return offsets, self._situations.read(features.event, count), priors

    def _find(
        self, labels: dict[str, IdColumn], priors: Priors, table: Table, keep: bool, source: Ints
    ) -> tuple[dict[LivePopulation, Ints], dict[str, Ints]]:
        """Each population's rows and each column's values, for the events `source`."""
        rows, keys = {}, {}
        for name, ids in labels.items():
            index = self._indices[name]
            found = index.find(ids.names)
            is_new = bool((found == NOBODY).any())
            for population in self._terms.populations(name):
                if name == "context" and is_new and self._situations.parts:
                    # A new combination starts from the columns that it is made of.
                    firsts = self._situations.describe(table).take(ids.first_rows())
                    each = replace(ids, codes=np.arange(len(ids.names), dtype=np.int32))
                    own = ids.spread(population.rows(each, population.priors_from(firsts), keep))
                else:
                    own = population.rows(ids, priors.get(population), keep)
                rows[population] = own[source]
            keys[name] = ids.spread(index.add(ids.names) if keep and is_new else found)[source]
        return rows, keys

    def _facets_named(self, table: Table, count: int) -> Ints:
        if not self._situations.facets or (column := table.find("context")) is None:
            return np.zeros(count, np.int32)
        named = IdColumn.of(as_text(table, column))
        return np.maximum(named.spread(self._indices["context"].find(named.names)), 0)

    def _put(self, name: str, table: EntityTable) -> Ints:
        for population in self._terms.populations(name):
            population.put(table)
        return self._indices[name].add(table.ids.names)

    def _check_responses(self, events: Events) -> None:
        further = self._situations.facets[1:]
        for name in (each.removeprefix(FACET) for each in events.numbers if FACET in each):
            if further and name not in further:
                raise InputError(f"{name!r} is not a facet. The model has: {', '.join(further)}")
        if self.clicks:
            self._situations.require_clicks(events)
        elif len(events.responses) and "views" in events.numbers:
            raise InputError(f"{events.source.name} counts views, but this model is of ratings")
