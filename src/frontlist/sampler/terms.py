"""What the chain asks of each additive part of the score."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from frontlist.numerics.arrays import Floats
from frontlist.sampler.working import Working


@dataclass(frozen=True)
class Stretch:
    """A piece of a term that can be multiplied by `e^t` as a whole, along with its prior."""

    cost: tuple[float, float]
    """`(a, b)`: the log prior, with the Jacobian, is `−a·t − b·e^(−2t)`."""
    apply: Callable[[float], None]


class Term(Protocol):
    values: Floats
    """The term's part of each event's score."""

    def draw(self, working: Working) -> None:
        """Draw the term's unknowns to explain `working.residuals`, leaving `values` stale."""

    def evaluate(self, rows: slice) -> None:
        """Bring `values[rows]` up to date."""

    def stretches(self) -> list[Stretch]:
        """The pieces whose scale the chain may move directly."""

    def pieces(self, rows: slice) -> list[Floats]:
        """For each stretch, its part of some events' scores."""

    def record(self) -> None:
        """Add the current draw to the running posterior means."""

    def settle(self) -> None:
        """Replace the current draw by the posterior means, leaving `values` stale."""
