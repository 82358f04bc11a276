"""Policies. Each can plan an interval's shares, and can choose a list for one visit.

For one visit, those in this file rank by `score + perturbation`. Scores are log-odds for clicks,
and in units of the noise for ratings.
"""

import math
from dataclasses import dataclass, fields
from functools import lru_cache
from itertools import pairwise
from numbers import Real
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_ndtr

from frontlist.errors import InputError
from frontlist.explore.capped import draw_capped
from frontlist.explore.interval import (
    Interval,
    Upcoming,
    checked,
    checked_state,
    softmax,
    upcoming_items,
    views_until,
    winner,
)
from frontlist.explore.lists import draw_lists
from frontlist.explore.slates import NO_SHARES, ChoiceSets, Outlook, Slates
from frontlist.numerics.arrays import Floats
from frontlist.online.scores import PairScores

_SHARES = ("epsilon", "cap", "share", "discount")
_GAP = 16.0  # wider than the range of the Gumbel noise, so no draw crosses it
_STEPS = np.linspace(0, 1, 49) ** 2


@dataclass(frozen=True, kw_only=True)
class Policy:
    epsilon: float = 0.02
    """The share of uniformly random lists. It gives every item a probability above 0."""
    cap: float = 1.0
    """The most that may go to items other than the one estimated best, `epsilon` included."""
    interval: float = 300.0
    """When serving, the seconds that a plan is for."""
    lifetime: float = 86_400.0
    """When serving, the seconds that an item with no `ends` is taken to have left."""
    traffic: float | None = None
    """When serving, the visits in an interval. By default they are forecast."""

    uses_upcoming: ClassVar[bool] = False
    uses_gains: ClassVar[bool] = False
    reads_users: ClassVar[bool] = False
    """Whether two visits with equal scores can be treated differently."""

    def __post_init__(self) -> None:
        for setting in fields(self):
            name, value = setting.name, getattr(self, setting.name)
            highest = 1 if name in _SHARES else math.inf
            is_number = isinstance(value, Real) and math.isfinite(value)
            if not ((is_number and 0 <= value <= highest) or value is setting.default):
                raise InputError(f"{name} must be from 0 to {highest}, not {value!r}")
        if self.interval < 1:
            raise InputError(f"interval must be at least 1 second, not {self.interval}")
        if self.cap < self.epsilon:
            raise InputError(f"cap includes epsilon, so it cannot be less than {self.epsilon}")

    def choose(
        self, choices: ChoiceSets, seed: int, first_visit: int, shares: Floats = NO_SHARES
    ) -> Slates:
        """Draw each visit's list. It changes nothing.

        A visit's randomness depends only on `seed` and its number, so batches and single calls
        agree. `shares`, a row of zeros for each slot, receives the probability of every pair.
        """
        if choices.outlook is not None:
            utility = self._planned_utilities(choices, choices.outlook)
            choices = choices._replace(scores=choices.scores._replace(utility=utility))
        dice = self.perturbation(), float(self.epsilon), seed, first_visit, shares
        if choices.quotas is None:
            return draw_lists(choices, *dice)
        return draw_capped(choices, choices.quotas, *dice)

    def record(self, choices: ChoiceSets) -> None:
        """Hear that these visits were really served."""

    def worth(self, choices: ChoiceSets) -> Floats:
        """What showing each pair would earn, for a caller that places the items itself."""
        return choices.scores.mean

    def plan(
        self,
        alpha: ArrayLike,
        gamma: ArrayLike,
        remaining: ArrayLike,
        traffic: ArrayLike,
        *,
        starts: ArrayLike = 0,
        discount: float = 1.0,
        gains: ArrayLike = 0,
    ) -> Floats:
        """Each item's share of the next interval's views, before any random lists.

        Args:
            alpha, gamma: Each item's clicks and views, with its prior's.
            remaining: Each item's last interval, where this one is 0.
            traffic: The views in an interval, or in this one and each that follows.
            starts: Each item's first interval. One that starts later gets no share.
            discount: The share of the counts that is kept from one interval to the next.
            gains: For Exp3, each item's clicks per view, summed over past intervals.

        >>> Greedy().plan(alpha=[5, 9], gamma=[100, 100], remaining=10, traffic=1000)
        array([0., 1.])
        """
        clicks, views = checked_state(alpha, gamma)
        count, forecast = len(clicks), checked("traffic", traffic)
        ends, begins = (
            checked("remaining", remaining, count, np.inf),
            checked("starts", starts, count),
        )
        if not (live := begins == 0).any():
            raise InputError("no item is live: every one of starts is above 0")
        later, kept = views_until(forecast, ends), float(checked("discount", discount, 1, 1)[0])
        state = Interval(
            clicks, views, later, float(forecast[0]), kept, checked("gains", gains, count)
        ).take(live)
        if not live.all():
            others = (each[~live] for each in (clicks, views, np.ceil(begins), ends))
            state = state._replace(upcoming=upcoming_items(*others, ends[live].max(), forecast))  # type: ignore[call-arg]
        shares = np.zeros(count)
        shares[live] = self.shares(state)
        return shares

    def shares(self, state: Interval) -> Floats:
        """`plan`, for a state that needs no checking."""
        return self.capped_shares(state, 0.0)

    def capped_shares(self, state: Interval, random: float) -> Floats:
        """The shares of the views that are left once a share `random` is spread evenly."""
        if self.cap == 1:
            return self._shares(state)
        # The scheme plans the part that may explore, knowing that the best item has the rest.
        free, rates = (self.cap - random) / (1 - random), state.rates
        pledged = (1 - free) * winner(rates)
        gamma = state.gamma + pledged * state.views
        rest = state._replace(alpha=rates * gamma, gamma=gamma, views=free * state.views)
        return pledged + free * self._shares(rest)

    @property
    def serves_plans(self) -> bool:
        """Whether a visit's list is drawn from planned shares."""
        return self.cap < 1

    @property
    def rescores(self) -> bool:
        """Whether `choose` needs an `Outlook`."""
        return self.serves_plans

    @property
    def is_greedy(self) -> bool:
        """Whether every list is simply the items of highest utility."""
        return not (self.epsilon or self.rescores or self.reads_users or any(self.perturbation()))

    def perturbation(self) -> tuple[float, float, float]:
        """`(a, b, c)`: rank by `score + a·sd + b·sd·normal + c·gumbel`, with `b` or `c` zero."""
        return (0.0, 0.0, 1.0) if self.serves_plans else self._perturbation()

    def _perturbation(self) -> tuple[float, float, float]:
        return 0.0, 0.0, 0.0

    def _shares(self, state: Interval) -> Floats:
        return winner(state.rates)

    def _planned_utilities(self, choices: ChoiceSets, outlook: Outlook) -> Floats:
        """Utilities whose ranking under Gumbel noise follows the plan.

        The `k − 1` items estimated best are held in order and the plan fills the last slot, because
        the item to beat there is the one that exploring displaces.
        """
        live = np.array([*gamma_state(choices.scores), outlook.later, outlook.gains])
        upcoming, utilities = np.array(outlook.upcoming).tobytes(), choices.scores.utility.copy()
        for first, end in pairwise(choices.starts.tolist()):
            if (length := min(choices.k, end - first)) > 0:
                own = live[:, first:end].tobytes()
                utilities[first:end] = _log_shares(self, length - 1, outlook.views, own, upcoming)
        return utilities


def gamma_state(scores: PairScores) -> tuple[Floats, Floats]:
    """The clicks and views of Gamma distributions with these means and these sds of the log."""
    alpha = np.maximum(scores.utility_sd, 1e-9) ** -2
    return alpha, alpha / np.maximum(scores.mean, 1e-12)


@lru_cache(maxsize=32)
def _log_shares(policy: Policy, held: int, views: float, live: bytes, upcoming: bytes) -> Floats:
    """The arrays come as bytes so that they can key the cache: many visits see the same state."""
    alpha, gamma, later, gains = np.frombuffer(live).reshape(4, -1)
    soon = Upcoming(*np.frombuffer(upcoming).reshape(4, -1))
    state = Interval(alpha, gamma, later, views, 1.0, gains, soon)
    order = np.argsort(-state.rates, kind="stable")
    leaders, rest = order[:held], order[held:]
    logs = np.empty(len(order))
    logs[leaders] = _GAP * np.arange(held, 0, -1)
    logs[rest] = np.log(np.maximum(policy.capped_shares(state.take(rest), policy.epsilon), 1e-30))
    return logs


@dataclass(frozen=True)
class Scheme(Policy):
    """A policy that is defined by its plan."""

    @property
    def serves_plans(self) -> bool:
        return True


@dataclass(frozen=True)
class Thompson(Policy):
    """Rank by a draw from each item's posterior, narrowed by `temper` and raised by `optimism` sds.

    Plain Thompson sampling is `Thompson(1, 0)`. It spreads views more widely than short-lived
    items can repay, while optimism tries each new item early, when there is most life left to use.
    """

    temper: float = 0.2
    optimism: float = 1.25

    def _perturbation(self) -> tuple[float, float, float]:
        return float(self.optimism), float(self.temper), 0.0

    def _shares(self, state: Interval) -> Floats:
        # The cube root of a Gamma variable is very nearly normal (Wilson and Hilferty 1931).
        sd_of_log = np.minimum(state.alpha**-0.5, 10)
        roots = np.cbrt(state.rates) * np.exp(np.minimum(self.optimism * sd_of_log / 3, 50))
        spread = np.maximum(self.temper * sd_of_log / 3, 1e-9)
        return _chances_of_highest(roots * (1 - spread**2), roots * spread)


def _chances_of_highest(means: Floats, sds: Floats) -> Floats:
    """Each step in the distribution of the maximum is shared by the steps in each `log cdf`."""
    lowest, tops = (means - 4 * sds).max(), means + 5 * sds
    rivals = np.flatnonzero(tops > lowest)
    grid = lowest + (tops.max() - lowest) * _STEPS
    logs = log_ndtr((grid[:, None] - means[rivals]) / sds[rivals])
    totals = logs.sum(axis=1)
    weights = np.diff(np.exp(totals)) / np.maximum(np.diff(totals), 1e-300)
    chances = np.zeros(len(means))
    chances[rivals] = np.maximum(weights @ np.diff(logs, axis=0), 0)
    return chances / chances.sum()


@dataclass(frozen=True)
class UCB(Policy):
    """Rank by the score plus `width` standard deviations."""

    width: float = 1.0

    def _perturbation(self) -> tuple[float, float, float]:
        return float(self.width), 0.0, 0.0

    def _shares(self, state: Interval) -> Floats:
        return winner(state.rates * (1 + self.width * state.alpha**-0.5))


@dataclass(frozen=True)
class SoftMax(Policy):
    """Fill each slot in turn, with chances in proportion to `exp(score/temperature)`."""

    temperature: float = 0.1

    def _perturbation(self) -> tuple[float, float, float]:
        return 0.0, 0.0, float(self.temperature)

    def _shares(self, state: Interval) -> Floats:
        return softmax(np.log(state.rates), self.temperature)


@dataclass(frozen=True)
class EpsilonGreedy(Policy):
    """The best list, or with chance `epsilon` a random one. Its plans include that share."""

    epsilon: float = 0.1

    def shares(self, state: Interval) -> Floats:
        return (1 - self.epsilon) * winner(state.rates) + self.epsilon / len(state.alpha)


@dataclass(frozen=True)
class Greedy(Policy):
    """Always the best list."""

    epsilon: float = 0.0
