"""Lists for many users at once, from tables."""

from collections.abc import Sequence

import polars as pl

from frontlist.data.files import Source, load_table
from frontlist.errors import InputError
from frontlist.recommender.loop import Recommender


def top_lists(
    recommender: Recommender,
    users: Sequence[str] | None,
    k: int,
    candidates: Source = None,
    include_seen: bool = False,
) -> pl.DataFrame:
    """`user`, `item`, `position` and `score`, for `users` or else for everyone.

    A `candidates` table with a `user` column gives each user a list, and says who everyone is.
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
    shown = recommender.recommend_many(
        list(users), k, candidates=shared, candidate_lists=lists, include_seen=include_seen
    )
    return shown.select("user", "item", "position", "score")
