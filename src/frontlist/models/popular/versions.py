"""The prior means of a story's versions, and each one's chance of being the best."""

from collections.abc import Mapping

import numpy as np

from frontlist.data.ids import Index
from frontlist.data.stories import Stories
from frontlist.data.table import Table
from frontlist.numerics.arrays import Floats, Ints, grown
from frontlist.online import gamma

DRAWS = 10_000


class VersionLifts:
    """A story's level comes from the prior across stories, and its versions' order from that
    within.
    """

    def __init__(
        self, items: Index, labels: Mapping[int, str], logs: Floats | None, rates: gamma.Rates
    ) -> None:
        self._items, self.stories = items, Stories(items, labels)
        if logs is None:
            logs = np.log(rates.items[:, gamma.LIFT, None]) * [1, 0]
        self.logs = logs.copy()
        """For each item, the log of its lift if it stood alone, and its contrast."""

    def note(self, rows: Ints, lifts: Floats, contrasts: Floats) -> None:
        self.logs = grown(self.logs, len(self._items))
        self.logs[rows, 0], self.logs[rows, 1] = np.log(lifts), contrasts

    def put(self, rates: gamma.Rates, rows: Ints, features: Table) -> gamma.Rates:
        return self._relifted(rates, self.stories.put(rows, features))

    def drop(self, rates: gamma.Rates, rows: Ints) -> gamma.Rates:
        return self._relifted(rates, self.stories.drop(rows))

    def _relifted(self, rates: gamma.Rates, stories: list[list[int]]) -> gamma.Rates:
        for versions in stories:
            alone, contrasts = self.logs[versions].T
            rates.items[versions, gamma.LIFT] = np.exp((alone - contrasts).mean() + contrasts)
        return rates._replace(to_next=self.stories.to_next)


def draw_rates(rates: gamma.Rates, versions: Ints, rng: np.random.Generator) -> Floats:
    """Joint posterior draws for the versions of one story, a row for each draw."""
    (level, level_shape, own_shape), (clicks, views, means) = gamma.story_state(rates, versions)
    levels = rng.gamma(level_shape, level / level_shape, (DRAWS, 1)) + 1e-12
    return rng.gamma(own_shape + clicks, 1 / (own_shape / (levels * means) + views))
