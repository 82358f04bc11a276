"""Drawing a top-k list, and the probability of each item being in its slot.

A random policy ranks `LISTS` perturbed copies of the scores and serves one of them. Given those
copies, `P(item in slot) = (1 − ε)·(share of the lists that have it there) + ε/candidates`
exactly, so importance weights are unbiased.
"""

from functools import cache

import numpy as np
from scipy.special import ndtri

from frontlist.explore.chance import deal, mixed, most_offered, stream_of, uniform
from frontlist.explore.policies import Policy
from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import inlined, kernel

LISTS = 256
POOL = 2**15
NO_SHARES = np.zeros((0, 0))


@cache
def noise_for(gumbel: bool) -> Floats:
    """Shuffled quantiles. A run from a random place is far cheaper than fresh draws."""
    quantiles = (np.random.default_rng(0).permutation(POOL) + 0.5) / POOL
    pool = -np.log(-np.log(quantiles)) if gumbel else ndtri(quantiles)
    return np.concatenate([pool, pool[:LISTS]]).astype(np.float32)


def choose_lists(
    policy: Policy,
    scores: Floats,
    starts: Ints,
    items: Ints,
    k: int,
    seed: int,
    first_visit: int,
    shares: Floats = NO_SHARES,
) -> tuple[Ints, Floats]:
    """Choose up to `k` of `items[starts[v]:starts[v + 1]]` for each visit `v`.

    `scores` has a column for each of `items`: the mean and sd to report, then the centre and sd to
    rank by. Returns each slot's item, or -1, and its mean, sd and probability. A visit's
    randomness depends only on `seed` and its number, so batches and single calls agree.

    `shares`, a row of zeros for each slot, receives the probability of every one of `items`.
    """
    bonus, temper, temperature = policy.perturbation()
    return _choose(
        scores, items, starts, int(min(k, len(items))), bonus, temper, temperature,
        float(policy.epsilon), noise_for(temperature > 0), seed, first_visit, shares,
    )  # fmt: skip


@kernel
def _choose(
    scores: Floats,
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
            values[n] = scores[2, first + n] + bonus * scores[3, first + n]
            scales[n] = temperature + temper * scores[3, first + n]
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
            numbers[visit, slot, 0], numbers[visit, slot, 1] = scores[0, n], scores[1, n]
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
        enters = np.int32(0)
        for each in range(lists):
            height[each] = centre + scale * run[each]
            enters |= np.int32(height[each] > heights[length - 1, each])
        if enters:
            holder[:] = candidate
            for slot in range(length):
                slot_heights, slot_leaders = heights[slot], leaders[slot]
                for each in range(lists):
                    old, new = slot_heights[each], height[each]
                    swap = np.int32(-np.int32(new > old)) & (slot_leaders[each] ^ holder[each])
                    slot_leaders[each] ^= swap
                    holder[each] ^= swap
                    slot_heights[each] = new if new > old else old
                    height[each] = old if new > old else new
