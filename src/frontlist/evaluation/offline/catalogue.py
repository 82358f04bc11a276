"""Ranking the whole catalogue for each test user, as a recommender would."""

import numpy as np
from scipy import sparse

from frontlist.data.dataset import Dataset
from frontlist.data.events import Events
from frontlist.data.ids import NOBODY, Index
from frontlist.evaluation.lists import all_items, lifetimes
from frontlist.evaluation.offline.predictors import Predictor
from frontlist.evaluation.offline.task import CLICKS, Task
from frontlist.metrics.estimate import Estimate, Units
from frontlist.metrics.ranking import coverage, rank_lists
from frontlist.numerics.arrays import Floats, Ints

PAIRS_AT_ONCE = 500_000
USUAL_PAIRS, FEWEST_USERS = 20_000_000, 1000


class CatalogueTest:
    """A list holds every item that was live and that the user had not rated or clicked."""

    def __init__(
        self, train: Dataset, test: Events, units: Units, task: Task, users: int | None, seed: int
    ) -> None:
        """`users` caps how many are ranked for. The default keeps a large test to seconds."""
        rng, past, self._test, self._k = np.random.default_rng(seed), train.events, test, task.k
        names = all_items(train, test.items.names)
        # Shuffled, so that ties for the last place shown favour no kind of item.
        self.index = index = Index(names[place] for place in rng.permutation(len(names)).tolist())
        self._starts, self._ends = lifetimes(index, train.items if "time" in test.numbers else None)

        # Users are numbered as in the test set. The last row, for the anonymous, stays empty.
        seen_by = past.users.spread(Index(test.users.names).find(past.users.names))
        is_seen = (seen_by != NOBODY) & (task.positive(past) | (task.kind != CLICKS))
        pairs = seen_by[is_seen], past.items.spread(index.find(past.items.names))[is_seen]
        shape = len(test.users.names) + 1, len(index)
        seen = sparse.csr_array((np.ones(len(pairs[0]), bool), pairs), shape=shape)

        items = test.items.spread(index.find(test.items.names))
        rows = np.flatnonzero(task.positive(test))
        rows = rows[~seen[test.users.codes[rows], items[rows]]]
        everyone = np.unique(units.codes[rows])
        most = users or max(USUAL_PAIRS // len(index), FEWEST_USERS)
        chosen = np.sort(rng.permutation(everyone)[:most])
        self.rankable, self.ranked = len(everyone), len(chosen)
        self._rows = rows = rows[np.isin(units.codes[rows], chosen)]
        self._pairs = lists, _ = chosen.searchsorted(units.codes[rows]), items[rows]
        self._visits = rows[np.unique(lists, return_index=True)[1]]
        self._units, self._seen = Units(chosen, units.count), seen[test.users.codes[self._visits]]
        shape = len(chosen), len(index)
        self._liked = sparse.csr_array((np.ones(len(rows), bool), self._pairs), shape=shape)
        times = test.column("time", 0)[rows]
        self._from, self._until = np.full(len(chosen), np.inf), np.full(len(chosen), -np.inf)
        np.minimum.at(self._from, lists, times)
        np.maximum.at(self._until, lists, times)

    def measure(self, predictor: Predictor) -> tuple[dict[str, Estimate], Floats]:
        """The metrics; and each test row's chance of making the list, or NaN if it has none."""
        hits = np.full(len(self._test), np.nan)
        if not self.ranked:
            return {}, hits
        score, width = predictor.scorer(self._test, self.index.names), len(self.index)
        step, k = max(PAIRS_AT_ONCE // width, 1), min(self._k, width)
        parts, shown, viewers, ever_offered = [], [], [], np.zeros(width, bool)
        for first in range(0, self.ranked, step):
            some = slice(first, first + step)
            scores, liked = score(self._visits[some]), self._liked[some].toarray()
            offered = (self._starts <= self._until[some, None]) & (
                self._from[some, None] < self._ends
            )
            offered = offered & ~self._seen[some].toarray() | liked
            scores[~offered] = -np.inf
            starts = np.arange(len(scores) + 1) * width
            parts.append(rank_lists(scores.ravel(), liked.ravel(), starts, self._k))
            visit, item = _leaders(scores, k)
            shown.append(item)
            viewers.append(first + visit)
            ever_offered |= offered.any(axis=0)
        metrics = {
            f"catalogue_{name}": self._units.mean(np.concatenate([p.measures[name] for p in parts]))
            for name in parts[0].measures
        }
        seen_by = self._units.take(np.concatenate(viewers))
        metrics[f"coverage@{self._k}"] = coverage(
            np.concatenate(shown), seen_by, int(ever_offered.sum())
        )
        places = np.unique(self._pairs[0] * width + self._pairs[1], return_inverse=True)[1]
        hits[self._rows] = np.concatenate([part.hits for part in parts])[places]
        return metrics, hits


def _leaders(scores: Floats, k: int) -> tuple[Ints, Ints]:
    """The places of each row's `k` highest finite scores. Ties go to the earlier column."""
    last = np.partition(scores, -k, axis=1)[:, -k, None]
    above, level = scores > last, (scores == last) & (last > -np.inf)
    room = k - above.sum(axis=1, keepdims=True)
    rows, columns = np.nonzero(above | level & (level.cumsum(axis=1, dtype=np.int32) <= room))
    return rows, columns
