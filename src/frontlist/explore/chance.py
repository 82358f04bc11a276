"""What every way of drawing a list shares: each visit's random stream, and the random list."""

import numpy as np

from frontlist.numerics.arrays import Ints
from frontlist.numerics.jit import inlined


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
