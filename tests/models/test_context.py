"""The context models, on logs whose truth is known."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.special import expit

import frontlist as fl
from frontlist.models.context import BST, CMF, LAT, SMF, Tensor, TimeModel

pytestmark = pytest.mark.filterwarnings("ignore::frontlist.ConvergenceWarning")
DAY, NOISE = 86_400, 0.4
QUICK = {"rank": 3, "sweeps": 40, "threads": 1}


def rmse(model, pairs, **options):
    return float(((model.predict(pairs, **options)["mean"] - pairs["truth"]) ** 2).mean() ** 0.5)


def simulate(clicks=False, local=0.0, contexts=8, events=14_000):
    """A context's weights and bias follow its feature `x`. The last context has no events."""
    rng, users, items = np.random.default_rng(0), 120, 40
    u, v, x = (
        rng.normal(0, 1, (users, 2)),
        rng.normal(0, 1, (items, 2)),
        np.linspace(-1, 1, contexts),
    )
    weights, moods = 1 + np.outer(x, [0.8, -0.6]), rng.normal(0, 0.3, (users, contexts))
    own_u, own_v = rng.normal(0, 1, (users, contexts)), rng.normal(0, 1, (items, contexts))

    def pairs(count, new=False):
        i, j, k = (rng.integers(size, size=count) for size in (users, items, contexts - 1))
        k = np.full(count, contexts - 1) if new else k
        score = (u[i] * v[j] * weights[k]).sum(1) + x[k] + moods[i, k]
        score += local * own_u[i, k] * own_v[j, k]
        truth = expit(score - 1) if clicks else 3 + score
        response = rng.random(count) < truth if clicks else rng.normal(truth, NOISE)
        columns = {"user": i, "item": j, "context": k, "response": 1.0 * response, "truth": truth}
        return pl.DataFrame(columns)

    log, table = pairs(events), pl.DataFrame({"context": range(contexts), "x": x})
    return SimpleNamespace(log=log, data=fl.read(log, contexts=table), pairs=pairs)


@pytest.fixture(scope="module")
def world():
    world = simulate()
    world.test, world.bst = world.pairs(2000), BST(**QUICK).fit(world.data)
    return world


@pytest.fixture(scope="module")
def facets():
    """Clicks and likes share a taste, and likes are rare. Shares are seen in half the rows."""
    rng, count = np.random.default_rng(1), 12_000
    u, v = rng.normal(0, 1, (150, 2)), rng.normal(0, 1, (30, 2))
    i, j = rng.integers(150, size=count), rng.integers(30, size=count)
    taste = (u[i] * v[j]).sum(axis=1)
    rates = {"click": expit(taste), "like": expit(taste - 4), "share": expit(-taste / 2 - 2)}
    drawn = {name: 1.0 * (rng.random(count) < rate) for name, rate in rates.items()}
    drawn["share"][::2] = np.nan
    log = pl.DataFrame({"user": i, "item": j, **drawn})
    data = fl.read(log, columns={"response": "click,like,share"})
    return SimpleNamespace(log=log, rates=rates, model=LAT(**QUICK, local_rank=1).fit(data))


@pytest.fixture(scope="module")
def dated():
    """Users drift, and each day has a mood."""
    rng, count, users, days = np.random.default_rng(2), 12_000, 80, 20
    i, j, day = (rng.integers(size, size=count) for size in (users, 30, days))
    trend = np.sign(day - 9.5) * abs(day - 9.5) ** 0.4
    truth = 3 + rng.normal(0, 0.5, 30)[j] + rng.normal(0, 0.3, users)[i] * trend
    truth += rng.normal(0, 0.5, (users, days))[i, day]
    times = 1.7e9 // DAY * DAY + (day + rng.random(count)) * DAY
    columns = {"user": i, "item": j, "time": times, "truth": truth}
    log = pl.DataFrame(columns | {"response": rng.normal(truth, NOISE)})
    return SimpleNamespace(
        log=log[2000:], test=log[:2000], model=TimeModel(**QUICK).fit(log[2000:])
    )


@pytest.fixture(params=["bst", "facets", "time"])
def case(request):
    """A model, and events that bring new users, items and contexts."""
    name = {"bst": "world", "facets": "facets", "time": "dated"}[request.param]
    made = request.getfixturevalue(name)
    events = made.log[:60].with_columns(pl.col("user", "item") + pl.int_range(60) % 2 * 1000)
    if name == "dated":
        events = events.with_columns(pl.col("time") + 10 * DAY).sort("time")
    if name == "world":
        events = events.with_columns(pl.col("context") + 3)
    return made.bst if name == "world" else made.model, pl.concat([events, events.reverse()])


def test_bst_finds_the_truth_with_honest_doubt(world):
    predicted = world.bst.predict(world.test)
    assert rmse(world.bst, world.test) < 0.5 * NOISE
    assert world.bst.summary()["noise_sd"] == pytest.approx(NOISE, rel=0.05)
    errors = (predicted["mean"] - predicted["truth"]) / predicted["sd"]
    assert 0.7 < errors.std() < 1.3
    assert rmse(CMF(**QUICK).fit(world.data), world.test) > 2 * NOISE


@pytest.mark.parametrize(
    "settings",
    [{}, {"terms": "user*item*context + user*context"}, {"shared": True, "rank": 6}, {"core": 3}],
    ids=["all", "chosen", "shared", "tucker"],
)
def test_tensors_capture_what_context_changes(world, settings):
    assert rmse(Tensor(**QUICK | settings).fit(world.data), world.test) < NOISE


def test_without_the_three_way_term_they_cannot(world):
    two_way = Tensor(**QUICK, terms="user*item+user*context+item*context")
    assert rmse(two_way.fit(world.data), world.test) > NOISE


def test_a_new_context_starts_from_its_features_or_as_the_plain_model(world):
    new = world.pairs(2000, new=True)
    nameless, plain = new.with_columns(context=pl.lit("other")), CMF(**QUICK).fit(world.log)
    assert rmse(world.bst, new) < 0.5 * rmse(world.bst, nameless)
    gaps = world.bst.predict(nameless)["mean"] - plain.predict(new)["mean"]
    assert (gaps**2).mean() ** 0.5 < 0.25 * new["truth"].std()
    assert world.bst.predict(new.drop("context"))["mean"].equals(
        world.bst.predict(nameless)["mean"]
    )
    assert rmse(world.bst, nameless, online=True) < 0.5 * rmse(world.bst, nameless)


def test_lat_beats_separate_and_collapsed_fits_of_clicks():
    world = simulate(clicks=True, local=1.0, contexts=4, events=24_000)
    test = world.pairs(4000)
    lat = rmse(LAT(**QUICK | {"rank": 2}, local_rank=1).fit(world.data), test)
    assert lat < 0.95 * min(rmse(kind(**QUICK).fit(world.data), test) for kind in (SMF, CMF))


def test_combined_columns_carry_over_to_a_combination_never_seen():
    rng = np.random.default_rng(3)
    i, j, a, b = (rng.integers(size, size=6000) for size in (50, 20, 4, 4))
    truth = rng.normal(0, 1, 20)[j] + a - b / 2
    log = pl.DataFrame({"user": i, "item": j, "Time": a, "place": b, "truth": truth})
    log, unseen = log.with_columns(rating=rng.normal(truth, NOISE)), (a == 3) & (b == 0)
    data = fl.read(log.filter(~unseen), columns={"context": "time, Place"})
    model = BST(**QUICK | {"sweeps": 100}).fit(data)
    assert model.summary()["contexts"]["context"] == 15
    assert rmse(model, log.filter(unseen)) < 0.75  # As an average context it would be 2.4.
    assert rmse(CMF(**QUICK).fit(data), log.filter(unseen)) > 2


def test_users_and_items_can_have_contexts_of_their_own():
    rng = np.random.default_rng(4)
    i, j, p, q = (rng.integers(size, size=8000) for size in (60, 30, 3, 4))
    truth = rng.normal(0, 1, (60, 3))[i, p] + rng.normal(0, 1, (30, 4))[j, q]
    log = pl.DataFrame({"user": i, "item": j, "device": p, "Item Context": q, "truth": truth})
    log = log.with_columns(rating=rng.normal(truth, NOISE))
    model = BST(**QUICK).fit(fl.read(log[1000:], columns={"user_context": "device"}))
    assert rmse(model, log[:1000]) < 0.4 * NOISE


def test_counts_without_users_give_each_items_rate_in_each_context():
    rates = np.random.default_rng(5).uniform(0.02, 0.2, 40)
    ids = {"item": np.arange(40) // 4, "context": np.arange(40) % 4}
    log = pl.DataFrame(ids | {"clicks": rates * 20_000, "views": 20_000})
    np.testing.assert_allclose(BST(threads=1).fit(log).predict(log)["mean"], rates, rtol=0.1)


def test_a_context_that_is_an_item_has_that_items_features():
    rng = np.random.default_rng(6)
    j, k = rng.integers(60, size=(2, 8000))
    items = pl.DataFrame({"item": range(60), "section": [f"s{n % 3}" for n in range(60)]})
    log = pl.DataFrame(
        {"item": j, "context": k, "click": rng.random(8000) < 0.1 + 0.5 * ((j - k) % 3 == 0)}
    )
    model = Tensor(**QUICK, context_is_item=True).fit(fl.read(log, items=items))
    pairs = [{"item": item, "context": "fresh"} for item in range(3)]
    predicted = model.predict(pairs, items=[{"item": "fresh", "section": "s1"}])
    np.testing.assert_allclose(predicted["mean"], [0.1, 0.6, 0.1], atol=0.12)


def test_every_facet_is_predicted_at_its_own_rate(facets):
    predicted = facets.model.predict(facets.log.select("user", "item"))
    for name, rates in facets.rates.items():
        means = predicted["mean" if name == "click" else f"mean_{name}"].to_numpy()
        assert means.mean() == pytest.approx(facets.log[name].fill_nan(None).mean(), rel=0.05)
        assert np.corrcoef(means, rates)[0, 1] > 0.5


def test_no_outcome_of_a_row_informs_its_own_predictions(facets):
    row = facets.log[1:2]
    assert_frame_equal(facets.model.predict(row, online=True), facets.model.predict(row))


def test_a_visit_can_ask_for_a_facet_and_one_event_can_teach_it(facets):
    recommender, pair = fl.Recommender(facets.model), [{"user": 1, "item": 2}]

    def score(facet):
        return recommender.recommend(1, candidates=[2], context=facet).items[0].score

    expected = facets.model.predict(pair)
    assert score(None) == pytest.approx(expected["mean"][0])
    assert score("like") == pytest.approx(expected["mean_like"][0])
    recommender.learn([{"user": 1, "item": 2, "click": 1, "like": 1}])
    assert score("like") > expected["mean_like"][0]
    twin = fl.Recommender(facets.model)
    twin.learn(user=1, item=2, response=1, facets={"like": 1})
    assert twin.recommend(1, candidates=[2], context="like").items[0].score == score("like")
    with pytest.raises(fl.InputError, match="'lik' is not a facet"):
        twin.learn(user=1, item=2, response=1, facets={"lik": 1})


def test_facets_of_numbers_keep_their_own_scales(world):
    log = world.log[:4000].select("user", "item", a="response", b=1000 + 50 * pl.col("response"))
    predicted = BST(**QUICK).fit(fl.read(log, columns={"response": "a,b"})).predict(log)
    np.testing.assert_allclose((predicted["mean_b"] - 1000) / 50, predicted["mean"], atol=0.3)


def test_the_time_model_finds_days_and_drift(dated):
    assert rmse(dated.model, dated.test) < 0.4 * rmse(CMF(**QUICK).fit(dated.log), dated.test)


def test_later_dates_extend_no_trend(dated):
    soon, far = (dated.test.with_columns(pl.col("time") + days * DAY) for days in (60, 20_000))
    expected = dated.model.predict(soon)["mean"]
    assert dated.model.predict(far)["mean"].equals(expected)
    assert dated.model.predict(soon.drop("time"))["mean"].equals(expected)


def test_a_batch_is_learned_as_its_single_events_are(case):
    model, events = case
    events = events.sort("time") if "time" in events.columns else events
    together, singly = (
        fl.Recommender(model, clock=lambda: 0),
        fl.Recommender(model, clock=lambda: 0),
    )
    together.learn(events)
    for row in range(len(events)):
        singly.learn(events[row : row + 1])
    visits = events.select(pl.col("^user|context$"))
    lists = (each.recommend_many(visits, 70).sort("visit", "item") for each in (together, singly))
    assert_frame_equal(*(each.select("item", "score", "sd") for each in lists))


def test_a_saved_model_is_the_same_and_rows_do_not_affect_each_other(case, tmp_path):
    model, events = case
    before = model.predict(events)
    model.save(tmp_path / "a.model")
    loaded = fl.load(tmp_path / "a.model")
    assert loaded.summary() == model.summary()
    assert_frame_equal(loaded.predict(events, online=True), model.predict(events, online=True))
    assert_frame_equal(model.predict(events[7:8]), before[7:8])
    assert model.predict(events[:0]).columns == before.columns


def test_a_removed_user_is_a_stranger(case):
    model, events = case
    recommender, user = fl.Recommender(model, fl.explore.Greedy()), events["user"][0]
    recommender.learn(events)
    recommender.remove_users([user])
    own, stranger = (
        recommender.recommend(each, candidates=[3], context=events[0].to_dicts()[0].get("context"))
        for each in (user, "stranger")
    )
    assert own.items[0].score == pytest.approx(stranger.items[0].score, abs=1e-5)


def test_threads_do_not_change_the_model(world):
    data = fl.read(pl.concat([world.log] * 2))
    one, three = (LAT(rank=2, sweeps=6, threads=threads).fit(data) for threads in (1, 3))
    assert_frame_equal(one.predict(world.test), three.predict(world.test), check_exact=True)


def test_memory_follows_the_pairs_seen(world):
    log = world.log[:3000].with_columns(user=pl.int_range(3000), context=pl.int_range(3000) // 2)
    summary = BST(rank=2, sweeps=4).fit(log).summary()
    assert summary["pairs"]["user by context"]["seen"] == 3000


def test_evaluate_gives_times_and_contexts_to_the_models(dated):
    findings = fl.evaluate(
        dated.log, ["time:rank=1,sweeps=20", "cmf:rank=1,sweeps=20"], split="random"
    )
    found = findings.results.filter(metric="rmse")["value"]
    assert found[0] < 0.8 * found[1]


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lambda log: BST().fit(log.drop("context")), "needs a context"),
        (lambda log: TimeModel().fit(log), "needs times"),
        (lambda log: Tensor(terms="user*time"), "is not a term"),
        (lambda log: Tensor(terms="user*item", core=2), "core needs"),
        (lambda log: SMF().fit(log.with_columns(context="user")), "up to 64 contexts"),
        (lambda log: fl.read(log, columns={"context": "context,nope"}), "no column 'nope'"),
        (
            lambda log: fl.read(log, columns={"response": "response,truth"}, features="truth"),
            "feature",
        ),
        (
            lambda log: BST().fit(
                fl.read(log.with_columns(a=pl.col("user") % 2), columns={"response": "a,truth"})
            ),
            "row 1, column 'truth'.*family='gaussian'",
        ),
    ],
)
def test_bad_input_is_refused_by_name(world, fit, message):
    with pytest.raises(fl.InputError, match=message):
        fit(world.log)


def test_no_seed_is_stuck_on_the_books_sample(public_data):
    """Its poor modes have an RMSE of 1.4 and more."""
    folder = public_data / "tensor-sample"
    tables = (folder / f"{name}.parquet" for name in ("train", "users", "items", "contexts"))
    test = pl.read_parquet(folder / "test.parquet").with_columns(truth="response")
    assert rmse(BST(rank=2, threads=1).fit(fl.read(*tables, features="x1,x2")), test) < 0.39


@pytest.mark.parametrize("kind", [BST, LAT, Tensor, SMF, CMF, TimeModel])
@pytest.mark.parametrize("users", ["named", "some", "none"])
def test_tiny_and_anonymous_logs_give_finite_scores(kind, users):
    names = {"named": list("abcdefghij"), "some": [None, "a"] * 5, "none": [None] * 10}[users]
    columns = {"user": names, "item": range(10), "context": ["x", None] * 5, "time": range(10)}
    log = pl.DataFrame(columns, schema_overrides={"user": pl.String})
    for responses, rank in (pl.col("item") % 2, 15), (pl.col("item") % 5, 0):
        events = log.with_columns(response=responses)
        predicted = kind(rank=rank, sweeps=8).fit(events).predict(events, online=True)
        assert predicted["mean"].is_finite().all()
        assert predicted["sd"].is_finite().all()
