"""Plans replayed on a site whose items last for two of its forty hours."""

import numpy as np
import polars as pl
import pytest

import frontlist as fl
from frontlist.objectives import Floor, Goal

# Each hour brings an item, of each kind in turn, so one of each is always live.
RATES, STAYS, HOURS = np.array([0.4, 0.2]), np.array([10, 60]), 40
GOAL = Goal("seconds", [Floor("clicks", keep=0.75)])
TRUTH = {"baseline": (0.4, 4), "chosen": (0.3, 8), "point 1": (0.2, 12)}
NUMBERS = np.arange(HOURS + 1)
ITEMS = pl.DataFrame(
    {
        "item": NUMBERS,
        "kind": np.resize(["quick", "long"], len(NUMBERS)),
        "starts": 3600 * (NUMBERS - 1),
        "ends": 3600 * (NUMBERS + 1),
    }
)
SCORES = ITEMS.select("item", clicks=RATES[NUMBERS % 2], seconds=(RATES * STAYS)[NUMBERS % 2])

pytestmark = pytest.mark.filterwarnings("ignore::frontlist.errors.ConvergenceWarning")


@pytest.fixture(scope="module")
def logs():
    """The logging policy favours the newer item."""
    rng, hours = np.random.default_rng(0), np.arange(HOURS).repeat(600)
    is_newer = rng.random(len(hours)) < 0.7
    items = hours + is_newer
    clicks = rng.random(len(hours)) < RATES[items % 2]
    log = pl.DataFrame(
        {
            "decision": np.arange(len(hours)),
            "user": rng.integers(500, size=len(hours)),
            "item": items,
            "time": 3600 * hours + 1,
            "click": clicks,
            "seconds": clicks * rng.exponential(STAYS[items % 2]),
            "probability": np.where(is_newer, 0.7, 0.3),
        }
    ).with_columns(device=pl.lit("phone"))
    return log[: len(log) // 2], log[len(log) // 2 :]


@pytest.fixture(scope="module")
def models(logs):
    clicked = logs[0].filter("click").drop("click").rename({"seconds": "response"})
    clicks, stays = (fl.RLFM(rank=1).fit(fl.read(log, items=ITEMS)) for log in (logs[0], clicked))
    return {"model": clicks, "after_click": {"seconds": stays}, "points": 2}


def pools_of(log):
    live = pl.int_ranges(pl.col("time") // 3600, pl.col("time") // 3600 + 2)
    return log.select("decision", item=live).explode("item")


def assert_covers(found, truth):
    rows = {(row["plan"], row["objective"]): row for row in found.tables["replay"].to_dicts()}
    for plan, values in truth.items():
        for objective, value in zip(["clicks", "seconds"], values, strict=True):
            row = rows[plan, objective]
            assert row["supported"]
            assert abs(row["value"] - value) < row["high"] - row["low"] < 0.4 * value


@pytest.mark.parametrize("options", [{}, {"method": "linear", "segment": "device"}])
def test_a_models_plans_are_replayed_on_the_items_that_were_live(logs, models, options):
    found = fl.tradeoff(logs[0], GOAL, items=ITEMS, replay=logs[1], **models, **options)
    assert_covers(found, TRUTH)


def test_logged_pools_stand_in_for_lifetimes(logs, models):
    items, pools = ITEMS.drop("starts", "ends"), pools_of(logs[1])
    found = fl.tradeoff(logs[0], GOAL, items=items, replay=logs[1], pools=pools, **models)
    assert_covers(found, TRUTH)


def test_replay_offers_nothing_but_the_candidates(logs, models):
    offered = ITEMS.filter(pl.col("kind") == "long", pl.col("item") < 30)
    found = fl.tradeoff(logs[0], GOAL, items=ITEMS, candidates=offered, replay=logs[1], **models)
    assert_covers(found, {"baseline": (0.2, 12), "chosen": (0.2, 12)})
    assert any("left out 6,000 rows" in note for note in found.notes)


@pytest.mark.parametrize("method", ["dual", "linear"])
def test_a_table_of_scores_is_replayed_on_the_items_that_were_live(logs, method):
    found = fl.tradeoff(SCORES, GOAL, items=ITEMS, replay=logs[1], method=method, points=2)
    assert_covers(found, TRUTH)


def test_visits_without_a_scored_item_are_left_out(logs):
    found = fl.tradeoff(SCORES[:30], GOAL, items=ITEMS, replay=logs[1], points=0)
    assert_covers(found, {"baseline": (0.38, 4.8)})  # Its last hour has only a long item.
    assert any("left out 6,000 rows" in note for note in found.notes)
    with pytest.raises(fl.InputError, match="none of the items that were eligible"):
        fl.tradeoff(SCORES[:10], GOAL, items=ITEMS, replay=logs[1])


def test_a_shown_item_that_was_not_live_is_refused(logs):
    with pytest.raises(fl.InputError, match="not in its decision's pool"):
        fl.tradeoff(SCORES, GOAL, items=ITEMS, replay=logs[1].with_columns(item=0))


def test_an_export_brings_its_pools(logs, tmp_path):
    logs[1].with_columns(bucket=1, model=1, item_age=1).write_csv(tmp_path / "log.csv")
    pools_of(logs[1]).write_csv(tmp_path / "log.pools.csv")
    found = fl.tradeoff(SCORES, GOAL, replay=tmp_path / "log.csv", points=2)
    assert_covers(found, TRUTH)
    assert any("log.pools.csv" in note for note in found.notes)


def test_the_verdict_leads_with_what_replay_measured(logs):
    def verdict(scores):
        return fl.tradeoff(scores, GOAL, items=ITEMS, replay=logs[1], points=0).verdict

    assert verdict(SCORES).startswith("in replay the plan gains seconds: seconds +")
    # These scores have the two kinds' seconds the wrong way round, and hide the cost in clicks.
    wrong = SCORES.with_columns(
        clicks=np.resize([0.3, 0.4], len(SCORES)), seconds=1 / pl.col("seconds")
    )
    assert verdict(wrong).startswith("in replay the plan loses seconds: seconds -")
    assert "had predicted clicks -25.0%, seconds +" in verdict(wrong)
    hopeful = SCORES.with_columns(clicks=np.resize([0.4, 0.39], len(SCORES)))
    assert verdict(hopeful).startswith("in replay the plan breaks its floor on clicks")
