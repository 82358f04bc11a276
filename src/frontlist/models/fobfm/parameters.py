"""What a fit of FOBFM keeps. Scores are log-odds, or standardised responses.

The *owners* are the side that has factors of its own, which is the items unless the roles are
swapped. The *partners* are the other side, known only by their features.
"""

import msgspec
import numpy as np

from frontlist.features.encoder import TableEncoder
from frontlist.models.rlfm.parameters import Offsets
from frontlist.models.roster import Array, Roster
from frontlist.online.beliefs import Forgetting


class Side(msgspec.Struct, frozen=True):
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
    """A sparse row of the latest features for each id in the roster."""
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


class Rung(msgspec.Struct, frozen=True):
    """The beliefs about the owners that had events, at one rank."""

    means: Array
    covariances: Array
    """Packed. Without a projection, only their diagonals."""


class FittedFOBFM(msgspec.Struct, frozen=True):
    roster: Roster
    per: str
    owners: Side
    partners: Side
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
            != [len(self.roster.items), len(self.roster.users)]
            or len(self.interactions) != len(self.partners.loadings)
            or len(self.places) != len(self.owners.loadings)
            or self.places.max() >= self.interactions.shape[1]
            or any(len(rung.covariances) != len(self.views) for rung in self.rungs)
            or any(rung.means.shape[1] > widest for rung in self.rungs)
        ):
            raise ValueError("the arrays of the model do not match")
