"""The log-likelihood of `clicks` in `views`, for a rate worth `alpha` clicks in `gamma` views."""

import numpy as np
from scipy.special import betaln, gammaln, xlogy

from frontlist.numerics.arrays import Floats


def negative_binomial(clicks: Floats, views: Floats, alpha: Floats, gamma: Floats) -> Floats:
    """For Poisson clicks and a Gamma rate.

    >>> float(np.exp(negative_binomial(np.arange(500), 100, 4, 100)).sum().round(9))
    1.0
    """
    ways = gammaln(clicks + alpha) - gammaln(alpha) - gammaln(clicks + 1)
    return ways - alpha * np.log1p(views / gamma) + xlogy(clicks, views / (gamma + views))


def beta_binomial(clicks: Floats, views: Floats, alpha: Floats, gamma: Floats) -> Floats:
    """For binomial clicks and a Beta rate.

    >>> float(np.exp(beta_binomial(np.arange(101), 100, 4, 100)).sum().round(9))
    1.0
    """
    misses, beta = views - clicks, np.maximum(gamma - alpha, 1e-9)
    ways = -np.log1p(views) - betaln(clicks + 1, misses + 1)
    return ways + betaln(clicks + alpha, misses + beta) - betaln(alpha, beta)
