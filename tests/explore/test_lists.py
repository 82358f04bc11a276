import numpy as np
import pytest
from scipy.special import softmax

from frontlist import InputError
from frontlist.explore import UCB, EpsilonGreedy, Greedy, SoftMax, Thompson
from frontlist.explore.slates import ChoiceSets
from frontlist.online.scores import PairScores

CENTRES, SDS = np.array([0.0, 0.3, 0.25, -0.4, 0.1]), np.array([0.8, 0.1, 0.3, 0.2, 0.4])
VISITS = 60_000


def serve(policy, k):
    scores = np.tile([CENTRES, SDS, CENTRES, SDS], VISITS)
    items = np.tile(np.arange(5, dtype=np.int32), VISITS)
    chosen, numbers = policy.choose(
        ChoiceSets(5 * np.arange(VISITS + 1), items, PairScores(*scores), k), 7, 0
    )
    return chosen, numbers[..., 2]


@pytest.mark.parametrize(
    "policy", [Thompson(epsilon=0.1), SoftMax(epsilon=0.1), UCB(), EpsilonGreedy()]
)
def test_probabilities_are_exact_in_every_slot(policy, assert_mean):
    chosen, probabilities = serve(policy, 3)
    assert (np.diff(np.sort(chosen), axis=1) > 0).all()
    assert_mean((chosen[..., None] == np.arange(5)) / probabilities[..., None], 1)


def test_softmax_fills_the_first_slot_by_its_formula(assert_mean):
    chosen, _ = serve(SoftMax(0.3, epsilon=0), 1)
    assert_mean(chosen == np.arange(5), softmax(CENTRES / 0.3))


def test_thompson_ranks_like_fresh_posterior_draws(assert_mean):
    chosen, _ = serve(Thompson(0.5, 0, epsilon=0), 2)
    draws = CENTRES + 0.5 * SDS * np.random.default_rng(0).standard_normal((VISITS, 5))
    expected = np.argsort(-draws)[:, :2, None] == np.arange(5)
    assert_mean((chosen[..., None] == np.arange(5)).astype(float) - expected, 0)


@pytest.mark.parametrize(
    ("policy", "order"), [(Greedy(), [1, 2, 4]), (UCB(1, epsilon=0), [0, 2, 4])]
)
def test_deterministic_policies(policy, order):
    chosen, probabilities = serve(policy, 3)
    assert (chosen == order).all()
    assert (probabilities == 1).all()


@pytest.mark.parametrize("settings", [{"epsilon": 1.5}, {"temper": -1}, {"temper": np.nan}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        Thompson(**settings)
