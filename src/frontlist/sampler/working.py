"""The Gaussian working response that a family hands to the terms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from frontlist.numerics.arrays import Floats
from frontlist.sampler.workers import Part, Result, Task, Workers


@dataclass
class Working:
    """Each event's residual `z − s` and root weight, side by side so one cache miss fetches both.

    While a term is being drawn, its own values are added back into the residuals.
    """

    changing = ("parts", "precision", "rebound")

    pairs: Floats
    parts: list[Part]
    workers: Workers
    precision: float = 1.0
    """A factor on every weight."""
    rebound: float = 0.0
    """How far past its mean a block's draw lands from the last one; see `draw_blocks`."""

    @property
    def residuals(self) -> Floats:
        return self.pairs[:, 0]

    def each_part(
        self, function: Callable[[Part], Result], meanwhile: Sequence[Task] = ()
    ) -> list[Result]:
        return self.workers.map(function, self.parts, meanwhile)

    def total(self, function: Callable[[Part], Floats]) -> Floats:
        """The sum over every part, of every member of the team."""
        return self.workers.team.sum(np.sum(self.each_part(function), axis=0))
