"""The segmented linear program (Agarwal and Chen 2016, 11.2), with any number of slots."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from frontlist.errors import InputError
from frontlist.numerics.arrays import Floats
from frontlist.objectives.dual import conflict
from frontlist.objectives.goal import Goal
from frontlist.objectives.plan import Result
from frontlist.objectives.program import Program
from frontlist.objectives.scores import Scores

MOST_VARIABLES = 500_000


class LinearPlan(NamedTuple):
    """The exact optimum. It serves only the segments that it was solved for."""

    chances: Floats
    """For each slot, the chance of each of the pairs."""
    result: Result


class Constraints(NamedTuple):
    """Maximise `gains·x` with `floors·x ≥ levels`, `fills·x = 1`, `repeats·x ≤ 1` and `x ≥ 0`."""

    slots: np.ndarray
    pairs: np.ndarray
    gains: Floats
    floors: sparse.csr_array
    levels: Floats
    fills: sparse.csr_array
    repeats: sparse.csr_array


def constraints(program: Program) -> Constraints:
    """There is a variable for each slot and pair. Totals are scaled to about 1 for each segment."""
    scores, weights = program.scores, np.array(program.goal.slots, float)
    slots, pairs = np.nonzero(np.arange(len(weights))[:, None] < scores.list_lengths[scores.users])
    users, count, variables = scores.users[pairs], len(program.traffic), np.arange(len(pairs))
    values = scores.values[:, pairs] * (count * program.traffic[users] * weights[slots])
    counted = sparse.csr_array(program.members / program.units)[scores.items[pairs]].tocoo()
    counted.data *= values[program.rows[counted.col], counted.row]
    ones, places = np.ones(len(pairs)), np.unique(slots * count + users, return_inverse=True)[1]
    repeats = sparse.csr_array((ones, (pairs, variables)))
    return Constraints(
        slots, pairs, program.weights @ values / program.scale,
        counted.T.tocsr(), count * program.levels / program.units,
        sparse.csr_array((ones, (places, variables))), repeats if slots.any() else repeats[:0],
    )  # fmt: skip


def solve_linear(scores: Scores, goal: Goal) -> LinearPlan:
    """The plan for users that are segments. Raises `InfeasibleFloors` if there is none."""
    return solve_linear_program(Program(scores, goal))


def solve_linear_program(program: Program) -> LinearPlan:
    scores, weights = program.scores, np.array(program.goal.slots, float)
    if (size := len(scores.items) * len(weights)) > MOST_VARIABLES:
        raise InputError(
            f"the linear program would have {size:,} variables, and its limit is "
            f"{MOST_VARIABLES:,}. Use the dual plan, or fewer segments"
        )
    given = constraints(program)
    answer = linprog(
        -given.gains,
        sparse.vstack([-given.floors, given.repeats]),
        np.concatenate([-given.levels, np.ones(given.repeats.shape[0])]),
        given.fills,
        np.ones(given.fills.shape[0]),
    )
    if not answer.success:
        raise conflict(program)
    chances = np.zeros((len(weights), len(scores.items)))
    chances[given.slots, given.pairs] = np.where(answer.x > 1e-12, np.minimum(answer.x, 1), 0)
    views = weights @ chances * program.traffic[scores.users]
    items = len(scores.item_names)
    earned = np.array(
        [np.bincount(scores.items, row * views, items) for row in scores.values], float
    )
    multipliers = np.abs(answer.ineqlin.marginals[: len(program.floors)])
    return LinearPlan(
        chances, Result.of(program, earned, multipliers * program.scale / program.units)
    )
