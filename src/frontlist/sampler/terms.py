"""What the chain asks of each additive part of the score."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from frontlist.numerics.arrays import Floats
from frontlist.sampler.working import Working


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
