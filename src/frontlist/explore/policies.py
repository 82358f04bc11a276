"""Policies. Each ranks by `score + perturbation`, and sometimes serves a random list instead.

Scores are log-odds for clicks, and in units of the noise for ratings.
"""

import math
from dataclasses import dataclass, fields

from frontlist.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Policy:
    epsilon: float = 0.02
    """The share of uniformly random lists. It gives every item a probability above 0."""

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            highest = 1 if setting.name == "epsilon" else math.inf
            if not (math.isfinite(value) and 0 <= value <= highest):
                raise InputError(f"{setting.name} must be from 0 to {highest}, not {value}")

    def perturbation(self) -> tuple[float, float, float]:
        """`(a, b, c)`: rank by `score + a·sd + b·sd·normal + c·gumbel`, with `b` or `c` zero."""
        return 0.0, 0.0, 0.0


@dataclass(frozen=True)
class Thompson(Policy):
    """Rank by a draw from each item's posterior, narrowed by `temper` and raised by `optimism` sds.

    Plain Thompson sampling is `Thompson(1, 0)`. It spreads views more widely than short-lived
    items can repay, while optimism tries each new item early, when there is most life left to use.
    """

    temper: float = 0.2
    optimism: float = 1.25

    def perturbation(self) -> tuple[float, float, float]:
        return float(self.optimism), float(self.temper), 0.0


@dataclass(frozen=True)
class UCB(Policy):
    """Rank by the score plus `width` standard deviations."""

    width: float = 1.0

    def perturbation(self) -> tuple[float, float, float]:
        return float(self.width), 0.0, 0.0


@dataclass(frozen=True)
class SoftMax(Policy):
    """Fill each slot in turn, with chances in proportion to `exp(score/temperature)`."""

    temperature: float = 0.1

    def perturbation(self) -> tuple[float, float, float]:
        return 0.0, 0.0, float(self.temperature)


@dataclass(frozen=True)
class EpsilonGreedy(Policy):
    """The best list, or with chance `epsilon` a random one."""

    epsilon: float = 0.1


@dataclass(frozen=True)
class Greedy(Policy):
    """Always the best list."""

    epsilon: float = 0.0
