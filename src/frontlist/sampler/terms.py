"""What the chain asks of each additive part of the score."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from frontlist.numerics.arrays import Floats
from frontlist.sampler.workers import Result, RowRange, Task, Workers


@dataclass
class Working:
    """Each event's residual `z − s` and root weight, side by side so one cache miss fetches both.

    While a term is being drawn, its own values are added back into the residuals.
    """

    changing = ("parts", "precision", "overrelaxation")

    pairs: Floats
    parts: list[RowRange]
    workers: Workers
    precision: float = 1.0
    """A factor on every weight."""
    overrelaxation: float = 0.0
    """How far past its mean a block's draw lands from the last one; see `draw_blocks`."""

    @property
    def residuals(self) -> Floats:
        return self.pairs[:, 0]

    def each_part(
        self, function: Callable[[RowRange], Result], meanwhile: Sequence[Task] = ()
    ) -> list[Result]:
        return self.workers.map(function, self.parts, meanwhile)

    def total(self, function: Callable[[RowRange], Floats]) -> Floats:
        """The sum over every part, of every member of the team."""
        return self.workers.team.sum(np.sum(self.each_part(function), axis=0))


@dataclass(frozen=True)
class Stretch:
    """Pieces of a term that can each be multiplied by `e^t`, along with their prior.

    With `q = e^(−t)`, the log prior and Jacobian come to `−counts·t − ½·q'·squares·q`.
    """

    counts: Floats
    squares: Floats
    pieces: Callable[[slice], list[Floats]]
    """Each piece's part of some events' scores."""
    apply: Callable[[Floats], None]


class Term(Protocol):
    values: Floats
    """The term's part of each event's score."""

    def draw(self, working: Working) -> None:
        """Draw the term's unknowns to explain `working.residuals`, leaving `values` stale."""

    def evaluate(self, rows: slice) -> None:
        """Bring `values[rows]` up to date."""

    def stretch(self) -> Stretch | None:
        """What the chain may rescale directly. It can differ from call to call."""

    def record(self) -> None:
        """Add the current draw to the running posterior means."""

    def settle(self) -> None:
        """Replace the current draw by the posterior means, leaving `values` stale."""
