"""The Gaussian working response that a family hands to the terms."""

from dataclasses import dataclass

import numpy as np

from frontlist.numerics.arrays import Floats
from frontlist.sampler.workers import Part, Workers


@dataclass
class Working:
    """Each event's residual `z − s` and root weight, side by side so one cache miss fetches both.

    While a term is being drawn, its own values are added back into the residuals.
    """

    pairs: Floats
    parts: list[Part]
    workers: Workers
    precision: float = 1.0
    """A factor on every weight."""

    @property
    def residuals(self) -> Floats:
        return self.pairs[:, 0]

    @property
    def root_weights(self) -> Floats:
        return self.pairs[:, 1]

    @classmethod
    def empty(cls, events: int, parts: list[Part], workers: Workers) -> "Working":
        return cls(np.ones((events, 2), np.float32), parts, workers)
