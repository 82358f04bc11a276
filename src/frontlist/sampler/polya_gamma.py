"""Pólya-Gamma draws, which make a logistic likelihood Gaussian (Polson, Scott and Windle 2013)."""

import numpy as np

from frontlist.numerics.arrays import Floats
from frontlist.numerics.jit import kernel

# PG(b, s) = Σ_k Gamma(b)/(rate_k + s²/2), with rate_k = 2π²(k − ½)².
FIRST_RATE, SECOND_RATE = np.pi**2 / 2, 9 * np.pi**2 / 2

_STEP, _LIMIT = 1 / 16, 64


def _tabulate_tail() -> Floats:
    """The shape and scale of the Gamma with the mean and variance of the terms after the second."""
    tilt = np.maximum(np.arange(0, _LIMIT + 2 * _STEP, _STEP), 1e-2)
    tanh = np.tanh(tilt / 2)
    head = 1 / (np.array([[FIRST_RATE], [SECOND_RATE]]) + tilt**2 / 2)
    mean = tanh / (2 * tilt) - head.sum(axis=0)
    variance = (2 * tanh - tilt * (1 - tanh**2)) / (4 * tilt**3) - (head**2).sum(axis=0)
    return np.column_stack([mean**2 / variance, variance / mean])


_TAIL = _tabulate_tail()


def draw_polya_gamma(trials: Floats | None, scores: Floats, rng: np.random.Generator) -> Floats:
    """`PG(trials, scores)` for any positive real `trials`; `None` stands for all ones.

    The first two terms of the series are drawn, and one Gamma stands in for the rest. The mean
    and variance are exact, the skewness is within 1% for `|s| ≤ 8`, and a row of a million views
    costs the same as a row of one.
    """
    shapes, scales = np.empty_like(scores), np.empty_like(scores)
    _look_up_tail(scores, _TAIL, shapes, scales)
    if trials is None:
        head = rng.standard_exponential((2, len(scores)), np.float32)
    else:
        head = rng.standard_gamma(trials, (2, len(scores)), np.float32)
        shapes *= trials
    tilt = scores * scores / 2
    draws = scales * rng.standard_gamma(shapes, dtype=np.float32)
    draws += head[0] / (FIRST_RATE + tilt) + head[1] / (SECOND_RATE + tilt)
    # A tiny weight makes a tiny shape, whose draws underflow.
    return np.maximum(draws, 1e-12, out=draws)


@kernel
def _look_up_tail(scores: Floats, table: Floats, shapes: Floats, scales: Floats) -> None:
    for n in range(len(scores)):
        place = abs(scores[n]) / _STEP if abs(scores[n]) < _LIMIT else _LIMIT / _STEP
        row = np.uintp(place)
        above, share = row + np.uintp(1), place - row
        shapes[n] = table[row, 0] + share * (table[above, 0] - table[row, 0])
        scales[n] = table[row, 1] + share * (table[above, 1] - table[row, 1])
