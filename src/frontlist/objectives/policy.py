"""`Planned`: the policy that serves a plan, and makes the next one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np

from frontlist.data.cells import as_text
from frontlist.data.events import FeatureTables
from frontlist.data.ids import NOBODY, IdColumn
from frontlist.errors import InputError
from frontlist.explore.policies import Policy
from frontlist.explore.slates import NO_SHARES, ChoiceSets, Slates
from frontlist.numerics.arrays import Bools, Floats
from frontlist.objectives.epochs import (
    Epoch,
    Window,
    account_for,
    solve_with_debts,
    without_empty_groups,
)
from frontlist.objectives.forecast import Forecast, Objective, Visits
from frontlist.objectives.goal import Floor, Goal
from frontlist.objectives.plan import SAFE_MARGIN, Converter, Plan, Result, check_margin
from frontlist.objectives.projection import add_exploration
from frontlist.objectives.scores import Labels, groups_of
from frontlist.objectives.values import NO_SEGMENT

EXPLORATION = "(exploration)"
NOTHING_YET = Result(0.0, {}, {}, [])
TIES_ONLY = 1e-12
NO_QUOTAS = (
    "per_category would change the lists that a goal plans, and break its floors. "
    "Give groups floors on their views instead"
)


class InForce(NamedTuple):
    """Replaced as a whole, so that a visit never meets half of a new plan."""

    plan: Plan
    forecast: Forecast


class _LaidOut(NamedTuple):
    plan: Plan
    names: list[str]
    converter: Converter
    is_priced: Bools


class Planned(Policy):
    """Draws each list from a plan for several objectives, with exact probabilities.

    Until it has a plan it serves the baseline, or with no floors, ranks by the goal.

    Args:
        goal: What to plan for with `replan`, or a plan that is already solved.
        objectives: What predicts each objective. The baseline is the recommender's own model's.
        groups: Each item's groups. After changing it, call `regroup`.
        segment: The feature of a visit or user that `GammaValues` has segments of.
        segments: Each user's segment, for visits that do not give it.
        optimism: The goal counts each click rate as this many sds higher. The floors do not.
        window: The number of epochs over which floors hold.
        sample: The most visits of an epoch to solve from.
        margin: Raises each floor by this many standard errors, as the next visits will differ.
        epsilon: The share of uniformly random lists. Floors are for the other visits.
    """

    __eq__, __hash__ = object.__eq__, object.__hash__
    reads_users = True
    margin = SAFE_MARGIN

    def __init__(
        self,
        goal: Goal | Plan,
        objectives: Mapping[str, Objective] | None = None,
        *,
        groups: Labels | None = None,
        segment: str | None = None,
        segments: Mapping[str, str] | None = None,
        optimism: float = 1.0,
        window: int = 1,
        sample: int = 5000,
        margin: float = SAFE_MARGIN,
        epsilon: float = Policy.epsilon,
    ) -> None:
        super().__init__(epsilon=epsilon)
        if not (0 <= optimism < np.inf and sample >= 1):
            raise InputError("optimism must be 0 or more, and sample 1 or more")
        check_margin(margin)
        self.margin = margin
        self.goal = goal.goal if isinstance(goal, Plan) else goal
        self.groups = {} if groups is None else groups
        self.segment, self.segments = segment, {} if segments is None else segments
        self.window, self.epoch = Window(window), Epoch(sample)
        self.left_out: list[Floor] = []
        """The floors whose groups had no items in the last epoch."""
        self.objectives = objectives or {}
        forecast = Forecast(self.goal, self.objectives)
        self.rows = [*forecast.names, EXPLORATION]
        weights = [self.goal.weights.get(name, 0) for name in forecast.names]
        self._hopes = optimism * np.array(weights, float)
        self._hopeful = msgspec.structs.replace(
            self.goal, maximize={**self.goal.weights, EXPLORATION: 1.0}
        )
        self._in_force = InForce(goal if isinstance(goal, Plan) else self._first_plan(), forecast)
        self._last_valued: tuple[ChoiceSets, Visits, Floats] | None = None
        self.regroup()

    @property
    def current(self) -> Plan:
        return self._in_force.plan

    def regroup(self) -> None:
        self._laid_out: _LaidOut | None = None

    def replan(self, epoch: Epoch | None = None) -> Plan:
        """Solve from an epoch's visits and serve the result. If this raises, the old plan stays.

        Given what `end_epoch` returned, it may run in another thread while serving goes on.
        """
        epoch = self.end_epoch() if epoch is None else epoch
        if not epoch.visits:
            raise InputError("there have been no visits to plan from since the last plan")
        scores, forecast = (
            epoch.scores(self.rows, self.groups),
            Forecast(self.goal, self.objectives),
        )
        goal, self.left_out = without_empty_groups(self._hopeful, scores)
        account_for(self.window, scores, epoch.visits, goal, self.current)
        segments, nobody = [each.segment for each in epoch.kept], IdColumn.anonymous(0)
        names = list(scores.item_names)
        visits = Visits(nobody, FeatureTables(), segments, scores.starts, scores.items, names)
        values = scores.values.copy()
        forecast.fill(values, visits, tables_only=True)
        add_exploration(values, self._hopes, np.concatenate([each.sds for each in epoch.kept]))
        scores = replace(scores, values=values)
        plan = solve_with_debts(self.window, scores, epoch.visits, goal, self.margin)
        self._in_force = InForce(plan, forecast)
        return plan

    def end_epoch(self) -> Epoch:
        ended, self.epoch = self.epoch, Epoch(self.epoch.size)
        return ended

    def choose(
        self, choices: ChoiceSets, seed: int, first_visit: int, shares: Floats = NO_SHARES
    ) -> Slates:
        if choices.quotas is not None:
            raise InputError(NO_QUOTAS)
        (plan, forecast), items, scores = self._in_force, choices.items, choices.scores
        visits, values = self._valued(forecast, choices)
        return self._converter(plan, visits).choose(
            values, items, choices.starts, int(min(choices.k, len(items))), float(self.epsilon),
            seed, first_visit, scores.mean, scores.sd, shares,
        )  # fmt: skip

    def record(self, choices: ChoiceSets) -> None:
        """The visits go toward the next plan."""
        self.epoch.note(
            *self._valued(self._in_force.forecast, choices), choices.scores.sd, choices.k
        )

    def worth(self, choices: ChoiceSets) -> Floats:
        plan, forecast = self._in_force
        visits, values = self._valued(forecast, choices)
        return (self._converter(plan, visits).prices[:, visits.items] * values).sum(axis=0)

    def _valued(self, forecast: Forecast, choices: ChoiceSets) -> tuple[Visits, Floats]:
        """The values have a row for each of `rows`. `record` reuses those that `choose` found."""
        if (last := self._last_valued) and last[0] is choices:
            return last[1], last[2]
        users, features, given = choices.users, choices.features, choices.segment
        segments = self._segments_of(users, features) if given is None else [given]
        visits = Visits(users, features, segments, choices.starts, choices.items, choices.names)
        values = np.empty((len(self.rows), len(visits.items)))
        values[0] = choices.scores.mean
        forecast.fill(values, visits)
        add_exploration(values, self._hopes, choices.scores.sd)
        self._last_valued = choices, visits, values
        return visits, values

    def _first_plan(self) -> Plan:
        goal = (
            Goal(self.goal.baseline, slots=self.goal.slots) if self.goal.floors else self._hopeful
        )
        return Plan(goal, [], TIES_ONLY, NOTHING_YET)

    def _converter(self, plan: Plan, visits: Visits) -> Converter:
        """Items are priced when first offered, as most of a catalogue is long gone."""
        known, names = self._laid_out, visits.names
        is_current = known and known.plan is plan and known.names is names
        if not (known and is_current and len(names) <= len(known.is_priced)):
            room = len(names) * 5 // 4 + 64
            converter = Converter(np.zeros((len(self.rows), room)), plan.goal.slots, plan.gamma)
            known = self._laid_out = _LaidOut(plan, names, converter, np.zeros(room, bool))
        if np.count_nonzero(is_priced := known.is_priced.take(visits.items)) < len(is_priced):
            new = np.unique(visits.items[~is_priced])
            groups = groups_of(self.groups, [names[row] for row in new.tolist()])
            known.converter.prices[:, new] = plan.converter(self.rows, groups, len(new)).prices
            known.is_priced[new] = True
        return known.converter

    def _segments_of(self, users: IdColumn, described: FeatureTables) -> Sequence[str]:
        if not (self.segment or self.segments):
            return [NO_SEGMENT] * len(users.codes)
        stored = [self.segments.get(name, NO_SEGMENT) for name in users.names]
        segments = [NO_SEGMENT if n == NOBODY else stored[n] for n in users.codes.tolist()]
        for table in (described.user, described.event) if self.segment else ():
            if table.frame.width and (column := table.find(self.segment or "")):
                given = as_text(table, column).to_list()
                segments = [new or old for new, old in zip(given, segments, strict=True)]
        return segments
