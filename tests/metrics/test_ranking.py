import itertools

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, ndcg_score

from frontlist.metrics.estimate import Units
from frontlist.metrics.ranking import coverage, rank_lists


def one_list(scores, liked, k):
    ranked = rank_lists(
        np.array(scores, float), np.array(liked, bool), np.array([0, len(liked)]), k
    )
    return [values[0] for values in ranked.measures.values()], ranked.hits


def test_lists_equal_scikit_learns():
    rng = np.random.default_rng(0)
    scores, liked = rng.normal(size=(50, 12)), rng.random((50, 12)) < 0.3
    liked[:, 0], starts = True, np.arange(51) * 12
    found = rank_lists(scores.ravel(), liked.ravel(), starts, 5).measures
    expected = [average_precision_score(*pair) for pair in zip(liked, scores, strict=True)]
    np.testing.assert_allclose(found["map"], expected)
    tied = rank_lists(scores.round().ravel(), liked.ravel(), starts, 5).measures
    assert tied["ndcg@5"].mean() == pytest.approx(ndcg_score(liked, scores.round(), k=5))


def test_ties_give_the_mean_over_every_way_to_break_them():
    scores, liked = np.array([2, 1, 1, 1, 1, 0]), np.array([0, 1, 0, 1, 0, 1])
    broken = [
        one_list(scores + np.array(p) / 10, liked, 3) for p in itertools.permutations(range(6))
    ]
    for part, found in enumerate(one_list(scores, liked, 3)):
        np.testing.assert_allclose(found, np.mean([each[part] for each in broken], axis=0))


def test_by_hand_with_an_item_left_out():
    (precision, recall, mean_precision, _), hits = one_list([-np.inf, 3, 2, 1], [0, 0, 1, 1], 2)
    assert (precision, recall, hits.tolist()) == (0.5, 0.5, [1, 0])
    assert mean_precision == pytest.approx((1 / 2 + 2 / 3) / 2)


def test_a_perfect_order_is_exactly_one_and_a_list_without_positives_is_skipped():
    liked = np.array([0, 0, 1, 1, 1, 0], bool)
    ranked = rank_lists(np.arange(6.0, 0, -1), liked, np.array([0, 2, 2, 6]), 2)
    assert (ranked.lists.tolist(), ranked.measures["ndcg@2"].tolist()) == ([2], [1.0])


def test_coverage_counts_distinct_items():
    assert coverage(np.array([0, 1, 1, 4]), Units.of(np.array([0, 0, 1, 1])), 10).value == 0.3
