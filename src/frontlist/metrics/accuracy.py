"""How close predictions are to responses."""

import numpy as np

from frontlist.errors import InputError
from frontlist.numerics.arrays import Floats


def rmse(responses: Floats, predictions: Floats) -> float:
    """
    >>> rmse(np.array([1.0, 5.0]), np.array([3.0, 3.0]))
    2.0
    """
    return float(np.sqrt(np.mean((responses - predictions) ** 2)))


def click_losses(clicks: Floats, chances: Floats, views: Floats | float = 1.0) -> Floats:
    """Each row's negative binomial log-likelihood, without the constant."""
    chances = np.clip(chances, 1e-12, 1 - 1e-12)
    return -clicks * np.log(chances) - (views - clicks) * np.log1p(-chances)


def log_loss(clicks: Floats, chances: Floats) -> float:
    return float(click_losses(clicks, chances).mean())


def auc(clicks: Floats, scores: Floats) -> float:
    """The chance that a click outscores a non-click, with ties counting half.

    >>> auc(np.array([0, 1, 1]), np.array([0.3, 0.3, 0.3]))
    0.5
    """
    from sklearn.metrics import roc_auc_score

    if not 0 < clicks.sum() < len(clicks):
        raise InputError("AUC needs both clicks and non-clicks")
    return float(roc_auc_score(clicks, scores))
