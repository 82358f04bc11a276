"""Lists for many users at once, from tables."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from scipy import sparse

from frontlist.data.events import Descriptions
from frontlist.data.files import Source, load_table
from frontlist.data.ids import NOBODY, IdColumn, Index
from frontlist.errors import InputError
from frontlist.explore.policies import Greedy
from frontlist.models.ranking import best_items
from frontlist.numerics.arrays import Ints, group_by
from frontlist.recommender.loop import Recommender
from frontlist.recommender.rules import NO_RULES
from frontlist.sampler.workers import start_workers

USERS_AT_ONCE, SLOTS_AT_ONCE = 16_384, 2_000_000


def top_lists(
    recommender: Recommender,
    users: Sequence[str] | None,
    k: int,
    candidates: Source = None,
    include_seen: bool = False,
    threads: int | None = None,
    visit: Mapping[str, str] | None = None,
    related_to: str | None = None,
) -> pl.DataFrame:
    """`user`, `item`, `position` and `score`, for `users` or else for everyone.

    A `candidates` table with a `user` column gives each user a list, and says who everyone is.
    `visit` has the context, or other columns of the log. The user `""` is an anonymous visitor.
    """
    learner, offered, bounds = recommender.learner, None, None
    if candidates is not None:
        table = load_table(candidates, "the candidates", role="item")
        pairs = learner.roster.layout.events(table, ["user", "item"])
        offered = recommender.register(pairs.items.names)
        if pairs.users.names:
            table.refuse(pairs.users.codes == NOBODY, pairs.columns["user"], "is not an id")
            order, starts = group_by(pairs.users.codes, len(pairs.users.names))
            offered, bounds = offered[pairs.items.codes[order]], np.c_[starts[:-1], starts[1:]]
            if users is None:
                users = pairs.users.names
            else:  # The last row is for those who have no candidates.
                bounds = np.vstack([bounds, [0, 0]])[Index(pairs.users.names).find(users)]
    users = learner.users.names if users is None else users
    if not users:
        raise InputError("the model knows no users. Name one with --user, or add --users")
    ids = IdColumn.of(pl.Series(users, dtype=pl.String).replace("", None))
    is_plain = recommender.policy == Greedy() and recommender.rules == NO_RULES
    if is_plain and bounds is None and not (visit or related_to):
        quick = _by_products(recommender, ids, k, offered, include_seen, threads)
        if quick is not None:
            return quick
    described = Descriptions()
    if visit:
        layout, row = learner.roster.layout, load_table([visit], "the visit")
        described = layout.descriptions(row, layout.roles(row, ["context"]).get("context"))
        described = described.take(np.zeros(len(users), np.int64))
    shown = recommender.lists_for(ids, described, k, offered, bounds, [], include_seen, related_to)
    return shown.select("user", "item", "position", "score")


def explain(recommender: Recommender, lists: pl.DataFrame) -> pl.DataFrame:
    """`lists`, with three more columns that add up to `score`.

    `features` is what the user's and the item's features add to the score of a pair about which
    nothing is known. `history` is what the user's own responses add. `popularity` is the rest.
    A model with topics also names those behind each score.
    """
    users, items, learner = (
        IdColumn.of(lists["user"]),
        IdColumn.of(lists["item"]),
        recommender.learner,
    )
    with recommender.held():
        rows = items.spread(recommender.register(items.names))
        nothing, described, impersonal, whole = learner.stages(users, rows)
        reasons = recommender.model.reasons(learner, users, rows)
    features = described - nothing
    parts = {
        "popularity": impersonal - features,
        "features": features,
        "history": whole - impersonal,
    }
    named = [pl.Series(name, texts, pl.String) for name, texts in reasons.items()]
    return lists.with_columns(*(pl.Series(*each) for each in parts.items()), *named)


def _by_products(
    recommender: Recommender,
    users: IdColumn,
    k: int,
    offered: Ints | None,
    include_seen: bool,
    threads: int | None,
) -> pl.DataFrame | None:
    """Find the best items by matrix products and score only those, if the learner can."""
    learner, frames = recommender.learner, []
    with recommender.held() as catalogue, start_workers(threads) as workers:
        now = recommender.clock()
        pool = catalogue.pool(now) if offered is None else catalogue.live(offered, now)
        if not isinstance(k, int) or k < 1 or not len(pool):
            return None
        k = min(k, len(pool))
        step = max(min(USERS_AT_ONCE, SLOTS_AT_ONCE // k), 1)
        for first in range(0, len(users.codes), step):
            ids = users.take(np.arange(first, min(first + step, len(users.codes))))
            if (scores := learner.separable(ids, pool)) is None:
                return None
            barred = sparse.csr_array((len(ids.codes), len(pool)))
            if offered is None and not include_seen:
                barred = catalogue.seen(ids.spread(learner.users.find(ids.names)))[:, pool]
            best = best_items(scores, barred, k, workers)
            visit, slot = np.nonzero(found := best != NOBODY)
            items, starts = pool[best[found]], np.append(0, found.sum(axis=1).cumsum())
            # The products are single precision, so the scores themselves settle near ties.
            table = np.full(best.shape, -np.inf)
            table[found] = means = learner.score(ids, Descriptions(), starts, items)[0]
            order = (np.argsort(-table, axis=1, kind="stable") + starts[:-1, None])[found]
            columns = {
                "user": ids.texts().gather(visit),
                "item": IdColumn(learner.items.names, items[order]).texts(),
            }
            frames.append(pl.DataFrame(columns | {"position": slot + 1, "score": means[order]}))
    return pl.concat(frames)
