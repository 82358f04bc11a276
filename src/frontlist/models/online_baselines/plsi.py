"""Online PLSI (Das et al. 2007): users are clustered offline, and clusters count items online."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from frontlist.data.dataset import Dataset
from frontlist.data.ids import NOBODY
from frontlist.models.base import Learner, Model, Progress, weighted_counts
from frontlist.models.online_baselines.tally import (
    FittedTally,
    Scale,
    TallyLearner,
    deviation,
    report,
    tally,
)
from frontlist.models.settings import require_whole
from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import kernel

PAIRS_AT_ONCE = 100_000


class ClusterLearner(TallyLearner):
    def _run(self, users: Ints, items: Ints, counts: Floats, predict: bool) -> Floats:
        of_users, of_items = self.of_users, self.of_items
        state = (
            of_users["totals"],
            of_users["memberships"],
            of_items["totals"],
            of_items["clusters"],
        )
        return _follow(*state, self.scale, users, items, counts)


@dataclass
class OnlinePLSI(Model[FittedTally]):
    """Averages what a user's clusters have made of an item so far.

    `P(item | user) = Σ_z P(z | user)·P(item | z)` is fitted by EM to clicks, or to ratings above
    the mean. A user who had none joins no cluster until the next fit.

    Args:
        rank: The number of clusters.
        iterations: Of EM.
        seed: Of EM's start.
    """

    name = "online-plsi"
    fitted_type = FittedTally

    rank: int = 20
    iterations: int = 40
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole(self, rank=(1, 256), iterations=(1, 10**4), seed=(0, 2**63 - 1))

    def learner(self) -> Learner:
        return ClusterLearner(self.fitted)

    def _fit(self, data: Dataset, progress: Progress) -> FittedTally:
        fitted, events = FittedTally.empty(data), data.events
        responses, views = weighted_counts(events)
        liking = (
            responses if fitted.scale.clicks else views * (events.responses > fitted.scale.mean)
        )
        liked = (liking > 0) & (events.users.codes != NOBODY)
        shape = len(fitted.vocabulary.users), len(fitted.vocabulary.items)
        pairs = events.users.codes[liked], events.items.codes[liked]
        counts = sparse.csr_array((liking[liked], pairs), shape)
        fitted.users["memberships"] = self._cluster(counts, progress)
        fitted.items["clusters"] = np.zeros((shape[1], self.rank, 2))
        return ClusterLearner(fitted).after(events)

    def _cluster(self, counts: sparse.csr_array, progress: Progress) -> Floats:
        """`P(z | user)`."""
        rng, ratios = np.random.default_rng(self.seed), counts.copy()
        users, items = (rng.uniform(0.5, 1, (size, self.rank)) for size in counts.shape)
        rows = np.arange(counts.shape[0]).repeat(np.diff(counts.indptr))
        for done in range(self.iterations):
            for first in range(0, counts.nnz, PAIRS_AT_ONCE):
                part = slice(first, first + PAIRS_AT_ONCE)
                chances = np.einsum("nz,nz->n", users[rows[part]], items[counts.indices[part]])
                ratios.data[part] = counts.data[part] / np.maximum(chances, 1e-100)
            users, items = users * (ratios @ items), items * (ratios.T @ users)
            users /= np.maximum(users.sum(axis=1, keepdims=True), 1e-100)
            items /= np.maximum(items.sum(axis=0), 1e-100)
            progress(done + 1, self.iterations)
        return users


@kernel
def _follow(
    user_totals: Floats,
    memberships: Floats,
    item_totals: Floats,
    clusters: Floats,
    scale: Scale,
    users: Ints,
    items: Ints,
    counts: Floats,
) -> Floats:
    """`clusters[item, z]` sums the item's residuals in cluster `z`, and its views."""
    predictions = np.empty((2, len(items)))
    for n, item in enumerate(items):
        user, views = users[n], counts[1, n]
        joined = memberships.shape[1] if user != NOBODY else 0
        mean = (
            scale.mean + deviation(user_totals, user, scale) + deviation(item_totals, item, scale)
        )
        for z in range(joined):
            mean += memberships[user, z] * deviation(clusters[item], z, scale)
        report(mean, item_totals[item, 1], scale, predictions, n)
        if views > 0:
            rest = tally(user_totals, user, item_totals, item, counts[0, n], views, scale)
            for z in range(joined):
                clusters[item, z, 0] += memberships[user, z] * views * rest
                clusters[item, z, 1] += memberships[user, z] * views
    return predictions
