"""A goal and some scores, as the arrays that the solvers work on."""

import copy
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from frontlist.errors import InputError
from frontlist.numerics.arrays import Bools, Floats, Ints
from frontlist.objectives.goal import EACH_GROUP, MOST_FLOORS, VIEWS, Floor, Goal
from frontlist.objectives.projection import SlotWeights, tally
from frontlist.objectives.scores import Groups, Scores

TIE = 1e-13
"""A smoothing so slight that only equal items share a slot."""


def with_views(scores: Scores, goal: Goal) -> Scores:
    """Add the built-in objective if the goal names it. A full list has one view in all."""
    if VIEWS in goal.objectives and VIEWS not in scores.objectives:
        return scores.with_objective(VIEWS, 1 / sum(goal.slots))
    return scores


def membership(floors: Sequence[Floor], groups: Groups, items: int) -> Floats:
    """1 where an item, by row, counts toward a floor, by column."""
    members = np.zeros((items, len(floors)))
    for place, floor in enumerate(floors):
        if floor.group is None:
            members[:, place] = 1
        elif floor.group in groups:
            members[groups[floor.group], place] = 1
    return members


def item_prices(weights: Floats, rows: Ints, members: Floats, prices: Floats) -> Floats:
    """What a unit of each objective is worth on each item: its weight, plus its floors' prices."""
    by_objective = np.zeros((len(weights), len(prices)))
    by_objective[rows, np.arange(len(prices))] = prices
    return weights[:, None] + by_objective @ members.T


class Program:
    """Totals are for one visit, averaged over the traffic."""

    def __init__(self, scores: Scores, goal: Goal) -> None:
        self.scores, self.goal = (scores := with_views(scores, goal)), goal
        self.traffic = scores.traffic / scores.traffic.sum()
        self.floors = _each_floor(goal.floors, scores.groups)
        self.rows = np.array([scores.row(floor.objective) for floor in self.floors], np.int64)
        self.members = membership(self.floors, scores.groups, len(scores.item_names))
        self.ladder = SlotWeights.of(np.array(goal.slots, float))
        self.weights = np.zeros(len(scores.objectives))
        for name, weight in goal.weights.items():
            self.weights[scores.row(name)] = weight
        self.scale = float(np.abs(self.weights) @ scores.sizes)
        if not self.scale:
            raise InputError(f"{goal.name} is 0 for every item, so there is nothing to maximise")
        keeps = any(floor.keep is not None for floor in self.floors)
        if not scores.sizes[scores.row(goal.baseline)] and keeps:
            raise InputError(
                f"the baseline, {goal.baseline}, is 0 for every item, so no plan maximises it. "
                "Name another baseline"
            )

    @cached_property
    def baseline(self) -> Floats:
        """What each item earns of each objective under the baseline plan."""
        return self.best_for(self.scores.row(self.goal.baseline))

    @cached_property
    def levels(self) -> Floats:
        """What each floor asks for."""
        totals = self.floor_totals(self.baseline)
        for place in np.flatnonzero(self.losses):
            raise InputError(
                f"the baseline plan gets {totals[place]:.4g} of {self.floors[place].name}, and a "
                "share of a loss is no floor. Give an amount to reach at least"
            )
        pairs = zip(self.floors, totals, strict=True)
        return np.array([f.at_least if f.keep is None else f.keep * t for f, t in pairs], float)

    @property
    def losses(self) -> Bools:
        """Which floors ask for a share of a total below 0."""
        shares = np.array([floor.keep is not None for floor in self.floors], bool)
        return shares & (self.floor_totals(self.baseline) < 0)

    @cached_property
    def units(self) -> Floats:
        """What a floor's slack is measured against: its level, unless that is next to nothing."""
        sizes = self.scores.sizes[self.rows]
        return np.maximum(np.abs(self.levels), 1e-4 * np.where(sizes, sizes, 1))

    def for_traffic(self, traffic: Floats) -> "Program":
        twin = copy.copy(self)
        for name in "baseline", "levels", "units":
            vars(twin).pop(name, None)
        twin.traffic = traffic / traffic.sum()
        return twin

    def raised(self, extra: Floats) -> "Program":
        twin, levels = copy.copy(self), (self.levels + extra).tolist()
        for name in "levels", "units":
            vars(twin).pop(name, None)
        pairs = zip(self.floors, levels, strict=True)
        twin.floors = [replace(floor, keep=None, at_least=level) for floor, level in pairs]
        return twin

    def best_for(self, row: int, members: Floats | float = 1.0) -> Floats:
        """The earnings of the plan that maximises one objective, with ties shared evenly."""
        prices = np.zeros((len(self.weights), len(self.members)))
        prices[row] = members
        return self.tally(prices, TIE * (self.scores.sizes[row] or 1), slopes=False)[0]

    def floor_totals(self, earned: Floats) -> Floats:
        return (earned @ self.members)[self.rows, np.arange(len(self.rows))]

    def tally(self, prices: Floats, gamma: float, slopes: bool) -> tuple[Floats, float, Floats]:
        scores = self.scores
        return tally(
            scores.values, scores.items, scores.starts, scores.list_lengths, self.traffic, prices,
            self.ladder.weights, float(gamma), self.rows if slopes else self.rows[:0], self.members,
        )  # fmt: skip


def _each_floor(floors: Sequence[Floor], groups: Groups) -> list[Floor]:
    """Spell out `*`. A floor that names a group takes the place of the one that `*` gives it."""
    named, spelled = {floor.name for floor in floors}, []
    for floor in floors:
        if floor.group == EACH_GROUP and groups:
            each = (replace(floor, group=group) for group in groups)
            spelled += [one for one in each if one.name not in named or one.group == EACH_GROUP]
        elif floor.group is None or floor.group in groups:
            spelled.append(floor)
        else:
            known = ", ".join(map(repr, list(groups)[:30]))
            raise InputError(
                f"the floor on {floor.name} is for a group with no items. "
                + (f"The groups are: {known}" if groups else "No item has a group: name its column")
            )
    if len(spelled) > MOST_FLOORS:
        raise InputError(f"there are {len(spelled):,} floors, and the limit is {MOST_FLOORS}")
    return spelled
