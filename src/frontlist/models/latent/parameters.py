"""What a fit of RLFM keeps. Scores are log-odds, or standardised responses."""

import msgspec
import numpy as np
from msgspec.structs import replace

from frontlist.data.table import Table
from frontlist.models.regression import Regression, sum_over_gaps
from frontlist.models.regressors import StoredRegressor, predict_stored
from frontlist.models.vocabulary import Array, Vocabulary
from frontlist.numerics.arrays import Bools, Floats, kept_rows
from frontlist.online.beliefs import Forgetting
from frontlist.sampler.priors import Features


class NewcomerPrior(msgspec.Struct, frozen=True):
    """An entity without events is `N(G'x, spread·Σ)`. The spread is 1, plus `1/λ` for each gap."""

    regression: Regression
    covariance: Array
    group_variances: Array
    regressor: StoredRegressor | None = None
    """Adds to `G'x`, in a fit by EM with a regressor that is not linear."""

    def predict(self, table: Table, rows: int) -> tuple[Floats, Floats]:
        """The means and spreads of the table's rows."""
        features = self.regression.encoder.encode(table, rows)
        spreads = 1 + np.maximum(sum_over_gaps(features, self.group_variances), 0)
        return self.means(features), spreads

    def means(self, features: Features) -> Floats:
        means = self.regression.apply(features)
        if self.regressor is not None and len(means):
            means += predict_stored(self.regressor, features)
        return means


class Population(msgspec.Struct, frozen=True):
    """The users or the items, in the vocabulary's order."""

    prior: NewcomerPrior
    means: Array
    covariances: Array
    """Packed, for the entities that had events."""
    prior_means: Array
    spreads: Array
    described: Array
    """Whether the entity has features of its own."""
    forgetting: Forgetting

    def __post_init__(self) -> None:
        # Kernels do not check bounds, so a file must not get to disagree with itself.
        count, size = self.means.shape
        shapes = self.prior_means.shape, self.spreads.shape, self.described.shape
        if shapes != ((count, size), (count,), (count,)) or self.covariances.shape[1:] != (
            size * (size + 1) // 2,
        ):
            raise ValueError("the arrays of a population do not match")

    def keeping(self, kept: Bools) -> "Population":
        names = "means", "covariances", "prior_means", "spreads", "described"
        return replace(self, **{name: kept_rows(getattr(self, name), kept) for name in names})


class Offsets(msgspec.Struct, frozen=True):
    """The parts of the score that belong to the event."""

    level: float
    regression: Regression
    contexts: dict[str, float]
    """The effect of each context's row in the contexts table."""
    slot_effects: Array
    slot_variances: Array


class Levels(msgspec.Struct, frozen=True):
    """The ordinal family's responses, and the latent cut points between them."""

    values: Array
    cuts: Array
    score_mean: float
    score_variance: float


class FittedRLFM(msgspec.Struct, frozen=True, tag="factors"):
    vocabulary: Vocabulary = msgspec.field(name="roster")
    users: Population
    items: Population
    offsets: Offsets
    family: str
    centre: float
    scale: float
    noise_variance: float
    r_hat: float | None
    levels: Levels | None = None
    importance: dict[str, dict[str, float]] = {}

    def __post_init__(self) -> None:
        size = self.users.means.shape[1]
        expected = (len(self.vocabulary.users), size), (len(self.vocabulary.items), size)
        if (self.users.means.shape, self.items.means.shape) != expected:
            raise ValueError("the populations do not match the vocabulary")

    def keeping_users(self, kept: Bools) -> "FittedRLFM":
        return replace(
            self, vocabulary=self.vocabulary.keeping_users(kept), users=self.users.keeping(kept)
        )
