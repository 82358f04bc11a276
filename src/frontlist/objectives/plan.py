"""A plan is a price for each floor. From those, any visit's chances follow."""

import zlib
from collections.abc import Sequence
from contextlib import suppress

import msgspec
import numpy as np
import polars as pl

from frontlist.errors import InputError
from frontlist.explore.slates import NO_SHARES, Slates
from frontlist.numerics.arrays import Floats, Ints
from frontlist.objectives.dual import InfeasibleFloors, find_prices
from frontlist.objectives.goal import Floor, Goal
from frontlist.objectives.program import TIE, Program, item_prices, membership, with_views
from frontlist.objectives.projection import SlotWeights, draw
from frontlist.objectives.scores import Groups, Scores

PARTS_OF_EXTRA = 1.0, 0.5, 0.2
SAFE_MARGIN = 3.0
FINGERPRINT_PAIRS = 10_000


class Held(msgspec.Struct, frozen=True):
    """How a floor fares. Amounts are for one visit."""

    floor: Floor
    level: float
    reached: float
    baseline: float
    price: float
    """The shadow price: what the goal would gain for each unit by which the level fell."""


class Result(msgspec.Struct, frozen=True):
    """What a plan is expected to earn from one visit."""

    value: float
    """Of the goal."""
    totals: dict[str, float]
    baseline: dict[str, float]
    floors: list[Held]

    @classmethod
    def of(cls, program: Program, earned: Floats, prices: Floats) -> "Result":
        def named(each: Floats) -> dict[str, float]:
            return dict(zip(program.scores.objectives, each.sum(axis=1).tolist(), strict=True))

        reached, baseline = map(program.floor_totals, (earned, program.baseline))
        numbers = np.column_stack([program.levels, reached, baseline, prices]).tolist()
        floors = [Held(floor, *row) for floor, row in zip(program.floors, numbers, strict=True)]
        value = float(program.weights @ earned.sum(axis=1))
        return cls(value, named(earned), named(program.baseline), floors)


class Plan(msgspec.Struct, frozen=True):
    """The dual plan. It holds nothing about any user or item, so it serves new ones too."""

    goal: Goal
    """With a floor for each price."""
    prices: list[float]
    gamma: float
    """The smoothing, in the goal's units."""
    result: Result
    """On the scores that it was solved for."""
    safe_prices: list[float] | None = None
    """With a margin. If given, they take the place of `prices` for any other scores."""
    fingerprint: int = 0
    """Of the scores that it was solved for."""

    def converter(self, objectives: Sequence[str], groups: Groups, items: int) -> "Converter":
        """For values with a row for each of `objectives`, and items numbered below `items`."""
        return self._laid_out(self.safe_prices or self.prices, objectives, groups, items)

    def _laid_out(
        self, of_floors: list[float], objectives: Sequence[str], groups: Groups, items: int
    ) -> "Converter":
        goal = self.goal
        weights = np.array([goal.weights.get(name, 0) for name in objectives], float)
        rows = np.array([objectives.index(floor.objective) for floor in goal.floors], int)
        members = membership(goal.floors, groups, items)
        prices = item_prices(weights, rows, members, np.array(of_floors))
        return Converter(prices, goal.slots, self.gamma)

    def chances(self, scores: Scores) -> Floats:
        """For each slot, the chance of each of the pairs."""
        scores = with_views(scores, self.goal)
        return self._converter(scores).chances(scores.values, scores.items, scores.starts)

    def table(self, scores: Scores) -> pl.DataFrame:
        """`user`, `item`, `probability` and, with several slots, `position`."""
        return scores.table(self.chances(scores))

    def judge(self, scores: Scores) -> Result:
        """What it earns from other users, beside what the baseline plan earns from them."""
        program = Program(scores, self.goal)
        return Result.of(program, self.earnings(program), np.array(self._prices(program.scores)))

    def earnings(self, program: Program) -> Floats:
        """What each item earns of each objective from the program's users."""
        return program.tally(self._converter(program.scores).prices, self.gamma, slopes=False)[0]

    def _converter(self, scores: Scores) -> "Converter":
        prices = self._prices(scores)
        return self._laid_out(prices, scores.objectives, scores.groups, len(scores.item_names))

    def _prices(self, scores: Scores) -> list[float]:
        is_own = _fingerprint(scores, self.goal) == self.fingerprint
        return self.prices if is_own else self.safe_prices or self.prices


def _fingerprint(scores: Scores, goal: Goal) -> int:
    """Also refuses scores that lack one of the goal's objectives."""
    rows = [scores.row(name) for name in (*goal.weights, *(each.objective for each in goal.floors))]
    sample = scores.values[:, :: len(scores.items) // FINGERPRINT_PAIRS + 1][rows]
    return zlib.crc32(sample.tobytes() + scores.traffic.tobytes())


class Converter:
    """A plan laid out for one numbering of objectives and items. It checks nothing."""

    def __init__(self, prices: Floats, slots: Sequence[float], gamma: float) -> None:
        self.prices, self.gamma, self.slots = prices, float(gamma), len(slots)
        self._ladder_slots, self._ladder = SlotWeights.of(np.array(slots, float))

    def choose(
        self,
        values: Floats,
        items: Ints,
        starts: Ints,
        k: int,
        epsilon: float,
        seed: int,
        first_visit: int,
        means: Floats,
        sds: Floats,
        shares: Floats = NO_SHARES,
    ) -> Slates:
        """Slots beyond the plan's take the next best items. `means` and `sds` are only reported."""
        chosen = draw(
            values, items, starts, self.prices, self._ladder, self._ladder_slots, self.gamma,
            k, epsilon, seed, first_visit, means, sds, shares,
        )  # fmt: skip
        return Slates(*chosen)

    def chances(self, values: Floats, items: Ints, starts: Ints) -> Floats:
        shares, unused = np.zeros((self.slots, len(items))), np.empty(len(items))
        self.choose(values, items, starts, self.slots, 0.0, 0, 0, unused, unused, shares)
        return shares


def solve(scores: Scores, goal: Goal, margin: float | None = None) -> Plan:
    """The personalised plan. Raises `InfeasibleFloors` if there is none.

    It is the exact optimum for these scores. For any others, each floor is raised by three of its
    standard errors, as far as that is possible. A `margin` sets that number, for all scores alike.

    >>> scores = Scores.of({"clicks": [[0.10, 0.05]], "revenue": [[1.0, 3.0]]})
    >>> plan = solve(scores, Goal("revenue", [Floor("clicks", keep=0.9)]))
    >>> plan.chances(scores).round(3)
    array([[0.8, 0.2]])
    """
    errors = SAFE_MARGIN if margin is None else margin
    check_margin(errors)
    plan = solve_program(program := Program(scores, goal), np.zeros(1))
    safe = with_margin(program, plan, np.zeros(1), errors)
    if safe is plan or margin is not None:
        return safe
    fingerprint = _fingerprint(program.scores, plan.goal)
    return msgspec.structs.replace(plan, safe_prices=safe.prices, fingerprint=fingerprint)


def check_margin(margin: float) -> None:
    if not 0 <= margin < np.inf:
        raise InputError(f"margin must be 0 or more standard errors, not {margin}")


def with_margin(program: Program, plan: Plan, extra: Floats, margin: float) -> Plan:
    """`plan`, which was solved with `extra`, solved again to hold on other users as well."""
    if not (margin and program.floors):
        return plan
    errors = _standard_errors(program, plan)
    if not (errors > 1e-9 * program.units).any():
        return plan
    return solve_program(program, extra + margin * errors)


def solve_program(program: Program, extra: Floats) -> Plan:
    """Add `extra` to the floors' levels, or less of it if that cannot be had."""
    for part in PARTS_OF_EXTRA if extra.any() else ():
        with suppress(InfeasibleFloors):
            prices, earned = find_prices(program.raised(np.minimum(extra, part * extra)))
            break
    else:
        prices, earned = find_prices(program)
    goal = msgspec.structs.replace(program.goal, floors=program.floors)
    gamma = goal.smoothing * program.scale
    return Plan(goal, prices.tolist(), gamma, Result.of(program, earned, prices))


def _standard_errors(program: Program, plan: Plan) -> Floats:
    """Of each floor's slack, over samples of users. A kept share moves with the sample too."""
    scores, goal, row = program.scores, plan.goal, program.scores.row(plan.goal.baseline)
    greedy = Goal(goal.baseline, slots=goal.slots)
    baseline = Plan(greedy, [], TIE * (scores.sizes[row] or 1), plan.result)

    def by_user(each: Plan) -> Floats:
        exposures = np.array(goal.slots, float) @ each.chances(scores)
        pairs, totals = np.flatnonzero(exposures), np.zeros((len(scores.traffic), len(goal.floors)))
        terms = scores.values[:, pairs][program.rows].T * program.members[scores.items[pairs]]
        np.add.at(totals, scores.users[pairs], terms * exposures[pairs, None])
        return totals

    slacks = by_user(plan) - by_user(baseline) * [floor.keep or 0 for floor in goal.floors]
    return np.sqrt(program.traffic**2 @ (slacks - program.traffic @ slacks) ** 2)
