import numpy as np
import polars as pl
import pytest
from scipy import stats

import frontlist as fl
from benchmarks import verdicts
from benchmarks.coverage import a_a_study

DAY = 86400


def trial(users=2000, seed=0):
    """Bucket b is clicked more on the first of four days only."""
    rng = np.random.default_rng(seed)
    who, day = np.tile(np.arange(users), 4), np.arange(4).repeat(users)
    clicks = rng.random(len(who)) < np.where((day == 0) & (who % 2 == 1), 0.6, 0.2)
    columns = {"user": who, "bucket": np.array(["a", "b"])[who % 2], "click": clicks}
    return pl.DataFrame(columns | {"time": 20_000 * DAY + day * DAY})


def test_a_a_tests_reject_one_in_twenty_despite_heavy_users():
    rates, runs = a_a_study(400), 400
    assert rates.pop("click, by rows") > 0.15
    for rate in rates.values():
        assert abs(rate - 0.05) < 3.5 * (0.05 * 0.95 / runs) ** 0.5


def test_one_row_for_each_user_gives_welchs_test():
    first, second = np.random.default_rng(0).normal(size=(2, 3000))
    table = {"bucket": ["new"] * 3000 + ["Control"] * 3000, "seconds": np.r_[first, second]}
    row = fl.experiment(table, "seconds").results.row(1, named=True)
    expected = stats.ttest_ind(first, second, equal_var=False)
    assert row["p_value"] == pytest.approx(expected.pvalue, abs=1e-4)
    assert (row["low"], row["high"]) == pytest.approx(expected.confidence_interval(), abs=1e-4)


def test_the_three_usual_metrics_by_hand():
    table = {"user": [1, 1, 1, 2, 3, 4], "bucket": list("aaaabb"), "click": [1, 1, 0, 0, 1, 0]}
    found = fl.experiment(table).results.filter(bucket="a").select("metric", "value").rows()
    assert found == [("click", 0.5), ("click:per_user", 1.0), ("click:any", 0.5)]


def test_novelty_shows_by_day_and_can_be_skipped():
    findings = fl.experiment(trial(), "click")
    assert findings.verdict.startswith("b raises click against a: +")
    days = findings.tables["days"].filter(bucket="b")
    assert days["day"][0] == "2024-10-04"
    assert (days["difference"] > 0.1).to_list() == [True, False, False, False]
    later = fl.experiment(trial(), "click", skip_days=1)
    assert later.facts["rows"] == 6000
    assert abs(later.results["difference"][1]) < 0.04


def test_faulty_setups_are_caught():
    lossy = trial().filter((pl.col("bucket") == "a") | (pl.col("user") < 1500))
    assert "not of their intended sizes" in fl.experiment(lossy).verdict
    assert fl.experiment(lossy, shares={"a": 4, "b": 3}).facts["sample_ratio_p"] == 1

    ids = np.arange(2000)
    users = {"user": ids, "fair": ids // 2, "skewed": ids % 4 == 1}
    findings = fl.experiment(trial(), "click", users=users, by="fair")
    status = dict(
        findings.tables["checks"].filter(check="balance").select("subject", "status").rows()
    )
    assert (status["fair"], status["skewed"]) == ("ok", "failed")
    assert findings.tables["segments"]["group"].n_unique() == 4


def test_buckets_by_request_are_paired_within_users():
    level = np.random.default_rng(0).normal(0, 10, 200).repeat(2)
    seconds = level + np.tile([0, 0.5], 200) + np.random.default_rng(1).normal(0, 0.5, 400)
    table = {"user": np.arange(400) // 2, "bucket": ["a", "b"] * 200, "seconds": seconds}
    findings = fl.experiment(table, "seconds")
    assert findings.facts["buckets_by"] == "request"
    expected = stats.ttest_rel(seconds[1::2], seconds[::2]).pvalue
    assert findings.results["p_value"][1] == pytest.approx(expected)


def test_the_sample_size_gives_its_power():
    error = 0.4 * (2 / fl.sample_size(0.2, 0.4, 0.05)) ** 0.5
    assert stats.norm.sf(1.96 - 0.01 / error) == pytest.approx(0.8, abs=1e-3)


def test_blanks_are_left_out_unless_given_a_meaning():
    table = {"bucket": list("aaabbb"), "seconds": [3, 3, None, 1, 2, 3]}
    assert fl.experiment(table, "seconds").results["value"][0] == 3
    assert fl.experiment(table, "seconds", missing=0).results["value"][0] == 2


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"bucket": ["a", None], "x": [1, 2]}, "row 2, column 'bucket'"),
        ({"bucket": ["a", "b"], "x": ["1", "many"]}, "row 2, column 'x'"),
        ({"bucket": ["a", "a"], "x": [1, 2]}, "has 1 buckets"),
        ({"bucket": ["a", "b"], "x": [1, None]}, "'b' has no value of x"),
    ],
)
def test_bad_input_is_named(table, message):
    with pytest.raises(fl.InputError, match=message):
        fl.experiment(table, "x")


@pytest.mark.parametrize("stray", ["OLD", "old.", "\uff4fld"])
def test_a_bucket_spelled_two_ways_is_refused(stray):
    with pytest.raises(fl.InputError, match=r"row 1, .*looks like the bucket 'old'"):
        fl.experiment({"bucket": [stray, "old", "old", "new"], "click": [0, 1, 0, 1]})


def test_cookie_cats(public_data):
    findings = fl.experiment(public_data / "cookie-cats/users.parquet", "retention_7")
    assert findings.results["value"].round(5).to_list() == [0.1902, 0.182]
    assert round(findings.results["p_value"][1], 4) == 0.0016
    assert round(findings.facts["sample_ratio_p"], 4) == 0.0086


@pytest.mark.parametrize("shape", verdicts.SHAPES)
def test_winners_are_named_as_the_textbook_test_names_them(shape, monkeypatch):
    monkeypatch.setattr("frontlist.evaluation.experiments.checks.AA_SPLITS", 1)
    runs = 30
    false, _ = verdicts.winners(shape, 0, runs)
    assert false.sum() <= stats.binom.ppf(0.999, runs, 0.05)
    ours, textbook = verdicts.winners(shape, 1, runs)
    assert textbook.mean() > 0.5
    # McNemar's test, of the runs on which the two disagree.
    assert stats.binom.cdf((ours > textbook).sum(), (ours != textbook).sum(), 0.5) > 0.01


def test_totals_give_the_test_of_two_proportions():
    table = pl.DataFrame({"bucket": ["a", "b"], "views": 100_000, "clicks": [2000, 2150]})
    row = fl.experiment(table).results.row(1, named=True)
    assert row["p_value"] == pytest.approx(verdicts.two_proportions(table), rel=0.01)
    assert row["lift_low"] < row["lift"] == pytest.approx(0.075)
    revenue = fl.experiment(table.rename({"clicks": "revenue"}), "revenue")
    assert revenue.verdict.startswith("cannot tell")


@pytest.mark.parametrize("dropped", [[], ["date"]])
def test_the_sample_ratio_of_totals_counts_views(dropped):
    table = verdicts.daily_totals(np.random.default_rng(0), 0)[0].drop(dropped)
    assert "not of their intended sizes" in fl.experiment(table).verdict
    assert fl.experiment(table, shares={"a": 2, "b": 1}).facts["sample_ratio_p"] > 0.001


def test_experiments_in_one_table_are_analysed_apart():
    table = verdicts.two_experiments(np.random.default_rng(0), 2)[0]
    both, alone = (
        fl.experiment(table, "clicks", where=each) for each in ({}, {"experiment_id": 0})
    )
    assert both.verdict.startswith("in 0, b raises clicks")
    assert both.results.filter(experiment="0")["lift"].equals(alone.results["lift"])
    [note] = fl.experiment(table.rename({"experiment_id": "round"}), "clicks").notes[-1:]
    assert "are in more than one bucket" in note
    assert "--where round=" in note
    with pytest.raises(fl.InputError, match="There are: '0' and '1'"):
        fl.experiment(table, where={"experiment_id": 2})


def test_a_bucket_is_left_out_if_it_is_stray_or_has_no_share():
    expected = fl.experiment(trial(), "click").results
    for users, shares in (2, None), (500, {"a": 1, "b": 1, "0": 0}), (500, {"0": 0}):
        extra = trial()[:users].with_columns(user=-1 - pl.col("user"), bucket=pl.lit("0"))
        findings = fl.experiment(pl.concat([extra, trial()]), "click", shares=shares)
        assert findings.results["lift"].to_list() == pytest.approx(expected["lift"].to_list())
        assert findings.notes[0].startswith(f"The bucket '0' is left out, with its {users} rows")


def test_a_few_users_without_a_click_are_not_a_clear_loss():
    table = {"bucket": ["a"] * 2000 + ["b"] * 20, "click": [1] * 100 + [0] * 1920}
    assert fl.experiment(table, shares={"a": 100, "b": 1}).verdict.startswith("cannot tell")


def test_totals_with_more_clicks_than_views_are_refused():
    with pytest.raises(fl.InputError, match="row 1, column 'clicks': 201 is more than the row's"):
        fl.experiment({"bucket": ["a", "b"], "views": [10.0, 5.0], "clicks": [201, 149]})


def test_a_control_is_that_of_the_experiments_that_have_it():
    table = {
        "experiment": list("xxyy"),
        "bucket": list("abcd"),
        "views": [900] * 4,
        "clicks": [9] * 4,
    }
    assert fl.experiment(table, control="b").facts["control"] == "b, c"
    with pytest.raises(fl.InputError, match="no bucket 'e'"):
        fl.experiment(table, control="e")


def test_rows_of_one_person_stay_one_unit_whatever_the_column_is_called():
    table = verdicts.visits(np.random.default_rng(0), 0)
    expected = fl.experiment(table, "clicks")
    for name in "user_pseudo_id", "session_id":
        found = fl.experiment(table.rename({"user": name}), "clicks")
        assert (found.verdict, found.facts["sample_ratio_p"]) == (expected.verdict, 1)
    with pytest.raises(fl.InputError, match="'hashed_device_key' looks like one"):
        fl.experiment(odd := table.rename({"user": "hashed_device_key"}), "clicks")
    assert "no user column" in fl.experiment(odd, "clicks", columns={"user": None}).notes[-1]
