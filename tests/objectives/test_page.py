import itertools

import numpy as np
import pytest

import frontlist as fl
from frontlist.objectives import AfterClick, Goal, Planned
from frontlist.objectives.page import EMPTY, arrange, likeness
from frontlist.objectives.scores import groups_of
from frontlist.recommender.page import Module, Page

WEIGHTS = [1, 0.5, 0.8, 0.3]


def worth(page, values, kinds, discount):
    order = np.argsort(WEIGHTS)[::-1]
    repeats = [
        sum(kinds[page[a]] == kinds[page[s]] for a in order[:n]) for n, s in enumerate(order)
    ]
    terms = zip(order, repeats, strict=True)
    return sum(WEIGHTS[s] * values[s, page[s]] * discount**n for s, n in terms)


@pytest.mark.parametrize(("discount", "least"), [(1.0, 1 - 1e-7), (0.5, 0.99)])
def test_pages_match_brute_force(discount, least):
    shares = []
    for random in map(np.random.default_rng, range(20)):
        values, kinds = np.repeat(random.random((2, 6)), 2, axis=0), random.integers(3, size=6)
        values[:2, 0] = values[2:, 1] = np.nan
        page = arrange(values, WEIGHTS, np.equal.outer(kinds, kinds).astype(float), discount)
        assert len(set(page) - {EMPTY}) == 4
        pages = itertools.permutations(range(6), 4)
        best = np.nanmax([worth(each, values, kinds, discount) for each in pages])
        shares.append(worth(page, values, kinds, discount) / best)
    assert np.mean(shares) >= least


def test_a_module_keeps_the_only_item_that_it_can_show():
    values = np.array([[9, 1], [9, np.nan], [np.nan, np.nan]])
    assert arrange(values, [1, 0.1, 0.1], np.eye(2), 0.5).tolist() == [1, 0, EMPTY]


def test_likeness_is_the_cosine_of_the_groups():
    alike = likeness(groups_of({"a": "x|y", "b": "x"}, ["a", "b", "c"]), 3)
    assert alike[0] == pytest.approx([1, 0.5**0.5, 0])


@pytest.fixture
def recommender():
    recommender = fl.Recommender(policy=fl.explore.EpsilonGreedy(epsilon=0.4), seed=0)
    recommender.learn({"item": list("abcde"), "clicks": [90, 80, 70, 20, 10], "views": [1000] * 5})
    return recommender


def test_a_page_never_repeats_an_item_and_its_probabilities_are_exact(recommender):
    page = Page(recommender, {"a": "sport", "b": "sport"})
    modules = {"top": Module([1]), "side": Module([0.5, 0.4], list("abcd"))}
    surprises = []
    for _ in range(600):
        top, side = (each.items for each in page.recommend(modules).values())
        assert len({shown.item for shown in top + side}) == 3
        assert top[0].probability == pytest.approx(0.6 * (top[0].item == "a") + 0.4 / 3)
        surprises.append(1 / side[0].probability - (4 if top[0].item == "e" else 3))
    assert abs(np.mean(surprises)) < 5 * np.std(surprises) / 600**0.5


def test_a_page_follows_the_goal_and_copes_with_too_few_items(recommender):
    prices = {"revenue": AfterClick({"a": 1, "d": 50})}
    recommender.policy = Planned(Goal("revenue"), prices, epsilon=0)
    modules = {"none": Module([1], []), "few": Module([1, 0.9, 0.8], ["a", "d"])}
    none, few = Page(recommender).recommend(modules).values()
    assert (none.items, [shown.item for shown in few.items]) == ([], ["d", "a"])
    assert Page(recommender).recommend({"none": modules["none"]})["none"].items == []
