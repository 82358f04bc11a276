"""What to maximise, and what must be kept meanwhile."""

import math
from collections.abc import Mapping, Sequence, Sized
from numbers import Real

import msgspec

from frontlist.errors import InputError

CLICKS, VIEWS = "clicks", "views"
EACH_GROUP = "*"
MOST_SLOTS, MOST_FLOORS = 100, 200
SMOOTHING_RANGE = 1e-6, 1e3


class Floor(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The least that an objective may come to, over all items or over one group of them.

    Args:
        objective: Its name. `views` needs no column: it is the share of all views.
        keep: A share of what the baseline plan gets.
        at_least: An amount for each visit, instead of `keep`.
        group: A group of items, or `*` for a floor on each group.
    """

    objective: str
    keep: float | None = None
    at_least: float | None = None
    group: str | None = None

    def __post_init__(self) -> None:
        if (self.keep is None) == (self.at_least is None):
            raise InputError(f"the floor on {self.name} needs either keep or at_least")
        if self.keep is not None and not (_is_number(self.keep) and self.keep >= 0):
            raise InputError(f"keep must be a share such as 0.95, not {self.keep!r}")
        if self.at_least is not None and not _is_number(self.at_least):
            raise InputError(f"at_least must be a number, not {self.at_least!r}")

    @property
    def name(self) -> str:
        return self.objective if self.group is None else f"{self.objective}:{self.group}"


class Goal(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Maximise one objective or a weighted sum of several, subject to floors.

    Args:
        maximize: An objective's name, or a weight for each of several.
        floors: With none, items are simply ranked by the weighted sum.
        baseline: `keep` is a share of what the plan that maximises this objective gets.
        slots: For each slot of the list, how much a view there is worth.
        smoothing: γ, relative to the goal's mean. Items that are this close share the traffic.
    """

    maximize: str | Mapping[str, float]
    floors: Sequence[Floor] = ()
    baseline: str = CLICKS
    slots: Sequence[float] = (1.0,)
    smoothing: float = 0.01

    def __post_init__(self) -> None:
        weights, (least, most) = self.weights.values(), SMOOTHING_RANGE
        if not (all(map(_is_number, weights)) and any(weights)):
            raise InputError("maximize needs an objective's name, or weights that are not all 0")
        check_slots(self.slots)
        if not (_is_number(self.smoothing) and least <= self.smoothing <= most):
            raise InputError(f"smoothing must be from {least:g} to {most:g}, not {self.smoothing}")

    @property
    def weights(self) -> Mapping[str, float]:
        return {self.maximize: 1.0} if isinstance(self.maximize, str) else self.maximize

    @property
    def name(self) -> str:
        """
        >>> Goal({"clicks": 1, "revenue": 0.5}).name
        'clicks + 0.5 × revenue'
        """
        terms = (name if w == 1 else f"{w:g} × {name}" for name, w in self.weights.items())
        return " + ".join(terms)

    def total(self, totals: Mapping[str, float]) -> float:
        return sum(weight * totals[name] for name, weight in self.weights.items())

    @property
    def objectives(self) -> list[str]:
        """Every objective that it names, the baseline first."""
        named = [self.baseline, *self.weights, *(floor.objective for floor in self.floors)]
        return list(dict.fromkeys(named))


def check_slots(slots: Sequence[float]) -> None:
    if not (isinstance(slots, Sized) and 0 < len(slots) <= MOST_SLOTS):
        raise InputError(
            f"slots must be a list of from 1 to {MOST_SLOTS} weights, such as [1, 0.6]"
        )
    if not all(_is_number(weight) and weight > 0 for weight in slots):
        raise InputError(f"each slot needs a weight above 0, not {list(slots)}")


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value)
