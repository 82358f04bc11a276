"""A first pass over a large catalogue, which reads two cache lines of each item and not ten."""

import math

import numpy as np

from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import inlined, kernel
from frontlist.numerics.simd import prefetch
from frontlist.online.beliefs import GaussianState, project, recall
from frontlist.online.gaussian import LEVEL, NOW, Site

LOOK_AHEAD = 12


@kernel
def approximate_utilities(
    users: GaussianState,
    items: GaussianState,
    site: Site,
    user: int,
    offset: float,
    candidates: Ints,
) -> Floats:
    """Nearly the last two rows of `score_lists`.

    An item's covariance is taken to be a newcomer's, scaled to its own bias's variance, and the
    user's factors to be uncorrelated. Doubt moves a click's log-odds toward 0, by up to `Var[s]/2`.
    """
    size, now, noise = users.start_means.shape[1], site.state[NOW], site.noise_variance
    taste, uncertainty, gain = (
        np.empty(size),
        np.empty(len(users.newcomer_covariance)),
        np.empty(size),
    )
    recall(users, user, now, taste, uncertainty)
    per_bias = project(items.newcomer_covariance, taste, gain) / items.newcomer_covariance[0]
    level, linear, square = offset + site.state[LEVEL] + taste[0], np.zeros(size), np.zeros(size)
    taste[0] = 1.0
    for a in range(1, size):
        linear[a], square[a] = 2 * uncertainty[a * (a + 1) // 2], uncertainty[a * (a + 3) // 2]
    count, starts, means, places = len(candidates), items.start_means, items.means, items.places
    fitted, spreads, times = items.fitted_covariances, items.spreads, items.times
    covariances, usual = items.covariances, items.newcomer_covariance[0]
    scores, of_user = np.empty((2, count), np.float32), np.empty(count, np.float32)
    centres, variances = scores[0], scores[1]
    for n in range(count):
        # Learned state lies in the order of learning, so each read would wait for memory.
        soon = places[np.uintp(candidates[min(n + LOOK_AHEAD, count - 1)])]
        if soon >= 0:
            prefetch(times, soon)
            prefetch(covariances, soon * covariances.shape[1])
            prefetch(means, soon * size)
            prefetch(means, soon * size + size - 1)
        item = np.uintp(candidates[n])
        if candidates[n] < len(fitted):
            variance = np.float64(fitted[item, 0])
        else:
            variance = spreads[item] * usual
        score, spread = level, uncertainty[0]
        if places[item] < 0:
            for a in range(size):
                mean = starts[item, a]
                score += mean * taste[a]
                spread += mean * (linear[a] + square[a] * mean)
        else:
            place = np.uintp(places[item])
            kept = _remaining((now - times[place]) / items.half_life)
            variance += kept * kept * (covariances[place, 0] - variance)
            for a in range(size):
                moved = starts[item, a] + kept * (means[place, a] - starts[item, a])
                score += moved * taste[a]
                spread += moved * (linear[a] + square[a] * moved)
        centres[n], variances[n], of_user[n] = score, variance * per_bias, spread
    to_ranking(centres, variances, of_user, noise)
    return scores


@inlined
def to_ranking(centres: Floats, variances: Floats, of_user: Floats, noise: float) -> None:
    """Alone in their loops, the roots and the division vectorise. Variances become sds."""
    two, unit = np.float32(2), np.float32(1 / math.sqrt(noise) if noise > 0 else 1.0)
    if noise == 0:
        for n in range(len(centres)):
            total, centre = variances[n] + abs(of_user[n]), centres[n]
            root = np.sqrt((two + total) * (two + total) + centre * centre)
            centres[n] = centre - total * centre / (two * root)
    for n in range(len(centres)):
        centres[n], variances[n] = unit * centres[n], unit * np.sqrt(variances[n])


@inlined
def _remaining(half_lives: float) -> float:
    """`2^(−half_lives)` to within 0.003, at a fraction of the cost."""
    if not 0 < half_lives < np.inf:
        return 1.0
    x = half_lives * (math.log(2) / 2)
    return 1 / (1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x / 24)))) ** 2
