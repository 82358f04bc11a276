"""Lists for many users at once, from tables."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from frontlist.data.events import FeatureTables
from frontlist.data.files import Source, load_table
from frontlist.data.ids import NOBODY, IdColumn, Index
from frontlist.errors import InputError
from frontlist.numerics.arrays import group_by
from frontlist.recommender.recommender import Recommender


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
        pairs = learner.vocabulary.layout.events(table, ["user", "item"])
        offered = recommender.register(pairs.items.names)
        if pairs.users.names:
            table.refuse(pairs.users.codes == NOBODY, pairs.columns["user"], "is not an id")
            order, starts = group_by(pairs.users.codes, len(pairs.users.names))
            offered, bounds = offered[pairs.items.codes[order]], np.c_[starts[:-1], starts[1:]]
            if users is None:
                users = pairs.users.names
            else:  # The last row is for those who have no candidates.
                bounds = np.vstack([bounds, [0, 0]])[Index(pairs.users.names).find(users)]
    users = list(filter(None, learner.users.names)) if users is None else users
    if not users:
        raise InputError("the model knows no users. Name one with --user, or add --users")
    ids = IdColumn.of(pl.Series(users, dtype=pl.String).replace("", None))
    described = FeatureTables()
    if visit:
        layout, row = learner.vocabulary.layout, load_table([visit], "the visit")
        described = layout.descriptions(row, layout.roles(row, ["context"]).get("context"))
        described = described.take(np.zeros(len(users), np.int64))
    queries = recommender.queries(ids, described, k, None, (), include_seen, related_to)
    shown = recommender.lists_for(
        queries._replace(candidates=offered, bounds=bounds, threads=threads)
    )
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
    with recommender.lock:
        rows = items.spread(recommender.register(items.names))
        nothing, described, impersonal, whole = learner.stages(users, rows)
        reasons = recommender.model.reasons(learner, users, rows)
    features = described - nothing
    parts = {
        "popularity": lists["score"].to_numpy() - features - (whole - impersonal),
        "features": features,
        "history": whole - impersonal,
    }
    named = [pl.Series(name, texts, pl.String) for name, texts in reasons.items()]
    return lists.with_columns(*(pl.Series(*each) for each in parts.items()), *named)
