"""RLFM's settings and its public face."""

import itertools
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from frontlist.data.dataset import Dataset
from frontlist.data.events import Events
from frontlist.errors import ConvergenceWarning, InputError
from frontlist.models.base import Learner, Model, Progress
from frontlist.models.family import choose_family
from frontlist.models.rlfm.fitting import Fit
from frontlist.models.rlfm.forgetting import choose_forgetting
from frontlist.models.rlfm.learner import FactorLearner
from frontlist.models.rlfm.parameters import FittedRLFM, Population
from frontlist.online.gaussian import DAY
from frontlist.online.slots import FIRST_POSITIONS
from frontlist.sampler import convergence
from frontlist.sampler.workers import start_workers

FAMILIES = ("auto", "gaussian", "logistic")
_LIMITS = {"rank": (0, 256), "sweeps": (1, 10**6), "seed": (0, 2**63 - 1), "threads": (1, 1024)}


@dataclass
class RLFM(Model[FittedRLFM]):
    """The regression-based latent factor model (Agarwal and Chen 2016, chapter 8).

        s = b'x_n + α_i + β_j + u_i'v_j    [α_i, u_i] ~ N(G'x_i, Σ_u)    [β_j, v_j] ~ N(D'x_j, Σ_v)

    Every prior is drawn in the same Gibbs chain as the factors, so there is nothing to tune.

    Args:
        rank: The number of factors. With 0 there are only biases.
        family: `auto` takes 0/1 responses and counts of views as `logistic`, others as `gaussian`.
        sweeps: The length of the chain. Its first quarter is discarded.
        who_rated_what: Whether the choice of what to rate informs the priors of a Gaussian model.
        seed: One seed gives one model, on any number of threads.
        threads: The default is every core.

    >>> log = [{"user": u, "item": i, "rating": 1 + 2 * i} for u in range(30) for i in range(3)]
    >>> model = RLFM(rank=2).fit(log)
    >>> round(model.predict([{"user": "someone new", "item": 2}])["mean"][0])
    5
    """

    name = "rlfm"
    fitted_type = FittedRLFM

    rank: int = 10
    family: str = "auto"
    sweeps: int = 200
    who_rated_what: bool = True
    seed: int = 0
    threads: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.family not in FAMILIES:
            raise InputError(f"family must be one of {', '.join(FAMILIES)}, not {self.family!r}")
        for setting, (low, high) in _LIMITS.items():
            if (value := getattr(self, setting)) is None and setting == "threads":
                continue
            if not isinstance(value, int | np.integer) or not low <= value <= high:
                raise InputError(f"{setting} must be a whole number from {low} to {high}")
            setattr(self, setting, int(value))

    def learner(self) -> Learner:
        return FactorLearner(self.fitted)

    def summary(self) -> dict[str, Any]:
        fitted, offsets = self.fitted, self.fitted.offsets
        slots = np.flatnonzero(np.diff(offsets.slot_effects, prepend=0))
        return super().summary() | {
            "family": fitted.family,
            "rank": fitted.users.means.shape[1] - 1,
            "sweeps": self.sweeps,
            "r_hat": fitted.r_hat,
            "converged": _has_converged(fitted),
            "noise_sd": fitted.scale * fitted.noise_variance**0.5 or None,
            "position_effects": {
                str(FIRST_POSITIONS[slot]): fitted.scale * float(offsets.slot_effects[slot])
                for slot in slots
            },
            "event_features": offsets.regression.encoder.describe(),
            "user_features": fitted.users.prior.regression.encoder.describe(),
            "item_features": fitted.items.prior.regression.encoder.describe(),
            "user_prior": _summarise(fitted.users, fitted.scale),
            "item_prior": _summarise(fitted.items, fitted.scale),
        }

    def _fit(self, data: Dataset, progress: Progress) -> FittedRLFM:
        family = choose_family(data.events, self.family)
        who_rated_what = self.who_rated_what and family == "gaussian" and _are_ratings(data.events)
        with start_workers(self.threads) as workers:
            fit = Fit(data, family, self.rank, who_rated_what, self.seed, workers)
            done = itertools.count(1)
            fitted = fit.collect(
                fit.chain.run(self.sweeps, lambda: progress(next(done), self.sweeps))
            )
            del fit  # The chain's arrays are the bulk of the memory in use.
            fitted = choose_forgetting(fitted, data.events, workers)
        if not _has_converged(fitted):
            evidence = f"R-hat is {fitted.r_hat:.2f}" if fitted.r_hat else "too few to check"
            message = f"the fit has not settled after {self.sweeps} sweeps ({evidence}). Use more"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return fitted


def _are_ratings(events: Events) -> bool:
    return bool(events.not_clicks().any())


def _has_converged(fitted: FittedRLFM) -> bool:
    return fitted.r_hat is not None and fitted.r_hat <= convergence.LIMIT


def _summarise(population: Population, scale: float) -> dict[str, Any]:
    return {
        "with_events": len(population.covariances),
        "bias_sd": scale * float(population.prior.covariance[0, 0]) ** 0.5,
        "half_life_days": population.forgetting.half_life / DAY,
        "drift": population.forgetting.drift,
    }
