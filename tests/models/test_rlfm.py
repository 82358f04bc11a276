import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import frontlist as fl
from frontlist.metrics import rmse

short_chains = pytest.mark.filterwarnings("ignore::frontlist.ConvergenceWarning")


def error(model, pairs, **options):
    return rmse(pairs["truth"].to_numpy(), model.predict(pairs, **options)["mean"].to_numpy())


def test_ratings_recover_their_parameters(ratings):
    summary = ratings.model.summary()
    assert summary["family"] == "gaussian"
    assert summary["converged"]
    # An sd estimated from n values has a standard error of sd/√(2n).
    assert summary["noise_sd"] == pytest.approx(0.5, abs=4 * 0.5 / np.sqrt(2 * 24_000))
    # Fitting p parameters to n events leaves an error near sd·√(p/n).
    assert error(ratings.model, ratings.pairs(5000)) < 1.2 * 0.5 * np.sqrt(3 * 368 / 24_000)


@pytest.mark.parametrize(("new_users", "new_items"), [(0, 0), (1, 0), (0, 1), (1, 1)])
def test_features_score_newcomers_and_intervals_cover(simulator, new_users, new_items):
    world = simulator(clicks=False, users=1500, items=1000, events=40_000)
    model = fl.RLFM(rank=4, sweeps=100).fit(fl.read(world.log, world.users, world.items))
    pairs = world.pairs(20_000, new_users, new_items)
    predicted = model.predict(pairs)
    covered = (abs(predicted["mean"] - pairs["truth"]) < 1.645 * predicted["sd"]).mean()
    assert covered == pytest.approx(0.9, abs=3 * np.sqrt(0.09 / 200))  # 200 new items
    assert error(model, pairs) < 0.7 * pairs["truth"].std()


def test_rare_clicks_find_the_spread_of_sparse_users():
    rng, users, events = np.random.default_rng(0), 20_000, 400_000
    who, what = rng.integers(users, size=events), rng.integers(50, size=events)
    truth = expit(-5.2 + rng.normal(0, 1.0, users)[who] + rng.normal(0, 0.4, 50)[what])
    log = pl.DataFrame({"user": who, "item": what, "click": rng.random(events) < truth})
    model = fl.RLFM(rank=0, sweeps=100).fit(log)
    # About 900 pairs of clicks share a user, which fixes e^(sd²) to 5% and the sd to 0.03.
    assert model.summary()["user_prior"]["bias_sd"] == pytest.approx(1.0, abs=0.12)
    for pairs in log, log.with_columns(user=pl.lit("new")):
        assert model.predict(pairs)["mean"].mean() == pytest.approx(truth.mean(), rel=0.1)


@short_chains
@pytest.mark.parametrize("clicks", [False, True])
def test_one_seed_gives_one_model_on_any_number_of_threads(simulator, clicks):
    world = simulator(clicks, events=80_000)
    log = world.log.with_columns(position=pl.int_range(pl.len()) % 3 + 1)
    data, pairs = fl.read(log, world.users, world.items), world.pairs(100)
    one, four, other = (
        fl.RLFM(sweeps=20, seed=seed, threads=threads).fit(data).predict(pairs)
        for seed, threads in [(0, 1), (0, 4), (1, 4)]
    )
    assert one.equals(four)
    assert not one.equals(other)


def test_position_event_features_and_contexts_are_recovered():
    rng, count = np.random.default_rng(0), 20_000
    item, context = rng.integers(10, size=count), rng.integers(30, size=count)
    position = np.where(rng.random(count) < 0.7, item % 3, rng.integers(3, size=count)) + 1
    x, warmth = rng.standard_normal(count), rng.standard_normal(31)
    rating = 0.1 * item - np.array([0, 0.4, 0.9])[position - 1] + 0.5 * x + warmth[context]
    log = {"item": item, "position": position, "x": x, "context": context}
    log["rating"] = rating + rng.normal(0, 0.5, count)
    contexts = {"context": range(31), "warmth": warmth}
    model = fl.RLFM().fit(fl.read(log, contexts=contexts, features=["x"]))
    assert model.summary()["position_effects"] == pytest.approx({"2": -0.4, "3": -0.9}, abs=0.05)
    unseen_context = model.predict([{"item": 4, "x": 2, "context": 30}])["mean"][0]
    assert unseen_context == pytest.approx(0.4 + 1 + warmth[30], abs=0.05)


def test_sampled_non_clicks_with_weights_stay_calibrated(clicks):
    keep = (pl.col("response") == 1) | (pl.int_range(pl.len()) % 10 == 0)
    log = clicks.log.filter(keep).with_columns(weight=10 - 9 * pl.col("response"))
    predicted = fl.RLFM(rank=0).fit(log.drop("user")).predict(clicks.log)
    assert predicted["mean"].mean() == pytest.approx(clicks.log["response"].mean(), rel=0.06)


def test_counts_equal_the_single_views_they_sum(clicks):
    counts = clicks.log.group_by("user", "item", maintain_order=True).agg(
        pl.col("response").sum(), views=pl.len()
    )
    model, pairs = (
        fl.RLFM(rank=4).fit(fl.read(counts, clicks.users, clicks.items)),
        clicks.pairs(2000),
    )
    single = clicks.model.predict(pairs)
    assert (abs(model.predict(pairs)["mean"] - single["mean"]) / single["sd"]).mean() < 0.25


def test_anonymous_visitors_are_told_apart_by_log_columns():
    rng, count = np.random.default_rng(0), 12_000
    device, item = rng.integers(2, size=count), rng.integers(2, size=count)
    click = rng.random(count) < np.where(device == item, 0.3, 0.05)
    log = pl.DataFrame({"device": np.array(["tv", "phone"])[device], "item": item, "click": click})
    model = fl.RLFM(rank=2).fit(fl.read(log, user_features="device"))
    pairs = [{"device": device, "item": item} for device in ("tv", "phone") for item in (0, 1)]
    assert model.summary()["users"] == 0
    np.testing.assert_allclose(model.predict(pairs)["mean"], [0.3, 0.05, 0.05, 0.3], atol=0.035)


def test_useless_features_cost_nothing(ratings):
    rng, count = np.random.default_rng(0), len(ratings.users)
    junk = ratings.users.with_columns(
        constant=1,
        copy=pl.col("x"),
        tiny=1e-30 * rng.standard_normal(count),
        huge=1e12 * rng.standard_normal(count),
        unique=pl.col("user") + "!",
        shuffled=pl.col("group").shuffle(0),
    )
    model = fl.RLFM(rank=4).fit(fl.read(ratings.log, junk, ratings.items))
    pairs = ratings.pairs(5000, new_users=True)
    assert error(model, pairs) < 1.03 * error(ratings.model, pairs)


def test_tables_given_later_equal_tables_given_to_the_fit(ratings):
    pairs = ratings.pairs(200, new_users=True, new_items=True)
    renamed = pairs.with_columns(pl.col("user", "item") + "+")
    users = ratings.users.with_columns(pl.col("user") + "+")
    items = ratings.items.with_columns(pl.col("item") + "+")
    later = ratings.model.predict(renamed, users=users, items=items)
    np.testing.assert_allclose(
        later["mean", "sd"], ratings.model.predict(pairs)["mean", "sd"], 1e-5
    )


def test_an_unseen_category_is_less_certain_than_a_known_one(ratings):
    users = [{"user": "known", "group": "a", "x": 0}, {"user": "odd", "group": "z", "x": 0}]
    pairs = [{"user": user, "item": "i0"} for user in ("known", "odd", "no row")]
    assert ratings.model.predict(pairs, users=users)["sd"].is_sorted()


def test_a_later_version_of_a_row_does_not_leak_into_the_fit(ratings):
    log = ratings.log.with_columns(time=100 + pl.int_range(pl.len()))
    first = ratings.users[:320].with_columns(valid_from=0)
    later = first.with_columns(pl.col("group").shuffle(0), valid_from=10**6)
    plain, versioned = (
        fl.RLFM(rank=2, sweeps=60).fit(fl.read(log, users, ratings.items))
        for users in (first, pl.concat([later, first]))
    )
    pairs, new = ratings.pairs(50, new_users=True), ratings.users[320:]
    assert versioned.predict(pairs, users=new).equals(plain.predict(pairs, users=new))
    known = ratings.pairs(50)
    expected = plain.predict(known, users=later)["mean"]
    np.testing.assert_allclose(versioned.predict(known)["mean"], expected, rtol=1e-5)


def test_drift_is_chosen_only_when_items_drift():
    rng, count = np.random.default_rng(0), 20_000
    item, noise = rng.integers(10, size=count), rng.standard_normal(count)
    walks = rng.normal(0, 0.02, (count, 10)).cumsum(axis=0)[np.arange(count), item]
    steady, drifting = (
        fl.RLFM().fit({"item": item, "rating": noise + level, "time": np.arange(count)}).summary()
        for level in (item / 5, walks)
    )
    assert steady["item_prior"]["drift"] == 0
    assert drifting["item_prior"]["drift"] >= 5e-4


@short_chains
@pytest.mark.parametrize(
    "columns",
    [
        {"rating": np.arange(10.0)},
        {"rating": 3},
        {"click": 0},
        {"click": np.arange(10) % 2},
        {"clicks": 10**7 * np.arange(10), "views": 10**9},
        {"rating": 1e12 * np.arange(10), "weight": np.arange(10) % 2},
    ],
)
def test_ten_users_with_one_item_each(columns):
    log = pl.DataFrame({"user": range(10), "item": range(10)}).with_columns(**columns)
    predicted = fl.RLFM(rank=15).fit(log).predict(log, online=True)
    assert np.isfinite(predicted["mean", "sd"].to_numpy()).all()


def test_a_short_chain_warns_and_progress_is_reported(ratings):
    steps = []
    with pytest.warns(fl.ConvergenceWarning, match="4 sweeps"):
        fl.RLFM(sweeps=4).fit(ratings.log, lambda *step: steps.append(step))
    assert steps == [(1, 4), (2, 4), (3, 4), (4, 4)]


@pytest.mark.parametrize("settings", [{"rank": -1}, {"rank": 2.5}, {"sweeps": 0}, {"family": "x"}])
def test_bad_settings_are_refused_at_once(settings):
    with pytest.raises(fl.InputError, match=next(iter(settings))):
        fl.RLFM(**settings)


def test_movielens_beats_the_book(public_data):
    folder, errors = public_data / "ml-100k", []
    for fold in range(1, 6):
        tables = (folder / f"{name}.parquet" for name in (f"train-{fold}", "users", "items"))
        predicted = fl.RLFM().fit(fl.read(*tables)).predict(folder / f"test-{fold}.parquet")
        errors.append(rmse(predicted["response"].to_numpy(), predicted["mean"].to_numpy()))
    assert np.mean(errors) <= 0.882
