"""The settings that EM cannot give, chosen by predicting training events before learning them."""

from functools import cache

import numpy as np
from msgspec.structs import replace

from frontlist.data.events import Events
from frontlist.errors import InputError
from frontlist.metrics.accuracy import click_losses
from frontlist.models.base import weighted_counts
from frontlist.models.fobfm.learner import BilinearLearner
from frontlist.models.fobfm.parameters import FittedFOBFM, Rung
from frontlist.models.rlfm.forgetting import DRIFTS, SHORTER_HALF_LIVES
from frontlist.models.search import climb, tail_of
from frontlist.online.beliefs import Forgetting
from frontlist.online.saturated import Saturated

SATURATED_VARIANCES = tuple(1e-5 * 2.5**step for step in range(14))
TUNING_EVENTS, MOST_COEFFICIENTS = 200_000, 100_000_000


def choose_forgetting(fitted: FittedFOBFM, events: Events) -> FittedFOBFM:
    """Without times the order of a log means nothing, so the defaults stay."""
    if "time" not in events.numbers or not fitted.learns:
        return fitted
    tail, top = tail_of(events), fitted.rungs[-1]
    unlearned = _with_rung(fitted, top.means[:0], top.covariances[:0])

    @cache
    def loss(half_life: float, drift: float) -> float:
        return _loss(replace(unlearned, forgetting=Forgetting(half_life, drift)), tail)

    longest = fitted.forgetting.half_life
    drift = climb(DRIFTS, lambda drift: loss(longest, drift))
    half_life = climb((longest, *SHORTER_HALF_LIVES), lambda half_life: loss(half_life, drift))
    return replace(fitted, forgetting=Forgetting(half_life, drift))


def saturate(fitted: FittedFOBFM, events: Events) -> FittedFOBFM:
    """No-init: give each owner a coefficient for each feature, with the best prior variance."""
    width, count = len(fitted.partners.groups), len(fitted.views)
    if width * (len(fitted.owners.starts) - 1) > MOST_COEFFICIENTS:
        raise InputError(
            f"no-init would need {width:,} coefficients for each {fitted.per}, and over "
            f"{MOST_COEFFICIENTS:,} in all. Use fewer features, or another variant"
        )
    order, none = events.in_time_order(), np.zeros((0, width), np.float32)
    ids = events.items if fitted.per == "item" else events.users
    # Whole histories, because a variance that suits an owner's first events is too small later.
    sample = events.take(order[ids.codes[order] % -(-len(events) // TUNING_EVENTS) == 0])

    def unlearned(variance: float) -> FittedFOBFM:
        prior = np.append(fitted.covariance[0, 0], np.full(width - 1, variance))
        return _with_rung(replace(fitted, covariance=prior), none, none)

    best = unlearned(climb(SATURATED_VARIANCES, lambda each: _loss(unlearned(each), sample)))
    learner = BilinearLearner(best)
    learner.follow(events.take(order), -np.inf, predict=False, learn=True)
    state = learner.state
    assert isinstance(state, Saturated)
    return replace(
        best, rungs=[Rung(state.means[:count], state.variances[:count])], views=fitted.views
    )


def _with_rung(fitted: FittedFOBFM, means: np.ndarray, covariances: np.ndarray) -> FittedFOBFM:
    return replace(fitted, rungs=[Rung(means, covariances)], views=fitted.views[: len(means)])


def _loss(fitted: FittedFOBFM, events: Events) -> float:
    means, _ = BilinearLearner(fitted).follow(events, -np.inf, predict=True, learn=True)
    responses, views = weighted_counts(events)
    if fitted.family == "logistic":
        return float(click_losses(responses, means, views).sum())
    noise = fitted.noise_variance * fitted.scale**2
    return float(views @ (events.responses - means) ** 2 / (2 * noise))
