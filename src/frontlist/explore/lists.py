"""Drawing a top-k list, and the probability of each item being in its slot.

A random policy ranks `LISTS` perturbed copies of the scores and serves one of them. Given those
copies, `P(item in slot) = (1 − ε)·(share of the lists that have it there) + ε/candidates`
exactly, so importance weights are unbiased.
"""

from functools import cache

import numpy as np
from scipy.special import ndtri

from frontlist.explore.slates import ChoiceSets, Slates
from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import inlined, kernel

LISTS = 256
POOL = 2**15
FURTHEST = 1e18


@inlined
def _mix(state: np.uint64) -> np.uint64:
    """The finaliser of SplitMix64."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@inlined
def uniform(stream: Ints) -> float:
    stream[0] += np.uint64(0x9E3779B97F4A7C15)
    return (_mix(stream[0]) >> np.uint64(11)) * 2.0**-53


@inlined
def stream_of(seed: int, visit: int) -> np.uint64:
    return _mix(_mix(np.uint64(seed)) + np.uint64(visit))


@inlined
def most_offered(starts: Ints) -> int:
    most = 0
    for visit in range(len(starts) - 1):
        most = max(most, starts[visit + 1] - starts[visit])
    return most


@inlined
def deal(hand: Ints, deck: Ints, stream: Ints) -> None:
    """Fill `hand` with distinct numbers below the length of `deck`, which is scratch space."""
    for n in range(len(deck)):
        deck[n] = n
    for slot in range(len(hand)):
        pick = slot + int(uniform(stream) * (len(deck) - slot))
        hand[slot], deck[pick] = deck[pick], deck[slot]


@inlined
def mixed(planned: float, at_random: float, epsilon: float) -> float:
    """An item's probability in a slot, from its chances in a planned list and in a random one."""
    return min((1 - epsilon) * planned + epsilon * at_random, 1.0)


@inlined
def rankable(value: float, scale: float) -> tuple[float, float]:
    """Both finite, with NaN last. A slot that no comparison filled would be read as an index."""
    value = min(value, FURTHEST) if value > -FURTHEST else -FURTHEST
    return value, scale if abs(scale) < FURTHEST else 0.0


@cache
def noise_for(gumbel: bool) -> Floats:
    """Shuffled quantiles. A run from a random place is far cheaper than fresh draws."""
    quantiles = (np.random.default_rng(0).permutation(POOL) + 0.5) / POOL
    pool = -np.log(-np.log(quantiles)) if gumbel else ndtri(quantiles)
    return np.concatenate([pool, pool[:LISTS]]).astype(np.float32)


def draw_lists(
    choices: ChoiceSets,
    perturbation: tuple[float, float, float],
    epsilon: float,
    seed: int,
    first_visit: int,
    shares: Floats,
) -> Slates:
    """`Policy.choose`, for lists without quotas."""
    bonus, temper, temperature = perturbation
    chosen = _choose(
        *choices.scores, choices.items, choices.starts, int(min(choices.k, len(choices.items))),
        bonus, temper, temperature, epsilon, noise_for(temperature > 0), seed, first_visit, shares,
    )  # fmt: skip
    return Slates(*chosen)


@kernel
def _choose(
    means: Floats,
    sds: Floats,
    utilities: Floats,
    utility_sds: Floats,
    items: Ints,
    starts: Ints,
    k: int,
    bonus: float,
    temper: float,
    temperature: float,
    epsilon: float,
    noise: Floats,
    seed: int,
    first_visit: int,
    shares: Floats,
) -> tuple[Ints, Floats]:
    visits, longest = len(starts) - 1, most_offered(starts)
    k = min(k, longest)
    chosen, numbers = np.full((visits, k), -1, np.int32), np.zeros((visits, k, 3))
    values, scales = np.empty(longest), np.empty(longest)
    lists = LISTS if temper > 0 or temperature > 0 else 1
    leaders, heights = np.empty((k, lists), np.int32), np.empty((k, lists), np.float32)
    served, stream = np.empty(k, np.int32), np.empty(1, np.uint64)
    for visit in range(visits):
        first, count = starts[visit], starts[visit + 1] - starts[visit]
        length = min(k, count)
        if length == 0:
            continue
        stream[0] = stream_of(seed, first_visit + visit)
        for n in range(count):
            utility, sd = utilities[first + n], utility_sds[first + n]
            values[n], scales[n] = rankable(utility + bonus * sd, temperature + temper * sd)
        _rank_once(values[:count], served[:length])
        if lists == 1:
            for slot in range(length):
                leaders[slot, 0] = served[slot]
        else:
            _rank_perturbed(
                values[:count], scales, served[:length], noise, stream, leaders, heights
            )
            pick = int(uniform(stream) * lists)
            for slot in range(length):
                served[slot] = leaders[slot, pick]
        if uniform(stream) < epsilon:
            deal(served[:length], np.empty(count, np.int64), stream)
        for slot in range(length):
            agreeing = 0
            for each in range(lists):
                agreeing += leaders[slot, each] == served[slot]
            n = first + served[slot]
            chosen[visit, slot] = items[n]
            numbers[visit, slot, 0], numbers[visit, slot, 1] = means[n], sds[n]
            numbers[visit, slot, 2] = mixed(agreeing / lists, 1 / count, epsilon)
        for slot in range(min(length, len(shares))):
            shares[slot, first : first + count] = epsilon / count
            for each in range(lists):
                shares[slot, first + leaders[slot, each]] += (1 - epsilon) / lists
    return chosen, numbers


@inlined
def _rank_once(values: Floats, leaders: Ints) -> None:
    """The places of the highest values, best first. Ties go to the earlier one."""
    for candidate in range(len(values)):
        slot = min(candidate, len(leaders))
        while slot > 0 and values[candidate] > values[leaders[slot - 1]]:
            if slot < len(leaders):
                leaders[slot] = leaders[slot - 1]
            slot -= 1
        if slot < len(leaders):
            leaders[slot] = candidate


@inlined
def _beats_any(new: Floats, old: Floats) -> bool:
    beats = np.int32(0)
    for each in range(len(new)):
        beats |= np.int32(new[each] > old[each])
    return bool(beats)


@kernel
def _rank_perturbed(
    values: Floats,
    scales: Floats,
    favourites: Ints,
    noise: Floats,
    stream: Ints,
    leaders: Ints,
    heights: Floats,
) -> None:
    """Rank many perturbed copies at once. The loops over copies have no branches, and vectorise.

    Starting with `favourites`, the likely winners, lets most others fail at the first comparison.
    """
    length, lists = len(favourites), leaders.shape[1]
    done = np.zeros(len(values), np.bool_)
    heights[:] = -np.inf
    height, holder = np.empty(lists, np.float32), np.empty(lists, np.int32)
    for turn in range(length + len(values)):
        candidate = favourites[turn] if turn < length else turn - length
        if done[candidate]:
            continue
        done[candidate] = True
        run = noise[int(uniform(stream) * POOL) :]
        centre = np.float32(values[candidate] - values[favourites[0]])
        scale = np.float32(scales[candidate])
        for each in range(lists):
            height[each] = centre + scale * run[each]
        # Only the slots that it reaches in some copy need changing, and most reach few or none.
        top = end = min(turn + 1, length)
        while top and _beats_any(height, heights[top - 1]):
            top -= 1
        if top < end:
            holder[:] = candidate
            for slot in range(top, end):
                slot_heights, slot_leaders = heights[slot], leaders[slot]
                for each in range(lists):
                    old, new = slot_heights[each], height[each]
                    swap = np.int32(-np.int32(new > old)) & (slot_leaders[each] ^ holder[each])
                    slot_leaders[each] ^= swap
                    holder[each] ^= swap
                    slot_heights[each] = new if new > old else old
                    height[each] = old if new > old else new
