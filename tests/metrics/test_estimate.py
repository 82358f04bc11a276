import numpy as np
import pytest
from scipy import stats

from frontlist.metrics.estimate import Units


def test_a_paired_test_by_row_is_students():
    first, second = np.random.default_rng(0).normal(size=(2, 40))
    rows = Units.of(np.full(40, -1))
    difference, expected = rows.mean(first) - rows.mean(second), stats.ttest_rel(first, second)
    assert difference.p_value() == pytest.approx(expected.pvalue)
    assert difference.interval() == pytest.approx(tuple(expected.confidence_interval()))


def test_a_rare_rate_gets_nearly_wilsons_interval():
    interval = Units.of(np.arange(5000)).mean(1.0 * (np.arange(5000) < 4)).interval()
    wilson = stats.binomtest(4, 5000).proportion_ci(method="wilson")
    assert interval == pytest.approx(tuple(wilson), rel=0.01)


def test_repeating_each_users_row_adds_no_certainty():
    values, users = np.random.default_rng(0).normal(size=30), np.arange(30)
    repeated = Units.of(users.repeat(9)).mean(values.repeat(9))
    assert repeated.interval() == pytest.approx(Units.of(users).mean(values).interval())


def test_one_user_gives_no_interval():
    assert Units.of(np.zeros(3, int)).mean(np.arange(3.0)).interval() == (None, None)
