from functools import cache

import pytest

from frontlist.explore import gittins_index


def optimal_arm(arms, pulls, discount):
    """The exact finite-horizon solution. An arm is `(alpha, gamma)`, or a known rate."""

    @cache
    def values(arms, pulls):
        def pull(place, arm):
            def after(state):
                changed = (*arms[:place], state, *arms[place + 1 :])
                return discount * max(values(changed, pulls - 1)) if pulls > 1 else 0

            if not isinstance(arm, tuple):
                return arm + after(arm)
            rate = arm[0] / arm[1]
            return rate * (1 + after((arm[0] + 1, arm[1] + 1))) + (1 - rate) * after(
                (arm[0], arm[1] + 1)
            )

        return [pull(place, arm) for place, arm in enumerate(arms)]

    found = values(tuple(arms), pulls)
    return found.index(max(found))


@pytest.mark.parametrize("arm", [(1, 2), (2, 7), (0.5, 10)])
@pytest.mark.parametrize(("discount", "pulls"), [(1, 1), (1, 25), (0.9, 12)])
def test_the_index_is_the_known_rate_at_which_the_optimal_choice_turns(arm, discount, pulls):
    index = gittins_index(*arm, discount, pulls=pulls)[0]
    assert optimal_arm([arm, index - 1e-6], pulls, discount) == 0
    assert optimal_arm([arm, index + 1e-6], pulls, discount) == 1


def test_the_highest_index_is_the_optimal_arm_even_with_the_lower_mean():
    """With this discount, the pulls after the twentieth are worth 0.1% of the whole."""
    choices = []
    for known in (11, 20), (13, 20):
        indexes = gittins_index(*zip((1, 2), known, strict=True), 0.7)
        choices.append(optimal_arm([(1, 2), known], 20, 0.7))
        assert indexes.argmax() == choices[-1]
    assert choices == [0, 1]
