import copy
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.special import expit

import frontlist as fl
from frontlist.metrics.accuracy import click_losses, rmse
from frontlist.models.fobfm.model import VARIANTS
from frontlist.models.fobfm.parameters import PartnerFactors
from frontlist.models.vocabulary import Vocabulary
from frontlist.numerics.arrays import unpack

FEATURES = ["topic", "device", "age"]
TOPICS, NOISE = 40, 0.5


def make_world(clicks, seed=0):
    """Anonymous visits, drawn from FOBFM with two true directions."""
    rng = np.random.default_rng(seed)
    projection = rng.normal(0, 0.7, (TOPICS + 1, 2)) * ([[1]] * TOPICS + [[0.5]])
    interactions, effects = rng.normal(0, 0.4, (TOPICS, 3)), rng.normal(0, 0.3, TOPICS)

    def draw(prefix, items, each):
        sections, factors = rng.integers(3, size=items), rng.standard_normal((items, 2))
        biases = 0.4 * sections + rng.normal(0, 0.4, items)
        item = rng.permutation(np.arange(items).repeat(each))
        topic, age = rng.integers(TOPICS, size=len(item)), rng.standard_normal(len(item))
        device, position = rng.integers(2, size=(2, len(item)))
        tastes = projection[topic] + np.outer(age, projection[-1])
        score = biases[item] + effects[topic] + interactions[topic, sections[item]]
        score += (tastes * factors[item]).sum(axis=1) + 0.3 * device - 0.5 * position
        truth = expit(score - 1.5) if clicks else 3 + score
        noisy = truth + rng.normal(0, NOISE, len(item))
        log = {
            "item": [f"{prefix}{each}" for each in item],
            "topic": [f"t{each}" for each in topic],
            "device": np.array(["phone", "desk"])[device],
            "age": 40 + 10 * age,
            "position": 1 + position,
            "response": (rng.random(len(item)) < truth) * 1.0 if clicks else noisy,
            "truth": truth,
        }
        names = [f"{prefix}{each}" for each in range(items)]
        table = {"item": names, "section": np.array(list("abc"))[sections]}
        return pl.DataFrame(log), pl.DataFrame(table)

    (log, items), (new, new_items) = draw("old", 300, 300 if clicks else 60), draw("new", 100, 100)
    data = fl.read(log, items=pl.concat([items, new_items]), user_features=FEATURES)
    model = fl.FOBFM(rank=4).fit(data)
    return SimpleNamespace(log=log, new=new, data=data, model=model, projection=projection)


@pytest.fixture(scope="module")
def rated():
    return make_world(clicks=False)


@pytest.fixture(scope="module")
def clicked():
    return make_world(clicks=True)


@pytest.fixture(params=["rated", "clicked"])
def world(request):
    return request.getfixturevalue(request.param)


def error(model, pairs, **how):
    return rmse(pairs["truth"].to_numpy(), model.predict(pairs, **how)["mean"].to_numpy())


def scores(recommender, items, **visit):
    shown = recommender.recommend(k=len(items), candidates=items, **visit).items
    return np.array([row[1:] for row in sorted((s.item, s.score, s.sd) for s in shown)])


def test_the_true_directions_and_variances_are_recovered(world):
    fitted, summary = world.model.fitted, world.model.summary()
    levels = fitted.partners.encoder.columns[0].levels
    truth = world.projection[[int(level[1:]) for level in levels]]
    found = fitted.partners.loadings[1 : 1 + TOPICS, 2:4]
    bases = [np.linalg.qr(each - each.mean(axis=0))[0] for each in (truth, found)]
    assert np.linalg.svd(bases[0].T @ bases[1], compute_uv=False).min() > 0.97
    # With 300 items, an sd is known to about 5%.
    covariance = np.cov(truth.T, bias=True) + np.outer(*[world.projection[-1]] * 2)
    expected = np.sqrt(np.linalg.eigvalsh(covariance))[::-1]
    np.testing.assert_allclose(summary["factor_sds"][:2], expected, rtol=0.2)
    assert summary["factor_sds"][2] < 0.2 * expected[1]
    assert summary["bias_sd"] == pytest.approx(0.4, rel=0.2)
    assert fitted.scale * fitted.offsets.slot_effects[1] == pytest.approx(-0.5, abs=0.08)
    assert summary["noise_sd"] in (None, pytest.approx(NOISE, rel=0.03))


def test_stated_doubt_matches_the_errors(world):
    for pairs, online in (world.log, False), (world.new, False), (world.new, True):
        predicted = world.model.predict(pairs, online=online)
        actual = rmse(predicted["truth"].to_numpy(), predicted["mean"].to_numpy())
        # The sd leaves out the error in A and B themselves.
        assert 0.8 < actual / (predicted["sd"] ** 2).mean() ** 0.5 < 1.35


def test_clicks_on_new_items_are_calibrated(clicked):
    predicted = clicked.model.predict(clicked.new, online=True)
    assert predicted["mean"].mean() == pytest.approx(predicted["response"].mean(), abs=0.01)
    truth = predicted["truth"].to_numpy()
    frozen = clicked.model.predict(clicked.new)["mean"].to_numpy()
    assert click_losses(truth, predicted["mean"].to_numpy()).mean() < (
        click_losses(truth, frozen).mean() - 0.02
    )


def test_each_part_of_the_model_earns_its_place(rated):
    models = {name: fl.FOBFM(rank=4, variant=name).fit(rated.data) for name in VARIANTS}
    errors = {name: error(model, rated.new, online=True) for name, model in models.items()}
    assert errors["fobfm"] < errors["no-bilinear"] < errors["no-init"] < errors["offline"], errors
    assert errors["fobfm"] < errors["pcr-b"] < errors["pcr"], errors
    assert errors["offline"] == error(models["offline"], rated.new)
    for name in "no-init", "pcr":
        assert error(models[name], rated.log) < 0.9 * error(models[name], rated.new)


def test_swapping_the_roles_gives_the_same_model(rated):
    def swapped(log):
        return log.with_columns(user="item", item=pl.lit("anything"))

    users = rated.data.items.features.frame.with_columns(user=pl.Series(rated.data.items.ids.names))
    data = fl.read(swapped(rated.log), users, item_features=FEATURES)
    model = fl.FOBFM(rank=4, per="user").fit(data)
    expected = rated.model.predict(rated.new, online=True)["mean"]
    np.testing.assert_allclose(
        model.predict(swapped(rated.new), online=True)["mean"], expected, atol=1e-4
    )

    recommender = fl.Recommender(model)
    recommender.add_items([{"item": f"t{n}", "topic": f"t{n}"} for n in range(5)])
    items = [f"t{n}" for n in range(5)]
    pairs = [{"user": "old1", "item": item, "topic": item} for item in items]
    np.testing.assert_allclose(
        scores(recommender, items, user="old1")[:, 0], model.predict(pairs)["mean"], atol=1e-6
    )
    recommender.remove_users(["old1"])
    np.testing.assert_allclose(scores(recommender, items, user="old1"), scores(recommender, items))
    with pytest.raises(fl.InputError, match="per=user needs a user column"):
        fl.FOBFM(per="user").fit(rated.data)


def test_a_missing_or_unseen_feature_gives_the_average_and_more_doubt(rated):
    recommender, items = fl.Recommender(rated.model), ["old0", "old1", "new0", "undescribed"]
    visitor = {"device": "phone", "age": 50}
    missing = scores(recommender, items, user_features=visitor)
    unseen = scores(recommender, items, user_features=visitor | {"topic": "never seen"})
    np.testing.assert_array_equal(missing, unseen)
    shares = rated.log["topic"].value_counts(normalize=True).rows()
    known = [scores(recommender, items, user_features=visitor | {"topic": t}) for t, _ in shares]
    average = np.average(known, axis=0, weights=[share for _, share in shares])
    np.testing.assert_allclose(missing[:, 0], average[:, 0], atol=1e-4)
    assert (missing[:, 1] > average[:, 1]).all()


@pytest.mark.parametrize("features", [{"age": "old"}, {"topic": ["t1"]}, {"age": {"years": 3}}])
def test_a_value_of_the_wrong_type_is_refused_by_name_and_nothing_is_learned(rated, features):
    recommender, name = fl.Recommender(rated.model), repr(next(iter(features)))
    with pytest.raises(fl.InputError, match=name):
        recommender.recommend(user_features=features)
    with pytest.raises(fl.InputError, match=name):
        recommender.learn(item="brand new", response=3, user_features=features)
    assert "brand new" not in recommender.learner.items.names


def test_stored_features_are_used_unless_the_visit_gives_its_own(rated):
    recommender, items = fl.Recommender(rated.model), ["old0", "old1"]
    for age in range(200):  # enough replacements to make the store compact itself
        recommender.add_users([{"user": "ann", "topic": "t3", "age": age}, {"user": age}])
    for given in {}, {"age": 30}:
        np.testing.assert_allclose(
            scores(recommender, items, user="ann", user_features=given),
            scores(recommender, items, user_features={"topic": "t3", "age": 199} | given),
        )
    recommender.learn(user="bob", item="new1", response=3, user_features={"topic": "t5"})
    np.testing.assert_allclose(
        scores(recommender, items, user="bob"),
        scores(recommender, items, user_features={"topic": "t5"}),
    )


def test_an_event_does_not_overwrite_a_users_only_feature():
    log = [{"user": u, "item": i, "rating": 1 + 4 * (u % 2)} for u in range(20) for i in range(9)]
    users = [{"user": user, "mood": ["low", "high"][user % 2]} for user in range(20)]
    recommender = fl.Recommender(fl.FOBFM().fit(fl.read(log, users)))
    recommender.learn(user=1, item=0, response=1, user_features={"mood": "low"})
    assert scores(recommender, [5], user=1)[0, 0] == pytest.approx(5, abs=0.1)


def test_single_events_a_batch_and_a_copied_learner_agree(world):
    events, items = world.new[:300], [f"new{number}" for number in range(100)]
    batch, single = (fl.Recommender(world.model, clock=lambda: 0) for _ in range(2))
    batch.learn(events)
    for number, row in enumerate(events.drop("truth").iter_rows(named=True)):
        if number == 150:
            single = copy.deepcopy(single)
        single.learn(user_features={name: row.pop(name) for name in FEATURES}, **row)
    visit = {"user_features": {"topic": "t1", "age": 33}}
    np.testing.assert_allclose(scores(single, items, **visit), scores(batch, items, **visit), 1e-5)
    assert batch.learner.state.evidence.any()
    np.testing.assert_allclose(single.learner.state.evidence, batch.learner.state.evidence, 1e-3)


def test_one_seed_gives_one_model_on_any_number_of_threads(clicked):
    one, four = (fl.FOBFM(rank=2, iterations=3, threads=n).fit(clicked.data) for n in (1, 4))
    assert_frame_equal(one.predict(clicked.new), four.predict(clicked.new), check_exact=True)


def test_awkward_features_do_no_harm(rated):
    def awkward(log):
        rng = np.random.default_rng(len(log))
        return log.with_columns(
            constant=1,
            copy="age",
            tiny=pl.col("age") * 1e-30,
            huge=pl.col("age") * 1e12,
            unique=pl.format("row {}", pl.int_range(len(log))),
            noise=pl.format("level {}", pl.Series(rng.integers(300, size=len(log)))),
        )

    log = awkward(rated.log)
    data = fl.read(log, user_features=FEATURES + log.columns[-6:])
    data = type(data)(data.events, data.layout, items=rated.data.items)
    found = error(fl.FOBFM(rank=4).fit(data), awkward(rated.new), online=True)
    assert found < 1.03 * error(rated.model, rated.new, online=True)


def test_indicator_columns_stay_sparse_and_serve_as_a_category_does(rated):
    log, new = (each.to_dummies("topic") for each in (rated.log, rated.new))
    data = fl.read(log, user_features=[c for c in log.columns if c.startswith(tuple(FEATURES))])
    model = fl.FOBFM(rank=4).fit(type(data)(data.events, data.layout, items=rated.data.items))
    assert error(model, new, online=True) < 1.05 * error(rated.model, rated.new, online=True)
    recommender, zeros = fl.Recommender(model), {f"topic_t{n}": 0 for n in range(TOPICS)}
    np.testing.assert_allclose(
        scores(recommender, ["old0"], user_features={"topic_t1": 1}),
        scores(recommender, ["old0"], user_features=zeros | {"topic_t1": 1}),
    )


def test_weights_undo_the_sampling_of_non_clicks(clicked):
    kept = clicked.log.filter((pl.col("response") == 1) | (pl.int_range(pl.len()) % 4 == 0))
    weighted = kept.with_columns(weight=4 - 3 * pl.col("response"))
    model = fl.FOBFM(rank=2, iterations=16).fit(fl.read(weighted, user_features=FEATURES))
    assert model.predict(clicked.log)["mean"].mean() == pytest.approx(
        clicked.log["response"].mean(), rel=0.03
    )


def test_features_are_joined_as_of_each_event():
    rng = np.random.default_rng(0)
    user, item, time = rng.integers(30, size=(3, 3000))
    mood = (user + (time >= 15)) % 2
    log = pl.DataFrame({"user": user, "item": item, "time": time, "rating": 1 + 4 * mood})
    users = [
        {"user": user, "valid_from": 15 * late, "mood": ["low", "high"][(user + late) % 2]}
        for user in range(30)
        for late in (0, 1)
    ]
    predicted = fl.FOBFM().fit(fl.read(log, users)).predict({"user": [0, 1], "item": [0, 0]})
    np.testing.assert_allclose(predicted["mean"], [5, 1], atol=0.05)


@pytest.mark.parametrize("variant", VARIANTS)
def test_tiny_logs_give_finite_scores(variant, tmp_path):
    log = [{"user": n, "item": n, "click": n % 2, "side": "ab"[n // 5]} for n in range(10)]
    for data in fl.read(log), fl.read(log, user_features="side"), fl.read(log[:1]):
        fl.FOBFM(rank=15, variant=variant).fit(data).save(tmp_path / "a.model")
        shown = fl.Recommender(fl.load(tmp_path / "a.model")).recommend("new").items
        assert len(shown) == len(data)
        assert np.isfinite([(each.score, each.sd) for each in shown]).all()


def test_factors_from_rlfm_personalise_new_items(ratings):
    data, new = fl.read(ratings.log, items=ratings.items), ratings.pairs(3000, new_items=True)
    model = fl.FOBFM().with_factors(ratings.model).fit(data)
    assert error(model, new, online=True) < 0.3 * error(fl.FOBFM().fit(data), new, online=True)
    assert model.summary()["noise_sd"] == pytest.approx(0.5, rel=0.06)
    # A table of features cannot give factors, so it must not erase them.
    assert_frame_equal(model.predict(new, users=ratings.users), model.predict(new))


def test_leaving_an_event_out_of_the_factors_matches_solving_without_it(ratings):
    data, fitted = fl.read(ratings.log), ratings.model.fitted
    factors = PartnerFactors(ratings.model, Vocabulary.of(data, clicks=False), data.events, "user")
    users = fitted.users
    own = np.flatnonzero(data.events.users.codes == 0)
    blocks = fitted.items.means[data.events.items.codes[own]].astype(float)
    phi = np.column_stack([np.ones(len(own)), blocks[:, 1:]])
    predicted = ratings.model.predict(ratings.log[own])
    errors = (predicted["response"] - predicted["mean"]).to_numpy() / fitted.scale
    precision = np.linalg.inv(unpack(users.covariances[0]).astype(float))
    without = precision - np.outer(phi[0], phi[0]) / fitted.noise_variance
    expected = -np.linalg.solve(without, phi[0] * errors[0] / fitted.noise_variance)
    moved = factors.without_own_event(own[:1])[0] - factors.latest[0]
    np.testing.assert_allclose(moved * factors._scale, expected, rtol=1e-2, atol=1e-5)


@pytest.mark.parametrize(
    "settings", [{"rank": -1}, {"per": "site"}, {"variant": "x"}, {"threads": 0}, {"family": "x"}]
)
def test_bad_settings_are_refused_by_name(settings):
    with pytest.raises(fl.InputError, match=next(iter(settings))):
        fl.FOBFM(**settings)
