"""Turning a policy's plan into scores that `frontlist.explore.lists` can rank.

With Gumbel noise on the logs of the shares, an item comes first with the chance of its share. In a
list of `k`, the `k − 1` items estimated best are held in order and the plan fills the last slot,
because the item to beat there is the one that exploring displaces.
"""

from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from frontlist.explore.indexes import HorizonIndex
from frontlist.explore.interval import Interval, Upcoming
from frontlist.explore.policies import Policy
from frontlist.numerics.arrays import Floats, Ints

GAP = 16.0  # wider than the range of the Gumbel noise, so no draw crosses it


class Outlook(NamedTuple):
    """What an `Interval` holds beyond the scores. Its arrays go with the scores' columns."""

    views: float
    later: Floats
    gains: Floats
    upcoming: Upcoming


def gamma_state(scores: Floats) -> tuple[Floats, Floats]:
    """The clicks and views of Gamma distributions with these means and these sds of the log."""
    alpha = np.maximum(scores[3], 1e-9) ** -2
    return alpha, alpha / np.maximum(scores[0], 1e-12)


def rescore(policy: Policy, scores: Floats, starts: Ints, k: int, outlook: Outlook) -> None:
    """Rewrite the ranking centres in `scores`, which are laid out as `choose_lists` takes them."""
    alpha, gamma = gamma_state(scores)
    if isinstance(policy, HorizonIndex) and not policy.serves_plans:
        scores[2] += policy.bonus(alpha / gamma, gamma, outlook.later)
        return
    live = np.array([alpha, gamma, outlook.later, outlook.gains])
    upcoming = np.array(outlook.upcoming).tobytes()
    for first, end in pairwise(starts.tolist()):
        if (length := min(k, end - first)) > 0:
            own = live[:, first:end].tobytes()
            scores[2, first:end] = _centres(policy, length - 1, outlook.views, own, upcoming)


@lru_cache(maxsize=32)
def _centres(policy: Policy, held: int, views: float, live: bytes, upcoming: bytes) -> Floats:
    """The arrays come as bytes so that they can key the cache: many visits see the same state."""
    alpha, gamma, later, gains = np.frombuffer(live).reshape(4, -1)
    soon = Upcoming(*np.frombuffer(upcoming).reshape(4, -1))
    state = Interval(alpha, gamma, later, views, 1.0, gains, soon)
    order = np.argsort(-state.rates, kind="stable")
    leaders, rest = order[:held], order[held:]
    centres = np.empty(len(order))
    centres[leaders] = GAP * np.arange(held, 0, -1)
    centres[rest] = np.log(
        np.maximum(policy.capped_shares(state.take(rest), policy.epsilon), 1e-30)
    )
    return centres
