"""How close predictions are to responses."""

import numpy as np

from frontlist.errors import InputError
from frontlist.metrics.estimate import Estimate, Units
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


def lp_error(errors: Floats, weights: Floats, units: Units, p: float) -> Estimate:
    """`mean(|error|^p)^(1/p)`: MAE at 1 and RMSE at 2."""
    sizes = np.abs(errors)
    largest = float(sizes.max()) or 1.0  # Dividing by it keeps a large power finite.
    scaled = units.mean((sizes / largest) ** p, weights).power(1 / p)
    return Estimate(largest * scaled.value, largest * scaled.influence, scaled.units)


def calibration_curve(
    responses: Floats, predictions: Floats, weights: Floats, bins: int = 10
) -> tuple[Floats, Floats]:
    """The mean prediction and the mean response, in bins of equally many rows."""
    places = np.quantile(predictions, np.arange(1, bins) / bins).searchsorted(predictions)
    sizes, predicted, observed = (
        np.bincount(places, weights * each) for each in (1.0, predictions, responses)
    )
    return predicted[sizes > 0] / sizes[sizes > 0], observed[sizes > 0] / sizes[sizes > 0]
