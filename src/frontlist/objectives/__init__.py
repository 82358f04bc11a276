"""Several objectives: the most of one for a bounded loss of others."""

from frontlist.objectives.dual import InfeasibleFloors
from frontlist.objectives.forecast import AfterClick, PerView
from frontlist.objectives.goal import Floor, Goal
from frontlist.objectives.linear import approximate, solve_linear
from frontlist.objectives.plan import Plan, solve
from frontlist.objectives.policy import Planned
from frontlist.objectives.reading import read_scores
from frontlist.objectives.scores import Scores
from frontlist.objectives.values import GammaValues

__all__ = [
    "AfterClick",
    "Floor",
    "GammaValues",
    "Goal",
    "InfeasibleFloors",
    "PerView",
    "Plan",
    "Planned",
    "Scores",
    "approximate",
    "read_scores",
    "solve",
    "solve_linear",
]
