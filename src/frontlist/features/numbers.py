"""Numbers, bins, dates and vectors."""

import numpy as np
import polars as pl

from frontlist.data.cells import as_numbers
from frontlist.data.encodings import Encoding
from frontlist.data.table import Table
from frontlist.data.times import as_seconds
from frontlist.features.entries import Column, Entries, Unused
from frontlist.features.labels import lists_of
from frontlist.numerics.arrays import Array, Floats, Ints

SKEWED = 3.0
ROUNDING = 1e-13
FURTHEST = 1e4  # in sds. It keeps scores finite, and no training value lies this far out.
DAY = 86_400.0
CYCLES = {"time of day": DAY, "weekday": 7 * DAY, "season": 365.2425 * DAY}


class Number(Column, frozen=True, tag="number"):
    """A standardised number, and a flag for missing values if the fit saw some."""

    mean: float
    scale: float
    flags_missing: bool
    knee: float = 0.0
    """If above 0, `x` is read as `asinh(x/knee)`: a logarithm that allows zeros and signs."""

    @classmethod
    def fit(cls, table: Table, name: str, encoding: Encoding) -> "Number | Unused":
        values = as_numbers(table, name)
        present = _without_noise(values[~np.isnan(values)])
        flags_missing = len(values) - len(present) >= encoding.min_rows
        if not len(present) or (present.min() == present.max() and not flags_missing):
            return Unused(name, "constant")
        (mean, scale), knee = _moments(present), 0.0
        if present.min() < present.max():
            skewness = np.mean((present / scale - mean / scale) ** 3)
            skewed = abs(skewness) > SKEWED and len(np.unique(present)) > 2
            if encoding.kind == "log" or (encoding.kind is None and skewed):
                knee = float(np.quantile(np.abs(present[present != 0]), 0.1))
                mean, scale = _moments(_squeeze(present, knee))
        return cls(name, mean, scale, flags_missing, knee)

    @property
    def width(self) -> int:
        return 1 + self.flags_missing

    def describe(self) -> str:
        if self.knee:
            return "number, on a log scale"
        return f"number, mean {self.mean:.4g}, sd {self.scale:.4g}"

    def encode(self, table: Table, column: str) -> Entries:
        values = _squeeze(as_numbers(table, column), self.knee)
        with np.errstate(over="ignore"):
            values = np.clip((values - self.mean) / self.scale, -FURTHEST, FURTHEST)
        missing = np.isnan(values)
        rows = np.flatnonzero(~missing | self.flags_missing)
        return Entries(rows, missing[rows].astype(np.int32), np.where(missing, 1, values)[rows])


class Bins(Column, frozen=True, tag="bins"):
    """An indicator for each of some equally full ranges."""

    edges: list[float]

    @classmethod
    def fit(cls, table: Table, name: str, encoding: Encoding) -> "Bins | Unused":
        values = as_numbers(table, name)
        values = _without_noise(values[~np.isnan(values)])
        if not len(values) or values.min() == values.max():
            return Unused(name, "constant")
        edges = np.quantile(values, np.arange(1, encoding.bins) / encoding.bins, method="lower")
        return cls(name, np.unique(np.minimum(edges, values[values < values.max()].max())).tolist())

    @property
    def width(self) -> int:
        return len(self.edges) + 1

    def describe(self) -> str:
        return f"number, in {self.width} bins"

    def encode(self, table: Table, column: str) -> Entries:
        values = as_numbers(table, column)
        rows = np.flatnonzero(~np.isnan(values))
        return Entries(rows, np.searchsorted(self.edges, values[rows]), np.ones(len(rows)))


class Date(Column, frozen=True, tag="date"):
    """A trend, and a sine and cosine for each cycle that the fit saw twice through.

    The trend stops at the fit's last date, as every later item would otherwise extrapolate it.
    """

    first: float
    last: float
    mean: float
    scale: float
    cycles: list[str]

    @classmethod
    def fit(cls, table: Table, name: str, encoding: Encoding) -> "Date | Unused":
        times = as_seconds(table, name)
        times = times[~np.isnan(times)]
        if not len(times) or not (span := np.ptp(times)):
            return Unused(name, "constant")
        cycles = [each for each, length in CYCLES.items() if span >= 2 * length]
        cycles = [each for each in cycles if np.ptp(times % CYCLES[each])]
        return cls(name, float(times.min()), float(times.max()), *_moments(times), cycles)

    @property
    def width(self) -> int:
        return 1 + 2 * len(self.cycles)

    def describe(self) -> str:
        return ", ".join(["date: trend", *self.cycles])

    def encode(self, table: Table, column: str) -> Entries:
        times = as_seconds(table, column)
        rows = np.flatnonzero(~np.isnan(times))
        trend = (times[rows].clip(self.first, self.last) - self.mean) / self.scale
        angles = 2 * np.pi * times[rows, None] / np.array([CYCLES[each] for each in self.cycles])
        return Entries.of_dense(rows, np.column_stack([trend, np.sin(angles), np.cos(angles)]))


class Vector(Column, frozen=True, tag="vector"):
    """Centred, and given a typical length of 1. One scale for all keeps an embedding's angles."""

    centre: Array
    scale: float

    @classmethod
    def fit(cls, table: Table, name: str, encoding: Encoding) -> "Vector | Unused":
        _, values = _vectors(table, name, None)
        if not values.size or not np.ptp(values, axis=0).any():
            return Unused(name, "constant")
        centre = values.mean(axis=0)
        return cls(name, centre, _moments(values - centre)[1] * len(centre) ** 0.5)

    @property
    def width(self) -> int:
        return len(self.centre)

    def describe(self) -> str:
        return f"vector, {self.width:,} numbers"

    def encode(self, table: Table, column: str) -> Entries:
        rows, values = _vectors(table, column, self.width)
        return Entries.of_dense(
            rows, ((values - self.centre) / self.scale).clip(-FURTHEST, FURTHEST)
        )


def number_lists(table: Table, column: str) -> pl.Series:
    """Cells as lists of floats, with null for a member that is not a number."""
    cells = table.frame[column]
    if not (isinstance(cells.dtype, pl.List | pl.Array) and cells.dtype.inner.is_numeric()):
        members = lists_of(table, column).list.join(" ", ignore_nulls=False)
        cells = members.str.extract_all(r"\S+")
    return cells.cast(pl.List(pl.Float64), strict=False)


def _vectors(table: Table, column: str, width: int | None) -> tuple[Ints, Floats]:
    """The rows that have a vector, and those vectors."""
    lists = number_lists(table, column)
    lengths = lists.list.len().fill_null(0).to_numpy().astype(np.int64)
    rows = np.flatnonzero(lengths)
    width = width or int(np.bincount(lengths[rows], minlength=1).argmax())
    table.refuse((lengths > 0) & (lengths != width), column, f"is not a vector of {width} numbers")
    if not len(rows):
        return rows, np.zeros((0, width))
    values = lists.gather(rows).explode().to_numpy().reshape(len(rows), width)
    bad = np.zeros(len(lists), bool)
    bad[rows] = ~np.isfinite(values).all(axis=1)
    table.refuse(bad, column, "holds something that is not a finite number")
    return rows, values


def _without_noise(values: Floats) -> Floats:
    """Numbers that differ only by rounding as one number, as standardising would magnify that."""
    if not len(values):
        return values
    low, high = float(values.min()), float(values.max())
    nearest = 0.0 if (values == 0).any() else low
    is_noise = high - low <= ROUNDING * (abs(nearest) or 1)
    return np.full(len(values), nearest) if is_noise else values


def _squeeze(values: Floats, knee: float) -> Floats:
    with np.errstate(over="ignore"):
        return np.arcsinh(np.clip(values / knee, -1e300, 1e300)) if knee else values


def _moments(values: Floats) -> tuple[float, float]:
    unit = float(np.abs(values).max()) or 1.0  # so that squares neither overflow nor vanish
    spread = float((values / unit).std()) if values.min() < values.max() else 1.0
    return float((values / unit).mean()) * unit, spread * unit
