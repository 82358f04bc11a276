"""Solving a plan again and again, each time from a sample of the visits since the last."""

import random
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from frontlist.data.ids import Index
from frontlist.numerics.arrays import Floats, Ints
from frontlist.objectives.forecast import Visits
from frontlist.objectives.goal import EACH_GROUP, VIEWS, Floor, Goal
from frontlist.objectives.plan import Plan, solve_program
from frontlist.objectives.program import Program
from frontlist.objectives.scores import Labels, Scores, groups_of
from frontlist.objectives.window import Window


class Kept(NamedTuple):
    """One visit as it was served. It does not say who came."""

    names: list[str]
    items: Ints
    values: Floats
    sds: Floats
    segment: str
    length: int


class Epoch:
    """A uniform sample of at most `size` of an epoch's visits."""

    def __init__(self, size: int) -> None:
        self.size, self.visits = size, 0
        self.kept: list[Kept] = []
        self._random = random.Random(0)

    def note(self, visits: Visits, values: Floats, sds: Floats, k: int) -> None:
        starts = visits.starts.tolist()
        for visit, segment in enumerate(visits.segments):
            if k == 0 or starts[visit] == starts[visit + 1]:
                continue
            place, self.visits = self.visits, self.visits + 1
            if (
                place >= self.size
                and (place := int(self._random.random() * self.visits)) >= self.size
            ):
                continue
            arrays = visits.items, values, sds.copy()
            if len(starts) > 2:  # A view would keep the whole batch alive.
                pairs = slice(starts[visit], starts[visit + 1])
                arrays = visits.items[pairs].copy(), values[:, pairs].copy(), sds[pairs].copy()
            self.kept[place : place + 1] = [Kept(visits.names, *arrays, segment, k)]

    def scores(self, objectives: Sequence[str], labels: Labels) -> Scores:
        kept, index = self.kept, Index()
        counts = np.array([len(each.items) for each in kept])
        items = np.concatenate([each.items for each in kept])
        # Each model that served in the epoch has its own numbering of the items.
        sources = np.repeat([id(each.names) for each in kept], counts)
        for source, names in {id(each.names): each.names for each in kept}.items():
            own = items[is_own := sources == source]
            used, numbers = np.flatnonzero(np.bincount(own)), np.zeros(own.max() + 1, np.int32)
            numbers[used] = index.add([names[row] for row in used.tolist()])
            items[is_own] = numbers[own]
        return Scores(
            objectives, np.hstack([each.values for each in kept]), items,
            np.append(0, counts.cumsum()), np.ones(len(kept)), index.names,
            groups=groups_of(labels, index.names), lengths=np.array([e.length for e in kept]),
        )  # fmt: skip


def without_empty_groups(goal: Goal, scores: Scores) -> tuple[Goal, list[Floor]]:
    """Items come and go, so a group with none today is no fault. Returns the floors left out."""
    present = {None, *scores.groups, *([EACH_GROUP] if scores.groups else [])}
    floors = [floor for floor in goal.floors if floor.group in present]
    left_out = [floor for floor in goal.floors if floor.group not in present]
    return msgspec.structs.replace(goal, floors=floors), left_out


def account_for(window: Window, served: Scores, visits: int, goal: Goal, plan: Plan) -> None:
    """Enter what `plan` was expected to earn from the visits that it served."""
    # Any objective will do as the goal here, and this one cannot be all 0.
    program = Program(served, msgspec.structs.replace(goal, maximize=VIEWS))
    got = program.floor_totals(plan.earnings(program))
    window.record(program.floors, (visits * program.levels).tolist(), (visits * got).tolist())


def solve_with_debts(window: Window, scores: Scores, visits: int, goal: Goal) -> Plan:
    """Raise each floor by its part of what is owed."""
    program = Program(scores, goal)
    return solve_program(program, window.extra(program.floors) / visits)
