import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import frontlist as fl
from frontlist.explore import Greedy


def scores(recommender, items, user=None, **options):
    shown = recommender.recommend(user, len(items), candidates=list(items), **options).items
    return np.array([each.score for each in sorted(shown, key=lambda s: list(items).index(s.item))])


def names(prefix, numbers):
    return np.char.add(prefix, np.asarray(numbers).astype(str))


@pytest.mark.parametrize("step", [None, 0, 1, 600, 86_400 / 200])
@pytest.mark.parametrize("scale", [0.002, 0.3])
def test_with_no_fit_count_rows_give_each_items_own_rate(step, scale):
    rates, items = scale * np.geomspace(0.2, 3, 12), names("i", range(12))
    rows = pl.DataFrame({"item": items, "clicks": rates * 1e6, "views": 1e6})
    rows, recommender = pl.concat([rows] * 3), fl.Recommender()
    recommender.learn(rows if step is None else rows.with_columns(time=step * pl.int_range(36)))
    np.testing.assert_allclose(scores(recommender, items), rates, rtol=0.01)


def test_one_items_collapse_barely_moves_the_others():
    recommender = fl.Recommender()
    recommender.learn(
        {"item": ["a", "b"], "clicks": [1e5, 5e4], "views": [1e6] * 2, "time": [0, 0]}
    )
    for time in 60, 120:
        recommender.learn(item="a", response=0, views=1e6 * (time == 60), time=time)
    assert scores(recommender, "b")[0] == pytest.approx(0.05, rel=0.1)


@pytest.mark.parametrize("clicks", [11, -1])
def test_impossible_counts_are_refused_by_row(clicks):
    log = {"item": ["a", "b"], "clicks": [1, clicks], "views": [10, 10]}
    for call in fl.Popular().fit, fl.Recommender().learn:
        with pytest.raises(fl.InputError, match="row 2, column 'clicks'"):
            call(log)


def test_with_no_prior_it_is_the_ewma():
    clicks, views = np.array([300, 100, 800.0]), np.array([1e4, 2e4, 1e4])
    log = {"item": ["a"] * 3, "clicks": clicks, "views": views, "time": 86_400 * np.arange(3)}
    kept = np.array([0.25, 0.5, 1])
    model = fl.Popular(half_life=86_400, prior_clicks=0).fit(log)
    assert model.predict([{"item": "a"}])["mean"][0] == pytest.approx(
        kept @ clicks / (kept @ views), rel=1e-5
    )


def test_the_binomial_family_has_the_beta_variance():
    model = fl.Popular(family="binomial", prior_clicks=0).fit(
        [{"item": "a", "clicks": 80, "views": 100}]
    )
    assert model.predict([{"item": "a"}])["mean", "sd"].row(0) == pytest.approx(
        (0.8, (0.16 / 101) ** 0.5), rel=1e-3
    )


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_the_half_life_follows_how_fast_rates_move(family):
    def half_life_days(drift):
        rng = np.random.default_rng(0)
        rates = 0.04 * np.exp(rng.normal(0, drift, (100, 30)).cumsum(axis=0))
        log = pl.DataFrame({"clicks": rng.poisson(500 * rates).ravel(), "views": 500})
        log = log.with_columns(item=pl.int_range(3000) % 30, time=pl.int_range(3000) // 30 * 3600)
        return fl.Popular(family=family).fit(log).summary()["half_life_days"]

    assert half_life_days(0) >= 7
    assert half_life_days(0.08) < 0.5


@pytest.fixture(scope="module")
def described():
    rng, count = np.random.default_rng(0), 3000
    x, section = rng.standard_normal(count), rng.integers(2, size=count)
    means, worth = 0.02 * np.exp(0.4 * x + 0.5 * section), np.array([150, 900])[section]
    clicks = rng.poisson(2000 * rng.gamma(means * worth, 1 / worth))
    items = pl.DataFrame({"item": names("i", range(count)), "x": x, "section": names("s", section)})
    items = items.with_columns(noise=names("n", rng.integers(300, size=count)))
    return items.with_columns(clicks=clicks, views=2000)


@pytest.mark.parametrize("in_the_log", [False, True])
def test_the_feature_prior_recovers_its_parameters(described, in_the_log, tmp_path):
    features = {"item_features": "x,section,noise"} if in_the_log else {"items": described}
    fl.Popular(category="section").fit(fl.read(described, **features)).save(tmp_path / "a.model")
    new = pl.DataFrame(
        {"item": list("abc"), "x": [0.0, 1, 0], "section": ["s0", "s0", "s1"], "noise": "n7"}
    )
    model = fl.load(tmp_path / "a.model")
    predicted = model.predict(new) if in_the_log else model.predict(new, items=new)
    # Each mean has an error of about 2%, and each γ of about 6%.
    np.testing.assert_allclose(predicted["mean"], 0.02 * np.exp([0, 0.4, 0.5]), rtol=0.08)
    np.testing.assert_allclose(predicted["mean"] / predicted["sd"] ** 2, [150, 150, 900], rtol=0.25)


def test_a_useless_column_changes_no_prior(described):
    model = fl.Popular().fit(fl.read(described, items=described["item", "noise"]))
    new = pl.DataFrame({"item": names("new", range(300)), "noise": names("n", range(300))})
    means = model.predict(new, items=new)["mean"]
    assert means.std() < 0.05 * means.mean()  # Unpenalised, it would be 0.2.


@pytest.mark.parametrize("fading", [0.7, 1])
def test_repeat_exposure_is_learned_only_where_it_exists(fading):
    rng = np.random.default_rng(0)
    log = pl.DataFrame(
        {"user": rng.integers(1500, size=90_000), "item": rng.integers(20, size=90_000)}
    )
    seen = log.select(pl.int_range(pl.len()).over("user", "item")).to_series().to_numpy()
    log = log.with_columns(
        click=rng.random(len(log)) < (0.1 + log["item"].to_numpy() / 100) * fading**seen
    )
    recommender = fl.Recommender(fl.Popular().fit(log), Greedy())
    recommender.learn([{"user": "u", "item": "9", "click": 0}] * 2)
    tired, fresh = (scores(recommender, "9", user)[0] for user in ("u", "other"))
    assert tired / fresh == pytest.approx(fading**2, rel=0.1 if fading < 1 else 0)  # 1,600 clicks
    recommender.remove_users(["u"])
    assert scores(recommender, "9", "u")[0] == fresh


@pytest.fixture(scope="module")
def regions():
    """The north likes even items and the south odd ones, and phones click half as much."""
    rng, count = np.random.default_rng(0), 80_000
    city, phone = rng.integers(6, size=2000), rng.integers(2, size=2000)
    users = pl.DataFrame({"user": range(2000), "region": np.where(city < 3, "north", "south")})
    users = users.with_columns(city=names("c", city), device=np.where(phone, "phone", "desk"))
    who, what = rng.integers(2000, size=count), rng.integers(10, size=count)
    truth = np.where((city[who] < 3) == (what % 2 == 0), 0.2, 0.05) / (1 + phone[who])
    log = pl.DataFrame(
        {"user": who, "item": what, "click": rng.random(count) < truth, "truth": truth}
    )
    return log, users


def test_an_unknown_city_backs_off_to_its_region_and_then_to_everyone(regions, tmp_path):
    model = fl.Popular(segments="region,city").fit(fl.read(*regions))
    model.save(tmp_path / "a.model")
    assert_frame_equal(
        fl.load(tmp_path / "a.model").predict(regions[0][:50]), model.predict(regions[0][:50])
    )
    recommender = fl.Recommender(model)
    for features, expected in [
        ({"region": "north", "city": "c0"}, [0.15, 0.0375]),
        ({"region": "south", "city": "new"}, [0.0375, 0.15]),
        ({"region": "moon"}, [0.094, 0.094]),
    ]:
        np.testing.assert_allclose(
            scores(recommender, "01", user_features=features), expected, atol=0.025
        )


@pytest.mark.parametrize(
    "settings", [{"learned_segments": 2}, {"learned_segments": 2, "segment_depth": 2}]
)
def test_learned_segments_follow_taste(regions, settings, tmp_path):
    log, users = regions
    fl.Popular(**settings).fit(fl.read(log, users)).save(tmp_path / "a.model")
    new = users[:200].with_columns(user=-pl.col("user") - 1)
    means = fl.load(tmp_path / "a.model").predict(new.select("user", item=0), users=new)["mean"]
    north = new["region"] == "north"
    assert means.filter(north).min() > 1.5 * means.filter(~north).max()


def test_segments_need_no_fit_and_an_item_is_not_blamed_for_its_audience(regions):
    log, recommender = (
        regions[0].join(regions[1], on="user"),
        fl.Recommender(fl.Popular(segments="device")),
    )
    recommender.learn(log.drop("user"))
    for item, device, clicks in ("a", "desk", 2000), ("b", "phone", 1000):
        recommender.learn(item=item, response=clicks, views=10_000, features={"device": device})
    on_desk = scores(recommender, "ab", user_features={"device": "desk"})
    assert on_desk[1] / on_desk[0] == pytest.approx(1, abs=0.12)  # 0.5 if it were blamed


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"segments": "country"}, "user_features='country'"),
        ({"category": "section"}, "item_features='section'"),
        ({"learned_segments": 3}, "needs user features"),
        ({"learned_segments": 50, "segment_depth": 2}, "at most 1,000"),
        ({"family": "gaussian"}, "family must be"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(fl.InputError, match=message):
        fl.Popular(**settings).fit([{"item": "a", "clicks": 1, "views": 5}])
