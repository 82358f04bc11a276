"""A log as the baselines see it."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from frontlist.data.dataset import Dataset
from frontlist.data.ids import NOBODY
from frontlist.features.profiles import pair_totals
from frontlist.models.rlfm.design import SideDesign, design_sides
from frontlist.models.roster import Roster
from frontlist.numerics.arrays import Bools, Floats, Ints

ZEROS_FOR_A_ONE = 4


@dataclass(frozen=True)
class Training:
    """Some of a log's events. Users and items keep the roster's numbers in every subset."""

    data: Dataset
    roster: Roster
    family: str
    rng: np.random.Generator
    rows: Ints
    items: Ints
    responses: Floats
    """A rate, where the log counts views."""
    weights: Floats
    designs: list[SideDesign] = field(default_factory=list)
    """Filled on first use, and shared by all subsets."""

    @classmethod
    def of(cls, data: Dataset, family: str, seed: int) -> "Training":
        events, roster = data.events, Roster.of(data, clicks=family != "gaussian")
        views = events.column("views", 1)
        rates = events.column("response", 1) / np.where(views > 0, views, 1)
        columns = (
            np.arange(len(events)),
            events.items.codes,
            rates,
            views * events.column("weight", 1),
        )
        whole = cls(data, roster, family, np.random.default_rng(seed), *columns)
        return whole if whole.weights.all() else whole.take(whole.weights > 0)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def users(self) -> Ints:
        return self.data.events.users.codes[self.rows]

    @property
    def shape(self) -> tuple[int, int]:
        """The counts of users and items that have events in the whole log."""
        return len(self.data.events.users.names), len(self.data.events.items.names)

    @property
    def mean(self) -> float:
        return float(np.average(self.responses, weights=self.weights))

    @property
    def variance(self) -> float:
        return float(np.average((self.responses - self.mean) ** 2, weights=self.weights)) or 1.0

    def sides(self) -> list[SideDesign]:
        if not self.designs:
            self.designs.extend(design_sides(self.data, self.roster))
        return self.designs

    def take(self, kept: Bools | Ints) -> "Training":
        names = "rows", "items", "responses", "weights"
        return replace(self, **{name: getattr(self, name)[kept] for name in names})

    def named(self) -> "Training":
        return self.take(self.users != NOBODY)

    def totals(self, values: Floats) -> sparse.csr_array:
        return pair_totals(self.users, self.items, values, self.shape)

    def with_zeros(self) -> "Training":
        """A positive-only log as clicks, with random items as each user's non-clicks."""
        if self.family != "implicit":
            return self
        padded = self.take(np.tile(np.arange(len(self)), 1 + ZEROS_FOR_A_ONE))
        padded.items[len(self) :] = self.rng.integers(
            self.shape[1], size=len(self) * ZEROS_FOR_A_ONE
        )
        padded.responses[len(self) :] = 0
        return replace(padded, family="logistic")
