"""Choosing how fast users and items drift and fade, by predictive likelihood."""

from functools import cache, partial

from msgspec.structs import replace

from frontlist.data.dataset import Dataset
from frontlist.data.events import Events
from frontlist.metrics.accuracy import click_losses
from frontlist.models.base import weighted_counts
from frontlist.models.latent.parameters import FittedRLFM, Population
from frontlist.models.rlfm.ordinal import learner_for
from frontlist.models.search import climb, tail_of
from frontlist.online.beliefs import GUEST, Forgetting
from frontlist.online.gaussian import DAY, HOUR
from frontlist.sampler.workers import Workers

DRIFTS = (0.0, 1e-5, 1e-4, 5e-4, 2e-3, 8e-3)
SHORTER_HALF_LIVES = (14 * DAY, 2 * DAY, 6 * HOUR)


def choose_forgetting(fitted: FittedRLFM, data: Dataset, workers: Workers) -> FittedRLFM:
    """Without times the order of a log means nothing, so the defaults stay."""
    if "time" not in data.events.numbers or not (tails := data.team.collect(tail_of(data.events))):
        return fitted
    tail = tail_of(Events.joined(tails))
    users, items = workers.run(
        [partial(_choose, fitted, tail, side) for side in ("users", "items")]
    )
    return replace(fitted, users=users, items=items)


def _choose(fitted: FittedRLFM, tail: Events, side: str) -> Population:
    """The fit has seen the tail, so one side starts again from its prior and the other is held."""
    population: Population = getattr(fitted, side)
    unlearned = replace(
        population, means=population.prior_means, covariances=population.covariances[:0]
    )
    responses, views = weighted_counts(tail)

    @cache
    def loss(half_life: float, drift: float) -> float:
        trial = replace(unlearned, forgetting=Forgetting(half_life, drift))
        learner = learner_for(replace(fitted, **{side: trial}))
        held = learner.live_items if side == "users" else learner.live_users
        held.beliefs.places[:] = GUEST
        means = learner.predict(tail, online=True)["mean"]
        if learner.clicks:
            return float(click_losses(responses, means, views).sum())
        noise = fitted.noise_variance * fitted.scale**2
        return float(views @ (tail.responses - means) ** 2 / (2 * noise))

    longest = population.forgetting.half_life
    drift = climb(DRIFTS, lambda drift: loss(longest, drift))
    half_life = climb((longest, *SHORTER_HALF_LIVES), lambda half_life: loss(half_life, drift))
    return replace(population, forgetting=Forgetting(half_life, drift))
