"""How to choose a list for one visit, with the exact probability of each choice. Arrays only."""

from frontlist.explore.policies import UCB, EpsilonGreedy, Greedy, Policy, SoftMax, Thompson

__all__ = ["UCB", "EpsilonGreedy", "Greedy", "Policy", "SoftMax", "Thompson"]
