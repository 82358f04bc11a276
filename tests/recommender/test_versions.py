from collections import Counter

import numpy as np
import polars as pl
import pytest
from scipy.stats import gamma, nbinom

import frontlist as fl
from frontlist.data.events import FeatureTables
from frontlist.data.ids import IdColumn
from frontlist.explore import Greedy, HorizonIndex, Thompson
from frontlist.online.gamma import FIRST_RATE, PRIOR_MEAN, SHAPE, VERSION_HEDGE, VERSION_SHAPE
from frontlist.recommender.overrides import Override
from frontlist.recommender.page import Module, Page
from frontlist.recommender.rules import Rules

STORIES = {"a": None, "a2": "a", "a3": "a", "b1": "b", "b2": "b", "c": None, "d": None}
ITEMS = [
    {"item": item, "variant_of": story, "section": "arts" if item == "d" else "news"}
    for item, story in STORIES.items()
]


def site(policy=None, **settings):
    recommender = fl.Recommender(policy=policy, seed=0, clock=lambda: 0.0, **settings)
    recommender.add_items(ITEMS)
    return recommender


def listed(recommender, *arguments, **options):
    return [shown.item for shown in recommender.recommend(*arguments, **options).items]


def stories(items):
    return sorted(item[0] for item in items)


@pytest.mark.parametrize(
    "rules",
    [Rules(), Rules(pins={"a3": 2}), Rules(category="section", per_category=1)],
    ids=["plain", "pin", "quota"],
)
def test_probabilities_are_those_of_the_draws(rules):
    recommender, visits = site(Thompson(1, 0, epsilon=0.3), rules=rules), 2000
    recommender.learn({"item": ["a", "a2", "c"], "clicks": [4, 8, 6], "views": [100] * 3})
    lists = recommender.recommend_many([None] * visits, k=2)
    assert not lists.select(pl.struct("visit", pl.col("item").str.head(1))).is_duplicated().any()

    rows, many = recommender.register(STORIES), 100
    starts = np.arange(many + 1) * len(rows)
    shares = recommender.slot_probabilities(
        IdColumn.anonymous(many), FeatureTables(), starts, np.tile(rows, many), 2
    ).reshape(2, many, -1)
    assert shares.sum(axis=2) == pytest.approx(1)
    for (item, position), own in lists.group_by("item", "position"):
        chance = shares[position - 1, :, list(STORIES).index(item)].mean()
        assert len(own) / visits == pytest.approx(chance, abs=4.5 * (chance / visits) ** 0.5)
        weights = 1 / own["probability"].to_numpy()
        assert weights.sum() / visits == pytest.approx(
            1, abs=4.5 * np.hypot.reduce(weights) / visits
        )


@pytest.mark.parametrize("kind", ["user", "session"])
def test_a_reader_keeps_a_version_while_new_readers_move_to_the_winner(kind):
    recommender = site(HorizonIndex(traffic=100))

    def version(reader):
        return listed(recommender, candidates=["a", "a2", "a3"], **{kind: reader})[0]

    first = [version(f"r{n}") for n in range(60)]
    assert set(first) == {"a", "a2", "a3"}
    recommender.learn({"item": ["a", "a2", "a3"], "clicks": [200, 400, 200], "views": [9000] * 3})
    assert [version(f"r{n}") for n in range(60)] == first
    [again] = recommender.recommend(candidates=["a", "a2", "a3"], **{kind: "r0"}).items
    assert again.probability == pytest.approx(1)
    assert Counter(version(f"new{n}") for n in range(100))["a2"] > 90

    recommender.remove_items([first[0]])
    assert version("r0") != first[0]


def test_reading_excluding_and_overrides_apply_to_the_story():
    recommender = site()
    recommender.learn({"user": ["u", "u"], "item": ["a2", "c"], "response": [1, 0]})
    recommender.add_items([{"item": "a4", "variant_of": "a"}])
    recommender.remove_items(["a2"])
    assert stories(listed(recommender, "u")) == list("bcd")
    assert stories(listed(recommender, exclude=["b2"])) == list("acd")
    assert stories(listed(recommender, recent=["b1"])) == list("acd")
    assert "b" not in stories(listed(recommender, related_to="b1"))
    recommender.overrides = [
        Override(item="b1", action="ban"),
        Override(item="a2", action="pin", position=3),
    ]
    assert [item[0] for item in listed(recommender, "u")][2:] == ["a"]


def test_a_page_has_each_story_once():
    page = Page(site(Thompson(epsilon=0.5)))
    for _ in range(20):
        modules = page.recommend({"top": Module([1, 0.9]), "side": Module([0.5, 0.4, 0.3])})
        shown = [each.item for decision in modules.values() for each in decision.items]
        assert stories(shown) == list("abcd")


def test_an_item_can_leave_its_story():
    recommender = site()
    recommender.add_items([{"item": "b2"}])
    recommender.evict_items(["a"])
    recommender.add_items([{"item": "e"}])
    assert stories(listed(recommender)) == list("abbcde")


def test_the_posterior_and_the_chances_match_numerical_integration():
    recommender, clicks, views = site(), np.array([90, 30, 0]), np.array([1000, 400, 0])
    recommender.learn({"item": ["a", "a2"], "clicks": clicks[:2], "views": views[:2]})
    recommender.learner.rates.state[PRIOR_MEAN] = FIRST_RATE

    def posterior(own):
        shape, levels = SHAPE * (own + 1) / (own - SHAPE), np.linspace(0.01, 6, 3000)[:, None]
        likelihood = nbinom.pmf(clicks, own, own / (own + levels * FIRST_RATE * views)).prod(axis=1)
        weights = gamma.pdf(levels[:, 0], shape, scale=1 / shape) * likelihood
        rng = np.random.default_rng(0)
        drawn = rng.choice(levels[:, 0], (200_000, 1), p=weights / weights.sum())
        return rng.gamma(own + clicks, 1 / (own / (drawn * FIRST_RATE) + views))

    rates = posterior(VERSION_SHAPE / VERSION_HEDGE)
    found = recommender.versions("a2")
    assert found["item"].to_list() == ["a", "a2", "a3"]
    assert found["score"].to_numpy() == pytest.approx(rates.mean(axis=0), rel=0.03)
    assert found["sd"].to_numpy() == pytest.approx(rates.std(axis=0), rel=0.05)
    best = np.bincount(posterior(VERSION_SHAPE).argmax(axis=1)) / len(rates)
    assert found["chance_of_best"].to_numpy() == pytest.approx(best, abs=0.03)


def test_the_prior_is_learned_within_stories(tmp_path):
    """Dull stories get the wording that helps, so across stories it seems to harm."""
    rng, count = np.random.default_rng(0), 300
    story, is_dull = np.arange(count).repeat(3), (rng.random(count) < 0.5).repeat(3)
    asks = rng.random(3 * count) < np.where(is_dull, 0.8, 0.2)
    rates = np.where(is_dull, 0.01, 0.05) * 1.3**asks * rng.gamma(50, 1 / 50, 3 * count)
    names = [f"v{n}" for n in range(3 * count)]
    items = {"item": names, "variant_of": story, "form": np.where(asks, "question", "statement")}
    log = {"item": names, "clicks": rng.poisson(5000 * rates), "views": [5000] * len(names)}
    fl.Popular().fit(fl.read(log, items=items)).save(tmp_path / "model")
    model = fl.load(tmp_path / "model")
    assert model.summary()["version_prior_clicks"] == pytest.approx(50, rel=0.4)

    new = {"item": ["q", "s"], "form": ["question", "statement"]}
    question, statement = model.predict({"item": ["q", "s"]}, items=new)["mean"]
    assert question < statement
    new["variant_of"] = ["new", "new"]
    question, statement = model.predict({"item": ["q", "s"]}, items=new)["mean"]
    assert question / statement == pytest.approx(1.3, abs=0.08)
    assert len(fl.Recommender(model).recommend(k=1000).items) == count


def test_a_new_version_starts_from_its_story_in_a_factor_model():
    rng = np.random.default_rng(0)
    items = rng.integers(8, size=6000)
    clicks = rng.random(6000) < np.where(items == 0, 0.6, 0.05)
    log = {"user": rng.integers(200, size=6000), "item": items, "response": clicks}
    recommender = fl.Recommender(fl.RLFM(rank=1).fit(log), Greedy())
    recommender.add_items([{"item": "new", "variant_of": "0"}])
    old, new = recommender.versions("new")["score"]
    assert new == pytest.approx(old, rel=0.2)
    assert len(listed(recommender)) == 8
