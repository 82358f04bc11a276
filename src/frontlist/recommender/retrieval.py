"""Quick ways to narrow a large pool. Whatever they keep is then scored exactly."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from frontlist.data.ids import NOBODY
from frontlist.explore.policies import Policy
from frontlist.models.base import Learner
from frontlist.models.ranking import best_items
from frontlist.numerics.arrays import Floats, Ints
from frontlist.recommender.age import age_classes, effects_of_age, reads_age
from frontlist.recommender.catalogue import Catalogue
from frontlist.recommender.query import Candidates, Queries
from frontlist.sampler.workers import start_workers

OPTIMISM = 1.25  # in sds, as in the default policy
FIRST_PASS = 3  # times the shortlist, kept by approximate mean and again by upper bound
SPARE = 2  # The products are single precision, so exact scores settle near ties for the last slot.
FEWEST_VISITS, MOST_VISITS, MOST_SLOTS = 4, 16_384, 2_000_000


def products_apply(learner: Learner, queries: Queries, policy: Policy) -> bool:
    """Whether one matrix product can find every visit's best items."""
    return (
        queries.visits >= FEWEST_VISITS
        and queries.k > 0
        and policy.is_greedy
        and queries.bounds is None
        and queries.times is None
        and not reads_age(learner)
        and not any(table.frame.width for table in queries.features)
        and len(learner.items) > 0
        and learner.separable(queries.users.take(np.arange(1)), np.zeros(1, np.int32)) is not None
    )


def visits_at_once(k: int) -> int:
    return max(min(MOST_VISITS, MOST_SLOTS // k), 1)


def by_products(learner: Learner, catalogue: Catalogue, queries: Queries, pool: Ints) -> Candidates:
    """Each visit's best few eligible items, in the order of the pool."""
    users, excluded = queries.users, learner.items.find(queries.exclude)
    everyone, bounds = np.full(1, NOBODY, np.int32), np.array([[0, len(pool)]])
    pool = catalogue.eligible(everyone, bounds, pool, excluded, queries.now)[1]
    if not len(pool) or (scores := learner.separable(users, pool)) is None:
        return Candidates(np.arange(queries.visits + 1) * len(pool), np.tile(pool, queries.visits))
    barred = sparse.csr_array((queries.visits, len(pool)))
    if queries.hides_seen:
        barred = catalogue.seen(users.spread(learner.users.find(users.names)))[:, pool]
    with start_workers(queries.threads) as workers:
        best = np.sort(best_items(scores, barred, min(queries.k + SPARE, len(pool)), workers))
    found = best != NOBODY
    return Candidates(np.append(0, found.sum(axis=1).cumsum()), pool[best[found]])


def first_pass(
    learner: Learner,
    catalogue: Catalogue,
    query: Queries,
    items: Ints,
    size: int,
    shifts: Callable[[Ints], Floats],
) -> Ints:
    """Those of `items` that are worth an exact score, for a shortlist of `size`.

    `shifts` gives what is added to the model's utilities.
    """
    if len(items) <= 4 * FIRST_PASS * size:
        return items
    utilities, sds = learner.approximate_utilities(query.users, query.features, items)
    if reads_age(learner):
        effects = effects_of_age(learner, query.users, query.features, int(items[0]))
        utilities += effects[age_classes(query.now - catalogue.births[items])]
    return items[leaders(utilities + shifts(items), sds, FIRST_PASS * size, FIRST_PASS * size)]


def leaders(utilities: Floats, sds: Floats, by_mean: int, by_bound: int) -> Ints:
    """The places of the highest utilities and of the highest upper bounds, in their given order."""
    pairs = (
        (utilities, min(by_mean, len(sds))),
        (utilities + OPTIMISM * sds, min(by_bound, len(sds))),
    )
    return np.union1d(*(values.argpartition(-most)[-most:] for values, most in pairs))
