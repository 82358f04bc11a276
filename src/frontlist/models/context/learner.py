"""Context models online: ids, features, facets and dates in, rows of blocks underneath."""

from dataclasses import replace

import numpy as np

from frontlist.data.entities import EntityTable
from frontlist.data.events import FACET, Events, FeatureTables
from frontlist.data.ids import NOBODY, IdColumn, Index
from frontlist.data.table import Table
from frontlist.errors import InputError
from frontlist.features.few_rows import Memo
from frontlist.models.base import Times
from frontlist.models.context.live import Interactions, LivePairs, LiveTerms
from frontlist.models.context.parameters import FittedContext
from frontlist.models.context.retrieval import approximate_utilities
from frontlist.models.entities import EntityState
from frontlist.models.latent.offsets import OffsetLearner
from frontlist.models.latent.population import LivePopulation
from frontlist.numerics.arrays import Floats, Ints
from frontlist.online.slots import slots_of

Priors = dict[LivePopulation, tuple[Floats, Floats] | None]


class ContextLearner(OffsetLearner):
    def __init__(self, fitted: FittedContext) -> None:
        super().__init__(fitted.vocabulary, fitted.family, fitted.offsets)
        self._fitted, self._situations = fitted, fitted.situations
        self.context_is_item, self.reads_time = fitted.context_is_item, fitted.calendar is not None
        self._entities = {
            name: EntityState(name, Index(values), [self], self._after_call)
            for name, values in fitted.names.items()
        }
        self._entities |= {"user": self.users, "item": self.items}
        self._terms = LiveTerms(fitted, self._entities)
        self._now, self._unknown_pasts = -np.inf, list[int]()
        self._visits, situations = Memo(), fitted.situations
        self._has_contexts_table = "context" in situations.roles and not (
            situations.parts or self.context_is_item
        )

    def start_rows(self, side: str, rows: Ints) -> None:
        for population in self._terms.populations(side):
            population.start(rows)

    def reset_rows(self, side: str, rows: Ints) -> None:
        if side == "user":
            self._unknown_pasts += rows[rows < len(self.vocabulary.users)].tolist()
        for key, _, state in self._terms.blocks:
            if side in key and isinstance(state, LivePopulation):
                state.reset(rows)
            elif side in key and isinstance(state, LivePairs):
                state.reset(key.index(side), rows)

    def put_items(self, table: EntityTable) -> Ints:
        rows = self._put("item", table)
        if self.context_is_item:
            self._put("context", table)
        return rows

    def put_users(self, table: EntityTable) -> None:
        self._put("user", table)

    def put_contexts(self, table: EntityTable) -> None:
        if self._has_contexts_table:
            self.check_contexts(table)
            self._put("context", table)

    def check_contexts(self, table: EntityTable) -> None:
        """Raise now if `put_contexts` would."""
        for population in self._terms.populations("context") if self._has_contexts_table else ():
            population.priors_from(table.features)

    def check(self, events: Events) -> None:
        self._check_outcomes(events)
        self._situation(events.features.event, len(events))
        self._priors(events.features)

    def _score(
        self, users: IdColumn, features: FeatureTables, starts: Ints, items: Ints, now: Times
    ) -> Floats:
        """With facets, a visit whose context names one is scored for that facet."""
        met, offsets = self._meet(now, users, features, starts, items)
        columns = np.zeros((4, len(met.items)))
        columns[0] = offsets[met.visits]
        return self._run(met, columns, False)

    def _approximate_utilities(
        self, user: IdColumn, features: FeatureTables, items: Ints
    ) -> Floats:
        met, offsets = self._meet(-np.inf, user, features, np.arange(2), items[:1])
        return approximate_utilities(self._terms, met, float(offsets[0]), items, self._now)

    def _process(self, events: Events, now: float, predict: bool, learn: bool) -> Floats:
        return self._process_facets(events, now, int(predict), learn)[0]

    def _predict(self, events: Events, online: bool) -> dict[str, Floats]:
        facets = self._situations.facets
        found = self._process_facets(events, -np.inf, len(facets) or 1, online)
        endings = ["", *(f"_{name}" for name in facets[1:])]
        return {
            name + ending: values
            for ending, moments in zip(endings, found, strict=True)
            for name, values in zip(("mean", "sd"), moments, strict=True)
        }

    def stages(self, users: IdColumn, items: Ints) -> Floats:
        raise InputError("the scores of a context or time model cannot be split into parts")

    def _process_facets(self, events: Events, now: float, predicted: int, learn: bool) -> Floats:
        """The means and sds of the first `predicted` facets, before any of the event is learned."""
        fitted, count, names = self._fitted, len(events), self._situations.facets
        if learn:
            self._check_outcomes(events)
        table, priors = events.features.event, self._priors(events.features)
        offsets, labels = self._situation(table, count)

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

        labels = labels | {"user": events.users, "item": events.items}
        rows: dict[LivePopulation, Ints] = {}
        keys = {"slot": slots[source]}
        for name, ids in labels.items():
            if names and name == "context":
                rows |= dict.fromkeys(self._terms.populations(name), facets)
                keys[name] = facets
                continue
            for each in self._terms.populations(name):
                rows[each] = self._rows(name, each, ids, priors.get(each), table, learn)[source]
            index = self._entities[name]
            keys[name] = ids.spread((index.add if learn else index.find)(ids.names))[source]
        distances, order = self._date(keys, times[source]), np.arange(len(source), dtype=np.int32)
        met = Interactions(
            keys, lambda _, population: rows[population], distances, order, keys["item"]
        )
        scores = self._run(met, columns.reshape(4, -1), learn)
        by_step = scores[:2].reshape(2, count, len(steps)).transpose(2, 0, 1)
        return by_step[[max(predicted - 1, 0), *range(predicted - 1)]]

    def _meet(
        self, now: Times, users: IdColumn, features: FeatureTables, starts: Ints, candidates: Ints
    ) -> tuple[Interactions, Floats]:
        """Each visit with its candidates, and the visits' offsets."""
        count, table = len(users.codes), features.event
        offsets, labels = self._situation(table, count)
        labels, items = labels | {"user": users}, candidates.astype(np.int32, copy=False)
        keys = {
            name: ids.spread(self._entities[name].find(ids.names)) for name, ids in labels.items()
        }

        def rows(name: str, population: LivePopulation) -> Ints:
            if name == "item":
                return items
            priors = population.priors_from(features.user) if name == "user" else None
            return self._rows(name, population, labels[name], priors, table, False)

        visits = np.arange(count, dtype=np.int32).repeat(starts[1:] - starts[:-1])
        distances = None
        if self.reads_time:  # No visit is earlier than the latest event learned.
            distances = self._date(keys, np.maximum(np.full(count, self._now), now))
        return Interactions(keys, rows, distances, visits, items), offsets

    def _run(self, met: Interactions, columns: Floats, learn: bool) -> Floats:
        scores = self._terms.process(met, columns, self._now, learn)
        if not self.clicks:
            facets = met.keys["context"][met.visits] if self._situations.facets else 0
            scores[:2] *= self._fitted.scales[facets]
            scores[0] += self._fitted.centres[facets]
        return scores

    def _date(self, keys: dict[str, Ints], times: Floats) -> Floats | None:
        """Add the times' periods to `keys`, and return each one's distance for its user."""
        if (calendar := self._fitted.calendar) is None:
            return None
        keys |= calendar.periods(times)
        users = keys["user"]
        if self._unknown_pasts:
            users = np.where(np.isin(users, self._unknown_pasts), NOBODY, users)
        return calendar.distances(users, keys["day"])

    def _situation(self, table: Table, count: int) -> tuple[Floats, dict[str, IdColumn]]:
        """Each row's offset and contexts. Visits share them, so they must not be changed."""

        def read() -> tuple[Floats, dict[str, IdColumn]]:
            situations = self._situations
            labels = situations.read(table, count)
            if situations.facets:
                labels["context"] = IdColumn(situations.facets, situations.asked_for(table, count))
            return self._offsets(situations.others(table), count), labels

        return self._visits.get(table, read) if table.frame.width else read()

    def _priors(self, features: FeatureTables) -> Priors:
        return {
            population: population.priors_from(table)
            for name, table in (("user", features.user), ("item", features.item))
            for population in self._terms.populations(name)
        }

    def _rows(
        self,
        name: str,
        population: LivePopulation,
        ids: IdColumn,
        priors: tuple[Floats, Floats] | None,
        table: Table,
        keep: bool,
    ) -> Ints:
        is_combined = name == "context" and self._situations.parts
        if is_combined and not self._are_described(population.entities, ids):
            # A new combination starts from the columns that it is made of.
            firsts = self._situations.describe(table).take(ids.first_rows())
            each = replace(ids, codes=np.arange(len(ids.names), dtype=np.int32))
            return ids.spread(population.rows(each, population.priors_from(firsts), keep))
        return population.rows(ids, priors, keep)

    def _are_described(self, entities: EntityState, ids: IdColumn) -> bool:
        rows = entities.find(ids.names)
        return NOBODY not in rows and bool(entities.described[rows].all())

    def _put(self, name: str, table: EntityTable) -> Ints:
        for population in self._terms.populations(name):
            population.put(table)
        return self._entities[name].add(table.ids.names)

    def _check_outcomes(self, events: Events) -> None:
        further = self._situations.facets[1:]
        for name in (each.removeprefix(FACET) for each in events.numbers if FACET in each):
            if further and name not in further:
                raise InputError(f"{name!r} is not a facet. The model has: {', '.join(further)}")
        self._check_responses(events)
        if self.clicks:
            self._situations.require_facet_clicks(events)
