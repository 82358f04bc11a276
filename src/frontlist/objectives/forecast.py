"""Named objectives, and what predicts each of them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from frontlist.data.events import FeatureTables
from frontlist.data.ids import IdColumn
from frontlist.errors import InputError
from frontlist.models.base import Learner, Model
from frontlist.numerics.arrays import Floats, Ints
from frontlist.objectives.goal import VIEWS, Goal
from frontlist.objectives.values import GammaValues, ValueTable, fixed_table

Predictor = Model[Any] | Learner | GammaValues | Mapping[str, float]
"""A model or its online state, `GammaValues`, or a fixed amount for each item (0 for others)."""


@dataclass
class Objective:
    predictor: Predictor

    def __post_init__(self) -> None:
        if isinstance(self.predictor, Model):
            self.predictor = self.predictor.learner()


class AfterClick(Objective):
    """An objective whose value per view is the click rate times the prediction."""


class PerView(Objective):
    """An objective whose value per view is the prediction."""


class Visits(NamedTuple):
    """Visit `v` is offered `items[starts[v]:starts[v + 1]]`, which are places in `names`."""

    users: IdColumn
    described: FeatureTables
    segments: Sequence[str]
    starts: Ints
    items: Ints
    names: list[str]
    """It may grow, but never changes otherwise."""


class Forecast:
    """The value per view of each objective that a goal names, with the baseline first.

    The baseline is what the serving model predicts. Tables of values are read once, so that a
    plan is served with the values that it was solved for.
    """

    def __init__(self, goal: Goal, objectives: Mapping[str, Objective]) -> None:
        self.names, self._view = goal.objectives, 1 / sum(goal.slots)
        self._objectives: dict[int, Objective] = {}
        for row, name in enumerate(self.names):
            if isinstance(objective := objectives.get(name), Objective) and row:
                self._objectives[row] = objective
            elif objective is not None and not row:
                raise InputError(f"{name} is the baseline, which the serving model predicts")
            elif row and name != VIEWS:
                raise InputError(f"nothing predicts {name!r}. Give it an AfterClick or a PerView")
        self._fixed = [row for row in range(1, len(self.names)) if row not in self._objectives]
        self._sources = {row: _source(each.predictor) for row, each in self._objectives.items()}
        self._known: dict[int, tuple[list[str], Ints]] = {}

    def fill(self, values: Floats, visits: Visits, tables_only: bool = False) -> None:
        """Work out the other rows of `values` from the first, which holds the click rates."""
        for row in self._fixed:
            values[row] = self._view
        for row, source in self._sources.items():
            if isinstance(source, ValueTable):
                columns = self._numbers(row, visits.names).take(visits.items)
                if not source.segments.names:
                    amounts = source.means[0].take(columns)
                elif len(segments := source.segments.find(visits.segments)) == 1:
                    amounts = source.means[segments[0]].take(columns)
                else:
                    amounts = source.means[segments.repeat(np.diff(visits.starts)), columns]
            elif tables_only:
                continue
            else:
                items = self._numbers(row, visits.names).take(visits.items)
                amounts = source.score(visits.users, visits.described, visits.starts, items).mean
            is_per_view = isinstance(self._objectives[row], PerView)
            np.multiply(amounts, 1.0 if is_per_view else values[0], out=values[row])

    def _numbers(self, row: int, names: list[str]) -> Ints:
        """The source's own number for each of `names`."""
        known, numbers = self._known.get(row, (None, _NO_NUMBERS))
        if known is not names or len(numbers) < len(names):
            numbers, source = numbers if known is names else _NO_NUMBERS, self._sources[row]
            find = source.items.add if isinstance(source, Learner) else source.items.find
            numbers = np.append(numbers, find(names[len(numbers) :]))
            self._known[row] = names, numbers
        return numbers


_NO_NUMBERS: Ints = np.zeros(0, np.int32)


def _source(predictor: Predictor) -> Learner | ValueTable:
    if isinstance(predictor, Learner):
        return predictor
    if isinstance(predictor, GammaValues):
        return predictor.table()
    if not isinstance(predictor, Mapping):
        raise InputError(f"{predictor!r} is not a model, GammaValues, or an amount for each item")
    amounts = dict(predictor)
    for item, amount in amounts.items():
        if not (isinstance(amount, int | float | np.number) and math.isfinite(amount)):
            raise InputError(f"the amount for the item {item!r} is {amount!r}, not a number")
    return fixed_table(list(map(str, amounts)), list(amounts.values()), 0.0)
