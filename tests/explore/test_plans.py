import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, stats

from frontlist import InputError, explore
from frontlist.explore import POLICIES, Bayes2x2, BayesGeneral, policy

ALPHA, GAMMA = np.array([60.0, 4, 9, 2, 30]), np.array([1200.0, 100, 200, 150, 900])
VARIANTS = [Bayes2x2(exact=False, lookahead=3), BayesGeneral(exact=True, lookahead=1)]


@pytest.fixture(params=[*map(policy, POLICIES), *VARIANTS], ids=explore.name_of)
def scheme(request):
    return request.param


def assert_shares(shares, count):
    assert shares.shape == (count,)
    assert (shares >= 0).all()
    assert shares.sum() == pytest.approx(1, abs=1e-9)


@pytest.mark.parametrize(
    ("alpha", "gamma", "remaining", "traffic"),
    [
        ([4], [100], 20, 1000),
        ([4] * 7, [100] * 7, 20, 1000),
        (ALPHA, GAMMA, 20, 0),
        (ALPHA, GAMMA, 0, 1000),
        (ALPHA, GAMMA, np.inf, 1000),
        (ALPHA * 1e13, GAMMA * 1e13, 20, 1e15),
        ([4e14, 4e14, 4], [1e16, 1e16, 100], [3, 0, 1e9], 1),
        ([0, 0, 5], [0, 10, 5], 5, 100),
        ([0, 0], [10, 10], 5, 100),
    ],
)
def test_shares_sum_to_one_in_corner_cases(scheme, alpha, gamma, remaining, traffic):
    for each in scheme, replace(scheme, cap=0.15):
        assert_shares(each.plan(alpha, gamma, remaining, traffic), len(alpha))


def test_shares_sum_to_one_in_random_states(scheme):
    rng = np.random.default_rng(0)
    for _ in range(60):
        count = rng.integers(1, 30)
        gamma = 10 ** rng.uniform(-2, rng.uniform(0, 12), count)
        starts = rng.integers(3, size=count) * (np.arange(count) > 0)
        shares = scheme.plan(
            gamma * 10 ** rng.uniform(-5, 0, count), gamma, rng.integers(40, size=count),
            10 ** rng.uniform(-1, 9, rng.integers(1, 5)), starts=starts,
            discount=rng.choice([1, 0.9, 0]), gains=rng.exponential(100, count),
        )  # fmt: skip
        assert_shares(shares, count)
        assert not shares[starts > 0].any()


def test_a_cap_leaves_the_rest_to_the_best_item(scheme):
    capped = pickle.loads(pickle.dumps(replace(scheme, cap=0.15)))
    assert capped.plan(ALPHA, GAMMA, 50, 1000)[0] >= 0.85 - 1e-12


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"alpha": [1, 200]}, "alpha, row 2: 200 clicks is more than its 100 views"),
        ({"alpha": [1, -1]}, "alpha, row 2: -1"),
        ({"gamma": [np.nan, 5]}, "gamma, row 1: nan"),
        ({"gamma": [5, 5, 5]}, "one for each of 2 items"),
        ({"alpha": []}, "alpha must be a list"),
        ({"remaining": [1, -2]}, "remaining, row 2"),
        ({"traffic": "many"}, "traffic must be numbers"),
        ({"starts": 1}, "no item is live"),
    ],
)
def test_bad_states_are_refused_by_row(change, message):
    state = {"alpha": [1, 2], "gamma": [100, 100], "remaining": 5, "traffic": 100}
    with pytest.raises(InputError, match=message):
        Bayes2x2().plan(**state | change)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("best", {}, "must be one of"),
        ("ucb", {"rho": 1}, "has no rho"),
        ("ucb", {"width": "wide"}, "width cannot be"),
        ("ucb", {"cap": 0.01}, "cap includes epsilon"),
        ("gittins", {"discount": 1}, "below 1"),
    ],
)
def test_bad_names_and_settings_are_refused(name, settings, message):
    with pytest.raises(InputError, match=message):
        policy(name, settings)


def excess(alpha, gamma, n, bar, discount=1.0, exact=False):
    """`E[max(p₁ − bar, 0)]`, by summing over clicks or over a fine normal grid."""
    rate, n = alpha / gamma, np.asarray(n)[..., None]
    if exact:
        outcomes = np.arange(400)
        chances = stats.nbinom.pmf(outcomes, alpha, gamma / (gamma + n))
    else:
        steps = np.linspace(-7, 7, 701)
        outcomes = n * rate + steps * np.sqrt(n * rate * (1 + n / gamma))
        chances = stats.norm.pdf(steps) * 0.02
    estimates = (discount * alpha + outcomes) / (discount * gamma + n)
    return (chances * np.maximum(estimates - bar, 0)).sum(axis=-1)


@pytest.mark.parametrize(("exact", "discount"), [(False, 1), (False, 0.8), (True, 1), (True, 0.8)])
@pytest.mark.parametrize(("alpha", "gamma"), [(4, 100), (0.5, 25), (9, 200), (10, 1000)])
def test_bayes2x2_maximises_the_gain(alpha, gamma, exact, discount):
    def gain(n):
        return n * (alpha / gamma - 0.05) + 10_000 * excess(alpha, gamma, n, 0.05, discount, exact)

    scheme = Bayes2x2(rho=1, exact=exact)
    share = scheme.plan([5e4, alpha], [1e6, gamma], 10, 1000, discount=discount)[1]
    best = max(gain(np.arange(1.0, 1001, 2)).max(), 0)
    # The exact gain has a ripple for each whole click, and any of the top ones will do.
    assert (gain(1000 * share) if share else 0) >= best * (0.98 if exact else 0.999) - 1e-6


def test_bayes_general_is_near_the_minimum_of_the_lagrangian():
    """At the prices that a general solver finds, the plan is every item's own best reply."""
    later, amounts = 1000.0 * np.array([10, 10, 6, 10, 3]), np.linspace(1e-9, 1000, 101)

    def gains(prices, n):
        return np.array([
            each * (a / g - prices[0]) + left * excess(a, g, each, prices[1])
            for a, g, left, each in zip(ALPHA, GAMMA, later, n, strict=True)
        ])  # fmt: skip

    def dual(prices):
        return 1000 * prices[0] + 10_000 * prices[1] + gains(prices, [amounts] * 5).max(1).sum()

    found = optimize.minimize(dual, [0.05, 0.05], method="Nelder-Mead", tol=1e-3)
    shares = BayesGeneral(lookahead=1).plan(ALPHA, GAMMA, later / 1000, 1000)

    def worth(shares):
        return 1000 * found.x[0] + 10_000 * found.x[1] + gains(found.x, 1000 * shares + 1e-9).sum()

    assert found.fun - worth(shares) < 0.05 * (found.fun - worth(np.full(5, 0.2)))


def test_bayes_general_explores_less_when_better_items_are_coming():
    alone = BayesGeneral(lookahead=1).plan(ALPHA, GAMMA, 20, 1000)
    crowded = BayesGeneral(lookahead=1).plan(
        [*ALPHA, 900], [*GAMMA, 3000], 20, 1000, starts=[0] * 5 + [1]
    )
    assert alone[0] < 0.7
    assert crowded[0] > 0.95


@pytest.mark.parametrize("name", ["bayes2x2", "bayes-general", "horizon-index"])
def test_an_item_about_to_end_is_not_explored(name):
    state = [500, 4, 4], [10_000, 100, 100], [30, 30, 0], 1000
    _, lasting, ending = policy(name).plan(*state)
    assert lasting > 0.02
    assert ending == 0


def test_thompsons_shares_are_the_chances_of_being_best():
    draws = np.random.default_rng(0).gamma(ALPHA, 1 / GAMMA, (400_000, 5))
    chances = np.bincount(draws.argmax(axis=1)) / len(draws)
    # Four Monte Carlo errors are 0.003; the cube-root approximation adds about 0.002.
    np.testing.assert_allclose(
        explore.Thompson(1, 0).plan(ALPHA, GAMMA, 5, 100), chances, atol=0.005
    )


@pytest.mark.parametrize("kind", ["ucb1", "poker"])
def test_a_hypothetical_run_matches_one_made_view_by_view(kind):
    rates, given, views = ALPHA / GAMMA, np.zeros(5), 2000
    step = (rates.max() - np.sort(rates)[-3]) / np.sqrt(5)
    for view in range(views):
        n = GAMMA + given
        doubt = np.log(n.sum()) / n
        if kind == "ucb1":
            bonus = np.sqrt(doubt * np.minimum(0.25, rates * (1 - rates) + np.sqrt(2 * doubt)))
        else:
            bonus = 30 * step * stats.gamma.sf(rates.max() + step, rates * n, scale=1 / n)
        given[(rates + bonus).argmax()] += 1
        if view == 0:
            np.testing.assert_array_equal(policy(f"wta-{kind}").plan(ALPHA, GAMMA, 5, views), given)
    # The largest chunk is 6% of the views.
    np.testing.assert_allclose(
        policy(f"b-{kind}").plan(ALPHA, GAMMA, 5, views), given / views, atol=0.06
    )


@pytest.mark.parametrize(
    ("scheme", "expected"),
    [
        (explore.EpsilonGreedy(epsilon=0.3), [0.8, 0.1, 0.1]),
        (explore.DecayingEpsilon(views=120), [0.8, 0.1, 0.1]),
        (explore.FewViewsEpsilon(0.2, 150), [0.8, 0.1, 0.1]),
        (explore.SoftMax(1), [5 / 10, 4 / 10, 1 / 10]),
        (explore.RateSoftMax(0.01 / np.log(2)), [16 / 25, 8 / 25, 1 / 25]),
        (explore.Exp3(np.log(2), 0.3), [0.2, 0.3, 0.5]),
        (explore.UCB(0.5), [1, 0, 0]),
        (explore.UCB(1), [0, 1, 0]),
    ],
)
def test_simple_schemes_follow_their_formulas(scheme, expected):
    shares = scheme.plan([50, 4, 1], [1000, 100, 100], 5, 100, gains=[0, 1, 2])
    np.testing.assert_allclose(shares, expected)
