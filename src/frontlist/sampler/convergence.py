"""Whether the chain has stopped moving, judged by what it predicts."""

import numpy as np

from frontlist.numerics.arrays import Floats

LIMIT = 1.1


def split_r_hat(scores: Floats) -> float:
    """Gelman and Rubin's ratio between a chain's two halves, pooled over probe events.

    `scores` has a row for each kept sweep and a column for each probe. Scores are used because
    the parameters behind them wander along directions that change no prediction. The ratio is
    near 1 when the halves agree, and infinite when there are too few sweeps to tell.
    """
    half = len(scores) // 2
    if half < 4:
        return float("inf")
    halves = np.stack([scores[:half], scores[-half:]]).astype(np.float64)
    within = halves.var(axis=1, ddof=1).mean()
    between = halves.mean(axis=1).var(axis=0, ddof=1).mean()
    return float(np.sqrt((half - 1) / half + between / within))
