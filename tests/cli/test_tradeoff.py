import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

SCORES = """user,item,clicks,revenue,section
007,a,0.10,1,news
007,b,0.05,3,sport
7,a,0.10,1,news
7,b,0.02,2,sport
"""
PLAN = "tradeoff scores.csv --maximize revenue --keep clicks=0.9 -o plan.csv"


@pytest.fixture
def run(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)

    def call(line, scores=SCORES, status=0):
        Path("scores.csv").write_text(scores)
        printed = command(f"{line} --json", status)
        return printed if status else json.loads(printed)

    return call


def plan():
    rows = pl.read_csv("plan.csv", schema_overrides={"user": pl.String}).rows()
    return {row[:-1]: round(row[-1], 6) for row in rows}


@pytest.mark.parametrize("method", ["dual", "linear"])
def test_the_plan_its_price_and_its_curve(run, method):
    found = run(f"{PLAN} --method {method} --curve c.csv --plot c.svg --report r.html")
    assert plan() == {("007", "a"): 0.6, ("007", "b"): 0.4, ("7", "a"): 1}
    assert found["floors"][0]["shadow_price"] == pytest.approx(2 / 0.05, rel=0.01)
    clicks, revenue = pl.read_csv("c.csv")["clicks per visit", "revenue per visit"]
    assert len(clicks) == 9
    assert revenue.to_numpy() == pytest.approx(np.interp(clicks, [0.035, 0.075, 0.1], [2.5, 2, 1]))
    assert "Predicted revenue against clicks" in Path("c.svg").read_text()
    assert "Shadow price" in Path("r.html").read_text()


def test_a_table_as_a_spreadsheet_saves_it_gives_the_same_plan(run):
    run(PLAN)
    clean, lines = plan(), SCORES.replace(",", " ;").replace(".", ",").splitlines()
    rows = ["\ufeffUser ID;Item;Click;REVENUE;Section", *lines[:0:-1], "", lines[1]]
    run(PLAN.replace("0.9", "90%"), "\r\n".join(rows))
    assert plan() == clean


def test_no_output_takes_the_place_of_an_input_or_of_another(run):
    assert "one of the inputs" in run(PLAN.replace("plan.csv", "./scores.csv"), status=2)
    assert Path("scores.csv").read_text() == SCORES
    assert "one of the outputs" in run(f"{PLAN} --curve plan.csv", status=2)


def test_a_plans_ids_cannot_run_in_a_spreadsheet(run):
    run(PLAN, SCORES.replace(",b,", ",=1+1,"))
    assert plan()["007", "'=1+1"] == 0.4


def test_groups_slots_traffic_and_weights(run):
    run(f"{PLAN} --group section --keep revenue:*=0.9")
    assert plan()["007", "b"] == 0.2
    run(f"{PLAN} --slots 1,0.5")
    assert plan()["007", "b", 1] == plan()["007", "a", 2] > 0.9
    weighted = "user,item,clicks,revenue,weight\nx,a,.1,1,3\nx,b,.05,3,3\ny,a,.1,1,1\n"
    run(PLAN, weighted)
    assert plan()["x", "b"] == pytest.approx(0.8 / 3, abs=1e-6)
    run("tradeoff scores.csv --maximize revenue --maximize clicks=20 -o plan.csv")
    assert plan() == {("007", "b"): 1, ("7", "a"): 1}


def test_a_floor_that_asks_for_nothing_is_pointed_out(run):
    found = run(f"{PLAN} --group section --keep clicks:sport=0.9")
    assert "gets no clicks:sport" in found["notes"][0]


def test_the_baseline_need_not_be_clicks(run):
    scores = SCORES.replace("clicks", "opens")
    assert "--baseline" in run(PLAN.replace("clicks", "opens"), scores, status=2)
    run(PLAN.replace("clicks", "opens") + " --baseline opens", scores)
    assert plan()["007", "b"] == 0.4
    run("tradeoff scores.csv --maximize revenue -o plan.csv", scores)
    assert plan() == {("007", "b"): 1, ("7", "b"): 1}


@pytest.mark.parametrize(
    ("options", "scores", "message"),
    [
        (
            "--keep revenue=2",
            SCORES,
            "clicks asks for 90% of the baseline and alone can reach 100%",
        ),
        ("--group section --keep clicks:arts=1", SCORES, "The groups are: 'news', 'sport'"),
        ("--keep clicks:*=1", SCORES, "No item has a group"),
        ("--keep likes=1", SCORES, "no column 'likes'"),
        ("--keep likes", SCORES, "--keep takes COLUMN=VALUE"),
        ("--keep revenue=most", SCORES, "needs a number"),
        ("--method simplex", SCORES, "must be one of dual, linear"),
        ("", SCORES.replace(",3,", ",,"), "row 2, column 'revenue': an empty cell"),
        ("", SCORES.replace(",3,", ",inf,"), "is not finite"),
        ("", SCORES + "7,b,0.02,9,sport", "row 5, column 'item': 'b' has other values"),
        ("--group section", SCORES + "8,b,0.02,9,arts", "is not the group that this item has"),
        ("", "user,item,clicks,revenue\nu,a,0.1,0\nu,b,0.2,0", "revenue is 0 for every item"),
        ("", "user,item,clicks,revenue\n", "has no rows"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(run, options, scores, message):
    assert message in run(f"{PLAN} {options}", scores, status=2)
    assert not Path("plan.csv").exists()


@pytest.fixture
def logs(tmp_path):
    """Two kinds of reader like opposite items, and stay longer on the one they click less."""
    rates, stays = np.array([[0.4, 0.2], [0.2, 0.4]]), np.array([[10, 60], [60, 10]])
    random, users = np.random.default_rng(0), np.arange(16_000)
    kinds, items = users % 2, random.integers(2, size=len(users))
    clicks = random.random(len(users)) < rates[kinds, items]
    seconds = np.where(clicks, random.exponential(stays[kinds, items]), np.nan)
    columns = {"user": users, "item": items, "click": clicks, "seconds": seconds}
    log = pl.DataFrame(columns).with_columns(probability=0.5)
    log[:8000].write_parquet(tmp_path / "log.parquet")
    log[8000:].write_parquet(tmp_path / "later.parquet")
    pl.DataFrame({"user": users, "kind": np.array(["x", "y"])[kinds]}).write_csv(tmp_path / "u.csv")


@pytest.mark.parametrize(
    "options",
    ["--segment kind", "--segment kind --method linear", "--after-click seconds=rlfm"],
)
@pytest.mark.filterwarnings("ignore::frontlist.errors.ConvergenceWarning")
def test_from_a_log_the_replayed_curve_covers_the_truth(run, logs, options):
    line = "tradeoff log.parquet --users u.csv --model rlfm --maximize seconds --keep clicks=0.75"
    found = run(f"{line} {options} --points 2 --replay later.parquet --report r.html")
    replayed = {(row["plan"], row["objective"]): row for row in found["replay"]}
    truth = {"baseline": (0.4, 4), "chosen": (0.3, 8), "point 1": (0.2, 12)}
    for name, values in truth.items():
        for objective, value in zip(["clicks", "seconds"], values, strict=True):
            row = replayed[name, objective]
            assert abs(row["value"] - value) < row["high"] - row["low"] < 0.4 * value
    assert replayed["chosen", "seconds"]["difference_low"] > 0


def test_replay_refuses_the_rows_that_were_fitted(run, logs):
    line = "tradeoff log.parquet --model popular --maximize seconds --replay log.parquet"
    assert "Replay other rows" in run(line, status=2)


def test_a_table_of_scores_is_replayed_on_its_own_users(run):
    log = "user,item,click,revenue\n" + "007,a,1,1\n007,b,0,5\n7,a,1,1\n7,b,0,9\n8,a,0,0\n" * 20
    Path("log.csv").write_text(log)
    found = run(f"{PLAN} --replay log.csv --uniform --points 0")
    values = [row["value"] for row in found["replay"] if row["plan"] == "chosen"]
    assert values == pytest.approx([(0.6 + 1) / 2, (0.6 + 0.4 * 5 + 1) / 2])
    assert "left out 20 rows" in found["notes"][0]
