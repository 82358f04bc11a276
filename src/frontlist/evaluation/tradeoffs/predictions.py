"""Scores from models and a log: fit what is not fitted yet, then predict for the log's users."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from frontlist.data.cells import as_text
from frontlist.data.dataset import Dataset
from frontlist.data.files import Source, load_table
from frontlist.data.ids import NOBODY, IdColumn, Index
from frontlist.data.table import Table
from frontlist.errors import InputError
from frontlist.evaluation.columns import outcomes
from frontlist.evaluation.replaying.log import Pools
from frontlist.evaluation.tradeoffs.curve import Audience
from frontlist.models.base import Model, weighted_counts
from frontlist.models.registry import MODELS, create, load
from frontlist.numerics.arrays import Bools, Ints
from frontlist.objectives.forecast import AfterClick, Forecast, Objective, PerView, Visits
from frontlist.objectives.goal import VIEWS, Goal
from frontlist.objectives.reading import labels_for
from frontlist.objectives.scores import Labels, Scores, groups_of
from frontlist.objectives.values import GammaValues
from frontlist.recommender.age import without_age
from frontlist.recommender.query import Candidates
from frontlist.recommender.recommender import Recommender

ModelSource = Model[Any] | str | os.PathLike[str]
"""A fitted model or its file, or the name of one to fit on the log."""

MOST_PAIRS, PAIRS_AT_ONCE = 50_000_000, 1_000_000


def segments_of(table: Table, data: Dataset, column: str | None) -> IdColumn | None:
    """Each row's segment, from the log or else from the users table."""
    if column is None:
        return None
    if found := table.find(column):
        return IdColumn.of(as_text(table, found))
    if (labels := labels_for(data.events.users, data.users, column)) is None:
        raise InputError(f"neither {table.name} nor a users table has a column {column!r}")
    return labels


class Predictions:
    """The click model, and a predictor for each other objective."""

    def __init__(
        self,
        table: Table,
        data: Dataset,
        goal: Goal,
        model: ModelSource,
        after_click: Mapping[str, ModelSource],
        per_view: Mapping[str, ModelSource],
        segment: str | None,
        missing: float | None,
        seed: int,
    ) -> None:
        self._table, self._data, self._segment = table, data, segment
        self._missing, self._seed = missing, seed
        self._recommenders: list[Recommender] = []
        if unused := {*after_click, *per_view} - set(goal.objectives[1:]):
            raise InputError(f"{min(unused)!r} has a model, but is not maximised or kept")
        objectives: dict[str, Objective] = {}
        for name in goal.objectives[1:]:
            if name in per_view:
                objectives[name] = PerView(self._served(per_view[name], name).learner)
            elif name in after_click:
                objectives[name] = AfterClick(self._served(after_click[name], name, True).learner)
            elif name != VIEWS:
                objectives[name] = AfterClick(self._gamma_values(name))
        self._clicks, self._forecast = self._served(model), Forecast(goal, objectives)
        self.describe(data)

    def describe(self, data: Dataset) -> None:
        """Give every model the features in a log's tables."""
        for recommender in self._recommenders:
            recommender.add_tables(data)

    def audience(
        self,
        table: Table,
        data: Dataset,
        pool: list[str],
        groups: Labels,
        by_user: bool,
        pools: Pools | None = None,
    ) -> tuple[Audience, Ints]:
        """A log's visitors, and each row's. They are offered `pool`, or their part in `pools`.

        Rows are one visitor if they have the same pool, user and features, or with `by_user`,
        whatever their features, of which the latest then count.
        """
        events, segments = data.events, segments_of(table, data, self._segment)
        if pools is None:
            whole = np.array([0, len(pool)]), np.arange(len(pool), dtype=np.int32)
            pools = Pools(np.zeros(len(events), np.int32), *whole)
        visitors, rows = _visitors(data, segments, pools.chosen, by_user)
        check_pairs(pools.sizes[rows], table)
        users, segments = events.users.take(rows), segments and segments.take(rows)
        labels = segments.texts().fill_null("").to_list() if segments else [""] * len(rows)
        described = self._clicks.learner.vocabulary.layout.descriptions(
            table, events.columns.get("context")
        )
        described = events.features if any(t.frame.width for t in events.features) else described
        described, times = without_age(described), events.column("time", 0)
        (starts, items), own = pools.offered(rows), self._clicks.register(pool)
        values = np.empty((len(self._forecast.names), len(items)))
        for first in range(0, len(rows), step := max(PAIRS_AT_ONCE // int(pools.sizes.max()), 1)):
            some = np.arange(first, min(first + step, len(rows)))
            who = users.take(some), described.take(rows[some])
            pairs = slice(starts[first], starts[first + len(some)])
            bounds = starts[first : first + len(some) + 1] - starts[first]
            block, offered = values[:, pairs], items[pairs]
            candidates = Candidates(bounds, own[offered])
            block[0] = self._clicks.pipeline.score(*who, candidates, times[rows[some]]).mean
            self._forecast.fill(block, Visits(*who, labels[first:][:step], bounds, offered, pool))
        names = [
            name or (f"(row {row + 1})" if len(rows) > 1 else None)
            for name, row in zip(users.texts().to_list(), rows.tolist(), strict=True)
        ]
        traffic = np.bincount(visitors, weighted_counts(events)[1]).astype(float)
        scores = Scores(
            self._forecast.names,
            values,
            items,
            starts,
            traffic,
            pool,
            names,
            groups_of(groups, pool),
        )
        return Audience(scores, segments), visitors

    def _gamma_values(self, name: str) -> GammaValues | dict[str, float]:
        """A column of the log is learned from. One of the items table is taken as it is."""
        table, events, items = self._table, self._data.events, self._data.items
        if not table.find(name) and items is not None and items.features.find(name):
            amounts = outcomes((items := items.latest()).features, name, self._missing)
            return dict(zip(items.ids.names, amounts.tolist(), strict=True))
        events.require_clicks()
        amounts = outcomes(table, name, self._missing, events.responses == 0)
        if not (amounts.any() and events.responses.any()):
            return {}
        segments = segments_of(table, self._data, self._segment) or IdColumn.anonymous(len(table))
        values, weights = GammaValues(), events.column("weight", 1)
        counts = events.responses * weights, amounts * weights
        values.learn_many(events.items, *counts, segments, events.column("time", 0))
        return values

    def _served(self, source: ModelSource, name: str = "", clicked: bool = False) -> Recommender:
        data = self._data
        if isinstance(source, str) and source in MODELS:
            rows = self._with_response(name, clicked) if name else data
            source = create(source, {}, seed=self._seed).fit(rows)
        elif not isinstance(source, Model):
            if not Path(source).exists():
                raise InputError(
                    f"{os.fspath(source)!r} is neither a model file nor one of {', '.join(MODELS)}"
                )
            source = load(source)
        start = float(data.events.column("time", 0).min())
        self._recommenders.append(recommender := Recommender(source, clock=lambda: start))
        return recommender

    def _with_response(self, name: str, clicked: bool) -> Dataset:
        """The log with an outcome as its response, for each view or else for each click."""
        events = self._data.events
        counts = events.responses if clicked else events.column("views", 1)
        amounts = outcomes(self._table, name, self._missing, events.responses == 0)
        numbers = {role: each for role, each in events.numbers.items() if role != "views"}
        numbers["response"] = amounts / np.where(counts, counts, 1)
        if "views" in events.numbers:
            numbers["weight"] = counts * events.column("weight", 1)
        data = replace(self._data, events=replace(events, numbers=numbers))
        return data.take(np.flatnonzero(counts))


def check_pairs(sizes: Ints, log: Table) -> None:
    if (pairs := int(sizes.sum())) > MOST_PAIRS:
        raise InputError(
            f"{len(sizes):,} visitors and their items make {pairs:,} pairs, and the limit is "
            f"{MOST_PAIRS:,}. Give fewer candidates, or a part of {log.name}"
        )


class Offer(NamedTuple):
    items: list[str]
    passed_over: set[str] | None
    """The items that there was no room for. With `None`, all others are ruled out."""

    def admits(self, names: Sequence[str]) -> Bools:
        """Which items may be offered at another time, when there can be new ones."""
        if self.passed_over is None:
            return Index(self.items).find(names) != NOBODY
        return np.array([name not in self.passed_over for name in names], bool)


def offer_of(data: Dataset, candidates: Source, size: int) -> Offer:
    """The items of a table of candidates, or else the log's most shown that have not ended."""
    if candidates is not None:
        table = load_table(candidates, "the candidates", role="item")
        if names := data.layout.events(table, ["item"]).items.names:
            return Offer(names, None)
        raise InputError(f"{table.name} has no rows")
    events, ended = data.events, set()
    if data.items is not None and "time" in events.numbers:
        items = data.items.latest()
        ended = {
            items.ids.names[n] for n in np.flatnonzero(items.ends <= events.numbers["time"].max())
        }
    order = np.argsort(-np.bincount(events.items.codes, events.column("views", 1)), kind="stable")
    names = [events.items.names[n] for n in order.tolist()]
    live = [name for name in names if name not in ended]
    return Offer((live or names)[:size], set(live[size:]))


def _visitors(
    data: Dataset, segments: IdColumn | None, pools: Ints, by_user: bool
) -> tuple[Ints, Ints]:
    """Each row's visitor, and each visitor's latest row."""
    events, order = data.events, data.events.in_time_order()
    traits = [*events.features.event.frame, *events.features.user.frame]
    traits += [pl.Series(segments.codes)] if segments else []
    if by_user:
        is_anonymous = pl.Series(events.users.codes == NOBODY)
        traits = [each.zip_with(is_anonymous, each.clear(len(each))) for each in traits]
    traits += [pl.Series(events.users.codes), pl.Series(pools)]
    columns = {str(n): each for n, each in enumerate(traits)}
    frame = pl.DataFrame(columns).with_row_index("row")[order]
    latest = np.empty(len(order), np.int64)
    latest[order] = frame.select(pl.col("row").last().over(list(columns))).to_series().to_numpy()
    rows, visitors = np.unique(latest, return_inverse=True)
    return visitors, rows
