"""The mean of everything, and the mean of each item."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from frontlist.models.baselines.base import Baseline, Training
from frontlist.models.scored.fitted import Sum
from frontlist.models.scored.rows import DenseRows
from frontlist.models.scored.scorer import Factors, Vectors
from frontlist.numerics.arrays import Floats


@dataclass
class Constant(Baseline):
    """The same score for every pair."""

    name = "constant"

    def build(self, training: Training) -> Sum:
        return Sum([], float(_on_scale(np.array(training.mean), training)))

    def is_on_scale(self, family: str) -> bool:
        return True


@dataclass
class ItemMean(Baseline):
    """Each item's shrunk mean response. For a positive-only log, the log of its count."""

    name = "item-mean"

    def build(self, training: Training) -> Sum:
        if training.family == "implicit":
            scores, blank = np.log1p(np.bincount(training.items, training.weights)), 0.0
        else:
            scores = _on_scale(item_means(training, training.mean), training)
            blank = float(_on_scale(np.array(training.mean), training))
        users, items = DenseRows.of(np.zeros((0, 1))), DenseRows.of(scores[:, None] - blank)
        return Sum([(1.0, Factors(Vectors(users), Vectors(items)))], blank)

    def is_on_scale(self, family: str) -> bool:
        return True


def item_means(training: Training, expected: Floats | float) -> Floats:
    """Shrunk toward `expected`, by as much as the spread of the items' means calls for."""
    counts, sums = (
        np.bincount(training.items, each, training.shape[1])
        for each in (training.weights, training.weights * training.responses)
    )
    excess, noise = sums - counts * expected, training.variance
    between = ((excess**2).sum() - noise * counts.sum()) / (counts**2).sum()
    return expected + excess / (counts + noise / max(between, 1e-4 * noise))


def _on_scale(means: Floats, training: Training) -> Floats:
    if training.family == "logistic":
        least = 0.5 / (training.weights.sum() + 1)
        return logit(means.clip(least, 1 - least))
    return means
