"""Testing as a site runs: make a list for a reader, see what they read, and then learn it."""

from typing import Any

import numpy as np
import polars as pl

from frontlist.data.dataset import Dataset
from frontlist.data.events import Events
from frontlist.data.ids import NOBODY, IdColumn, Index
from frontlist.evaluation.lists import all_items, lifetimes
from frontlist.evaluation.offline.simple_lists import Reads, SimpleLists
from frontlist.explore.policies import Greedy
from frontlist.metrics.estimate import Estimate, Units
from frontlist.models.base import Model
from frontlist.models.views.learner import Visitors
from frontlist.numerics.arrays import Bools, Floats, Ints
from frontlist.recommender.age import without_age
from frontlist.recommender.recommender import Recommender

USUAL_LISTS = 5000


class StreamTest:
    """`test` is in time order. Lists are made before a random sample of its positives, the `asked`
    rows, and every row is learned. A repeat of a reader and an item is never asked.
    """

    def __init__(
        self,
        train: Dataset,
        test: Events,
        liked: tuple[Bools, Bools],
        k: int,
        lists: int | None,
        seed: int,
    ) -> None:
        """`liked` says which rows of `train` and of `test` are positives."""
        self._train, self._test, self._k = train, test, k
        past = train.events.in_time_order()
        past, later = past[liked[0][past]], np.flatnonzero(liked[1])
        index = Index(all_items(train, test.items.names))
        parts = (train.events, past), (test, later)
        readers = IdColumn.of(
            pl.concat([_readers(events).gather(rows) for events, rows in parts])
        ).codes
        items = np.concatenate(
            [e.items.spread(index.find(e.items.names))[rows] for e, rows in parts]
        )
        times = np.concatenate([events.column("time", 0)[rows] for events, rows in parts])
        starts, ends = lifetimes(index, train.items)
        if train.items is not None:
            is_listed = np.isin(np.arange(len(index)), index.find(train.items.ids.names))
            ends = np.where(is_listed | ("response" in test.numbers), ends, -np.inf)
        is_new = pl.Series(readers.astype(np.int64) << 32 | items).is_first_distinct().to_numpy()
        askable = (is_new | (readers == NOBODY)) & (times < ends[items])
        rng, places = np.random.default_rng(seed), np.flatnonzero(askable[len(past) :])
        places = np.sort(rng.permutation(places)[: lists or USUAL_LISTS])
        self.asked, self.askable = later[places], int(askable[len(past) :].sum())
        reads = Reads(readers, items, times, starts, ends, rng.random(len(index)))
        self.simple = SimpleLists(
            reads, np.flatnonzero(askable[: len(past)]), len(past) + places, k, rng
        )

    def ranks_under(self, model: Model[Any], recommender: Recommender | None = None) -> Ints:
        """Where each asked row's item stood on its reader's list, from 0, or `k` if not on it."""
        test, times = self._test, self._test.column("time", 0)
        now, learned, ranks = float(times[0]), 0, np.full(len(self.asked), self._k)
        recommender = recommender or Recommender(model, Greedy(), seed=0, clock=lambda: now)
        recommender.clock = lambda: now
        recommender.learner.in_bulk = True
        for number, row in enumerate(self.asked.tolist()):
            now = float(times[row])
            if row > learned:
                recommender.learn(test.take(np.arange(learned, row)))
            learned, visit = row, test.take(np.array([row]))
            query = recommender.queries(visit.users, without_age(visit.features), self._k)
            shown = recommender.rank(
                query._replace(visitors=Visitors(visit.sessions))
            ).slates.items[0]
            if len(
                found := np.flatnonzero(
                    shown == recommender.learner.items.row(visit.items.names[0])
                )
            ):
                ranks[number] = found[0]
        return ranks

    def measure(self, ranks: Ints, units: Units) -> tuple[dict[str, Estimate], Floats]:
        """The metrics; and for each test row, whether it made the list, or NaN if not asked."""
        hits, own, k = np.full(len(self._test), np.nan), units.take(self.asked), self._k
        hits[self.asked] = is_hit = 1.0 * (ranks < k)
        metrics = {f"next_ndcg@{k}": is_hit / np.log2(ranks + 2), f"next_hit_rate@{k}": is_hit}
        return {name: own.mean(values) for name, values in metrics.items() if len(ranks)}, hits


def _readers(events: Events) -> pl.Series:
    users = "u" + events.users.texts()
    return users if events.sessions is None else users.fill_null("s" + events.sessions.texts())
