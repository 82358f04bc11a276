import numpy as np
import pytest
from sklearn import metrics

import frontlist as fl


def test_log_loss_matches_scikit_learn():
    rng = np.random.default_rng(0)
    clicks, chances = rng.integers(2, size=100), rng.random(100)
    assert fl.metrics.log_loss(clicks, chances) == pytest.approx(metrics.log_loss(clicks, chances))


def test_auc_needs_both_outcomes():
    with pytest.raises(fl.InputError, match="both"):
        fl.metrics.auc(np.zeros(3), np.arange(3))
