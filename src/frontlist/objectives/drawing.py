"""From one visit's plan to a list."""

import numpy as np

from frontlist.explore.chance import deal, mixed, stream_of, uniform
from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import inlined, kernel
from frontlist.objectives.projection import (
    BLOCK_START,
    EXPOSURE,
    GIVER,
    PAIR,
    SLOT,
    SURPLUS,
    project,
    workspace,
)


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
    scores: Floats,
    shares: Floats,
) -> tuple[Ints, Floats]:
    """Draw each visit's list from its plan. Arguments and results are as for `choose_lists`.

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
            shown[visit, slot, 0], shown[visit, slot, 1] = scores[0, pair], scores[1, pair]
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
