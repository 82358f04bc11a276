"""What a fit of FOBFM keeps. Scores are log-odds, or standardised responses.

The *owners* are the side that has factors of its own, which is the items unless the roles are
swapped. The *partners* are the other side, known only by their features.
"""

import msgspec
import numpy as np
from msgspec.structs import astuple, replace

from frontlist.data.events import Events
from frontlist.data.ids import NOBODY, IdColumn
from frontlist.errors import InputError
from frontlist.features.encoder import TableEncoder
from frontlist.models.base import weighted_counts
from frontlist.models.latent.parameters import Offsets
from frontlist.models.rlfm import RLFM
from frontlist.models.vocabulary import Array, Vocabulary
from frontlist.numerics.arrays import Bools, Floats, Ints, kept_rows, kept_runs, unpack
from frontlist.online.beliefs import Forgetting

ENTRIES_AT_ONCE = 4_000_000
HIGHEST_LEVERAGE = 0.9


class FittedSide(msgspec.Struct, frozen=True):
    """The features of the users or of the items.

    The columns are the encoder's, then any factors from RLFM, then a mark for each group that
    says it has a value. The intercept holds the average effect of every group, and a mark takes
    its group's back, so that a missing feature falls back to the average at no cost.
    """

    encoder: TableEncoder
    groups: Array
    """For each column before the marks."""
    starts: Array
    columns: Array
    values: Array
    """A sparse row of the latest features for each id in the vocabulary."""
    loadings: Array
    """For each column, its main effect, its part in the spread, and then its row of `B`."""

    def __post_init__(self) -> None:
        # Kernels do not check bounds, so a file must not get to disagree with itself.
        width = len(self.groups)
        if (
            len(self.loadings) != width + self.groups.max() + 1
            or width < len(self.encoder.groups)
            or not self.starts[-1] == len(self.columns) == len(self.values)
            or self.columns.max(initial=0) >= width
        ):
            raise ValueError("the arrays of a side do not match")

    def keeping(self, kept: Bools) -> "FittedSide":
        starts, entries = kept_runs(self.starts, kept)
        columns, values = self.columns[entries], self.values[entries]
        return replace(self, starts=starts, columns=columns, values=values)


class Rung(msgspec.Struct, frozen=True):
    """The beliefs about the owners that had events, at one rank."""

    means: Array
    covariances: Array
    """Packed. Without a projection, only their diagonals."""


class FittedFOBFM(msgspec.Struct, frozen=True):
    vocabulary: Vocabulary = msgspec.field(name="roster")
    per: str
    owners: FittedSide
    partners: FittedSide
    interactions: Array
    """`A`, with a row for each of the partners' columns."""
    places: Array
    """For each of the owners' columns, its column in `interactions`, or -1."""
    covariance: Array
    """The prior of an owner's `[bias, θ]`. Without a projection, only its diagonal."""
    partner_variances: Array
    """How much partners differ in their main effect and in each part of `B'x`."""
    rungs: list[Rung]
    views: Array
    """For each owner that had events."""
    forgetting: Forgetting
    offsets: Offsets
    family: str
    centre: float
    scale: float
    noise_variance: float
    learns: bool
    iterations: int

    def __post_init__(self) -> None:
        sides = (self.owners, self.partners) if self.per == "item" else (self.partners, self.owners)
        widest = self.partners.loadings.shape[1] - 1 if self.covariance.ndim == 2 else np.inf
        if (
            [len(side.starts) - 1 for side in sides]
            != [len(self.vocabulary.items), len(self.vocabulary.users)]
            or len(self.interactions) != len(self.partners.loadings)
            or len(self.places) != len(self.owners.loadings)
            or self.places.max() >= self.interactions.shape[1]
            or any(len(rung.covariances) != len(self.views) for rung in self.rungs)
            or any(rung.means.shape[1] > widest for rung in self.rungs)
        ):
            raise ValueError("the arrays of the model do not match")

    def keeping_users(self, kept: Bools) -> "FittedFOBFM":
        vocabulary = self.vocabulary.keeping_users(kept)
        if self.per == "item":
            return replace(self, vocabulary=vocabulary, partners=self.partners.keeping(kept))
        rungs = [Rung(*(kept_rows(array, kept) for array in astuple(each))) for each in self.rungs]
        owners, views = self.owners.keeping(kept), kept_rows(self.views, kept)
        return replace(self, vocabulary=vocabulary, owners=owners, rungs=rungs, views=views)


class PartnerFactors:
    """`latest` has a row for each partner. One that RLFM never met gets 0, which is the average."""

    def __init__(self, rlfm: RLFM, vocabulary: Vocabulary, events: Events, role: str) -> None:
        fitted, known = rlfm.fitted, rlfm.fitted.vocabulary
        self._rlfm, self._events = rlfm, events
        users = fitted.users, known.user_index.find(vocabulary.users), events.users
        items = fitted.items, known.item_index.find(vocabulary.items), events.items
        self._own, self._other = (users, items) if role == "user" else (items, users)
        population, rows, _ = self._own
        if (rows == NOBODY).all():
            raise InputError(f"factors need {role} ids that both the log and the RLFM have")
        centred = population.means[rows] - population.means[rows[rows != NOBODY]].mean(axis=0)
        centred[rows == NOBODY] = 0
        self._scale = float(np.sqrt((centred**2).sum(axis=1).mean())) or 1.0
        self.latest = centred / self._scale
        self.saw_the_log = known.events == vocabulary.events and np.array_equal(
            known.seen_items, vocabulary.seen_items
        )

    def without_own_event(self, chosen: Ints) -> Floats:
        """For each chosen event, its partner's factors as they would be had RLFM not seen it.

        Factors that know a response predict it too well, so EM would find too little noise and
        too much taste. With `φ` the owner's `[1, factors]`, and the event's slope `g` and curvature
        `w`, the event has moved the partner by `Sφ·g/(1 − w·φ'Sφ)`.
        """
        (own, own_rows, own_ids), (other, other_rows, other_ids) = self._own, self._other
        slopes, curvatures = (each[chosen] for each in self._derivatives())
        codes = own_ids.codes[chosen]
        rows = IdColumn([], codes).spread(own_rows)
        others = other_ids.spread(other_rows)[chosen]
        factors = np.where(codes[:, None] == NOBODY, np.float32(0), self.latest[codes])
        seen = np.flatnonzero((rows >= 0) & (rows < len(own.covariances)) & (others >= 0))
        for part in np.array_split(seen, 1 + len(seen) * factors.shape[1] ** 2 // ENTRIES_AT_ONCE):
            phi = other.means[others[part]]
            phi[:, 0] = 1
            gains = np.einsum("nab,nb->na", unpack(own.covariances[rows[part]]), phi)
            leverages = np.minimum(curvatures[part] * (gains * phi).sum(axis=1), HIGHEST_LEVERAGE)
            factors[part] -= gains * (slopes[part] / (1 - leverages) / self._scale)[:, None]
        return factors

    def _derivatives(self) -> tuple[Floats, Floats]:
        fitted, (responses, views) = self._rlfm.fitted, weighted_counts(self._events)
        means = self._rlfm.learner().predict(self._events)["mean"]
        errors = responses - views * means
        if fitted.family == "logistic":
            return errors, views * means * (1 - means)
        return errors / (fitted.scale * fitted.noise_variance), views / fitted.noise_variance
