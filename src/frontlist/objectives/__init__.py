"""Several objectives: the most of one for a bounded loss of others."""

from frontlist.objectives.dual import InfeasibleFloors
from frontlist.objectives.goal import Floor, Goal
from frontlist.objectives.linear import solve_linear
from frontlist.objectives.plan import Plan, solve
from frontlist.objectives.scores import Scores

__all__ = ["Floor", "Goal", "InfeasibleFloors", "Plan", "Scores", "solve", "solve_linear"]
