"""Policies by name."""

from collections.abc import Mapping
from typing import Any

from frontlist.errors import InputError
from frontlist.explore.bayes import Bayes2x2, BayesGeneral
from frontlist.explore.controls import AsGiven, Latest
from frontlist.explore.heuristics import DecayingEpsilon, Exp3, FewViewsEpsilon, RateSoftMax
from frontlist.explore.indexes import BUCB1, WTAUCB1, BPoker, Gittins, HorizonIndex, WTAPoker
from frontlist.explore.policies import UCB, EpsilonGreedy, Greedy, Policy, SoftMax, Thompson
from frontlist.settings import convert_settings

POLICIES: dict[str, type[Policy]] = {
    "horizon-index": HorizonIndex,
    "bayes2x2": Bayes2x2,
    "bayes-general": BayesGeneral,
    "thompson": Thompson,
    "ucb": UCB,
    "b-ucb1": BUCB1,
    "b-poker": BPoker,
    "wta-ucb1": WTAUCB1,
    "wta-poker": WTAPoker,
    "gittins": Gittins,
    "softmax": SoftMax,
    "rate-softmax": RateSoftMax,
    "exp3": Exp3,
    "epsilon-greedy": EpsilonGreedy,
    "decaying-epsilon": DecayingEpsilon,
    "few-views-epsilon": FewViewsEpsilon,
    "greedy": Greedy,
}
CONTROLS: dict[str, type[Policy]] = {"latest": Latest, "as-given": AsGiven}
"""These make lists, but plan nothing."""
_NAMED = POLICIES | CONTROLS


def _bare(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def policy(name: str, settings: Mapping[str, Any] | None = None) -> Policy:
    """The policy of that name, in any letter case. `settings` may be text, as on a command line.

    >>> policy("Bayes2x2", {"rho": "0.5", "cap": 0.15}) == Bayes2x2(0.5, cap=0.15)
    True
    """
    kind = next((kind for known, kind in _NAMED.items() if _bare(known) == _bare(name)), None)
    if kind is None:
        raise InputError(f"the policy must be one of {', '.join(_NAMED)}, not {name!r}")
    return kind(**convert_settings(kind, settings or {}, f"the {name} policy"))


def name_of(chosen: Policy) -> str:
    """The name that `policy` takes, or the class's own for one defined elsewhere."""
    names = (name for name, kind in _NAMED.items() if kind is type(chosen))
    return next(names, type(chosen).__name__)
