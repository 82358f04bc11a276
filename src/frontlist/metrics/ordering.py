"""How well scores order all rows together (Agarwal and Chen 2016, 4.1.3).

scikit-learn and SciPy give these values but not each row's influence, which an interval by user
needs. Here all of them share one sort. A row's influence is the derivative in its log weight.
"""

import copy
from contextlib import suppress

import numpy as np

from frontlist.errors import InputError
from frontlist.metrics.estimate import Estimate, Units
from frontlist.numerics.arrays import Floats, Ints, group_by
from frontlist.numerics.jit import kernel


class Ordering:
    """Rows by level: equal values share one, and level 0 is the lowest."""

    def __init__(self, values: Floats) -> None:
        if (values[1:] >= values[:-1]).all():
            self.levels = np.cumsum(np.r_[False, values[1:] > values[:-1]])
        else:
            self.levels = np.unique(values, return_inverse=True)[1]
        self.count = int(self.levels.max()) + 1

    def take(self, rows: Ints) -> "Ordering":
        twin = copy.copy(self)
        twin.levels = self.levels[rows]
        return twin

    def totals(self, weights: Floats) -> Floats:
        return np.bincount(self.levels, weights, self.count).astype(float, copy=False)

    def below(self, weights: Floats) -> Floats:
        """For each row, the weight of lower rows and half that of its own level."""
        totals = self.totals(weights)
        below = totals.cumsum()
        totals /= 2
        below -= totals
        return below.take(self.levels)

    def from_the_top(self, weights: Floats) -> Floats:
        """For each level, the weight at or above it."""
        return self.totals(weights)[::-1].cumsum()[::-1]


def measure_order(
    scores: Floats, positives: Floats, negatives: Floats, ratings: Ordering | None, units: Units
) -> tuple[dict[str, Estimate], tuple[Floats, Floats, Floats]]:
    """Both areas, both correlations if there are `ratings`, and the `threshold_curves`."""
    # In sorted order, every later pass reads memory in sequence.
    order = np.argsort(scores)
    levels, units = Ordering(scores[order]), units.take(order)
    classes = positives[order], negatives[order]
    metrics = {
        "auc": roc_area(levels, *classes, units),
        "pr_auc": precision_recall_area(levels, *classes, units),
    }
    if ratings is not None:
        ratings, weights = ratings.take(order), classes[0] + classes[1]
        with suppress(InputError):  # A constant has neither.
            metrics["spearman"] = spearman(levels, ratings, weights, units)
            metrics["kendall"] = kendall(levels, ratings, weights, units)
    return metrics, threshold_curves(levels, *classes)


def roc_area(scores: Ordering, positives: Floats, negatives: Floats, units: Units) -> Estimate:
    """AUC, with DeLong's variance. A row may hold both positives and negatives."""
    hits, misses = _class_totals(positives, negatives)
    beaten, beaten_by = scores.below(negatives) / misses, 1 - scores.below(positives) / hits
    area = float(positives @ beaten) / hits
    influence = positives * (beaten - area) / hits + negatives * (beaten_by - area) / misses
    return units.estimate(area, influence)


def precision_recall_area(
    scores: Ordering, positives: Floats, negatives: Floats, units: Units
) -> Estimate:
    """The mean, over positives, of the precision at their score."""
    hits, _ = _class_totals(positives, negatives)
    kept = np.maximum(scores.from_the_top(positives + negatives), 1e-300)
    precision, shares = scores.from_the_top(positives) / kept, scores.totals(positives) / hits
    area = float(shares @ precision)
    # A row also changes the precision at every threshold at or below its score.
    of_negative = -(shares * precision / kept).cumsum()
    of_positive = (precision - area) / hits + (shares / kept).cumsum() + of_negative
    influence = positives * of_positive[scores.levels] + negatives * of_negative[scores.levels]
    return units.estimate(area, influence)


def threshold_curves(
    scores: Ordering, positives: Floats, negatives: Floats, points: int = 200
) -> tuple[Floats, Floats, Floats]:
    """False positive rate, recall and precision, at up to `points` falling thresholds."""
    hits, misses = _class_totals(positives, negatives)
    true, false = scores.from_the_top(positives)[::-1], scores.from_the_top(negatives)[::-1]
    progress = true / hits + false / misses
    chosen = np.unique(progress.searchsorted(np.linspace(0, progress[-1], points + 1)[1:]))
    true, false = true[chosen], false[chosen]
    return false / misses, true / hits, true / (true + false)


def spearman(first: Ordering, second: Ordering, weights: Floats, units: Units) -> Estimate:
    _require_variety(first, second, weights)
    shares = weights / weights.sum()
    x, y = first.below(shares) - 0.5, second.below(shares) - 0.5

    def moment(a: Floats, of_a: Ordering, b: Floats, of_b: Ordering) -> tuple[float, Floats]:
        # Besides adding its own product, a row lifts the rank of every row above it.
        value, lifted = float(shares @ (a * b)), of_a.below(shares * b)
        lifted += lifted if a is b else of_b.below(shares * a)
        return value, a * b - lifted - 3 * value

    xy, of_xy = moment(x, first, y, second)
    (xx, of_xx), (yy, of_yy) = moment(x, first, x, first), moment(y, second, y, second)
    scale = (xx * yy) ** -0.5
    influence = scale * shares * (of_xy - xy * (of_xx / xx + of_yy / yy) / 2)
    return units.estimate(xy * scale, influence)


def kendall(first: Ordering, second: Ordering, weights: Floats, units: Units) -> Estimate:
    """Kendall's τ-b. It is quickest when `second` has the fewer levels."""
    _require_variety(first, second, weights)
    shares = weights / weights.sum()
    order, starts = group_by(first.levels.astype(np.int32), first.count)
    agreement = 1 - 2 * second.below(shares)
    agreement[order] += _signs_below(starts, second.levels[order], shares[order], second.count)
    x, y = (1 - each.totals(shares)[each.levels] for each in (first, second))
    untied_x, untied_y = float(shares @ x), float(shares @ y)
    scale = (untied_x * untied_y) ** -0.5
    tau = scale * float(shares @ agreement)
    influence = shares * (2 * scale * agreement - tau * (x / untied_x + y / untied_y))
    return units.estimate(tau, influence)


@kernel
def _signs_below(starts: Ints, levels: Ints, weights: Floats, count: int) -> Floats:
    """`Σ weight·sign(own level − its level)` over earlier groups, plus the same with the row's own.

    The weights met so far are kept by level, in a Fenwick tree.
    """
    signs, tree, at, total = np.zeros(len(levels)), np.zeros(count + 1), np.zeros(count), 0.0
    for group in range(len(starts) - 1):
        for joined in range(2):
            for n in range(starts[group], starts[group + 1]):
                lower, node = 0.0, np.int64(levels[n])
                while node > 0:
                    lower += tree[node]
                    node &= node - 1
                signs[n] += 2 * lower + at[levels[n]] - total
            if not joined:
                for n in range(starts[group], starts[group + 1]):
                    total += weights[n]
                    at[levels[n]] += weights[n]
                    node = np.int64(levels[n]) + 1
                    while node <= count:
                        tree[node] += weights[n]
                        node += node & -node
    return signs


def _class_totals(positives: Floats, negatives: Floats) -> tuple[float, float]:
    hits, misses = float(positives.sum()), float(negatives.sum())
    if not (hits > 0 and misses > 0):
        raise InputError("this measure needs both positive and negative rows")
    return hits, misses


def _require_variety(first: Ordering, second: Ordering, weights: Floats) -> None:
    if min(np.count_nonzero(each.totals(weights)) for each in (first, second)) < 2:
        raise InputError("a constant has no rank correlation")
