"""A first pass over a large catalogue, which reads two cache lines of each item and not ten."""

import math

import numpy as np

from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import kernel
from frontlist.online.beliefs import Beliefs, project, recall
from frontlist.online.gaussian import LEVEL, NOW, Site


@kernel
def rough_scores(
    users: Beliefs, items: Beliefs, site: Site, user: int, offset: float, candidates: Ints
) -> Floats:
    """Nearly the last two rows of `score_lists`.

    An item's covariance is taken to be a newcomer's, scaled to its own bias's variance, and the
    user's factors to be uncorrelated. Doubt moves a click's log-odds toward 0, by up to `Var[s]/2`.
    """
    size, now, noise = users.start_means.shape[1], site.state[NOW], site.noise_variance
    taste, doubt, gain = np.empty(size), np.empty(len(users.newcomer_covariance)), np.empty(size)
    recall(users, user, now, taste, doubt)
    per_bias = project(items.newcomer_covariance, taste, gain) / items.newcomer_covariance[0]
    level, linear, square = offset + site.state[LEVEL] + taste[0], np.zeros(size), np.zeros(size)
    taste[0], unit = 1.0, 1 / math.sqrt(noise) if noise > 0 else 1.0
    for a in range(1, size):
        linear[a], square[a] = 2 * doubt[a * (a + 1) // 2], doubt[a * (a + 3) // 2]
    scores = np.empty((2, len(candidates)), np.float32)
    for n, item in enumerate(candidates):
        place, score, of_user = items.places[item], level, doubt[0]
        if item < len(items.fitted_covariances):
            variance = float(items.fitted_covariances[item, 0])
        else:
            variance = items.spreads[item] * items.newcomer_covariance[0]
        if place < 0:
            for a in range(size):
                mean = items.start_means[item, a]
                score += mean * taste[a]
                of_user += mean * (linear[a] + square[a] * mean)
        else:
            then = items.times[place]
            kept = np.exp2((then - now) / items.half_life) if -np.inf < then < now else 1.0
            variance += kept * kept * (items.covariances[place, 0] - variance)
            for a in range(size):
                start = items.start_means[item, a]
                moved = start + kept * (items.means[place, a] - start)
                score += moved * taste[a]
                of_user += moved * (linear[a] + square[a] * moved)
        variance *= per_bias
        if noise == 0:
            total = variance + max(of_user, 0.0)
            score -= total / 2 * score / math.sqrt((2 + total) ** 2 + score * score)
        scores[0, n], scores[1, n] = unit * score, unit * math.sqrt(variance)
    return scores
