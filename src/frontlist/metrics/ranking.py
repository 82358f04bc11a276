"""How well scores order each user's list (Agarwal and Chen 2016, 4.1.3).

Tied items count as if shuffled, so a model gains nothing from the order of the rows.
"""

from typing import NamedTuple

import numpy as np

from frontlist.metrics.estimate import Estimate, Units
from frontlist.numerics.arrays import Bools, Floats, Ints
from frontlist.numerics.jit import kernel


class Ranked(NamedTuple):
    lists: Ints
    """The lists that have a positive. The others are skipped."""
    measures: dict[str, Floats]
    """For each of `lists`."""
    hits: Floats
    """For each positive in turn, its chance of being among the first `k`."""


def rank_lists(scores: Floats, positive: Bools, starts: Ints, k: int) -> Ranked:
    """Measure each list `scores[starts[n]:starts[n + 1]]`. A score of −∞ is not in its list.

    >>> ranked = rank_lists(np.array([3.0, 2, 1]), np.array([1, 1, 1], bool), np.array([0, 3]), 2)
    >>> float(ranked.measures["ndcg@2"][0])
    1.0
    """
    ranks = np.arange(1, int(np.diff(starts).max(initial=0)) + 1)
    harmonic = np.r_[0, np.cumsum(1 / ranks)]
    discounted = np.r_[0, np.cumsum((ranks <= k) / np.log2(ranks + 1))]
    sums, hits = _sum_over_positives(scores, positive, starts, k, harmonic, discounted)
    lists = np.flatnonzero(sums[:, 0])
    positives, length, found, precisions, gain = sums[lists].T
    measures = {
        f"precision@{k}": found / np.minimum(length, k),
        f"recall@{k}": found / positives,
        "map": precisions / positives,
        f"ndcg@{k}": gain / discounted[positives.astype(int)],
    }
    return Ranked(lists, measures, hits)


def coverage(items: Ints, units: Units, catalogue: int) -> Estimate:
    """The share of the catalogue that is shown, given each shown item and the unit that saw it.

    A unit's influence is what would be lost without it.
    """
    shown, is_present = np.bincount(items), units.sum() > 0
    alone = units.sum(shown[items] == 1)
    influence = (alone - alone[is_present].mean()) * is_present / catalogue
    return Estimate(np.count_nonzero(shown) / catalogue, influence, int(is_present.sum()))


@kernel
def _sum_over_positives(
    scores: Floats, positive: Bools, starts: Ints, k: int, harmonic: Floats, discounted: Floats
) -> tuple[Floats, Floats]:
    """Each list's positives, length, hits, summed precisions and DCG; and each positive's hit.

    Only the positives are sorted. Every other item is counted into the gaps between them.
    """
    sums, hits, done = np.zeros((len(starts) - 1, 5)), np.empty(positive.sum()), 0
    marks, chances = np.empty(len(harmonic)), np.empty(len(harmonic))
    higher, equal = np.empty(len(harmonic), np.int64), np.empty(len(harmonic), np.int64)
    for each in range(len(starts) - 1):
        rows, count = range(starts[each], starts[each + 1]), 0
        for row in rows:
            marks[count] = -scores[row]
            count += positive[row]
        if count == 0:
            continue
        best_first = marks[:count]
        best_first.sort()
        higher[:count], equal[:count] = 0, 0
        for row in rows:
            sums[each, 1] += scores[row] > -np.inf
            if -scores[row] <= best_first[-1]:
                place = np.searchsorted(best_first, -scores[row])
                if best_first[place] == -scores[row]:
                    equal[place] += 1
                else:
                    higher[place] += 1
        sums[each, 0], above, place = count, 0, 0
        while place < count:
            above, tied, alike = above + higher[place], equal[place], 1
            while place + alike < count and best_first[place + alike] == best_first[place]:
                alike += 1
            chances[place] = min(max(k - above, 0), tied) / tied
            inverses = harmonic[above + tied] - harmonic[above]
            crowding = (alike - 1) / max(tied - 1, 1) * (tied - (above + 1) * inverses)
            sums[each, 2] += alike * chances[place]
            sums[each, 3] += alike * ((place + 1) * inverses + crowding) / tied
            sums[each, 4] += alike * (discounted[above + tied] - discounted[above]) / tied
            above, place = above + tied, place + alike
        for row in rows:
            if positive[row]:
                hits[done] = chances[np.searchsorted(best_first, -scores[row])]
                done += 1
    return sums, hits
