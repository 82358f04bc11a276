from collections import Counter

import numpy as np
import pytest

import frontlist as fl
from frontlist.data.events import FeatureTables
from frontlist.explore import AsGiven, EpsilonGreedy, Greedy, Latest, Thompson
from frontlist.recommender.overrides import Override
from frontlist.recommender.query import one_user
from frontlist.recommender.reasons import reason
from frontlist.recommender.rules import Rules


def stocked(policy, *overrides, count=8, now=1000.0, **options):
    """The lower an item's number, the better and the older it is."""
    options |= {"overrides": overrides, "seed": 0, "clock": lambda: now}
    recommender = fl.Recommender(None, policy, **options)
    recommender.add_items([{"item": f"i{n}", "starts": n / count} for n in range(count)])
    rates = np.linspace(0.12, 0.05, count)
    recommender.learn(
        [{"item": f"i{n}", "clicks": int(400 * r), "views": 400} for n, r in enumerate(rates)]
    )
    return recommender


def listed(recommender, *visit, **options):
    return [each.item for each in recommender.recommend(*visit, **options).items]


def test_overrides_keep_to_their_times_and_modules_and_the_newest_pin_gets_the_place():
    overrides = [
        Override("i7", "pin"),
        Override("i6", "pin", ends=2000),
        Override("i0", "ban", starts=2000),
        Override("i5", "boost", factor=50, module="side"),
        Override("i7", "ban", starts=3000),
    ]
    recommender = stocked(Greedy(), *overrides)
    assert listed(recommender, k=3) == ["i6", "i7", "i0"]
    assert listed(recommender, k=3, module="side") == ["i6", "i7", "i5"]
    recommender.clock = lambda: 2000.0
    assert listed(recommender, k=3) == ["i7", "i1", "i2"]
    assert listed(recommender, candidates=["i0", "i3"]) == ["i3"]
    recommender.clock = lambda: 3000.0
    assert recommender.recommend_many([None] * 5, k=1)["item"].to_list() == ["i1"] * 5


def test_a_boost_multiplies_the_odds_and_reaches_past_a_shortlist():
    recommender = stocked(Greedy(), count=400, rules=Rules(shortlist=10))
    before = recommender.recommend(candidates=["i399"]).items[0].score
    recommender.overrides = [Override("i399", "boost", factor=9)]
    [after] = recommender.recommend(k=1).items
    assert after.item == "i399"
    assert after.score / (1 - after.score) == pytest.approx(9 * before / (1 - before))


@pytest.mark.parametrize("how", [{"rules": Rules(pins={"i7": 1})}, {}])
def test_a_pin_stays_for_a_reader_who_clicked_it_but_not_on_its_own_page(how):
    recommender = stocked(Greedy(), *[Override("i7", "pin")] * (not how), **how)
    recommender.learn([{"user": "ann", "item": item, "response": 1} for item in ("i0", "i7")])
    assert listed(recommender, "ann", 2) == ["i7", "i1"]
    assert "i7" not in listed(recommender, "ann", exclude=["i7"])
    assert "i7" not in listed(recommender, "ann", related_to="i7")


def test_replay_takes_the_overrides_of_each_visits_own_time():
    recommender = stocked(EpsilonGreedy(epsilon=0.3), Override("i0", "ban", starts=10, ends=20))
    offered = np.tile(recommender.register(["i0", "i1", "i2"]), 2)
    visits = one_user(None).take(np.zeros(2, int)), FeatureTables(), np.array([0, 3, 6])
    [shares] = recommender.slot_probabilities(*visits, offered, 1, np.array([5.0, 15.0]))
    assert shares == pytest.approx([0.8, 0.1, 0.1, 0, 0.85, 0.15])


def test_controls_keep_their_order_under_pins_and_bans():
    overrides = Override("i0", "pin", 2), Override("i398", "ban"), Override("i1", "boost", None, 99)
    latest = stocked(Latest(), *overrides, count=400, rules=Rules(shortlist=10))
    shown = latest.recommend(k=3).items
    assert [(s.item, s.probability) for s in shown] == [("i399", 1), ("i0", 1), ("i397", 1)]
    assert listed(latest, k=1, related_to="i399") == ["i397"]
    own = ["i5", "new", "i398", "i1", "i9"]
    assert listed(stocked(AsGiven(), *overrides), k=3, candidates=own) == ["i5", "new", "i1"]


@pytest.mark.parametrize(
    ("policy", "expected"),
    [(EpsilonGreedy(epsilon=0.5), "random_draw"), (Thompson(5, 0, epsilon=0), "exploring")],
)
def test_the_best_item_is_never_said_to_be_outranked(policy, expected):
    recommender = stocked(policy, Override("i7", "ban"))
    query, found = recommender.queries(one_user(None), FeatureTables(), 1), Counter()
    for _ in range(50):
        asked = recommender.pipeline, query, recommender.rank(query)
        found[reason(*asked, "i0")[0]] += 1
    assert set(found) == {"shown", expected}
    assert reason(*asked, "i7")[0] == "banned"


@pytest.mark.parametrize(
    "wrong",
    [{"action": "hide"}, {"factor": 2}, {"position": 0}, {"starts": 5, "ends": 5}, {"item": 3}],
)
def test_a_senseless_override_is_refused(wrong):
    with pytest.raises(fl.InputError):
        Override(**{"item": "a", "action": "pin"} | wrong)
