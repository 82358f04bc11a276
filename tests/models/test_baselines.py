import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import optimize
from sklearn.linear_model import Lasso, LogisticRegression, Ridge

import frontlist as fl
from frontlist import baselines
from frontlist.metrics import rmse
from frontlist.models.baselines.losses import CumulativeLogit
from frontlist.models.registry import create
from frontlist.recommender.batch import explain, top_lists

pytestmark = pytest.mark.filterwarnings("ignore::frontlist.ConvergenceWarning")
NAMES = [getattr(baselines, kind).name for kind in baselines.__all__]


@pytest.fixture(scope="module", params=["gaussian", "logistic", "implicit"])
def world(request, simulator):
    world = simulator(request.param != "gaussian", users=60, items=40, events=1500)
    if request.param == "implicit":
        world.log = world.log.filter(response=1).drop("response")
    world.data = fl.read(world.log, world.users, world.items)
    return world


@pytest.mark.parametrize("name", [*NAMES, "rlfm"])
def test_every_model_saves_learns_lists_and_explains(name, world, tmp_path):
    create(name, {}, sweeps=8, rank=3).fit(world.data).save(tmp_path / "a.model")
    model, pairs = fl.load(tmp_path / "a.model"), world.log[:30]
    before, online = model.predict(pairs), model.predict(pairs, online=True)
    assert online["mean"][0] == pytest.approx(before["mean"][0])
    assert_frame_equal(model.predict(pairs[20:21]), before[20:21])
    assert model.predict(pairs[:0]).is_empty()

    recommender, users = fl.Recommender(model, fl.explore.Greedy()), ["u0", "u59", "new", "u0"]
    recommender.add_items([{"item": "fresh", "group": "a", "x": 3}])
    recommender.remove_items(["i1"])
    for _ in range(2):
        for k in 3, 99:
            quick, plain = top_lists(recommender, users, k), recommender.recommend_many(users, k)
            assert quick["user", "position"].equals(plain["user", "position"])
            np.testing.assert_allclose(quick["score"], plain["score"], atol=1e-5)
        assert sorted(quick["user", "item"].rows()) == sorted(plain["user", "item"].rows())
        parts = explain(recommender, quick)
        total = parts["popularity"] + parts["features"] + parts["history"]
        np.testing.assert_allclose(total, parts["score"], atol=1e-5)
        assert np.abs(parts.filter(user="new")["history"].to_numpy()).max() < 1e-6
        recommender.learn(pairs)
    recommender.remove_users(["u0"])
    forgotten, stranger = (recommender.recommend(user, 5).items for user in ("u0", "new"))
    np.testing.assert_allclose([s.score for s in forgotten], [s.score for s in stranger], atol=1e-5)


def test_lists_over_many_tiles_equal_the_plain_ones(simulator):
    world = simulator(clicks=True, users=330, items=1700, events=20_000)
    model = fl.RLFM(rank=3, sweeps=8).fit(fl.read(world.log, world.users, world.items))
    recommender = fl.Recommender(model, fl.explore.Greedy())
    plain = recommender.recommend_many(model.fitted.vocabulary.users, 5)
    assert_frame_equal(top_lists(recommender, None, 5), plain["user", "item", "position", "score"])


@pytest.mark.parametrize(
    "name", ["item-knn", "user-knn", "als", "sgd", "filterbot", "blend", "stack"]
)
def test_collaborative_methods_find_the_tastes(name, ratings):
    model, pairs = (
        create(name, {}).fit(fl.read(ratings.log, ratings.users, ratings.items)),
        ratings.pairs(2000),
    )
    errors = [
        rmse(pairs["truth"].to_numpy(), each.predict(pairs)["mean"].to_numpy())
        for each in (model, baselines.ItemMean().fit(ratings.log))
    ]
    assert errors[0] < 0.6 * errors[1]


@pytest.mark.parametrize(("users", "share"), [(25, 0.6), (300, 0.02)])
def test_neighbours_follow_the_books_formula(users, share):
    rng = np.random.default_rng(0)
    rated, values = rng.random((users, 100)) < share, rng.standard_normal((users, 100))
    rated[np.arange(users), np.arange(users) % 100] = True
    who, what = rated.nonzero()
    model = baselines.UserNeighbours(neighbours=3, significance=40, damping=0)
    model.fit({"user": who, "item": what, "rating": values[rated]})
    means = (values * rated).sum(axis=1) / rated.sum(axis=1)
    centred = (values - means[:, None]) * rated
    squares = centred**2 @ rated.T
    weights = centred @ centred.T / np.sqrt(squares * squares.T + 1e-40)
    weights = (weights * np.minimum(1.0 * rated @ rated.T / 40, 1) * (1 - np.eye(users))).clip(0)
    for user, item in zip(who[:25], what[::-1][:25], strict=True):
        eligible = weights[user] * rated[:, item]
        nearest = np.argsort(-eligible)[:4]
        if eligible[nearest[3]] and np.isclose(*eligible[nearest[2:]]):
            continue  # a tie for the last place
        nearest = nearest[:3]
        expected = means[user] + eligible[nearest] @ centred[nearest, item] / (
            eligible[nearest].sum() or 1
        )
        assert model.predict([{"user": user, "item": item}])["mean"][0] == pytest.approx(
            expected, abs=1e-4
        )


def test_mixed_similarity_reaches_a_new_item(ratings):
    data, pairs = fl.read(ratings.log, items=ratings.items), ratings.pairs(1000, new_items=True)
    mixed, plain = (
        (
            baselines.ItemNeighbours(feature_share=share).fit(data).predict(pairs)["mean"]
            - pairs["truth"]
        )
        ** 2
        for share in (0.5, 0)
    )
    gains = pairs.with_columns(gain=plain - mixed).group_by("item").agg(pl.mean("gain"))["gain"]
    assert gains.mean() > 3 * gains.std() / len(gains) ** 0.5


def test_matching_measures_follow_their_formulas():
    items = {"item": list("abc"), "text": ["xx xx yy", "xx zz zz zz", "ww"]}
    data = fl.read(
        {"user": ["u"], "item": ["a"]}, items=items, encode={"text": "text,weighting=tf,min_rows=1"}
    )
    expected = [
        (baselines.Cosine(), 2 / np.sqrt(5 * 10)),
        (baselines.Jaccard(), 1 / 3),
        (baselines.BM25(), 2 / 3 * np.log(4 / 2.5) * 2.2 / (1 + 1.2 * (0.25 + 0.75 * 4 / (8 / 3)))),
        (
            baselines.LanguageModel(smoothing=8),
            2 / 3 * np.log((4 / 12) / (3 / 8)) + np.log((1 / 12) / (1 / 8)) / 3,
        ),
    ]
    for model, score in expected:
        assert model.fit(data).predict([{"user": "u", "item": "b"}])["mean"][0] == pytest.approx(
            score, rel=1e-5
        )


@pytest.mark.parametrize("kind", ["l2", "l1", "logistic"])
def test_bilinear_regression_equals_scikit_learn_on_the_products(kind):
    rng = np.random.default_rng(0)
    x, z = ((each - each.mean()) / each.std() for each in rng.standard_normal((2, 30)))
    user, item = np.indices((30, 30)).reshape(2, -1)
    products = np.column_stack([x[user], z[item], x[user] * z[item]])
    y = products @ [0.5, 0, 1] + rng.standard_normal(900)
    y = (y > 0) * 1.0 if kind == "logistic" else (y - y.mean()) / y.std()
    data = fl.read(
        {"user": user, "item": item, "response": y},
        {"user": range(30), "x": x},
        {"item": range(30), "z": z},
    )
    model = baselines.Bilinear(penalty=kind.replace("logistic", "l2"), strength=90).fit(data)
    peer = {"l2": Ridge(90), "l1": Lasso(0.1), "logistic": LogisticRegression(C=1 / 90)}[kind].fit(
        products, y
    )
    scores = model.fitted.scores.score(data.events.users.codes, data.events.items.codes)
    np.testing.assert_allclose(scores, products @ peer.coef_.ravel() + peer.intercept_, atol=5e-3)


def test_the_cumulative_logit_has_the_right_slopes():
    rng = np.random.default_rng(0)
    loss = CumulativeLogit(np.arange(12) % 4, rng.random(12))
    point = np.append(rng.standard_normal(12), loss.start)
    numeric = optimize.approx_fprime(point, lambda x: loss(x[:12], x[12:])[0])
    np.testing.assert_allclose(np.concatenate(loss(point[:12], point[12:])[1:]), numeric, atol=1e-5)


@pytest.mark.parametrize("settings", [{"family": "ordinal"}, {"pairwise": True}])
def test_ordinal_and_pairwise_responses_recover_the_order(settings, ratings):
    log = ratings.log[:6000].with_columns(pl.col("response").round().clip(1, 5))
    model = baselines.Bilinear(**settings).fit(fl.read(log, ratings.users, ratings.items))
    predicted = model.predict(ratings.pairs(3000, True, True))
    centred = predicted.select(
        pl.col("mean", "truth") - pl.col("mean", "truth").mean().over("user")
    )
    assert np.corrcoef(centred.to_numpy().T)[0, 1] > 0.75


@pytest.mark.parametrize("name", ["item-knn", "user-knn"])
@pytest.mark.parametrize("limit", ["MOST_PRODUCTS", "MOST_KEPT"])
def test_too_many_neighbours_are_refused(name, limit, ratings, monkeypatch):
    monkeypatch.setattr(f"frontlist.models.baselines.neighbours.{limit}", 1000)
    with pytest.raises(fl.InputError, match="the limit is 1,000"):
        create(name, {}).fit(ratings.log)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("cosine", {}, "Give items="),
        ("als", {}, "needs a user column"),
        ("blend", {"members": "rlfm"}, "cannot be part"),
        ("item-knn", {"feature_share": 2}, "from 0 to 1"),
        ("bilinear", {"pairwise": True}, "different responses"),
    ],
)
def test_what_a_baseline_cannot_do_is_refused(name, settings, message):
    with pytest.raises(fl.InputError, match=message):
        create(name, settings).fit({"item": ["a", "b"], "rating": [2, 3]})
