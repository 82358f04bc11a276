"""How to plan an interval, and choose one visit's list with exact probabilities. Arrays only."""

from frontlist.explore.bayes import Bayes2x2, BayesGeneral
from frontlist.explore.controls import AsGiven, Latest
from frontlist.explore.heuristics import DecayingEpsilon, Exp3, FewViewsEpsilon, RateSoftMax
from frontlist.explore.indexes import (
    BUCB1,
    WTAUCB1,
    BPoker,
    Gittins,
    HorizonIndex,
    WTAPoker,
    gittins_index,
)
from frontlist.explore.policies import UCB, EpsilonGreedy, Greedy, Policy, Scheme, SoftMax, Thompson
from frontlist.explore.registry import POLICIES, name_of, policy
from frontlist.explore.traffic import TrafficForecast

__all__ = [
    "BUCB1",
    "POLICIES",
    "UCB",
    "WTAUCB1",
    "AsGiven",
    "BPoker",
    "Bayes2x2",
    "BayesGeneral",
    "DecayingEpsilon",
    "EpsilonGreedy",
    "Exp3",
    "FewViewsEpsilon",
    "Gittins",
    "Greedy",
    "HorizonIndex",
    "Latest",
    "Policy",
    "RateSoftMax",
    "Scheme",
    "SoftMax",
    "Thompson",
    "TrafficForecast",
    "WTAPoker",
    "gittins_index",
    "name_of",
    "policy",
]
