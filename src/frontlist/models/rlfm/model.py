"""RLFM's settings and its public face."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from frontlist.data.dataset import Dataset
from frontlist.data.shards import whole_log
from frontlist.errors import InputError
from frontlist.models.base import Learner
from frontlist.models.book.methods import check_settings, choose_method
from frontlist.models.book.partitioned import fit_partitioned
from frontlist.models.latent.calibration import with_calibrated_level
from frontlist.models.latent.forgetting import choose_forgetting
from frontlist.models.latent.parameters import FittedRLFM, Population
from frontlist.models.regressors import as_document
from frontlist.models.rlfm.collecting import joined
from frontlist.models.rlfm.fitting import Fit
from frontlist.models.rlfm.interaction import Interaction
from frontlist.models.rlfm.ordinal import learner_for
from frontlist.models.rlfm.positive import fit_positive_only, positives
from frontlist.models.sampled import (
    Run,
    SampledModel,
    has_converged,
    require_alike,
    warn_if_unsettled,
)
from frontlist.models.scored.fitted import FittedScores
from frontlist.models.scored.learner import ScoreLearner
from frontlist.models.settings import (
    are_ratings,
    choose_family,
    require_choice,
    require_numbers,
    require_whole,
)
from frontlist.models.views.fitting import rank_for, with_views
from frontlist.online.gaussian import DAY
from frontlist.online.slots import FIRST_POSITIONS
from frontlist.sampler.workers import start_workers

FAMILIES = ("auto", "gaussian", "logistic", "ordinal", "implicit")
RANK, SWEEPS = 10, 200


@dataclass
class RLFM(SampledModel[Any]):
    """The regression-based latent factor model (Agarwal and Chen 2016, chapter 8).

        s = b'x_n + α_i + β_j + u_i'v_j    [α_i, u_i] ~ N(G'x_i, Σ_u)    [β_j, v_j] ~ N(D'x_j, Σ_v)

    Every prior is drawn in the same Gibbs chain as the factors, so there is nothing to tune.

    Args:
        rank: The number of factors. With 0 there are only biases. The default is 10, or for
            `implicit` up to 128.
        family: `auto` takes a log without a response as `implicit`, 0/1 responses and counts of
            views as `logistic`, and others as `gaussian`. `ordinal` is for a few ordered levels.
        sweeps: The length of the chain: by default 200, or 10 to 30 for `implicit`. Its first
            quarter is discarded.
        who_rated_what: Whether the choice of what to rate informs the priors of a Gaussian model.
        seed: One seed gives one model, on any number of threads.
        threads: The default is every core.
        method: `gibbs`, or the book's `mcem`, and for clicks `variational`, `ars` or `arsid`.
        regressor: For those: `ridge`, `lasso`, `forest`, `boosting` or a scikit-learn regressor.
        confidence: For `implicit`, how many unseen pairs a seen one outweighs. On a log without
            times, held-out pairs choose it and the rank.
        partitions: With one of the book's methods, fit this many parts of the log separately and
            average them, by its Algorithm 8.1.
        partition_by: `user`, `item` or `event`. The default is users, or items if they are more.
        runs: How many times the log is divided again for the factors. The default is 10.

    >>> log = [{"user": u, "item": i, "rating": 1 + 2 * i} for u in range(30) for i in range(3)]
    >>> model = RLFM(rank=2).fit(log)
    >>> round(model.predict([{"user": "someone new", "item": 2}])["mean"][0])
    5
    """

    name = "rlfm"
    fitted_type = FittedRLFM | FittedScores

    rank: int | None = None
    family: str = "auto"
    sweeps: int | None = None
    who_rated_what: bool = True
    seed: int = 0
    threads: int | None = None
    method: str = "gibbs"
    regressor: Any = None
    confidence: float | None = None
    partitions: int | None = None
    partition_by: str | None = None
    runs: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice(self, family=FAMILIES)
        require_whole(
            self, rank=(0, 256), sweeps=(1, 10**6), seed=(0, 2**63 - 1), threads=(1, 1024)
        )
        require_numbers(self, confidence=(1e-3, 1e5))
        check_settings(self)

    def learner(self) -> Learner:
        if isinstance(self.fitted, FittedScores):
            return ScoreLearner(self.fitted)
        return learner_for(self.fitted)

    def settings(self) -> dict[str, Any]:
        settings = super().settings()
        if not isinstance(self.regressor, str | dict | None):
            settings["regressor"] = as_document(self.regressor)
        return settings

    def summary(self) -> dict[str, Any]:
        if isinstance(self.fitted, FittedScores):
            views = self.fitted.vocabulary.views
            weights = {"signal_weights": views.weights} if views else {}
            return super().summary() | {"family": "implicit"} | self.fitted.report | weights
        fitted, offsets = self.fitted, self.fitted.offsets
        regressor = self.settings().get("regressor")
        slots = np.flatnonzero(np.diff(offsets.slot_effects, prepend=0))
        return super().summary() | {
            "family": fitted.family,
            "rank": fitted.users.means.shape[1] - 1,
            "method": self.method,
            "regressor": regressor["class"] if isinstance(regressor, dict) else regressor,
            "partitions": self.partitions,
            "sweeps": self.sweeps or SWEEPS,
            "r_hat": fitted.r_hat,
            "converged": has_converged(fitted.r_hat),
            "noise_sd": fitted.scale * fitted.noise_variance**0.5 or None,
            "position_effects": {
                str(FIRST_POSITIONS[slot]): fitted.scale * float(offsets.slot_effects[slot])
                for slot in slots
            },
            "event_features": offsets.regression.encoder.describe(),
            "user_features": fitted.users.prior.regression.encoder.describe(),
            "item_features": fitted.items.prior.regression.encoder.describe(),
            "importance": {side: sizes for side, sizes in fitted.importance.items() if sizes},
            "levels": fitted.levels and fitted.levels.values.tolist(),
            "cut_points": fitted.levels and fitted.levels.cuts.tolist(),
            "user_prior": _summarise(fitted.users, fitted.scale),
            "item_prior": _summarise(fitted.items, fitted.scale),
        }

    def _sample(self, data: Dataset, run: Run) -> FittedRLFM | FittedScores:
        family = choose_family(self.family, data.events, data.team)
        if run.earlier is not None:
            if type(self._interaction()) is not Interaction:
                raise InputError(f"a {self.name} model cannot start from an earlier one")
            require_alike("family", family, run.earlier.family)
        if family != "implicit":
            return self._fit_responses(data, family, self.sweeps or SWEEPS, run)
        choose_method(self, family)  # to refuse the book's
        is_timed, rank = "time" in data.events.numbers, self.rank
        if is_timed and rank is None and run.earlier is None:
            rank = rank_for(data)
        with start_workers(self.threads, data.team) as workers:
            fitted = fit_positive_only(
                data,
                rank,
                self.sweeps,
                self.confidence,
                self.seed,
                workers,
                run,
                self._interaction(),
            )
        if not is_timed or (whole := whole_log(positives(data))) is None:
            return fitted
        known = fitted.vocabulary
        users, items = ScoreLearner(fitted).blocks(
            np.arange(len(known.users)), np.arange(len(known.items))
        )
        return replace(
            fitted, vocabulary=with_views(known, whole.events, users[:, 1:], items[:, 1:])
        )

    def _interaction(self) -> Interaction:
        return Interaction()

    def _fit_responses(self, data: Dataset, family: str, sweeps: int, run: Run) -> FittedRLFM:
        if self.confidence is not None:
            raise InputError(f"confidence is for the implicit family, and this is {family}")
        rank = RANK if self.rank is None else self.rank
        method, division = choose_method(self, family)
        who_rated_what = (
            self.who_rated_what and self.method == "gibbs" and are_ratings(data.events, data.team)
        )
        with start_workers(self.threads, data.team) as workers:
            if division:
                fitted = fit_partitioned(
                    data, family, rank, sweeps, method, division, self.threads, run
                )
            else:
                fit = Fit(data, family, rank, who_rated_what, method, workers, self._interaction())
                if run.earlier is not None:
                    fit.start_from(run.earlier)
                fitted = fit.collect(run.sample(fit.chain, sweeps))
                del fit  # The chain's arrays are the bulk of the memory in use.
            fitted = with_calibrated_level(joined(fitted, data), data)
            fitted = choose_forgetting(fitted, data, workers)
        warn_if_unsettled(fitted.r_hat, sweeps)
        return fitted


def _summarise(population: Population, scale: float) -> dict[str, Any]:
    return {
        "with_events": len(population.covariances),
        "bias_sd": scale * float(population.prior.covariance[0, 0]) ** 0.5,
        "half_life_days": population.forgetting.half_life / DAY,
        "drift": population.forgetting.drift,
    }
