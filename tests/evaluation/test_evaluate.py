from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
from scipy.stats import binom
from sklearn import metrics

import frontlist as fl

pytestmark = pytest.mark.filterwarnings("ignore::frontlist.ConvergenceWarning")
QUICK = "rlfm:rank=2,sweeps=30"


def values(findings, model):
    return dict(findings.results.filter(model=model).select("metric", "value").rows())


def test_figures_equal_those_of_a_fit_on_the_training_rows_alone(clicks):
    test = clicks.pairs(3000)
    findings = fl.evaluate(clicks.log, {"ours": QUICK}, test=test, users=clicks.users, by="group")
    model = fl.RLFM(rank=2, sweeps=30).fit(fl.read(clicks.log, clicks.users))
    y, p, found = test["response"], model.predict(test)["mean"], values(findings, "ours")
    assert found["log_loss"] == pytest.approx(metrics.log_loss(y, p))
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(y, p))
    assert found["rmse"] == pytest.approx(metrics.root_mean_squared_error(y, p))
    assert values(findings, "constant")["auc"] == pytest.approx(0.5)
    assert findings.verdict.startswith("ours is best by log loss (lower is better): -")

    in_b = test["user"].is_in(clicks.users.filter(group="b")["user"].to_list())
    part = findings.tables["breakdown"].filter(by="group", group="b", model="ours")
    assert part["value"].item() == pytest.approx(metrics.log_loss(y.filter(in_b), p.filter(in_b)))

    liked = test.filter(response=1).join(
        clicks.log.filter(response=1), ["user", "item"], how="anti"
    )
    lists = fl.Recommender(model, fl.explore.Greedy()).recommend_many(liked["user"].unique(), 10)
    hits = len(lists.join(liked, ["user", "item"], how="semi"))
    assert found["catalogue_precision@10"] == pytest.approx(hits / len(lists))
    assert found["coverage@10"] == pytest.approx(lists["item"].n_unique() / 48)


def test_neither_fitting_nor_tuning_sees_a_test_row(clicks):
    latest = []

    @dataclass
    class Spy(fl.Popular):
        def _fit(self, data, progress):
            latest.append(data.events.numbers["time"].max())
            return super()._fit(data, progress)

    log = clicks.log[:4000].with_columns(time=1e9 + pl.int_range(4000)).reverse()
    fl.evaluate(log, Spy())
    assert latest == [1e9 + 2999]
    flipped = (
        pl.when(pl.col("time") >= 1e9 + 3000).then(1 - pl.col("response")).otherwise("response")
    )
    tunings = [
        fl.evaluate(each, "rlfm:rank=0/2,sweeps=30").tables["tuning"]
        for each in (log, log.with_columns(response=flipped))
    ]
    assert tunings[0].equals(tunings[1])
    assert tunings[0].sort("value")["chosen"].to_list() == [True, False]


def test_learning_new_items_online_helps_as_their_events_grow(ratings):
    findings = fl.evaluate(ratings.log, {"ours": QUICK}, split="items", online=True, lp=3)
    assert findings.verdict.startswith("ours (online) is best by RMSE")
    curve = findings.tables["breakdown"].filter(by="item's events so far", model="ours (online)")
    assert curve["value"][-1] < 0.7 * curve["value"][0]
    assert {"l3", "kendall", "spearman", "map"} <= values(findings, "ours").keys()


def test_twins_cannot_be_told_apart_over_folds(clicks):
    findings = fl.evaluate(clicks.log, [QUICK, QUICK], split="kfold:2")
    assert findings.facts["test_rows"] == len(clicks.log)
    assert findings.verdict.endswith(f"It is not clearly ahead of {QUICK} #2")


def test_a_group_of_all_the_rows_has_the_whole_tests_interval_over_folds(clicks):
    log = clicks.log[:3000].with_columns(site=pl.lit("one"))
    findings = fl.evaluate(log, "item-mean", split="kfold:3", by="site")
    whole = findings.results.filter(metric="log_loss")["value", "low", "high"]
    group = findings.tables["breakdown"].filter(by="site")["value", "low", "high"]
    np.testing.assert_allclose(group, whole)


def test_counts_of_views_equal_their_rows(clicks):
    train, test = clicks.log[:9000].drop("user"), clicks.log[9000:].drop("user")
    counted = [t.group_by("item").agg(pl.sum("response"), views=pl.len()) for t in (train, test)]
    by_row, by_item = (
        values(fl.evaluate(a, "popular", test=b), "most-popular")
        for a, b in ((train, test), counted)
    )
    for metric in "log_loss", "auc", "rmse", "mae", "calibration":
        assert by_item[metric] == pytest.approx(by_row[metric])


def test_a_positive_only_log_is_ranked_against_the_catalogue():
    @dataclass
    class Counting(fl.Popular):
        def _fit(self, data, progress):
            counts = data.events.items.texts().alias("item").value_counts(name="clicks")
            return super()._fit(fl.read(counts.with_columns(views=10)), progress)

    log = {"user": [1, 2, 3, 2, 3, 3], "item": list("aaabbc")}
    findings = fl.evaluate(log, Counting(), test={"user": [1, 2], "item": list("cc")}, k=1)
    # User 1 is offered b before c, and user 2 has only c left.
    assert values(findings, "popular")["catalogue_recall@1"] == 0.5
    assert values(findings, "most-popular")["catalogue_recall@1"] == 0.5
    assert values(findings, "constant")["catalogue_recall@1"] == 0.75
    assert "auc" not in findings.results["metric"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test": {"user": ["u1"], "item": ["i1"], "response": [0]}}, "no positives"),
        ({"test": {"user": [], "item": [], "response": []}}, "no rows to test on"),
        ({"test": {"user": ["u1"], "item": ["i1"], "response": [3]}}, "row 1, column 'response'"),
        ({"split": "time"}, "no time to split by"),
        ({"by": "colour"}, "no table has a column 'colour'"),
        ({"models": f"rlfm:rank={'/'.join('1' * 201)}"}, "the limit is 200"),
        ({"models": "rlfm:rank"}, "rlfm:rank=20"),
    ],
)
def test_bad_input_is_named(clicks, options, message):
    with pytest.raises(fl.InputError, match=message):
        fl.evaluate(clicks.log, **options)


def test_the_implicit_family_and_the_baselines_rank_a_log_without_responses(clicks):
    saves = clicks.log.filter(response=1).select("user", "item").unique(maintain_order=True)
    findings = fl.evaluate(saves, [QUICK, "blend:members=item-knn,als"])
    ndcg = dict(findings.results.filter(metric="catalogue_ndcg@10").select("model", "value").rows())
    assert ndcg.pop("constant") < min(ndcg.values())


def noise(seed, rows=1500):
    rng = np.random.default_rng(seed)
    ids = {"user": rng.integers(100, size=rows), "item": rng.integers(60, size=rows)}
    return pl.DataFrame(ids | {"rating": rng.integers(1, 6, rows)})


@pytest.mark.parametrize(
    ("dropped", "options"), [((), {}), (["user"], {}), ((), {"online": True, "split": "users"})]
)
def test_nothing_wins_on_noise_whose_rows_are_doubled(dropped, options):
    runs, model = 8, "item-mean" if dropped else QUICK
    # With users, one row has no copy, so that the log is not simply halved.
    logs = (
        pl.concat([noise(n), noise(n)[0 if dropped else 1 :]]).drop(dropped) for n in range(runs)
    )
    found = [fl.evaluate(log, model, **options) for log in logs]
    wins = sum("better" in each.tables["decision"]["verdict"] for each in found)
    assert wins <= binom.ppf(0.999, runs, 0.05)
    assert dropped or "rows are like an earlier one" in found[0].notes[0]


def test_a_test_table_that_repeats_the_log_is_noted():
    [note] = fl.evaluate(noise(0), "item-mean", test=noise(0)[:200]).notes
    assert note.startswith("200 rows are in both")


def test_the_order_of_rows_within_a_day_tells_a_model_nothing():
    rng = np.random.default_rng(0)
    columns = {"item": rng.integers(10, size=6000), "click": 1 * (rng.random(6000) < 0.1)}
    log = pl.DataFrame(columns | {"date": ["2026-10-01", "2026-10-02"] * 3000}).sort("click")
    findings = fl.evaluate(log, "popular:half_life=1e5/1e9", online=True)
    assert findings.facts["test_rows"] == 3000
    for part in findings.results.filter(metric="calibration").iter_rows(named=True):
        assert part["value"] == pytest.approx(1, abs=4 * np.sqrt(2 * 0.9 / 300))
    assert findings.results.filter(metric="auc")["value"].max() < 0.5 + 4 * np.sqrt(1 / 12 / 270)


@pytest.mark.parametrize("unsuitable", ["popular", "bm25", "time", "rlfm:family=gaussian/logistic"])
def test_an_unsuitable_model_is_named_before_any_is_fitted(unsuitable):
    steps = []
    with pytest.raises(
        fl.InputError, match=f"the model {unsuitable} does not suit this log of rat"
    ):
        fl.evaluate(noise(0), [QUICK, unsuitable], progress=lambda *step: steps.append(step))
    assert steps == []


def test_the_references_alone_are_set_against_each_other(clicks):
    assert fl.evaluate(clicks.log, "constant").verdict.startswith("nothing beats most-popular")


def test_a_log_that_is_there_three_times_gives_the_figures_of_one(ratings):
    log = ratings.log[:2000]
    once, thrice = (fl.evaluate(pl.concat([log] * n), QUICK, by="truth") for n in (1, 3))
    assert thrice.results.equals(once.results)
    assert thrice.tables["breakdown"].equals(once.tables["breakdown"])
    assert thrice.notes[0].startswith("Every row of the log is there 3 times")
