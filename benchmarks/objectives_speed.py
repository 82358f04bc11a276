"""The dual solver beside Clarabel and HiGHS, and the cost of converting a plan for a visit.

python -m benchmarks.objectives_speed own|loop
python -m benchmarks.objectives_speed clarabel|highs-ipm|highs-ds USERS
"""

import sys
import time

import numpy as np
from scipy import sparse
from scipy.optimize import linprog
from scipy.special import expit

import frontlist as fl
from benchmarks.common import header, race, row, seconds
from frontlist.objectives import (
    AfterClick,
    Floor,
    GammaValues,
    Goal,
    InfeasibleFloors,
    Planned,
    Scores,
    solve,
)
from frontlist.objectives.linear import constraints
from frontlist.objectives.program import Program

ITEMS, GROUPS = 100, 9
FLOORS = [Floor("clicks", keep=0.95), Floor("seconds", keep=1.0, group="*")]
GOAL = Goal("seconds", FLOORS)


def population(users, seed=0):
    """The same items for every seed, and users drawn afresh."""
    site, random = np.random.default_rng(0), np.random.default_rng([1, seed])
    tastes, groups = random.normal(size=(users, 8)), np.arange(ITEMS) % GROUPS
    clicks = expit(site.normal(-3, 0.3, ITEMS) + tastes @ site.normal(0, 0.2, (8, ITEMS)))
    stay = np.exp(site.normal(4, 0.4, ITEMS) + tastes @ site.normal(0, 0.1, (8, ITEMS)))
    return Scores.of({"clicks": clicks, "seconds": clicks * stay}, groups=[f"g{g}" for g in groups])


def timed_solve(users, goal=GOAL):
    def run():
        scores = population(users)
        return seconds(lambda: attempt(scores, goal))

    return np.median([run() for _ in range(3)])


def attempt(scores, goal):
    try:
        return solve(scores, goal, margin=0)
    except InfeasibleFloors:
        return None


def clarabel_run(given):
    import clarabel

    count, fills = len(given.gains), given.fills.shape[0]
    matrix = sparse.vstack([given.fills, -given.floors, -sparse.eye(count)], "csc")
    bounds = np.concatenate([np.ones(fills), -given.levels, np.zeros(count)])
    cones = [clarabel.ZeroConeT(fills), clarabel.NonnegativeConeT(len(bounds) - fills)]
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    penalty = GOAL.smoothing * sparse.eye(count, format="csc")
    answer = clarabel.DefaultSolver(penalty, -given.gains, matrix, bounds, cones, settings).solve()
    return np.array(answer.x) if str(answer.status) == "Solved" else None


def highs_run(given, method):
    ones = np.ones(given.fills.shape[0])
    return linprog(-given.gains, -given.floors, -given.levels, given.fills, ones, method=method).x


def clocked(function):
    """The result, and its elapsed and processor seconds."""
    start = np.array([time.perf_counter(), time.process_time()])
    return function(), [time.perf_counter(), time.process_time()] - start


def against(peer, users):
    """The peer's time leaves out building its matrices. Ours includes the baseline plan."""
    program, scores = Program(population(users), GOAL), population(users)
    given = constraints(program)
    plan, ours = clocked(lambda: solve(scores, GOAL, margin=0))
    x, theirs = clocked(
        lambda: clarabel_run(given) if peer == "clarabel" else highs_run(given, peer)
    )
    value = np.nan if x is None else given.gains @ x * program.scale / users
    header("Peer", "Users", "Clock", "Its seconds", "Ours", "Ratio", "Our goal over its")
    for clock, its, own in zip(["elapsed", "processor"], theirs, ours, strict=True):
        times = f"{its:.1f}", f"{own:.3f}", f"{its / own:.0f}"
        row(peer, users, clock, *times, f"{plan.result.value / value:.6f}")


def own():
    header("Users", "Case", "Seconds")
    cases = {
        "one slot": GOAL,
        "smoothing 0.001": Goal("seconds", FLOORS, smoothing=0.001),
        "five slots": Goal("seconds", FLOORS, slots=[1, 0.7, 0.5, 0.4, 0.3]),
        "every click kept": Goal("seconds", [Floor("clicks", keep=1.0), FLOORS[1]]),
        "refused": Goal("seconds", [FLOORS[0], Floor("seconds", keep=1.5, group="*")]),
    }
    row(1000, "one slot", f"{timed_solve(1000):.3f}")
    for name, goal in cases.items():
        row(100_000, name, f"{timed_solve(100_000, goal):.3f}")

    header("Slots", "µs a visit, alone", "In a batch")
    scores = population(10_000, seed=1)
    for goal in GOAL, cases["five slots"]:
        alone, batch = conversion(solve(population(10_000), goal), scores)
        row(len(goal.slots), f"{alone * 1e6:.1f}", f"{batch * 1e6:.1f}")


def conversion(plan, scores):
    """Seconds from a visit's values to its list and that list's probabilities."""
    converter, users = plan.converter(scores.objectives, scores.groups, ITEMS), len(scores.traffic)
    visits = [each.copy() for each in np.split(scores.values, users, axis=1)]

    def choose(values, count):
        items, starts = scores.items[: count * ITEMS], scores.starts[: count + 1]
        converter.choose(values, items, starts, converter.slots, 0.02, 0, 0, values[0], values[0])

    choose(visits[0], 1)
    alone = seconds(lambda: [choose(values, 1) for values in visits])
    return alone / users, seconds(lambda: choose(scores.values, users)) / users


def loop():
    """All that a plan adds to `recommend`: predicting values, sampling visits, and converting."""
    names, values = [f"i{item}" for item in range(ITEMS)], GammaValues()
    groups = {name: f"g{n % GROUPS}" for n, name in enumerate(names)}
    planned = Planned(GOAL, {"seconds": AfterClick(values)}, groups=groups)
    policies = {
        "greedy": fl.explore.EpsilonGreedy(epsilon=0.02),
        "default": None,
        "planned": planned,
    }
    recommenders = {name: fl.Recommender(policy=each, seed=0) for name, each in policies.items()}
    for n, name in enumerate(names):
        values.learn(name, 50, 50 * (150 - n))
        for recommender in recommenders.values():
            recommender.learn(item=name, response=500 + n, views=10_000)
    for recommender in recommenders.values():
        recommender.recommend_many([None] * 100, k=1)

    def timer(recommender):
        def epoch():
            if recommender.policy is planned:
                planned.replan()
            return clocked(lambda: [recommender.recommend(k=1) for _ in range(500)])[1][1] / 500

        return epoch

    header("Policy", "Processor µs for each call of recommend")
    for name, each in race(9, **{name: timer(each) for name, each in recommenders.items()}).items():
        row(name, f"{each * 1e6:.1f}")


if __name__ == "__main__":
    solve(population(100), GOAL).chances(population(10))
    if len(sys.argv) > 2:
        against(sys.argv[1], int(sys.argv[2]))
    else:
        {"own": own, "loop": loop}[sys.argv[1]]()
