"""Lists for many users at once, from tables."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from scipy import sparse

from frontlist.data.cells import id_texts
from frontlist.data.events import Descriptions
from frontlist.data.files import Source, load_table
from frontlist.data.ids import NOBODY, IdColumn
from frontlist.errors import InputError
from frontlist.explore.policies import Greedy
from frontlist.models.ranking import best_items
from frontlist.recommender.loop import Recommender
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
    learner, shared, lists = recommender.learner, None, None
    if candidates is not None:
        table = load_table(candidates, "the candidates")
        offered = learner.roster.layout.events(table, ["user", "item"])
        if offered.users.names:
            pairs = pl.DataFrame({"user": offered.users.texts(), "item": offered.items.texts()})
            by_user = dict(pairs.group_by("user").agg("item").iter_rows())
            users = offered.users.names if users is None else users
            lists = [by_user.get(user, []) for user in users]
        else:
            shared = offered.items.names
    users = learner.users.names if users is None else users
    if not users:
        raise InputError("the model knows no users. Name one with --user, or add --users")
    if candidates is None and not (visit or related_to) and recommender.policy == Greedy():
        quick = _by_products(recommender, id_texts(users), k, include_seen, threads)
        if quick is not None:
            return quick
    visits = [{**visit, "user": user} for user in users] if visit else list(users)
    shown = recommender.recommend_many(
        visits, k, candidates=shared, candidate_lists=lists,
        include_seen=include_seen, related_to=related_to,
    )  # fmt: skip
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
    recommender: Recommender, users: list[str], k: int, include_seen: bool, threads: int | None
) -> pl.DataFrame | None:
    """Find the best items by matrix products and score only those, if the learner can."""
    learner, frames = recommender.learner, []
    with recommender.held() as catalogue, start_workers(threads) as workers:
        pool = catalogue.pool(recommender.clock())
        if not isinstance(k, int) or k < 1 or not len(pool):
            return None
        k = min(k, len(pool))
        step = max(min(USERS_AT_ONCE, SLOTS_AT_ONCE // k), 1)
        for first in range(0, len(users), step):
            ids = IdColumn.of_names(users[first : first + step])
            if (scores := learner.separable(ids, pool)) is None:
                return None
            barred = sparse.csr_array((len(ids.codes), len(pool)))
            if not include_seen:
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
