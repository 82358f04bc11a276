import itertools

import clarabel
import numpy as np
import pytest
from msgspec.structs import replace
from scipy import sparse

from frontlist import InputError
from frontlist.objectives import (
    Floor,
    Goal,
    InfeasibleFloors,
    Scores,
    approximate,
    solve,
    solve_linear,
)
from frontlist.objectives.linear import reduced

FLOORS = [Floor("clicks", keep=0.9), Floor("seconds", keep=0.95, group="*")]


def world(users, items=6, seed=0, traffic=1.0):
    site, random = np.random.default_rng(1), np.random.default_rng(seed)
    clicks = site.uniform(0.04, 0.06, items) * random.lognormal(0, 0.5, (users, items))
    seconds = clicks * site.lognormal(4, 0.4, items) * random.lognormal(0, 0.5, (users, items))
    groups = [f"g{item % 3}" for item in range(items)]
    return Scores.of({"clicks": clicks, "seconds": seconds}, traffic, groups)


def general_solver(scores, slots, gamma):
    """The quadratic program over whole lists, which shares no code or idea with the dual plan."""
    users, items = len(scores.traffic), len(scores.item_names)
    clicks, seconds = scores.values.reshape(2, users, items)
    lists = list(itertools.permutations(range(items), len(slots)))
    views = np.array([np.bincount(each, slots, items) for each in lists])
    exposure = sparse.kron(sparse.eye(users), views.T).tocsr()
    shares = scores.traffic[:, None] / scores.traffic.sum() * np.ones(items)
    baseline = views[(clicks @ views.T).argmax(axis=1)]
    terms = [clicks * shares] + [seconds * shares * (np.arange(items) % 3 == g) for g in range(3)]
    levels = np.array([0.9, 0.95, 0.95, 0.95]) * [(term * baseline).sum() for term in terms]
    floors = np.array([term.ravel() for term in terms]) @ exposure
    count, scale = exposure.shape[1], (seconds * shares).sum() / items
    matrix = [sparse.kron(sparse.eye(users), np.ones((1, len(lists)))), -floors, -sparse.eye(count)]
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.tol_feas = False, 1e-13
    settings.tol_gap_abs = settings.tol_gap_rel = 1e-14
    answer = clarabel.DefaultSolver(
        sparse.triu(gamma * exposure.T @ sparse.diags(shares.ravel()) @ exposure, format="csc"),
        -(seconds * shares).ravel() / scale @ exposure,
        sparse.vstack(matrix, "csc"),
        np.concatenate([np.ones(users), -levels, np.zeros(count)]),
        [clarabel.ZeroConeT(users), clarabel.NonnegativeConeT(4 + count)],
        settings,
    ).solve()
    return exposure @ np.array(answer.x)


@pytest.mark.parametrize("slots", [[1.0], [1.0, 0.5], [0.4, 1.0, 0.4]])
@pytest.mark.parametrize("gamma", [10, 1, 0.01, 0.001])
@pytest.mark.parametrize("seed", range(3))
def test_the_dual_plan_is_the_quadratic_programs_optimum(slots, gamma, seed):
    scores = world(12, 6 - len(slots) // 2, seed, traffic=np.arange(1, 13))
    chances = solve(scores, Goal("seconds", FLOORS, slots=slots, smoothing=gamma)).chances(scores)
    assert np.array(slots) @ chances == pytest.approx(
        general_solver(scores, slots, gamma), abs=1e-5
    )
    assert np.add.reduceat(chances, scores.starts[:-1], axis=1) == pytest.approx(1)
    assert chances.min() >= 0
    assert chances.sum(axis=0).max() <= 1 + 1e-12


@pytest.mark.parametrize("slots", [[1.0], [1.0, 0.6, 0.3]])
def test_it_approaches_the_linear_program_as_smoothing_falls(slots):
    scores, goal = world(30), Goal("seconds", FLOORS, slots=slots)
    chances, exact = solve_linear(scores, goal)
    plans = [solve(scores, replace(goal, smoothing=gamma)) for gamma in (1, 0.1, 0.01, 1e-5)]
    gaps = np.array([exact.value - plan.result.value for plan in plans])
    assert gaps[0] > 0.001 * exact.value
    assert (np.diff(gaps) < 1e-8).all()
    assert plans[-1].chances(scores).T @ slots == pytest.approx(chances.T @ slots, abs=1e-5)
    assert plans[-1].prices == pytest.approx([held.price for held in exact.floors], 1e-3, 1e-4)


@pytest.mark.parametrize("seed", range(60))
def test_both_solvers_agree_on_awkward_cases(seed):
    """Few users, ties, extreme units, and floors at or beyond the limit."""
    random = np.random.default_rng(seed)
    shape = random.choice([1, 2, 5, 30]), random.integers(3, 10)
    clicks = random.beta(2, 30, shape).round(random.choice([2, 9])) + 0.01
    seconds = clicks * random.lognormal(3, 1, shape) * 10.0 ** random.integers(-6, 6)
    groups = [str(item % 3) for item in range(shape[1])]
    scores = Scores.of({"clicks": clicks, "s": seconds}, random.exponential(1, shape[0]), groups)
    floors = [Floor("clicks", keep=random.choice([0.5, 0.99, 1]))]
    floors += [Floor("s", keep=random.choice([0.5, 1, 1.05]), group="*")]
    goal = Goal("s", floors, slots=[1, 0.5][: seed % 2 + 1], smoothing=random.choice([0.01, 1e-4]))
    try:
        best = solve_linear(scores, goal).result.value
    except InfeasibleFloors:
        with pytest.raises(InfeasibleFloors):
            solve(scores, goal)
    else:
        plan = solve(scores, goal)
        assert best - plan.gamma <= plan.result.value <= best * (1 + 1e-6)


def test_a_shadow_price_is_the_slope_of_the_goal():
    scores = world(3000)
    below, at, above = (
        solve(scores, Goal("seconds", [Floor("clicks", keep=keep)])).result
        for keep in (0.949, 0.95, 0.951)
    )
    slope = (below.value - above.value) / (above.totals["clicks"] - below.totals["clicks"])
    assert at.floors[0].price == pytest.approx(slope, rel=0.02)


def test_floors_hold_on_users_never_seen():
    goal = Goal("seconds", [Floor("clicks", keep=0.95), Floor("clicks", keep=0.93, group="*")])
    plan = solve(world(100_000), goal, margin=3)
    assert sum(price > 0 for price in plan.prices) >= 2
    for held in plan.judge(world(100_000, seed=1)).floors:
        assert held.reached >= 0.99 * held.level


def test_by_default_a_plan_is_exact_for_its_own_users_and_safe_for_others():
    goal, own = Goal("seconds", FLOORS), world(1000)
    plan, exact, safe = (solve(own, goal, margin) for margin in (None, 0, 3))
    assert np.array_equal(plan.chances(world(1000)), exact.chances(own))
    others = [world(20_000, seed=seed) for seed in range(1, 4)]
    assert np.array_equal(plan.chances(others[0]), safe.chances(others[0]))

    def misses(each):
        return sum(held.reached < held.level for s in others for held in each.judge(s).floors)

    assert misses(plan) == 0 < misses(exact)


def test_a_plan_from_a_sample_keeps_the_floors_of_all_users():
    scores, goal = world(5000), Goal("seconds", FLOORS)
    for seed in range(5):
        floors = approximate(scores, goal, "random", seed=seed).result.floors
        assert all(held.reached >= held.level for held in floors)


def test_a_margin_is_in_standard_errors_of_the_slack_on_other_users():
    goal = Goal("seconds", [Floor("clicks", keep=0.95)])
    plan = solve(world(1000), goal, margin=3)
    others = [plan.judge(world(1000, seed=seed)).floors[0] for seed in range(1, 201)]
    [held], spread = plan.result.floors, np.std([each.reached - each.level for each in others])
    assert held.reached - held.level == pytest.approx(3 * spread, rel=0.3)
    whole = solve(world(1000), Goal("seconds", [Floor("clicks", keep=1)]), margin=3).result
    assert whole.totals["clicks"] == pytest.approx(whole.baseline["clicks"])


def test_keeping_every_click_of_many_users_is_the_baseline():
    result = solve(world(5000), Goal("seconds", [Floor("clicks", keep=1), FLOORS[1]])).result
    assert result.totals == pytest.approx(result.baseline)


def test_plain_weights_rank_by_the_weighted_sum():
    scores = world(50)
    plan = solve(scores, Goal({"clicks": 100, "seconds": 1}, smoothing=1e-6))
    sums = ([100, 1] @ scores.values).reshape(50, -1)
    assert (plan.chances(scores).reshape(50, -1) == (sums == sums.max(1, keepdims=True))).all()


def test_ties_in_the_baseline_are_shared_whatever_the_order():
    scores = Scores.of({"clicks": [[0.1, 0.1, 0.05]], "revenue": [[1, 3, 9]]})
    assert solve(scores, Goal("revenue")).result.baseline["revenue"] == pytest.approx(2)


def test_a_group_can_be_promised_a_share_of_the_views():
    scores, floor = world(40), Floor("views", at_least=0.6, group="g1")
    chances = solve(scores, Goal("clicks", [floor], slots=[1, 0.5])).chances(scores)
    assert ([1, 0.5] @ chances)[scores.items % 3 == 1].sum() / 40 / 1.5 == pytest.approx(0.6)


@pytest.mark.parametrize("solver", [solve, solve_linear])
def test_a_conflict_names_its_floors_and_the_best_that_they_can_reach(solver):
    scores = Scores.of({"clicks": [[2, 1]], "revenue": [[1, 2]], "likes": [[1, 1]]})
    floors = [Floor("clicks", keep=1), Floor("likes", keep=0.5), Floor("revenue", keep=2)]
    with pytest.raises(
        InfeasibleFloors, match=r"revenue asks for 200% .* can reach 200%"
    ) as caught:
        solver(scores, Goal("likes", floors))
    assert [floor.name for floor in caught.value.floors] == ["clicks", "revenue"]
    assert caught.value.reachable == pytest.approx(0.75, abs=1e-4)


def test_the_reachable_share_is_the_limit_for_many_users():
    scores = world(4000)

    def goal(share):
        floors = [Floor("clicks", keep=share), Floor("seconds", keep=1.5 * share, group="*")]
        return Goal("seconds", floors)

    with pytest.raises(InfeasibleFloors) as caught:
        solve(scores, goal(1))
    solve(scores, goal(caught.value.reachable - 1e-4))
    with pytest.raises(InfeasibleFloors):
        solve(scores, goal(caught.value.reachable + 1e-3))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Goal("zero"), "zero is 0 for every item"),
        (lambda: Goal("gain", [Floor("gain", keep=1)], "zero"), "the baseline, zero, is 0"),
        (
            lambda: Goal("gain", [Floor("zero", at_least=1)]),
            "zero asks for 1 and alone can reach 0",
        ),
        (lambda: Goal("gain", [Floor("gain", keep=1, group="c")]), "no items. The groups are: 'a'"),
        (lambda: Goal("gain", [Floor("gain", keep=0.9)]), "a share of a loss"),
        (lambda: Goal("gain", [Floor("clicks", keep=95)]), "9500% .* can reach 100%"),
        (lambda: Goal("profit"), "no objective 'profit'"),
        (lambda: Goal("gain", [Floor("clicks")]), "either keep or at_least"),
        (lambda: Goal("gain", [Floor("clicks", keep=np.nan)]), "keep must be a share"),
        (lambda: Goal("gain", slots=[1, 0]), "weight above 0"),
        (lambda: Goal({"gain": 0}), "not all 0"),
        (
            lambda: Scores.of({"clicks": [[1, np.nan]]}),
            "missing or not finite for user 0 and item 1",
        ),
    ],
)
def test_what_cannot_be_solved_is_refused_by_name(build, message):
    scores = Scores.of({"clicks": [[2, 1]], "gain": [[-1, 2]], "zero": [[0, 0]]}, groups=["a", "b"])
    with pytest.raises(InputError, match=message):
        solve(scores, build())


def test_lists_are_drawn_with_the_probabilities_that_they_report():
    scores, visits, epsilon = world(1, 7), 100_000, 0.1
    plan = solve(scores, Goal("seconds", slots=[0.6, 1, 0.3], smoothing=3))
    expected = (1 - epsilon) * plan.chances(scores) + epsilon / 7
    assert (plan.chances(scores) > 0.01).sum() > 6
    values, items = np.tile(scores.values, visits), np.tile(scores.items, visits)
    chosen, shown = plan.converter(scores.objectives, {}, 7).choose(
        values, items, np.arange(visits + 1) * 7, 4, epsilon, 5, 0, values[0], values[0]
    )
    assert (np.diff(np.sort(chosen), axis=1) > 0).all()
    for slot in range(3):
        assert abs(shown[:, slot, 2] - expected[slot, chosen[:, slot]]).max() < 1e-12
    # The fourth slot is beyond the plan. Inverse probabilities count each item once there too.
    for slot in range(4):
        weights = (chosen[:, slot, None] == np.arange(7)) / shown[:, slot, 2:]
        assert (abs(weights.mean(axis=0) - 1) < 5 * weights.std(axis=0) / visits**0.5).all()


@pytest.mark.parametrize("method", ["random", "stratified-kmeans", "stratified-top-item"])
def test_sampling_comes_close_to_the_whole_solve(method):
    scores, goal = world(8000), Goal("seconds", [Floor("clicks", keep=0.95)])
    sample = reduced(scores, "clicks", method, 0.25, 5, 0).traffic
    assert 2000 <= np.count_nonzero(sample) <= 2006
    assert sample.sum() == pytest.approx(8000)
    [held] = approximate(scores, goal, method, sample=0.25, clusters=5).result.floors
    assert 1e-6 < abs(held.reached / held.level - 1) < 0.012  # four standard errors


@pytest.mark.parametrize("method", ["kmeans", "top-item"])
def test_clustering_is_exact_for_users_of_a_few_kinds(method):
    clicks = np.tile(0.05 + 0.05 * np.eye(4), (10, 1))
    scores = Scores.of({"clicks": clicks, "seconds": clicks * [10, 30, 50, 90]}, np.arange(1, 41))
    goal = Goal("seconds", [Floor("clicks", keep=0.9)])
    assert len(reduced(scores, "clicks", method, 1, 4, 0).traffic) == 4
    plan = approximate(scores, goal, method, clusters=4)
    assert plan.chances(scores) == pytest.approx(solve(scores, goal).chances(scores), abs=1e-6)
