from collections import Counter

import numpy as np
import polars as pl
import pytest

import frontlist as fl
from frontlist.data.events import FeatureTables
from frontlist.recommender.age import AGE, AGE_LABELS, age_classes
from frontlist.recommender.query import Queries, one_user
from frontlist.recommender.reasons import reason
from frontlist.recommender.rules import Rules
from frontlist.recommender.shared import SharedRecommender

SECTIONS = ["sport"] * 5 + ["art"] * 2 + [None]
ITEMS = [{"item": f"i{n}", "section": section} for n, section in enumerate(SECTIONS)]


def ask(recommender, rules, user="u1", k=3, visit=0, impressions=(), exclude=(), candidates=None):
    rows = None if candidates is None else recommender.register(candidates)
    query = Queries(one_user(user), FeatureTables(), k, recommender.clock(), rules, rows)
    query = query._replace(exclude=exclude, impressions=dict(impressions))
    return query, recommender.pipeline.rank(query, recommender.policy, 0, visit)


def require_exact(pages, cells):
    """If probabilities are exact, `shown/probability` has mean 1 for every item and slot."""
    sums, squares = Counter(), Counter()
    for each in (each for page in pages for each in page):
        sums[each.item, each.position] += 1 / each.probability / len(pages)
        squares[each.item, each.position] += 1 / each.probability**2 / len(pages)
    assert set(sums) == cells
    for cell in cells:
        error = np.sqrt(max(squares[cell] - sums[cell] ** 2, 0) / len(pages))
        assert abs(sums[cell] - 1) <= 4.5 * error + 1e-9, cell


@pytest.mark.parametrize(
    "policy",
    [fl.explore.Thompson(1, 0, epsilon=0.3), fl.explore.EpsilonGreedy(epsilon=1.0)],
    ids=["thompson", "random"],
)
@pytest.mark.parametrize("caps", [{}, {"category": "section", "per_category": 2}])
def test_probabilities_are_exact_under_pins_caps_and_discounts(policy, caps):
    recommender = SharedRecommender(None, policy)
    recommender.add_items(ITEMS)
    recommender.learn([{"item": f"i{n}", "clicks": 12 - n, "views": 100} for n in range(8)])
    rules = Rules(pins={"i4": 2}, frequency_cap=3, repeat_discount=0.7, **caps)
    pages = [
        ask(recommender, rules, k=4, visit=visit, impressions={"i0": 2, "i3": 3})[1].shown()
        for visit in range(4000)
    ]
    free = {(f"i{n}", slot) for n in (0, 1, 2, 5, 6, 7) for slot in (1, 3, 4)}
    require_exact(pages, free | {("i4", 2)})
    for page in pages:
        assert len({each.item for each in page}) == 4
        assert not caps or sum(each.item < "i5" for each in page) <= 2


def test_a_capped_list_is_the_best_that_the_caps_allow():
    rules = Rules(category="section", per_category=1, pins={"i6": 9, "missing": 1})
    recommender = fl.Recommender(None, fl.explore.Greedy(), rules=rules)
    recommender.add_items(ITEMS)
    recommender.learn([{"item": f"i{n}", "clicks": 90 - 9 * n, "views": 900} for n in range(8)])
    assert [each.item for each in recommender.recommend(k=5).items] == ["i0", "i5", "i7"]
    assert [each.item for each in recommender.recommend(k=9).items] == ["i0", "i7", "i6"]
    assert recommender.recommend(k=3, candidates=[]).items == []


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({"only": {"Section": "Sport"}}, "a"),
        ({"only": {"tags": ["x", "z"]}, "never": {"paid": True}}, "b"),
        ({"never": {"section": ["sport", "art"]}}, "cd"),
        ({"at_least": {"words": 200}, "at_most": {"words": 900}}, "b"),
        ({"only": {"words": 100}}, "a"),
        ({"max_age": 500}, "bd"),
    ],
)
def test_filters(rules, expected):
    now = [0.0]
    recommender = fl.Recommender(rules=Rules(**rules), clock=lambda: now[0])
    recommender.add_items([{"item": "b", "section": "sport"}, {"item": "c", "words": 1000}])
    recommender.recommend()
    now[0] = 1000.0
    recommender.add_items(
        [
            {
                "item": "a",
                "section": "sport",
                "tags": "x|y",
                "paid": True,
                "words": 100.0,
                "starts": 0,
            },
            {"item": "b", "section": "art", "tags": "z", "words": 200.5, "starts": 900},
            {"item": "d"},
        ]
    )
    assert sorted(each.item for each in recommender.recommend().items) == list(expected)


def test_impressions_are_counted_in_batches_as_in_single_calls_and_fade():
    now = [0.0]
    rules = Rules(frequency_cap=2, repeat_discount=0.5)
    single, batch = (fl.Recommender(rules=rules, seed=0, clock=lambda: now[0]) for _ in "ab")
    for each in single, batch:
        each.add_items([{"item": "a"}])
    pages = [single.recommend("ann").items for _ in range(3)]
    assert list(map(len, pages)) == [1, 1, 0]
    first, second = (page[0].score / (1 - page[0].score) for page in pages[:2])
    assert second == pytest.approx(first / 2)
    assert batch.recommend_many(["ann"] * 3)["score"].to_list() == [p[0].score for p in pages[:2]]
    now[0] = 2 * 86_400
    assert single.recommend("ann").items[0].score == pages[0][0].score


def test_a_dry_run_names_the_rule_that_stopped_each_item():
    recommender = SharedRecommender(None, fl.explore.Greedy(), clock=lambda: 1000.0)
    own = {"not_started": {"starts": 2000}, "ended": {"ends": 500}, "too_old": {"starts": 0}}
    own |= {"filtered": {"kind": "ad"}, "shown": {"kind": "a"}, "category_full": {"kind": "a"}}
    names = [*own, "deleted", "excluded", "frequency_cap", "already_seen", "outranked"]
    recommender.add_items([{"item": name, **own.get(name, {})} for name in names])
    recommender.remove_items(["deleted"])
    recommender.register(["unlisted"])
    recommender.learn([{"item": n, "clicks": 50 * (n == "shown"), "views": 100} for n in names])
    recommender.learn(user="u1", item="already_seen", response=1)
    rules = Rules(
        max_age=100, never={"kind": "ad"}, frequency_cap=1, category="kind", per_category=1
    )
    asked = ask(recommender, rules, k=1, impressions={"frequency_cap": 1}, exclude=["excluded"])
    for item in *names, "unlisted", "unknown":
        assert reason(recommender.pipeline, *asked, item)[0] == item
    asked = ask(recommender, rules, candidates=["shown"])
    assert reason(recommender.pipeline, *asked, "outranked")[0] == "not_a_candidate"


def test_age_is_scored_and_learned_as_the_feature_that_was_fitted():
    rng, now = np.random.default_rng(0), 1e6
    ages = rng.choice([60.0, 7200.0, 1e5], 6000)
    log = pl.DataFrame(
        {"item": rng.integers(30, size=6000), AGE: AGE_LABELS[age_classes(ages)]}
        | {"click": rng.random(6000) < np.where(ages < 100, 0.5, 0.1)}
    )
    model = fl.RLFM(rank=0).fit(fl.read(log, features=AGE))
    items = [{"item": f"n{n}", "starts": now - age} for n, age in enumerate([1e5, 60, 7200, 70])]
    pairs = pl.DataFrame(items).with_columns(AGE_LABELS[[6, 0, 2, 0]], response=1)
    recommender = fl.Recommender(model, clock=lambda: now)
    recommender.add_items(items)
    for online in False, True:
        history = pairs if online else pairs.clear()
        expected = model.predict(pl.concat([history, pairs[:1]]), online=online)["mean"][-1]
        shown = recommender.recommend_many([None] * 2, 4, candidates=pairs["item"]).sort(
            "visit", "item"
        )
        assert shown["score"][::4].to_list() == pytest.approx([expected] * 2, rel=1e-5)
        assert shown["score"][1] > 2 * shown["score"][0]
        recommender.learn(pairs.drop(AGE, "starts"))


def test_a_shortlist_keeps_the_best_and_gives_every_item_a_chance(clicks):
    rng, count = np.random.default_rng(0), 6000
    groups = rng.choice(list("abc"), count)
    recommender = SharedRecommender(clicks.model, fl.explore.Greedy())
    recommender.add_items({"item": range(count), "group": groups, "x": rng.normal(size=count)})
    events = {
        "user": [f"u{n}" for n in rng.integers(300, size=9000)],
        "item": rng.integers(count, size=9000),
    }
    recommender.learn(events | {"click": rng.random(9000) < 0.2})
    kept, met = [], set()
    for visit, user in enumerate([None, *(f"u{n}" for n in range(0, 400, 10))]):
        exact, quick = (
            ask(recommender, Rules(shortlist=s), user, 10, visit)[1] for s in (None, 120)
        )
        assert len(quick.scored.pool) <= 120
        best = {each.item for each in exact.shown()}
        kept.append(np.mean([each.item in best for each in quick.shown()]))
        met.update(quick.scored.candidates.items.tolist())
    assert np.mean(kept) >= 0.99
    assert kept[0] >= 0.9, "an anonymous visitor has the widest belief, and the roughest scores"
    assert len(met) > 700
    rules = Rules(shortlist=30, category="group", per_category=1, pins={"5": 4})
    shown = ask(recommender, rules, k=4)[1].shown()
    assert shown[-1].item == "5"
    assert len(shown) >= 3


def test_filters_read_the_models_own_items_until_they_are_described_again(clicks):
    recommender = fl.Recommender(clicks.model, rules=Rules(only={"Group": "a"}, at_least={"x": 0}))
    passing = clicks.items.filter(pl.col("x") >= 0, group="a")["item"].to_list()
    assert {each.item for each in recommender.recommend(k=100).items} == set(passing)
    recommender.add_items([{"item": passing[0], "x": 1}, {"item": "new", "GROUP": "A", "x": 1.0}])
    assert {each.item for each in recommender.recommend(k=100).items} == {*passing[1:], "new"}
