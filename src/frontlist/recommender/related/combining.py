"""The three ways to combine relatedness with the predicted response (section 10.4.3)."""

import numpy as np

from frontlist.numerics.arrays import Bools, Floats
from frontlist.recommender.related.settings import Related

NEAR = 0.5  # of the best relatedness


def related_enough(related: Floats, settings: Related, k: int) -> Bools:
    """Which items are worth a score."""
    if settings.rank_by != "relatedness" and settings.threshold is not None:
        return related >= settings.threshold
    if settings.rank_by != "response" or not len(related):
        return related > 0
    return (related > 0) & _reaching(related, NEAR * related.max(), k)


def combine(scores: Floats, related: Floats, settings: Related, k: int) -> Bools:
    """Rewrite the rows of `scores` that a policy ranks by. Returns which items remain."""
    if not len(related):
        return np.zeros(0, bool)
    if settings.rank_by == "blend":
        # Relatedness is first given the same spread as the response.
        stretch = (scores[2].std() or 1) / (related.std() or 1)
        scores[2:] *= 1 - settings.weight
        scores[2] += settings.weight * stretch * related
        return np.ones(len(related), bool)
    scores[2], scores[3] = related, 0
    if settings.threshold is None:
        return _reaching(scores[0], float(np.median(scores[0])), k)
    return scores[0] >= settings.threshold


def _reaching(values: Floats, threshold: float, k: int) -> Bools:
    """The threshold is lowered as far as it takes to fill a list."""
    if (reaching := values >= threshold).sum() >= max(k, 1):
        return reaching
    place = max(len(values) - max(k, 1), 0)
    return values >= np.partition(values, place)[place]
