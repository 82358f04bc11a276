"""The value that follows a click, for each segment and item: a dynamic Gamma-Poisson model.

Seconds and money vary far more than Poisson counts, so a click is weighed against a prior by the
dispersion that is measured, and the unit of the value does not matter.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from frontlist.data.ids import IdColumn, Index
from frontlist.errors import InputError
from frontlist.numerics.arrays import Floats, Ints
from frontlist.online.gaussian import DAY

NO_SEGMENT, MOST_SEGMENTS, HALF_LIFE = "", 200, 7 * DAY
TIME, CLICKS, TOTAL, SQUARES, ROWS = range(5)
FORGOTTEN_AFTER = 10  # half-lives
# Until there is evidence, a value's sd equals its mean, and means differ by half their size.
NOISE, NOISE_ROWS, SPREAD, SPREAD_CELLS = 1.0, 10.0, 0.25, 2.0


class ValueTable(NamedTuple):
    """The last row is for any other segment, and the last column for any other item."""

    segments: Index
    items: Index
    means: Floats


class GammaValues:
    """Learns the mean value per click. Value that comes without a click adds to its item's too.

    >>> values = GammaValues()
    >>> for _ in range(200):
    ...     values.learn("long", clicks=1, value=90)
    ...     values.learn("short", clicks=1, value=10)
    >>> values.table().means.round()
    array([[90., 10., 50.]])
    """

    def __init__(self, half_life: float = HALF_LIFE) -> None:
        if not half_life > 0:
            raise InputError(f"half_life must be a positive number, not {half_life}")
        self.half_life = half_life
        self._cells: dict[str, dict[str, list[float]]] = {}
        self._latest = self._swept = 0.0

    def learn(
        self, item: str, clicks: float, value: float, segment: str | None = None, time: float = 0.0
    ) -> None:
        """A click and its value may come together, or apart with 0 for the other."""
        if not (math.isfinite(value + time) and 0 <= clicks < math.inf):
            raise InputError(f"{clicks} clicks worth {value} at time {time} cannot be learned")
        squares = value * value / max(clicks, 1)
        self._add(segment or NO_SEGMENT, item, [time, clicks, value, squares, min(clicks, 1)])

    def learn_many(
        self, items: IdColumn, clicks: Floats, values: Floats, segments: IdColumn, times: Floats
    ) -> None:
        """What `learn` would do for each row of checked arrays."""
        latest = float(times.max(initial=0))
        kept = 0.5 ** ((latest - times) / self.half_life)
        sums = clicks, values, values**2 / np.maximum(clicks, 1), np.minimum(clicks, 1)
        columns = {str(place): each * kept for place, each in enumerate(sums)}
        frame = pl.DataFrame({"segment": segments.texts(), "item": items.texts(), **columns})
        cells = frame.group_by("segment", "item", maintain_order=True).sum()
        for segment, item, *totals in cells.iter_rows():
            self._add(segment or NO_SEGMENT, item, [latest, *totals])

    def table(self) -> ValueTable:
        """The posterior means. Another thread may call this while learning goes on."""
        by_segment = {name: cells.copy() for name, cells in self._cells.copy().items()}
        segments, items = Index(name for name in by_segment if name), Index()
        cells = np.array([cell for each in by_segment.values() for cell in each.values()])
        if not (len(cells) and cells[:, CLICKS].any() and cells[:, TOTAL].any()):
            return ValueTable(Index(), items, np.ones((1, 1)))
        columns = items.add([item for each in by_segment.values() for item in each])
        rows = np.repeat(segments.find(list(by_segment)), list(map(len, by_segment.values())))
        kept = 0.5 ** ((cells[:, TIME].max() - cells[:, TIME]) / self.half_life)
        sums = (cells[:, CLICKS:] * kept[:, None]).T
        return ValueTable(segments, items, _means(rows, columns, len(segments), *sums))

    def _add(self, segment: str, item: str, new: list[float]) -> None:
        if segment not in self._cells and len(self._cells) >= MOST_SEGMENTS:
            segment = NO_SEGMENT
        cells = self._cells.setdefault(segment, {})
        if old := cells.get(item):
            old, new = sorted((old, new))
            kept = 0.5 ** ((new[TIME] - old[TIME]) / self.half_life)
            new = [new[TIME], *(kept * a + b for a, b in zip(old[1:], new[1:], strict=True))]
        cells[item], self._latest = new, max(self._latest, new[TIME])
        if self._latest > self._swept + self.half_life:
            self._swept, oldest = self._latest, self._latest - FORGOTTEN_AFTER * self.half_life
            recent = {
                name: {key: cell for key, cell in each.items() if cell[TIME] >= oldest}
                for name, each in self._cells.items()
            }
            self._cells = {name: each for name, each in recent.items() if each}


def _means(rows: Ints, columns: Ints, segments: int, *sums: Floats) -> Floats:
    """An item's mean shrinks toward the overall one, and a cell's toward its item × its segment."""
    clicks, totals, squares, counts = sums
    overall = totals.sum() / clicks.sum()
    size = np.abs(totals).sum() / clicks.sum()
    clicked = np.where(clicks > 0, clicks, np.inf)
    # A cell's own mean uses up a row, or all that is left of its rows after discounting.
    used = np.minimum(counts, 1)
    scatter = np.maximum(squares - totals**2 / clicked, 0)[counts > 1].sum() / size**2
    noise = (scatter + NOISE_ROWS * NOISE) / ((counts - used).sum() + NOISE_ROWS)

    def shifts(groups: Ints, priors: Floats, count: int) -> Floats:
        """How far each group's mean is from its prior, in units of `size`."""
        seen = np.bincount(groups, clicks, count).astype(float)
        excess = np.bincount(groups, totals - clicks * priors, count) / size
        return excess / (seen + noise / _spread(excess, seen, noise))

    count, is_placed = int(columns.max()) + 2, rows >= 0
    by_item = overall + size * shifts(columns, np.full(len(rows), overall), count)
    means = np.tile(by_item, (segments + 1, 1))
    if segments:
        lifts = shifts(np.where(is_placed, rows, segments), by_item[columns], segments + 1)
        means[:-1] += np.abs(by_item) * np.maximum(lifts[:-1, None], -1)
        own = size * shifts(np.arange(len(rows)), means[rows, columns], len(rows))
        means[rows[is_placed], columns[is_placed]] += own[is_placed]
    return means


def _spread(excess: Floats, clicks: Floats, noise: float) -> float:
    """The variance of the true means, by iterated weighted moments (Fay and Herriot 1979)."""
    errors, gaps = noise / clicks[clicks > 0], excess[clicks > 0] / clicks[clicks > 0]
    spread = SPREAD
    for _ in range(20):
        weights = (spread / (spread + errors)) ** 2
        evidence = max(float(weights @ (gaps**2 - errors)), 0)
        spread = (evidence + SPREAD_CELLS * SPREAD) / (weights.sum() + SPREAD_CELLS)
    return spread


def fixed_table(items: Sequence[str], values: Sequence[float], otherwise: float) -> ValueTable:
    return ValueTable(Index(), Index(items), np.array([[*values, otherwise]], float))
