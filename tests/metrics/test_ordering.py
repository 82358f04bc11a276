import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from frontlist.errors import InputError
from frontlist.metrics import ordering
from frontlist.metrics.accuracy import calibration_curve, lp_error
from frontlist.metrics.estimate import Units
from frontlist.metrics.ordering import Ordering

RNG = np.random.default_rng(0)
SCORES = RNG.normal(size=300).round(1)
RATINGS = (SCORES + RNG.normal(size=300)).round()
LIKED, COPIES = 1.0 * (RATINGS > 0), RNG.integers(1, 4, 300)
ROWS, BY_SCORE, BY_RATING = Units.of(np.arange(300)), Ordering(SCORES), Ordering(RATINGS)

MEASURES = {
    "auc": (
        lambda w: ordering.roc_area(BY_SCORE, w * LIKED, w * (1 - LIKED), ROWS),
        lambda y, s: metrics.roc_auc_score(y > 0, s),
    ),
    "pr_auc": (
        lambda w: ordering.precision_recall_area(BY_SCORE, w * LIKED, w * (1 - LIKED), ROWS),
        lambda y, s: metrics.average_precision_score(y > 0, s),
    ),
    "spearman": (
        lambda w: ordering.spearman(BY_SCORE, BY_RATING, w, ROWS),
        lambda y, s: stats.spearmanr(y, s).statistic,
    ),
    "kendall": (
        lambda w: ordering.kendall(BY_SCORE, BY_RATING, w, ROWS),
        lambda y, s: stats.kendalltau(y, s).statistic,
    ),
    "rmse": (lambda w: lp_error(SCORES - RATINGS, w, ROWS, 2), metrics.root_mean_squared_error),
    "mae": (lambda w: lp_error(SCORES - RATINGS, w, ROWS, 1), metrics.mean_absolute_error),
}


@pytest.mark.parametrize("name", MEASURES)
def test_values_equal_the_libraries_with_weights_as_copies(name):
    ours, theirs = MEASURES[name]
    expected = theirs(RATINGS.repeat(COPIES), SCORES.repeat(COPIES))
    assert ours(1.0 * COPIES).value == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("name", MEASURES)
def test_influence_is_the_derivative_in_a_rows_weight(name):
    ours, step = MEASURES[name][0], 1e-6
    whole = ours(1.0 * COPIES)
    for row in range(0, 300, 23):
        nudged = ours(COPIES * np.where(np.arange(300) == row, 1 + step, 1))
        # Means use the jackknife, which differs from the derivative by the row's share.
        slope = (nudged.value - whole.value) / step
        assert whole.influence[row] == pytest.approx(slope, rel=0.01, abs=1e-8)


def test_curves_equal_scikit_learns():
    false, recall, precision = ordering.threshold_curves(BY_SCORE, LIKED, 1 - LIKED, points=10**4)
    expected = metrics.roc_curve(LIKED, SCORES, drop_intermediate=False)
    np.testing.assert_allclose([false, recall], [expected[0][1:], expected[1][1:]])
    np.testing.assert_allclose(precision, metrics.precision_recall_curve(LIKED, SCORES)[0][-2::-1])


def test_calibration_equals_scikit_learns():
    from sklearn.calibration import calibration_curve as theirs

    chances = np.random.default_rng(1).random(300)
    expected = theirs(LIKED, chances, n_bins=10, strategy="quantile")[::-1]
    np.testing.assert_allclose(calibration_curve(LIKED, chances, np.ones(300)), expected)


def test_constant_scores_and_one_class():
    assert ordering.roc_area(Ordering(np.zeros(300)), LIKED, 1 - LIKED, ROWS).value == 0.5
    with pytest.raises(InputError, match="both positive and negative"):
        ordering.roc_area(BY_SCORE, np.zeros(300), np.ones(300), ROWS)


def test_a_large_power_approaches_the_largest_error():
    errors = 1e6 * (SCORES - RATINGS)
    norm = lp_error(errors, np.ones(300), ROWS, 2000).value
    assert norm == pytest.approx(np.abs(errors).max(), rel=0.01)
