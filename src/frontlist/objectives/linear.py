"""The segmented linear program (Agarwal and Chen 2016, 11.2), with any number of slots.

The book's smaller problems, whose prices then serve everyone (Agarwal and Chen 2016, 11.4).
"""

import warnings
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from frontlist.errors import InputError
from frontlist.numerics.arrays import Floats, Ints
from frontlist.objectives.dual import conflict
from frontlist.objectives.goal import Goal
from frontlist.objectives.plan import SAFE_MARGIN, Plan, Result, solve
from frontlist.objectives.program import Program
from frontlist.objectives.scores import Scores

MOST_VARIABLES = 500_000
SAMPLING = ("random", "stratified-kmeans", "stratified-top-item")
APPROXIMATIONS = (*SAMPLING, "kmeans", "top-item")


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


def approximate(
    scores: Scores, goal: Goal, method: str, sample: float = 0.2, clusters: int = 30, seed: int = 0
) -> Plan:
    """A plan from a share `sample` of the users, or from clusters. Its result is for them all."""
    plan = solve(
        reduced(scores, goal.baseline, method, sample, clusters, seed), goal, usual_margin(method)
    )
    return msgspec.structs.replace(plan, result=plan.judge(scores))


def usual_margin(method: str) -> float:
    """Only a sample has sampling error. The means of clusters miss floors for another reason."""
    return SAFE_MARGIN if method in SAMPLING else 0.0


def reduced(
    scores: Scores, baseline: str, method: str, sample: float, clusters: int, seed: int
) -> Scores:
    """Users are clustered by their values of `baseline`."""
    if method not in APPROXIMATIONS:
        raise InputError(f"the method must be one of {', '.join(APPROXIMATIONS)}, not {method!r}")
    if not (0 < sample <= 1 and clusters >= 1):
        raise InputError("sample must be a share above 0 and at most 1, and clusters 1 or more")
    labels: Ints = np.zeros(len(scores.traffic), np.int64)
    if method != "random":
        layout = scores.values[scores.row(baseline)], scores.items, scores.starts.astype(np.int32)
        rates = sparse.csr_array(layout, (len(labels), len(scores.item_names)), copy=True)
        found = _kmeans(rates, clusters, seed) if "kmeans" in method else rates.argmax(axis=1)
        labels = np.unique(found, return_inverse=True)[1]
    if method not in SAMPLING:
        return scores.pooled(labels)
    return replace(scores, traffic=_sampled(scores.traffic, labels, sample, seed))


def _kmeans(rates: sparse.csr_array, clusters: int, seed: int) -> Ints:
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning
    from threadpoolctl import threadpool_limits

    means = KMeans(min(clusters, rates.shape[0]), max_iter=20, random_state=seed % 2**32)
    # One thread fixes the order of its sums. Fewer distinct users than clusters is no fault.
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return means.fit_predict(rates)


def _sampled(traffic: Floats, strata: Ints, share: float, seed: int) -> Floats:
    """Keep that share of each stratum, and let those kept stand for all of its traffic."""
    order = np.lexsort((np.random.default_rng(seed).random(len(strata)), traffic == 0, strata))
    sizes, ranks = np.bincount(strata), np.empty(len(strata))
    ranks[order] = np.arange(len(strata)) - np.repeat(sizes.cumsum() - sizes, sizes)
    kept = traffic * (ranks < share * sizes[strata])
    totals, sampled = np.bincount(strata, traffic), np.bincount(strata, kept)
    return kept * (totals / np.where(sampled, sampled, 1))[strata]
