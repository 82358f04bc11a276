"""Each floor's price, by Newton's method on the dual (Agarwal and Chen 2016, 11.3).

The dual is convex and piecewise quadratic. Its gradient is the floors' slack, and the pass that
finds the slack finds the Hessian too, so a solve takes few passes over the users.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from frontlist.errors import InputError
from frontlist.numerics.arrays import Floats, Ints
from frontlist.objectives.goal import Floor
from frontlist.objectives.program import Program, item_prices

# Errors in a floor's total, as shares of its level.
EXACT, ACCEPTABLE, ROUGH = 1e-10, 1e-6, 1e-3
MOST_STEPS, PRICELESS = 500, 1e9
FEW_USERS, THINNING, SAMPLE_SMOOTHING = 2000, 8, 0.01
CONFLICT_SMOOTHING, CONFLICT_TOLERANCE = 1e-4, 2e-5


class InfeasibleFloors(InputError):
    """No plan keeps all of `floors`. At best, each gets the share `reachable` of what it asks."""

    floors: list[Floor]
    reachable: float


class Point(NamedTuple):
    """The dual at some multipliers, with the goal and each floor scaled to about 1."""

    multipliers: Floats
    value: float
    slack: Floats
    curvature: Floats
    earned: Floats
    shape: Floats

    @property
    def error(self) -> float:
        """The worst shortfall of a floor, or surplus of one that has a price."""
        errors = np.where(self.multipliers > 0, np.abs(self.slack), -self.slack)
        return float(errors.max(initial=0))


def find_prices(program: Program) -> tuple[Floats, Floats]:
    """Each floor's price in units of the goal, and what each item earns under that plan."""
    dual, goal, is_large = _Dual(program), program.goal, len(program.traffic) > FEW_USERS
    # Among many users the last click has no finite price, and steps toward one would be slow.
    whole = np.array([floor == Floor(goal.baseline, keep=1) for floor in program.floors])
    point = dual.at(PRICELESS * whole, goal.smoothing) if is_large and whole.any() else None
    if point is None or point.error > ACCEPTABLE:
        point = dual.solve(goal.smoothing, ACCEPTABLE if is_large else EXACT)
    if point.slack.min(initial=0) < -ACCEPTABLE:
        raise conflict(program)
    return point.multipliers * program.scale / program.units, point.earned


def conflict(program: Program) -> InfeasibleFloors:
    """Find the least share by which every floor must give way. Those with a price are to blame."""
    point = _Dual(program, elastic=True).solve(CONFLICT_SMOOTHING, CONFLICT_TOLERANCE)
    shortfalls = (program.levels - program.floor_totals(point.earned)) / program.units
    blamed = np.flatnonzero(point.multipliers > 1e-4 * point.multipliers.max())
    baselines, lines = program.floor_totals(program.baseline), []
    for place in blamed[:10]:
        floor, level = program.floors[place], program.levels[place]
        alone = program.best_for(program.rows[place], program.members[:, place])
        best, base = program.floor_totals(alone)[place], baselines[place]
        if floor.keep is None:
            lines.append(f"{floor.name} asks for {level:.6g} and alone can reach {best:.6g}")
        else:
            asked, most = _percent(floor.keep), _percent(best / base if base else 0)
            lines.append(
                f"{floor.name} asks for {asked} of the baseline and alone can reach {most}"
            )
    lines += [f"and {len(blamed) - 10} more"] * (len(blamed) > 10)
    reachable = 1 - float(shortfalls.max())
    if len(blamed) == 1:
        error = InfeasibleFloors(f"a floor cannot hold: {lines[0]}")
    else:
        error = InfeasibleFloors(
            f"these floors cannot all hold: {'; '.join(lines)}. "
            f"Together, each can get at best {_percent(reachable)} of what it asks"
        )
    error.floors, error.reachable = [program.floors[place] for place in blamed], reachable
    return error


def _percent(share: float) -> str:
    # Rounded down, so that asking for the figure in the message succeeds.
    return f"{np.floor(share * 1e4 + 1e-6) / 100:g}%"


class _Dual:
    """With `elastic`, the dual of lowering all floors together by as little as possible."""

    def __init__(self, program: Program, elastic: bool = False) -> None:
        self.program, self.elastic = program, elastic
        self.weights = program.weights * (0 if elastic else 1 / program.scale)

    def solve(self, gamma: float, tolerance: float) -> Point:
        """Start with little work, on few users and a smooth dual, and sharpen from there."""
        program, floors = self.program, len(self.program.floors)
        if not floors:
            return self.at(np.zeros(0), gamma)
        users = np.flatnonzero(program.traffic)
        start: Floats = np.zeros(floors)
        shape: Floats = np.zeros((floors, floors))
        smoothing = max(gamma, 1.0)
        if len(users) > FEW_USERS and (sample := self._sample(users)):
            rough = sample.solve(smoothing := max(gamma, SAMPLE_SMOOTHING), ROUGH)
            ratios = program.units / sample.program.units
            start, shape = rough.multipliers * ratios, rough.shape / np.outer(ratios, ratios)
        while True:
            is_last = smoothing < 1.01 * gamma
            wanted = (gamma, tolerance) if is_last else (smoothing, ROUGH)
            point = self.descend(*wanted, start, shape)
            if is_last or self._is_unbounded(point, smoothing):
                return point
            smoothing, start, shape = smoothing / 10, point.multipliers, point.shape

    def descend(self, gamma: float, tolerance: float, start: Floats, shape: Floats) -> Point:
        """Few users are torn between items at any one point, so its Hessian alone is a poor guide.

        Steps are damped by `shape`, the mean of recent Hessians, and a little by the identity,
        which carries them across stretches where the dual is flat.
        """
        point, caution = self.at(start, gamma), 0.3
        shape = shape if shape.any() else point.curvature
        for _ in range(MOST_STEPS):
            if point.error <= tolerance or self._is_unbounded(point, gamma):
                break
            flat = point.error / (1 + point.multipliers.max()) * np.eye(len(start))
            step = _newton_step(point, caution * (shape + flat))
            promised = -(point.slack @ step + step @ point.curvature @ step / 2)
            if promised <= 0:
                break
            trial = self.at(np.maximum(point.multipliers + step, 0), gamma)
            gained, shape = point.value - trial.value, 0.75 * shape + 0.25 * trial.curvature
            if promised < 1e-11 * (1 + point.multipliers.sum()):  # Rounding hides so small a gain.
                gained = -float((point.slack + trial.slack) @ step) / 2
            if gained > 0.01 * promised:
                point = trial
            if gained > 0.6 * promised:
                caution = max(caution / 4, 1e-9)
            elif gained < 0.25 * promised:
                caution *= 5
        return point._replace(shape=shape)

    def _sample(self, users: Ints) -> "_Dual | None":
        kept = np.random.default_rng(0).choice(users, len(users) // THINNING, replace=False)
        traffic = np.zeros(len(self.program.traffic))
        traffic[kept] = self.program.traffic[kept]
        sample = self.program.for_traffic(traffic)
        # A sample's baseline can make a loss where that of the whole does not.
        return None if sample.losses.any() else _Dual(sample, self.elastic)

    def at(self, multipliers: Floats, gamma: float) -> Point:
        program, units = self.program, self.program.units
        prices = item_prices(self.weights, program.rows, program.members, multipliers / units)
        earned, squares, slopes = program.tally(prices, gamma, slopes=True)
        slack = (program.floor_totals(earned) - program.levels) / units
        value = self.weights @ earned.sum(axis=1) - gamma / 2 * squares + multipliers @ slack
        curvature = slopes / gamma / np.outer(units, units)
        if self.elastic:
            give = multipliers.sum() - 1
            value, slack, curvature = value + give**2 / 2, slack + give, curvature + 1
        return Point(multipliers, float(value), slack, curvature, earned, curvature)

    def _is_unbounded(self, point: Point, gamma: float) -> bool:
        """The dual never falls below the value of a plan that keeps the floors."""
        if self.elastic or point.value > 0:
            return False
        program = self.program
        slots, values = np.array(program.goal.slots, float), program.scores.values
        ends = np.array([values.min(axis=1), values.max(axis=1)]) * self.weights
        worst = min(ends.min(axis=0).sum(), 0) * slots.sum() - gamma / 2 * (slots @ slots)
        return bool(point.value < worst - 1e-6)


def _newton_step(point: Point, damping: Floats) -> Floats:
    """The step that minimises the damped quadratic model while no multiplier falls below 0."""
    eigenvalues, vectors = np.linalg.eigh(point.curvature + damping)
    roots = np.sqrt(np.maximum(eigenvalues, 1e-15 * eigenvalues[-1]))
    factor = roots[:, None] * vectors.T
    target = factor @ point.multipliers - vectors.T @ point.slack / roots
    return nnls(factor, target, maxiter=100 * len(roots))[0] - point.multipliers
