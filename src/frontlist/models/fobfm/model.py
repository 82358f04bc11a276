"""FOBFM's settings and its public face."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
from msgspec.structs import replace

from frontlist.data.dataset import Dataset
from frontlist.data.events import Events
from frontlist.errors import InputError
from frontlist.metrics.accuracy import click_losses
from frontlist.models.base import Learner, Model, Progress, weighted_counts
from frontlist.models.fobfm.fitting import EMRun, Variant
from frontlist.models.fobfm.learner import BilinearLearner
from frontlist.models.fobfm.parameters import FittedFOBFM, PartnerFactors, Rung
from frontlist.models.latent.forgetting import DRIFTS, SHORTER_HALF_LIVES
from frontlist.models.rlfm import RLFM
from frontlist.models.search import climb, tail_of
from frontlist.models.settings import require_choice, require_whole, shown_family
from frontlist.models.vocabulary import Vocabulary
from frontlist.online.beliefs import Forgetting
from frontlist.online.gaussian import DAY
from frontlist.online.saturated import Saturated
from frontlist.sampler.workers import start_workers

SATURATED_VARIANCES = tuple(1e-5 * 2.5**step for step in range(14))
TUNING_EVENTS, MOST_COEFFICIENTS = 200_000, 100_000_000
VARIANTS = {
    "fobfm": Variant(),
    "no-bilinear": Variant(bilinear=False),
    "pcr-b": Variant("principal"),
    "pcr": Variant("principal", bilinear=False),
    "no-init": Variant("none", bilinear=False),
    "offline": Variant(learns=False),
}
_CHOICES = {
    "family": ("auto", "gaussian", "logistic"),
    "per": ("item", "user"),
    "variant": tuple(VARIANTS),
}
_LIMITS = {"rank": (0, 64), "factors": (0, 256), "iterations": (1, 10**4)}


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
    learner.update(events.take(order))
    state = learner.state
    assert isinstance(state, Saturated)
    return replace(
        best, rungs=[Rung(state.means[:count], state.variances[:count])], views=fitted.views
    )


def _with_rung(fitted: FittedFOBFM, means: np.ndarray, covariances: np.ndarray) -> FittedFOBFM:
    return replace(fitted, rungs=[Rung(means, covariances)], views=fitted.views[: len(means)])


def _loss(fitted: FittedFOBFM, events: Events) -> float:
    means = BilinearLearner(fitted).predict(events, online=True)["mean"]
    responses, views = weighted_counts(events)
    if fitted.family == "logistic":
        return float(click_losses(responses, means, views).sum())
    noise = fitted.noise_variance * fitted.scale**2
    return float(views @ (events.responses - means) ** 2 / (2 * noise))


@dataclass
class FOBFM(Model[FittedFOBFM]):
    """The fast online bilinear factor model (Agarwal and Chen 2016, chapter 7).

        s = b'x_n + x_i'A x_j + β_j + x_i'Bθ_j        θ_j ~ N(0, I)

    `b`, `A` and `B` are fitted by EM. Each item's bias and few factors are learned online, so a new
    item is personalised for visitors who are known only by their features.

    Args:
        rank: The most factors that an item has.
        family: `auto` takes 0/1 responses and counts of views as `logistic`, others as `gaussian`.
        per: Who has the factors. With `user`, the roles of users and items are swapped.
        variant: `fobfm`, or one of the chapter's comparisons: `no-bilinear`, `pcr-b`, `pcr`,
            `no-init` or `offline`.
        select_rank: Whether an item is served by a lower rank while that predicts better.
        factors: Fit an RLFM of this rank first, and add its user factors to the users' features.
        iterations: The most iterations of EM.
        seed: One seed gives one model, on any number of threads.
        threads: The default is every core.

    >>> log = [{"team": t, "item": i, "rating": 1 + 4 * (t == "ab"[i % 2])}
    ...        for t in "ab" * 20 for i in range(30)]
    >>> from frontlist import Recommender, read
    >>> recommender = Recommender(FOBFM().fit(read(log, user_features="team")))
    >>> recommender.learn([{"team": "a", "item": "new", "rating": 5}])
    >>> shown = recommender.recommend(candidates=["new"], user_features={"team": "b"}).items[0]
    >>> round(shown.score)
    1
    """

    name = "fobfm"
    fitted_type = FittedFOBFM

    rank: int = 10
    family: str = "auto"
    per: str = "item"
    variant: str = "fobfm"
    select_rank: bool = True
    factors: int = 0
    iterations: int = 50
    seed: int = 0
    threads: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._rlfm: RLFM | None = None
        require_choice(self, **_CHOICES)
        require_whole(self, **_LIMITS)
        checked = self._new_rlfm()
        self.seed, self.threads = checked.seed, checked.threads

    def with_factors(self, rlfm: RLFM) -> Self:
        """Let `fit` add this fitted model's user factors to the users' features.

        If `per` is `user`, its item factors join the items' features instead.
        """
        if not isinstance(rlfm, RLFM):
            raise InputError(f"factors come from a fitted RLFM, not from a {type(rlfm).__name__}")
        if rlfm.fitted.family not in ("gaussian", "logistic"):
            raise InputError(f"an RLFM of the {rlfm.fitted.family} family cannot supply factors")
        self._rlfm, self.factors = rlfm, rlfm.fitted.users.means.shape[1] - 1
        return self

    def learner(self) -> Learner:
        return BilinearLearner(self.fitted)

    def summary(self) -> dict[str, Any]:
        fitted = self.fitted
        sides = fitted.owners, fitted.partners
        items, users = sides if fitted.per == "item" else sides[::-1]
        is_projected = fitted.covariance.ndim == 2
        return super().summary() | {
            "family": fitted.family,
            "variant": self.variant,
            "per": fitted.per,
            "ranks": [rung.means.shape[1] - 1 for rung in fitted.rungs] if is_projected else [],
            "iterations": fitted.iterations,
            "noise_sd": fitted.scale * fitted.noise_variance**0.5 or None,
            "bias_sd": fitted.scale * float(fitted.covariance.flat[0]) ** 0.5,
            "factor_sds": (fitted.scale * np.sqrt(fitted.partner_variances[1:])).tolist(),
            "half_life_days": fitted.forgetting.half_life / DAY,
            "drift": fitted.forgetting.drift,
            "event_features": fitted.offsets.regression.encoder.describe(),
            "user_features": users.encoder.describe(),
            "item_features": items.encoder.describe(),
        }

    def _fit(self, data: Dataset, progress: Progress) -> FittedFOBFM:
        family, variant = shown_family(self.family, data.events), VARIANTS[self.variant]
        vocabulary, rng = (
            Vocabulary.of(data, clicks=family == "logistic"),
            np.random.default_rng(self.seed),
        )
        factors = self._factors(data, vocabulary, progress)
        with start_workers(self.threads) as workers:
            fit = EMRun(data, vocabulary, family, self.per, variant, factors, rng, workers)
            fitted = fit.run(self.rank, self.select_rank, self.iterations, progress)
            del fit  # Its matrices are the bulk of the memory in use.
            tune = saturate if variant.projection == "none" else choose_forgetting
            return tune(fitted, data.events)

    def _new_rlfm(self) -> RLFM:
        return RLFM(rank=self.factors, family=self.family, seed=self.seed, threads=self.threads)

    def _factors(
        self, data: Dataset, vocabulary: Vocabulary, progress: Progress
    ) -> PartnerFactors | None:
        if self._rlfm is None and not self.factors:
            return None
        rlfm = self._rlfm or self._new_rlfm().fit(data, progress)
        return PartnerFactors(
            rlfm, vocabulary, data.events, "user" if self.per == "item" else "item"
        )
