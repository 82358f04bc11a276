"""A value with its uncertainty, from which intervals and paired tests follow.

Rows of one user are not independent, so errors are counted by *unit*: a user, or a visit that has
none. An estimate keeps each unit's influence on it, and its variance is their sum of squares. Two
estimates from the same units subtract unit by unit, which is what pairs a test.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import stdtr, stdtrit

from frontlist.errors import InputError
from frontlist.numerics.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Estimate:
    value: float
    influence: Floats
    units: int
    """How many units have a say in it."""
    rise: float = 0.0
    fall: float = 0.0
    """How far one more rare event, of a kind perhaps not seen yet, would raise or lower it."""
    is_difference: bool = False
    least: float = -math.inf
    """No interval reaches below this."""

    @cached_property
    def variance(self) -> float:
        return float(self.influence @ self.influence)

    def interval(self, level: float = 0.95) -> tuple[float, float] | tuple[None, None]:
        """The values `θ` with `(θ − value)² ≤ t²·(variance + skew·(θ − value))`.

        Like Wilson's interval, it lets the variance grow toward the long tail. One unit gives none.
        """
        if self.units < 2:
            return None, None
        squared, skew = float(stdtrit(self.units - 1, (1 + level) / 2)) ** 2, 0.0
        if self.variance and not self.is_difference:
            skew = float((self.influence * self.influence) @ self.influence) / self.variance

        def reach(slope: float, unseen: float) -> float:
            shift = squared * (max(slope, unseen) if unseen else slope) / 2
            return shift + math.sqrt(squared * self.variance + shift**2)

        return max(self.value - reach(-skew, self.fall), self.least), self.value + reach(
            skew, self.rise
        )

    def p_value(self) -> float | None:
        """Two-sided, for a difference against 0. It is below 0.05 when the interval excludes 0."""
        size = abs(self.value)
        variance = self.variance + size * (self.fall if self.value > 0 else self.rise)
        if self.units < 2 or (size and not variance):
            return None
        return float(2 * stdtr(self.units - 1, -size / math.sqrt(variance))) if size else 1.0

    def cells(self, name: str = "value") -> dict[str, float | None]:
        low, high = self.interval()
        tested = {"p_value": self.p_value()} if self.is_difference else {}
        return {name: self.value, "low": low, "high": high, **tested}

    def power(self, exponent: float) -> "Estimate":
        slope = exponent * self.value ** (exponent - 1) if self.value else 0.0
        return replace(self, value=self.value**exponent, influence=slope * self.influence)

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(
            self.value - other.value,
            self.influence - other.influence,
            min(self.units, other.units),
            max(self.rise, other.fall),
            max(self.fall, other.rise),
            is_difference=True,
        )


def ratio(tops: Floats, bottoms: Floats) -> Estimate:
    """`Σ tops / Σ bottoms`, from each unit's totals.

    Influence is the change on leaving a unit out. That is the delta method, but for allowing that
    a heavy user pulls the ratio toward their own.

    >>> ratio(np.array([1.0, 3.0]), np.array([4.0, 4.0])).value
    0.5
    """
    if not (total := float(bottoms.sum())):
        raise InputError("there is nothing to average")
    value, rest = float(tops.sum()) / total, total - bottoms
    units = int(np.count_nonzero(bottoms))
    scale = math.sqrt((units - 1) / units)
    return Estimate(value, scale * (tops - value * bottoms) / np.where(rest, rest, 1), units)


def average(estimates: Sequence[Estimate]) -> Estimate:
    """The mean over folds, whose units may overlap."""
    if len(estimates) == 1:
        return estimates[0]
    influence = np.mean([each.influence for each in estimates], axis=0)
    units = max(int(np.count_nonzero(influence)), *(each.units for each in estimates))
    return Estimate(float(np.mean([each.value for each in estimates])), influence, units)


@dataclass(frozen=True)
class Units:
    """Each row's unit, as a number below `count`."""

    codes: Ints
    count: int

    @classmethod
    def of(cls, users: Ints, visits: Ints | None = None) -> "Units":
        """Rows with a negative user count by their visit, or else alone."""
        codes, anonymous = users.astype(np.int64), users < 0
        if anonymous.any():
            own = np.flatnonzero(anonymous) if visits is None else visits[anonymous]
            codes[anonymous] = users.max() + 1 + np.unique(own, return_inverse=True)[1]
        return cls(codes, int(codes.max(initial=-1)) + 1)

    def take(self, rows: Ints | Bools) -> "Units":
        return Units(self.codes[rows], self.count)

    def compact(self) -> tuple["Units", Ints]:
        """Without the units that have no row, so that work follows the rows; and those kept."""
        if 8 * len(self.codes) < self.count:
            kept, codes = np.unique(self.codes, return_inverse=True)
        else:
            is_kept = self.sum() > 0
            kept, codes = np.flatnonzero(is_kept), (is_kept.cumsum() - 1)[self.codes]
        return Units(codes, len(kept)), kept

    def sum(self, values: Floats | Bools | None = None) -> Floats:
        """Each unit's total, or its number of rows."""
        return np.bincount(self.codes, values, self.count).astype(float, copy=False)

    def mean(self, values: Floats, weights: Floats | None = None) -> Estimate:
        return ratio(self.sum(values if weights is None else values * weights), self.sum(weights))

    def estimate(self, value: float, influence: Floats) -> Estimate:
        """From each row's influence."""
        return Estimate(float(value), self.sum(influence), self._present)

    @cached_property
    def _present(self) -> int:
        return int(np.count_nonzero(self.sum()))
