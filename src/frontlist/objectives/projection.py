"""From prices to one visit's plan.

A pair's worth is `Σ prices[o, item]·values[o, pair]`. An item's *exposure* is its chance of each
slot, weighted by that slot. The exposures that lists can give form the permutahedron of the slot
weights, which for one slot is the simplex. A visit's plan is `worth/γ` projected onto it.
"""

from typing import NamedTuple

import numpy as np

from frontlist.explore.lists import deal, mixed, most_offered, stream_of, uniform
from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import inlined, kernel

WORTH, EXPOSURE, SURPLUS, BLOCK_WORTH, BLOCK_WEIGHT = range(5)
PAIR, BLOCK_START, GIVER, SLOT = range(4)


class SlotWeights(NamedTuple):
    """Row `n` is for a list of `n` items: its slots from best to worst, and their weights."""

    slots: Ints
    weights: Floats

    @classmethod
    def of(cls, weights: Floats) -> "SlotWeights":
        rows = np.tril(np.tile(weights, (len(weights) + 1, 1)), -1)
        slots = np.argsort(-rows, axis=1, kind="stable")
        return cls(slots, np.take_along_axis(rows, slots, axis=1))


@kernel
def tally(
    values: Floats,
    items: Ints,
    starts: Ints,
    lengths: Ints,
    traffic: Floats,
    prices: Floats,
    ladder: Floats,
    gamma: float,
    floor_objectives: Ints,
    floor_items: Floats,
) -> tuple[Floats, float, Floats]:
    """Add up the visits' plans, skipping those with no traffic.

    Returns what each item earns of each objective, the sum of squared exposures, and `γ` times the
    derivative of each floor's total by each floor's price. Floor `c` counts
    `floor_items[item, c]` of objective `floor_objectives[c]`.
    """
    floors = len(floor_objectives)
    earned, squares, slopes = np.zeros(prices.shape), 0.0, np.zeros((floors, floors))
    numbers, places = workspace(starts)
    terms, sums = np.empty(floors), np.empty(floors)
    for visit in range(len(traffic)):
        first, count, share = starts[visit], starts[visit + 1] - starts[visit], traffic[visit]
        length = min(lengths[visit], count, ladder.shape[1])
        if share == 0 or length == 0:
            continue
        blocks = project(
            values, items, first, count, prices, ladder, length, gamma, numbers, places
        )
        for block in range(blocks):
            begin, end = places[BLOCK_START, block], places[BLOCK_START, block + 1]
            for rank in range(begin, end):
                pair, exposure = first + places[PAIR, rank], numbers[EXPOSURE, rank]
                squares += share * exposure * exposure
                for objective in range(len(values)):
                    earned[objective, items[pair]] += share * exposure * values[objective, pair]
            if end - begin == 1:
                continue
            # Exposure moves only within a block, so the slopes are its terms' scatter.
            for c in range(floors):
                sums[c] = 0
            for rank in range(begin, end):
                pair = first + places[PAIR, rank]
                for c in range(floors):
                    terms[c] = values[floor_objectives[c], pair] * floor_items[items[pair], c]
                    sums[c] += terms[c]
                _add_outer(slopes, terms, share)
            _add_outer(slopes, sums, -share / (end - begin))
    return earned, squares, slopes


@kernel
def add_exploration(values: Floats, weights: Floats, sds: Floats) -> None:
    """Set the last row to what a click rate one sd higher adds to the others' weighted sum."""
    for pair in range(len(sds)):
        worth = 0.0
        for objective in range(len(weights)):
            worth += weights[objective] * values[objective, pair]
        values[-1, pair] = abs(worth) * sds[pair] / (abs(values[0, pair]) + 1e-12)


@kernel
def workspace(starts: Ints) -> tuple[Floats, Ints]:
    longest = most_offered(starts)
    return np.empty((5, longest + 1)), np.empty((4, longest + 1), np.int64)


@inlined
def project(
    values: Floats,
    items: Ints,
    first: int,
    count: int,
    prices: Floats,
    ladder: Floats,
    length: int,
    gamma: float,
    numbers: Floats,
    places: Ints,
) -> int:
    """Rank the contenders and find their exposures. Returns the number of blocks that they form."""
    # This is isotonic regression by pooling adjacent violators. Items in a block share its slots.
    worth, offered = numbers[WORTH], items[first : first + count]
    for n in range(count):
        worth[n] = 0.0
    for objective in range(len(values)):
        row, price = values[objective, first : first + count], prices[objective]
        for n in range(count):
            worth[n] += row[n] * price[np.uint32(offered[n])]
    planned = min(length, ladder.shape[1])
    # No exposure exceeds the best slot's weight, so items further behind than that get none.
    cut = _nth_highest(worth, count, length, numbers[EXPOSURE]) - gamma * ladder[planned, 0]
    ranked, order = 0, places[PAIR]
    for n in range(count):
        if not worth[n] < cut:
            order[ranked] = n
            ranked += 1
    _sort(order, ranked, worth)

    # Worth is summed relative to each block's first item, so that ties stay exact as γ nears 0.
    starts, gaps, weights = places[BLOCK_START], numbers[BLOCK_WORTH], numbers[BLOCK_WEIGHT]
    blocks = 0
    for rank in range(ranked):
        begin, gap, weight = rank, 0.0, ladder[planned, rank] if rank < planned else 0.0
        while blocks:
            before = starts[blocks - 1]
            size, other_size = rank + 1 - begin, begin - before
            drop = worth[order[begin]] - worth[order[before]]
            mine = drop + (gap - gamma * weight) / size
            if mine <= (gaps[blocks - 1] - gamma * weights[blocks - 1]) / other_size:
                break
            blocks -= 1
            begin, gap, weight = before, gaps[blocks] + gap + size * drop, weights[blocks] + weight
        if weight == 0 and rank >= length:
            ranked = rank
            break
        starts[blocks], gaps[blocks], weights[blocks] = begin, gap, weight
        blocks += 1
    starts[blocks] = ranked
    for block in range(blocks):
        size, top = starts[block + 1] - starts[block], worth[order[starts[block]]]
        for rank in range(starts[block], starts[block + 1]):
            lead = worth[order[rank]] - top - gaps[block] / size
            numbers[EXPOSURE, rank] = max(lead / gamma + weights[block] / size, 0.0)
    return blocks


@inlined
def _nth_highest(worth: Floats, count: int, nth: int, highest: Floats) -> float:
    last = -np.inf
    if nth == 1:
        for n in range(count):
            last = max(last, worth[n])
        return last
    for place in range(nth):
        highest[place] = last
    for n in range(count):
        if worth[n] > last:
            place = nth - 1
            while place > 0 and worth[n] > highest[place - 1]:
                highest[place] = highest[place - 1]
                place -= 1
            highest[place] = worth[n]
            last = highest[nth - 1]
    return last


@inlined
def _sort(order: Ints, count: int, worth: Floats) -> None:
    """Shell's sort, best first. It needs no memory, and there are seldom more than a few items."""
    step = count
    while step > 1:
        step = max(step // 3, 1)
        for n in range(step, count):
            moving, place = order[n], n
            while place >= step and worth[order[place - step]] < worth[moving]:
                order[place] = order[place - step]
                place -= step
            order[place] = moving


@inlined
def _add_outer(matrix: Floats, vector: Floats, weight: float) -> None:
    for row in range(len(vector)):
        if vector[row] != 0:
            for column in range(len(vector)):
                matrix[row, column] += weight * vector[row] * vector[column]


@kernel
def draw(
    values: Floats,
    items: Ints,
    starts: Ints,
    prices: Floats,
    ladder: Floats,
    ladder_slots: Ints,
    gamma: float,
    k: int,
    epsilon: float,
    seed: int,
    first_visit: int,
    means: Floats,
    sds: Floats,
    shares: Floats,
) -> tuple[Ints, Floats]:
    """Draw each visit's list from its plan. Returns the fields of `Slates`.

    The best list is changed by a series of random swaps, each of which hands exposure from an item
    with too much to one with too little (Hardy, Littlewood and Pólya's transfers). The same swaps,
    averaged, give the chance of every item in every slot.
    """
    visits = len(starts) - 1
    numbers, places = workspace(starts)
    k = min(k, numbers.shape[1] - 1)
    chosen, shown = np.full((visits, k), -1, np.int32), np.zeros((visits, k, 3))
    chances, stream = np.empty((numbers.shape[1], k)), np.empty(1, np.uint64)
    for visit in range(visits):
        first, count = starts[visit], starts[visit + 1] - starts[visit]
        length = min(k, count)
        if length == 0:
            continue
        stream[0] = stream_of(seed, first_visit + visit)
        blocks = project(
            values, items, first, count, prices, ladder, length, gamma, numbers, places
        )
        ranked, planned = places[BLOCK_START, blocks], min(length, ladder.shape[1])
        for rank in range(ranked):
            slot = ladder_slots[planned, rank] if rank < planned else rank
            places[SLOT, rank] = slot
            weight = ladder[planned, rank] if rank < planned else 0.0
            numbers[SURPLUS, rank] = weight - numbers[EXPOSURE, rank]
            for each in range(length):
                chances[rank, each] = each == slot
        _transfer(ranked, length, numbers, places, chances, stream)
        for rank in range(ranked):
            if places[SLOT, rank] < length:
                chosen[visit, places[SLOT, rank]] = places[PAIR, rank]
        if uniform(stream) < epsilon:
            deal(chosen[visit, :length], places[GIVER, :count], stream)
        for slot in range(length):
            pair, chance = first + chosen[visit, slot], 0.0
            for rank in range(ranked):
                if first + places[PAIR, rank] == pair:
                    chance = chances[rank, slot]
            chosen[visit, slot] = items[pair]
            shown[visit, slot, 0], shown[visit, slot, 1] = means[pair], sds[pair]
            shown[visit, slot, 2] = mixed(chance, 1 / count, epsilon)
        for slot in range(min(length, len(shares))):
            for n in range(count):
                shares[slot, first + n] = epsilon / count
            for rank in range(ranked):
                shares[slot, first + places[PAIR, rank]] += (1 - epsilon) * chances[rank, slot]
    return chosen, shown


@inlined
def _transfer(
    ranked: int, length: int, numbers: Floats, places: Ints, chances: Floats, stream: Ints
) -> None:
    surplus, exposure, slots, givers = numbers[SURPLUS], numbers[EXPOSURE], places[SLOT], 0
    for taker in range(ranked):
        while surplus[taker] < -1e-14 and givers:
            giver = places[GIVER, givers - 1]
            moved = min(surplus[giver], -surplus[taker])
            spread = max(exposure[giver] - exposure[taker], 0.0) + surplus[giver] - surplus[taker]
            chance = moved / spread
            if uniform(stream) < chance:
                slots[giver], slots[taker] = slots[taker], slots[giver]
            for slot in range(length):
                change = chance * (chances[giver, slot] - chances[taker, slot])
                chances[giver, slot] -= change
                chances[taker, slot] += change
            if moved == surplus[giver]:
                givers -= 1
            surplus[giver] -= moved
            surplus[taker] += moved
        if surplus[taker] > 1e-14:
            places[GIVER, givers] = taker
            givers += 1
