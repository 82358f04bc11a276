import numpy as np
import polars as pl
import pytest

import frontlist as fl
from frontlist.models.online_baselines import OnlinePLSI, OnlineUserUser


def two_camps(items, seed):
    """Even users give even items 5 and odd items 1, and odd users the reverse."""
    pairs = np.random.default_rng(seed).permutation([(u, i) for u in range(80) for i in items])
    user, item = pairs[: len(pairs) * 3 // 4].T
    return pl.DataFrame({"user": user, "item": item, "rating": 5 - 4 * ((user + item) % 2)})


@pytest.mark.parametrize("kind", [OnlineUserUser, OnlinePLSI])
@pytest.mark.parametrize("clicks", [False, True])
def test_a_new_item_is_learned_from_like_minded_users(kind, clicks):
    log, new = two_camps(range(40), 0), two_camps([100], 1)
    if clicks:
        log, new = (each.with_columns((pl.col("rating") > 3).cast(int)) for each in (log, new))
    model = (kind(rank=2) if kind is OnlinePLSI else kind()).fit(log)

    def error(**how):
        late = model.predict(new, **how)[40:]
        return (late["mean"] - late["rating"]).abs().mean() / (1 if clicks else 4)

    assert error() > 0.4
    assert error(online=True) < 0.2


@pytest.mark.parametrize("kind", [OnlineUserUser, OnlinePLSI])
def test_lists_follow_taste_until_the_user_is_removed(kind):
    recommender = fl.Recommender(kind().fit(two_camps(range(40), 0)), fl.explore.Greedy())

    def scores(user):
        shown = recommender.recommend(user, 40, include_seen=True).items
        return {each.item: each.score for each in shown}

    assert all(int(item) % 2 == 1 for item in list(scores(3))[:15])
    recommender.remove_users([3])
    assert scores(3) == scores(None)
