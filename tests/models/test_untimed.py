"""RLFM on a positive-only log without times, where held-out pairs choose the settings and mix."""

import dataclasses
import pickle

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from scipy.special import softmax

import frontlist as fl
from frontlist.data.ids import IdColumn
from frontlist.models import checkpoints
from frontlist.models.rlfm.holdout import choice_weights
from frontlist.models.scored import similar
from frontlist.sampler.workers import start_workers

USERS, RANGES = 500, 100


@pytest.fixture(scope="module")
def orders():
    """Items `3r` to `3r + 2` are bought together. User `u` mostly buys ranges `r ≡ u (mod 4)`."""
    rng = np.random.default_rng(0)
    likes = np.arange(USERS)[:, None] % 4 == np.arange(RANGES) % 4
    wanted = (rng.random(likes.shape) < np.where(likes, 0.15, 0.01)).repeat(3, axis=1)
    return pl.DataFrame(np.argwhere(wanted & (rng.random(wanted.shape) < 0.7)), ["user", "item"])


@pytest.fixture(scope="module")
def model(orders):
    return fl.RLFM(rank=4).fit(orders)


def listed(recommender, user, k):
    return [int(shown.item) for shown in recommender.recommend(user, k).items]


def test_similarities_equal_their_dense_forms(monkeypatch):
    chosen = np.random.default_rng(0).random((200, 30)) < np.linspace(0.1, 0.4, 30)
    popularity, gram = chosen.sum(axis=0), (chosen.T / np.sqrt(chosen.sum(axis=1))) @ chosen
    precision = np.linalg.inv(gram + np.diag(similar.RIDGE * np.sqrt(popularity)))
    wanted = gram / np.sqrt(np.outer(popularity, popularity)), -precision / precision.diagonal()
    monkeypatch.setattr(similar, "NEIGHBOURS", 7)
    with start_workers(1) as workers:
        found = similar.similarities(sparse.csr_array(chosen.astype(np.float32)), workers)
    for links, dense in zip(found, wanted, strict=True):
        np.fill_diagonal(dense, 0)
        dense[np.abs(dense) < np.sort(np.abs(dense))[:, -7:-6]] = 0
        np.testing.assert_allclose(links.toarray().T, dense, atol=1e-5)


def test_the_weights_of_simulated_choices_are_recovered():
    rng, truth = np.random.default_rng(0), np.array([2.0, 0.3, -1.0, 1.0])
    signals = rng.normal(size=(4, 4000, 10))
    shares = rng.multinomial(1, softmax(np.tensordot(truth, signals, 1), axis=1))
    found = choice_weights(signals.reshape(4, -1), np.arange(4000).repeat(10), 1.0 * shares.ravel())
    # The standard errors are 0.04 at most.
    np.testing.assert_allclose(found, truth, atol=0.12)


def test_a_new_customer_gets_the_rest_of_a_range_that_four_factors_cannot_hold(model):
    recommender = fl.Recommender(model, fl.explore.Greedy())
    found = 0
    for first in range(0, 60, 3):
        recommender.learn(user="new", item=first)
        found += len({first + 1, first + 2} & set(listed(recommender, "new", 2)))
        recommender.remove_users(["new"])
    assert found >= 36  # Knowing only the customer's taste would find about 1.
    assert listed(recommender, "new", 5) == listed(recommender, "stranger", 5)


def test_a_stranger_gets_the_most_chosen_items(orders):
    favourites = pl.DataFrame({"user": range(0, USERS, 3)}).with_columns(item=pl.lit(999, pl.Int64))
    model = fl.RLFM().fit(pl.concat([orders, favourites]))
    assert listed(fl.Recommender(model, fl.explore.Greedy()), None, 1) == [999]


def test_products_a_file_and_a_snapshot_all_give_the_same_scores(model, tmp_path):
    model.save(tmp_path / "a.model")
    learner = pickle.loads(pickle.dumps(fl.load(tmp_path / "a.model").learner()))
    users, items = ["0", "7", "new"], [*map(str, range(40)), "unseen"]
    found = learner.separable(IdColumn.of_names(users), learner.items.add(items))
    products = found.users @ found.items.T + (found.words[0] @ found.words[1].T).toarray()
    scores = model.predict([{"user": user, "item": item} for user in users for item in items])
    np.testing.assert_allclose(products.ravel(), scores["mean"], atol=1e-4)


def test_a_history_learned_online_scores_as_it_did_in_the_fit(model, orders):
    recommender = fl.Recommender(model, fl.explore.Greedy())
    recommender.learn(orders.filter(user=3).with_columns(user=pl.lit("twin")))
    fitted, twin = (recommender.recommend(user, 10).items for user in (3, "twin"))
    # The fit solves to 0.05 posterior sds, and the learner exactly.
    np.testing.assert_allclose([s.score for s in fitted], [s.score for s in twin], atol=0.01)


def test_erasure_leaves_the_other_users_scores(model):
    fitted = model.fitted
    kept = np.array(fitted.vocabulary.users) != "0"
    erased = dataclasses.replace(model)
    erased.fitted = fitted.keeping_users(kept)
    pairs = [[{"user": user, "item": item} for item in range(30)] for user in (0, 1, "nobody")]
    gone, other, nobody = (erased.predict(each)["mean"] for each in pairs)
    np.testing.assert_allclose(gone, nobody)
    np.testing.assert_allclose(other, model.predict(pairs[1])["mean"])


def test_features_place_new_users_and_items(orders):
    users = {"user": range(USERS + 4), "club": [f"club {u % 4}" for u in range(USERS + 4)]}
    items = {"item": range(324), "aisle": [f"aisle {i // 3 % 4}" for i in range(324)]}
    recommender = fl.Recommender(fl.RLFM(4).fit(fl.read(orders, users, items)), fl.explore.Greedy())
    for user in range(USERS, USERS + 4):
        shown = recommender.recommend(user, 3, candidates=range(300, 324)).items
        assert {int(each.item) // 3 % 4 for each in shown} == {user % 4}


def test_threads_row_order_resuming_and_a_warm_start(model, orders, tmp_path, monkeypatch):
    def interrupt(done, total):
        if done == 3:
            raise KeyboardInterrupt

    def scores(fitted):
        return fitted.predict(orders[::20])["mean"].to_numpy()

    monkeypatch.setattr(checkpoints, "MOST_OVERHEAD", np.inf)
    with pytest.raises(KeyboardInterrupt):
        fl.RLFM(4).fit(orders, interrupt, checkpoints=tmp_path, checkpoint_seconds=0)
    steps = []
    resumed = fl.RLFM(4, threads=1).fit(orders, lambda n, _: steps.append(n), checkpoints=tmp_path)
    assert steps[0] == 3
    np.testing.assert_array_equal(scores(resumed), scores(model))
    for other in fl.RLFM(4).fit(orders.reverse()), fl.RLFM(sweeps=1).fit(orders, start_from=model):
        assert np.abs(scores(other) - scores(model)).mean() < 0.02 * scores(model).std()


@pytest.mark.parametrize("items", [8, 3000])
def test_a_log_of_noise_still_fits(items):
    """With few items the shortlists run out, and with many they hold almost no choice."""
    rng = np.random.default_rng(0)
    log = pl.DataFrame({"user": np.arange(6000) // 4, "item": rng.integers(items, size=6000)})
    log = pl.concat([log, log[:100].with_columns(user=pl.lit(None, pl.Int64))])
    model = fl.RLFM(rank=2).fit(log)
    assert "weights" in model.summary()
    assert model.predict(log[::50])["mean"].is_finite().all()


def test_given_settings_are_kept_and_a_log_with_times_is_sampled(orders):
    summary = fl.RLFM(rank=3, confidence=7).fit(orders).summary()
    assert (summary["rank"], summary["confidence"]) == (3, 7)
    assert summary["weights"]["regression"] > 0
    timed = fl.RLFM(3, sweeps=2).fit(orders.with_row_index("time"))
    assert "weights" not in timed.summary()
