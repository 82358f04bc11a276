"""Drawing a list in which each category has a quota, with exact probabilities.

The perturbed lists of `frontlist.explore.lists` simply pass over an item whose category is full.
But a uniform list may break a quota, so the random list is dealt from tickets: a category of `n`
items has `t = min(quota, n)` of the `T` tickets, each slot takes a ticket without replacement, and
each ticket a distinct item of its category. So `P(item in slot) = t/(T·n)`, in every slot.
"""

import numpy as np

from frontlist.explore.lists import LISTS, POOL, mixed, noise_for, rankable, stream_of, uniform
from frontlist.explore.slates import ChoiceSets, Quotas, Slates
from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import kernel


def draw_capped(
    choices: ChoiceSets,
    quotas: Quotas,
    perturbation: tuple[float, float, float],
    epsilon: float,
    seed: int,
    visit: int,
    shares: Floats,
) -> Slates:
    """`Policy.choose`, for one visit with quotas."""
    (bonus, temper, temperature), scores = perturbation, choices.scores
    values = scores.utility + bonus * scores.utility_sd
    scales, noise = temperature + temper * scores.utility_sd, noise_for(temperature > 0)
    lists = LISTS if temper > 0 or temperature > 0 else 1
    places, chances = _choose(
        values, scales, *quotas, choices.k, lists, epsilon, noise, seed, visit, shares
    )
    reported = np.column_stack([scores.mean[places], scores.sd[places], chances])
    return Slates(choices.items[places][None], reported[None])


@kernel
def _choose(
    values: Floats,
    scales: Floats,
    categories: Ints,
    quotas: Ints,
    k: int,
    lists: int,
    epsilon: float,
    noise: Floats,
    seed: int,
    visit: int,
    shares: Floats,
) -> tuple[Ints, Floats]:
    count, stream = len(values), np.empty(1, np.uint64)
    stream[0] = stream_of(seed, visit)
    sizes, left = np.zeros(len(quotas), np.int64), np.empty(len(quotas), np.int64)
    runs, total = np.empty(count, np.int64), 0
    for n in range(count):
        values[n], scales[n] = rankable(values[n], scales[n])
        runs[n] = int(uniform(stream) * POOL)
        sizes[categories[n]] += 1
        total += sizes[categories[n]] <= quotas[categories[n]]
    length = min(k, total)
    leaders, heights = np.empty((lists + 1, length), np.int32), np.empty(count)
    for each in range(lists):
        for n in range(count):
            heights[n] = values[n] + scales[n] * noise[runs[n] + each]
        for category in range(len(quotas)):
            left[category] = quotas[category]
        for slot in range(length):
            best, highest = -1, -np.inf
            for n in range(count):
                if heights[n] > highest and left[categories[n]] > 0:
                    best, highest = n, heights[n]
            leaders[each, slot], heights[best] = best, -np.inf
            left[categories[best]] -= 1

    served = int(uniform(stream) * lists)
    if uniform(stream) < epsilon:
        served, free, dealt = lists, np.zeros(len(quotas), np.int64), np.zeros(count, np.bool_)
        for category in range(len(quotas)):
            left[category], free[category] = min(quotas[category], sizes[category]), sizes[category]
        for slot in range(length):
            ticket, category = int(uniform(stream) * (total - slot)), 0
            while ticket >= left[category]:
                ticket -= left[category]
                category += 1
            skip, pick = int(uniform(stream) * free[category]), -1
            while skip >= 0:
                pick += 1
                skip -= categories[pick] == category and not dealt[pick]
            leaders[served, slot], dealt[pick] = pick, True
            left[category] -= 1
            free[category] -= 1
    probabilities = np.empty(length)
    for slot in range(length):
        agreeing, category = 0, categories[leaders[served, slot]]
        for each in range(lists):
            agreeing += leaders[each, slot] == leaders[served, slot]
        at_random = min(quotas[category], sizes[category]) / (total * sizes[category])
        probabilities[slot] = mixed(agreeing / lists, at_random, epsilon)
    for slot in range(min(length, len(shares))):
        for n in range(count):
            size = sizes[categories[n]]
            shares[slot, n] = epsilon * min(quotas[categories[n]], size) / (total * size)
        for each in range(lists):
            shares[slot, leaders[each, slot]] += (1 - epsilon) / lists
    return leaders[served], probabilities
