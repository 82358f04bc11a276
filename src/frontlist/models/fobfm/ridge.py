"""The two regressions of the M-step share a solver, and priors whose variances are estimated."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from frontlist.numerics.arrays import Floats, Ints

SMALLEST_VARIANCE, POOLING, MOST_HASTE = 1e-8, 1.0, 5.0


class Ridge:
    """`W_fk ~ N(0, v)`, with one `v` for each group of rows and group of columns.

    Entries that are not `free` stay at 0.
    """

    def __init__(self, rows: Ints, columns: Ints, variance: Floats | float, free: Floats) -> None:
        self.rows, self.columns, self.free = rows, columns, free
        self.variances = np.full((rows.max() + 1, columns.max() + 1), variance)

    @property
    def precisions(self) -> Floats:
        return 1 / self.variances[self.rows][:, self.columns]

    def newton_step(
        self,
        coefficients: Floats,
        slope: Floats,
        curve: Callable[[Floats], Floats],
        diagonal: Floats,
        steps: int,
    ) -> tuple[Floats, float]:
        """A step toward the posterior's mode by conjugate gradients, and the gain that it promises.

        `slope`, `curve` and `diagonal` are the likelihood's: its gradient, the product with its
        negated Hessian, and that matrix's diagonal.
        """
        precisions = self.precisions
        inverse = self.free / (diagonal + precisions)
        residual = slope - precisions * coefficients
        step, direction, gain = np.zeros_like(slope), inverse * residual, 0.0
        size = float(np.vdot(residual, direction))
        for _ in range(steps):
            if size < 1e-3 + 0.01 * gain:
                break
            product = curve(direction) + precisions * direction
            length = size / float(np.vdot(direction, product))
            step += length * direction
            residual -= length * product
            gain += length * size / 2
            size, before = float(np.vdot(residual, inverse * residual)), size
            direction = inverse * residual + size / before * direction
        return step, gain

    def determined(self, diagonal: Floats) -> Floats:
        """For each entry, the share of its value that the data decide."""
        return self.free * diagonal / (diagonal + self.precisions)

    def estimate(self, coefficients: Floats, diagonal: Floats) -> Floats:
        """New variances by MacKay's update, each drawn toward that of its whole column group."""
        rows, columns = map(_indicators, (self.rows, self.columns), self.variances.shape)
        determined = self.determined(diagonal)
        squares, counts, firm = (
            (columns @ (rows @ each).T).T for each in (coefficients**2, determined, determined**2)
        )
        pooled = squares.sum(axis=0) / np.maximum(counts.sum(axis=0), 1e-12)
        # Where the data decide little, so does the pool: a useless group can still switch off.
        weight = POOLING * np.minimum(np.sqrt(counts), 1) + 1e-12
        ratios = np.maximum((squares + weight * pooled) / (counts + weight) / self.variances, 0.1)
        # The update creeps where each entry is barely determined. Fisher scoring goes further.
        further = np.clip((counts + weight) / (firm + weight), 1, MOST_HASTE) - 1
        hastened = self.variances * ratios * np.clip(ratios**further, 2 / 3, 3 / 2)
        return np.maximum(hastened, SMALLEST_VARIANCE)


def _indicators(groups: Ints, count: int) -> sparse.csc_array:
    layout = np.ones(len(groups)), groups, np.arange(len(groups) + 1)
    return sparse.csc_array(layout, shape=(count, len(groups)))
