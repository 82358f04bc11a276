"""One plan by any method, and the plans that trace the trade-off around it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np

from frontlist.data.ids import IdColumn, Index
from frontlist.errors import InputError
from frontlist.evaluation.lists import find_in_lists
from frontlist.models.base import Progress
from frontlist.numerics.arrays import Floats
from frontlist.objectives.dual import InfeasibleFloors
from frontlist.objectives.goal import Floor, Goal
from frontlist.objectives.linear import APPROXIMATIONS, reduced, solve_linear, usual_margin
from frontlist.objectives.plan import Result, solve
from frontlist.objectives.scores import Scores

DUAL, LINEAR = "dual", "linear"
METHODS = (DUAL, LINEAR, *APPROXIMATIONS)


class Audience(NamedTuple):
    scores: Scores
    segments: IdColumn | None = None
    """Each user's, if they have any."""

    @property
    def labels(self) -> list[str]:
        """What a segmented plan knows each user by."""
        if self.segments is not None:
            return self.segments.texts().fill_null("").to_list()
        return [name or "" for name in self.scores.user_names or ()]


class Solved(NamedTuple):
    result: Result
    chances: Callable[[Audience], Floats]
    """For each slot, the chance of each pair of this or another audience."""


@dataclass(frozen=True)
class Solver:
    audience: Audience
    baseline: str
    method: str = DUAL
    sample: float = 0.2
    clusters: int = 30
    seed: int = 0
    margin: float | None = None

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise InputError(f"the method must be one of {', '.join(METHODS)}, not {self.method!r}")
        if self.method == LINEAR and self.margin:
            raise InputError("a linear plan serves only its own users, so it takes no margin")

    def solve(self, goal: Goal) -> Solved:
        if self.method == LINEAR:
            chances, result = solve_linear(self._problem, goal)
            return Solved(result, lambda audience: self._look_up(chances, audience))
        margin = usual_margin(self.method) if self.margin is None else self.margin
        plan = solve(self._problem, goal, margin)
        result = plan.result if self.method == DUAL else plan.judge(self.audience.scores)
        return Solved(result, lambda audience: plan.chances(audience.scores))

    @cached_property
    def _problem(self) -> Scores:
        scores = self.audience.scores
        if self.method in APPROXIMATIONS:
            settings = self.method, self.sample, self.clusters, self.seed
            return reduced(scores, self.baseline, *settings)
        if self.method == DUAL or self.audience.segments is None:
            return scores
        index = Index()
        pooled = scores.pooled(numbers := index.add(self.audience.labels))
        if (np.diff(pooled.starts)[numbers] != np.diff(scores.starts)).any():
            raise InputError("a segmented plan needs the same candidates for all of a segment")
        return replace(pooled, user_names=index.names)

    def _look_up(self, chances: Floats, audience: Audience) -> Floats:
        """A user of an unknown segment has no plan, and so no chances."""
        known, scores = self._problem, audience.scores
        if scores is known:
            return chances
        users = Index(Audience(known).labels).find(audience.labels)[scores.users]
        items = Index(known.item_names).find(scores.item_names)[scores.items]
        return np.pad(chances, ((0, 0), (0, 1)))[
            :, find_in_lists(known.starts, known.items, users, items)
        ]


def swept_objective(goal: Goal) -> str:
    """That of the first floor over all items, or else the baseline."""
    return next((floor.objective for floor in goal.floors if floor.group is None), goal.baseline)


def trace(solver: Solver, goal: Goal, points: int, progress: Progress) -> list[Solved]:
    """Raise one floor from where it is idle to as high as it goes, while the others stay.

    The floor that moves is the first of each plan but the first, which has none.
    """
    if not points:
        return []
    if solver.margin or solver.method in APPROXIMATIONS:
        solver = replace(solver, margin=0)  # The curve shows what can be had.
    name, change = swept_objective(goal), msgspec.structs.replace
    others = [floor for floor in goal.floors if (floor.objective, floor.group) != (name, None)]
    # A weight of 0 keeps the objective among the totals.
    free = solver.solve(change(goal, maximize={name: 0.0, **goal.weights}, floors=others))
    lowest, baseline = free.result.totals[name], free.result.baseline[name]
    try:
        highest = solver.solve(change(goal, maximize=name, floors=others)).result.totals[name]
    except InputError:  # The objective is 0 everywhere.
        highest = lowest
    curve = [free]
    if highest - lowest > 1e-6 * abs(highest):
        # The curve bends most near its top.
        for level in highest - (highest - lowest) * np.linspace(1, 0, points)[1:] ** 1.5:
            floor = Floor(name, at_least=level)
            if baseline > 0 and level >= 0:
                floor = Floor(name, keep=level / baseline)
            try:
                curve.append(solver.solve(change(goal, floors=[floor, *others])))
            except InfeasibleFloors:
                break
            progress(len(curve), points)
    return curve
