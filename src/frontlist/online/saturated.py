"""A coefficient for each entity and each of its partners' features, with no projection.

A full covariance would cost the square of the features for each entity, so the coefficients are
kept independent (assumed density filtering), and an event costs its non-zero features.
"""

import math

import numpy as np

from frontlist.numerics.arrays import Floats, Ints, grown
from frontlist.numerics.jit import kernel
from frontlist.online.link import click_moments, counts_update
from frontlist.online.rank_selection import Partners


class Saturated:
    """Serves in place of a `Ladder`. The first coefficient is the entity's bias."""

    def __init__(self, means: Floats, variances: Floats, prior: Floats, noise: float) -> None:
        self.means, self.variances = np.array(means, np.float32), np.array(variances, np.float32)
        self._learns, self._prior, self._noise = np.ones(len(means), bool), prior, float(noise)

    def start(self, rows: Ints, spreads: Floats, learns: bool) -> None:
        end = int(rows.max(initial=-1)) + 1
        self.means, self.variances = grown(self.means, end), grown(self.variances, end)
        self._learns = grown(self._learns, end)
        self.means[rows], self.variances[rows] = 0, self._prior
        self._learns[rows] = learns

    def reset(self, rows: Ints, spreads: Floats) -> None:
        self.start(rows, spreads, learns=True)

    def redescribe(self, rows: Ints, shifts: Floats, spreads: Floats) -> None:
        """An entity's own features play no part here."""

    def score(self, partners: Partners, met: Ints, rows: Ints, offsets: Floats) -> Floats:
        return self._run(partners, met, rows, offsets[None], learn=False)

    def process(
        self, partners: Partners, rows: Ints, slots: Ints, columns: Floats, learn: bool
    ) -> Floats:
        return self._run(partners, np.arange(len(rows), dtype=np.int32), rows, columns, learn)[:2]

    def _run(
        self, partners: Partners, met: Ints, rows: Ints, columns: Floats, learn: bool
    ) -> Floats:
        state = self.means, self.variances, self._learns
        return _follow(*state, self._noise, partners, met, rows, columns, learn)


@kernel
def _follow(
    means: Floats,
    variances: Floats,
    learns: Ints,
    noise: float,
    partners: Partners,
    met: Ints,
    rows: Ints,
    columns: Floats,
    learn: bool,
) -> Floats:
    """The four rows of `score_lists`, each before its event is learned."""
    scores, width = np.empty((4, len(rows))), means.shape[1]
    for n, row in enumerate(rows):
        entries = range(partners.starts[met[n]], partners.starts[met[n] + 1])
        score, variance = columns[0, n], 0.0
        for entry in entries:
            feature = partners.columns[entry]
            if feature < width:
                score += partners.values[entry] * means[row, feature]
                variance += partners.values[entry] ** 2 * variances[row, feature]
        if noise > 0:
            mean, sd = score, math.sqrt(variance)
            scores[2, n], scores[3, n] = mean / math.sqrt(noise), sd / math.sqrt(noise)
        else:
            mean, second, _ = click_moments(score, variance)
            sd = math.sqrt(max(second - mean * mean, 0.0))
            scores[2, n], scores[3, n] = math.log(mean / (1 - mean)), math.sqrt(variance)
        scores[0, n], scores[1, n] = mean, sd
        if not learn or not learns[row] or columns[3, n] == 0:
            continue

        response, views = columns[2, n], columns[3, n]
        if noise > 0:
            curvature = views / (noise + views * variance)
            slope = (response / views - score) * curvature
        else:
            slope, curvature = counts_update(score, variance, response, views)
        curvature = min(curvature, (1 - 1e-6) / variance)
        for entry in entries:
            feature = partners.columns[entry]
            if feature < width:
                gain = partners.values[entry] * variances[row, feature]
                means[row, feature] += gain * slope
                variances[row, feature] -= gain * gain * curvature
    return scores
