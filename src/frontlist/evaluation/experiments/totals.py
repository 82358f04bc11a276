"""Tables whose rows sum many views, as an analytics tool exports them.

Views are the trials, as in the textbook test of two proportions, unless the rows vary more than
independent views would. Then the rows are, paired between buckets by their day and other labels.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from scipy.special import chdtrc

from frontlist.data.cells import as_text, try_numbers
from frontlist.data.table import Table
from frontlist.metrics.estimate import Estimate
from frontlist.numerics.arrays import Floats, Ints

# Rows with fewer views than this, if there are more of them than FEW_ROWS, may well be users.
MANY_VIEWS, FEW_ROWS = 100, 30
# A lax level, since to miss extra variation gives false winners, and to imagine it costs little.
DISPERSION_LEVEL = 0.1
ENOUGH_FREEDOM, FITTING_ROUNDS = 60, 10


@dataclass(frozen=True)
class Totals:
    strata: Ints
    """Rows with the same number are of the same day, and alike in any other labels."""
    buckets: Ints
    views: Floats

    @classmethod
    def of(
        cls, table: Table, roles: dict[str, str], buckets: Ints, views: Floats
    ) -> "Totals | None":
        """For a table that has views and no users. `None` if its rows do not look like totals."""
        times = [roles["time"]] if "time" in roles else []
        others = (name for name in table.frame.columns if name not in roles.values())
        labels = [name for name in others if try_numbers(table, name)[1].any()]
        are_sums = views.mean() >= MANY_VIEWS or len(table) < FEW_ROWS * (buckets.max() + 1)
        for names in filter(None, (times + labels, times)):
            frame = pl.DataFrame({name: as_text(table, name).fill_null("") for name in names})
            strata = frame.select(pl.struct(pl.all()).rank("dense") - 1).to_series().to_numpy()
            found = cls(strata.astype(np.int64), buckets, views)
            if found.is_paired and (are_sums or found.cells[0].size == len(table)):
                return found
        return cls(np.arange(len(table)), buckets, views) if are_sums else None

    @cached_property
    def cells(self) -> tuple[Ints, Ints, Ints]:
        """The stratum and the bucket of each pair of them that has rows, and each row's pair."""
        width = int(self.buckets.max()) + 1
        keys, rows = np.unique(self.strata * width + self.buckets, return_inverse=True)
        return keys // width, keys % width, rows

    @cached_property
    def is_paired(self) -> bool:
        return bool((np.bincount(self.cells[0]) > 1).mean() > 0.5)

    def dispersion(self, counts: Floats, views: Floats | None = None) -> tuple[float, int]:
        """Pearson's χ² over its degrees of freedom, and those, about bucket × stratum effects.

        It is near 1 if `counts` are binomial out of `views`, or without them, Poisson.
        """
        strata, buckets, rows = self.cells
        counts = np.bincount(rows, counts).astype(float)
        exposure: Floats = (
            np.ones(len(counts)) if views is None else np.bincount(rows, views).astype(float)
        )
        factors, expected = [buckets, strata][: 1 + self.is_paired], exposure
        for codes in factors * FITTING_ROUNDS:
            fitted = np.maximum(np.bincount(codes, expected), 1e-300)
            expected = expected * (np.bincount(codes, counts) / fitted)[codes]
        variance = expected * (1 if views is None else 1 - expected / np.maximum(exposure, 1e-300))
        used = variance > 1e-9
        freedom = int(used.sum()) - 1 - sum(len(np.unique(each[used])) - 1 for each in factors)
        if freedom < 1:
            return 1.0, 0
        return float(((counts - expected)[used] ** 2 / variance[used]).sum() / freedom), freedom

    def are_independent(self, counts: Floats, views: Floats) -> bool:
        """Whether to take each view as a trial of its own. Many rows speak for themselves."""
        if ((counts < 0) | (counts > views) | (counts % 1 != 0)).any():
            return False
        ratio, freedom = self.dispersion(counts, views)
        is_wide = freedom and chdtrc(freedom, ratio * freedom) < DISPERSION_LEVEL
        return freedom < ENOUGH_FREEDOM and not is_wide


def proportion(count: float, views: float, bucket: int, buckets: int) -> Estimate:
    """A rate of independent views. Two more of each outcome keep a count of 0 from looking sure."""
    rate, influence = (count + 2) / (views + 4), np.zeros((buckets, 2))
    influence[bucket] = np.sqrt(rate * (1 - rate) / views / 2) * np.array([1, -1])
    return Estimate(count / views, influence.ravel(), max(round(views), 1), least=0.0)
