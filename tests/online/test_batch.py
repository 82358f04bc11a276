import numpy as np
import polars as pl
import pytest

import frontlist as fl
from frontlist.data.events import FeatureTables
from frontlist.data.ids import IdColumn


@pytest.mark.parametrize("kind", ["clicks", "ratings"])
def test_a_batch_scores_as_its_visits_do_alone(request, kind):
    world, rng = request.getfixturevalue(kind), np.random.default_rng(0)
    recommender = fl.Recommender(world.model)
    recommender.learner.in_bulk = True
    steps = pl.int_range(2000)
    recommender.learn(
        world.pairs(2000).with_columns(position=steps % 3 + 1, time=1e9 + 500 * steps)
    )
    items = recommender.register([*world.items["item"], *(f"new {n}" for n in range(7))])
    users = [None, "new", *world.users["user"]]
    offers = [rng.permutation(items)[: rng.integers(60)] for _ in users]

    def score(names, lists):
        starts = np.cumsum([0, *map(len, lists)])
        visits = IdColumn.of_names(names), FeatureTables()
        return recommender.learner.score(*visits, starts, np.concatenate(lists))

    alone = np.hstack([score([user], [offer]) for user, offer in zip(users, offers, strict=True)])
    np.testing.assert_allclose(score(users, offers), alone, rtol=1e-9, atol=1e-12)
    of_new_items = score(users, [items] * len(users))[2].reshape(len(users), -1)[:, -7:]
    assert (of_new_items == of_new_items[:, :1]).all()
