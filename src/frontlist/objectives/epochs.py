"""Solving a plan again and again, each time from a sample of the visits since the last."""

import random
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from frontlist.data.ids import Index
from frontlist.errors import InputError
from frontlist.numerics.arrays import Floats, Ints
from frontlist.objectives.forecast import Visits
from frontlist.objectives.goal import EACH_GROUP, VIEWS, Floor, Goal
from frontlist.objectives.plan import Plan, solve_program, with_margin
from frontlist.objectives.program import Program
from frontlist.objectives.scores import Labels, Scores, groups_of


class Account(msgspec.Struct):
    """One floor's totals in this window."""

    asked: float = 0.0
    got: float = 0.0
    inherited: float = 0.0
    """What the window before fell short by."""

    @property
    def owed(self) -> float:
        return self.inherited + self.asked - self.got


class Window:
    """Windows follow one another. Sliding ones would echo each shortfall for ever.

    >>> window, floors = Window(3), [Floor("clicks", keep=0.9)]
    >>> window.record(floors, asked=[90], got=[80])
    >>> window.extra(floors)
    array([5.])
    """

    def __init__(self, epochs: int) -> None:
        if not isinstance(epochs, int) or epochs < 1:
            raise InputError(f"window must be a whole number of epochs, not {epochs!r}")
        self.epochs, self.done = epochs, 0
        self.accounts: dict[Floor, Account] = {}

    def record(self, floors: Sequence[Floor], asked: Sequence[float], got: Sequence[float]) -> None:
        """Add an epoch's totals."""
        if self.done == self.epochs:
            owing = {floor: self._carried(each) for floor, each in self.accounts.items()}
            self.accounts = {floor: Account(inherited=x) for floor, x in owing.items() if x}
            self.done = 0
        # A floor that is given twice has one account.
        for floor, totals in dict(zip(floors, zip(asked, got, strict=True), strict=True)).items():
            account = self.accounts.setdefault(floor, Account())
            account.asked, account.got = account.asked + totals[0], account.got + totals[1]
        self.done += 1

    @property
    def left(self) -> int:
        """The epochs from the next one to the end of its window."""
        return self.epochs - self.done or self.epochs

    def extra(self, floors: Sequence[Floor]) -> Floats:
        """What the next epoch must add to each floor: an even part of all that is owed."""
        accounts = [self.accounts.get(floor, Account()) for floor in floors]
        if self.done == self.epochs:
            return np.array([self._carried(each) for each in accounts]) / self.epochs
        return np.array([each.owed for each in accounts]) / self.left

    def _carried(self, account: Account) -> float:
        """A surplus lapses, and so does a debt that a whole window could not repay."""
        own = account.asked - account.got
        return max(min(own, account.owed), 0.0) if self.epochs > 1 else 0.0


class SampledVisit(NamedTuple):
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
        self.kept: list[SampledVisit] = []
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
            self.kept[place : place + 1] = [SampledVisit(visits.names, *arrays, segment, k)]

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


def solve_with_debts(
    window: Window, scores: Scores, visits: int, goal: Goal, margin: float
) -> Plan:
    """Raise each floor by its part of what is owed, and of the margin that the window should end
    on.
    """
    program = Program(scores, goal)
    extra = window.extra(program.floors) / visits
    return with_margin(program, solve_program(program, extra), extra, margin / window.left)
