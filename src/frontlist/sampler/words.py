"""The collapsed Gibbs draw of each word's topic: one kernel for LDA, fLDA and new items.

With `n` the corpus counts and `t` the item's, both without the word `ℓ`, and `W` words in the item,

    P(k) ∝ (n_kℓ + η)/(n_k + Vη) · (t_k + λ) · exp(B_k/W − ((Ct)_k + C_kk/2)/W²)

The last factor is the responses' likelihood `exp(B'z̄ − ½·z̄'Cz̄)`. Its exponent is kept current, so
a word costs O(topics) however many events the item has. Rows over topics are padded.
"""

import math
from typing import NamedTuple

import numpy as np

from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import inlined, kernel
from frontlist.numerics.simd import (
    LANES,
    count_below,
    larger,
    largest,
    last,
    load,
    power_of_two,
    prefetch,
    quotient,
    running_sums,
    splat,
    store,
)

MOST_TOPICS = 255  # a word's topic is a byte, with one value left for "none yet"
NO_RESPONSES = np.empty((0, 0), np.float32)
_NEVER = np.float32(-1e30)  # the exponent of padding


class WordTable(NamedTuple):
    """What items share. The numbers of words are exact up to 2²⁴ for one word in one topic."""

    counts: Floats
    """`n_kℓ`, a row for each word of the vocabulary."""
    totals: Floats
    """`n_k`, without padding."""
    word_prior: float
    item_prior: float

    @classmethod
    def of(cls, counts: Floats, size: int, word_prior: float, item_prior: float) -> "WordTable":
        counts = np.ascontiguousarray(counts, np.float32)
        return cls(counts, counts.sum(axis=0, dtype=np.float64)[:size], word_prior, item_prior)


@kernel
def draw_words(
    starts: Ints,
    words: Ints,
    topics: Ints,
    table: WordTable,
    grams: Floats,
    learns: bool,
    sweeps: int,
    seed: int,
    shares: Floats,
) -> None:
    """Redraw `topics[starts[j]:starts[j + 1]]` `sweeps` times over for each item `j` in turn.

    A word without a topic yet has the number of topics instead. `grams[j]` is the packed `C`
    followed by `B`, unless it is `NO_RESPONSES`. `shares[j]` becomes `z̄` averaged over the sweeps
    after the first quarter, or is left alone if the item has no words.

    If `learns`, the words are counted in the table. Otherwise it is only read, and every item
    gets the same random numbers, so that its shares depend on nothing but its words.
    """
    counts, totals = table.counts, table.totals
    size, width = len(totals), counts.shape[1]
    supervised, vectors = len(grams) > 0, width // LANES
    # Counts change by whole vectors: a load that follows a store to one of its lanes would stall.
    units, pulls = np.zeros((size + 1, width), np.float32), np.zeros((size + 1, width), np.float32)
    scratch = np.zeros((5, width), np.float32)
    own, priors, others, powers, sums = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4]
    # Chances are summed down each lane and then across the lanes. Padding has none, so only
    # rounding can land on it.
    ranked = np.zeros(width + 1, np.int64)
    for k in range(width):
        if k < size:
            units[k, k], priors[k], ranked[k % LANES * vectors + k // LANES] = (
                1,
                table.item_prior,
                k,
            )
        else:
            others[k], powers[k] = 1, _NEVER
    word_prior, counted = splat(np.float32(table.word_prior)), splat(np.float32(learns))
    state, final = np.uint64(seed), len(words) - 1

    for item in range(len(shares)):
        first, end = starts[item], starts[item + 1]
        if first == end:
            continue
        for k in range(size):
            own[k], shares[item, k] = 0, 0
        for n in range(first, end):
            if topics[n] < size:
                own[topics[n]] += 1
        for k in range(size):
            if learns:
                totals[k] -= own[k]
            others[k] = totals[k] + len(counts) * table.word_prior
        if supervised:
            _start_powers(grams[item], own, size, end - first, pulls, powers)
        if not learns:
            state = np.uint64(seed)

        for sweep in range(sweeps):
            for n in range(first, end):
                prefetch(counts, words[min(n + 4, final)] * width)
                prefetch(counts, words[min(n + 4, final)] * width + width - 1)
                row, old = words[np.uintp(n)] * width, topics[np.uintp(n)] * width
                top = splat(_NEVER)
                if supervised:
                    for lane in range(0, width, LANES):
                        power = load(powers, lane) + load(pulls, old + lane)
                        store(powers, lane, power)
                        top = larger(top, power)
                    top = largest(top)
                column = splat(np.float32(0))
                for lane in range(0, width, LANES):
                    unit = load(units, old + lane)
                    here = load(own, lane) - unit
                    chance = (load(counts, row + lane) - counted * unit + word_prior) * quotient(
                        here + load(priors, lane), load(others, lane) + counted * here
                    )
                    if supervised:
                        chance *= power_of_two(load(powers, lane) - top)
                    column += chance
                    store(sums, lane, column)

                state, uniform = _next_uniform(state)
                across = running_sums(column)
                limits, rank = splat(uniform) * last(across) - (across - column), 0
                for lane in range(0, width, LANES):
                    rank += count_below(load(sums, lane), limits)
                topic = topics[np.uintp(n)] = ranked[np.uintp(rank)]

                for lane in range(0, width, LANES):
                    change = load(units, topic * width + lane) - load(units, old + lane)
                    store(own, lane, load(own, lane) + change)
                    if learns:
                        store(counts, row + lane, load(counts, row + lane) + change)
                    if supervised:
                        store(powers, lane, load(powers, lane) - load(pulls, topic * width + lane))
            if sweep >= sweeps // 4:
                for k in range(size):
                    shares[item, k] += own[k]
        scale = 1 / ((end - first) * (sweeps - sweeps // 4))
        for k in range(size):
            shares[item, k] *= scale
            if learns:
                totals[k] += own[k]


@inlined
def _start_powers(
    gram: Floats, own: Floats, size: int, words: int, pulls: Floats, powers: Floats
) -> None:
    """Write `C/W²`, and the exponents with every word counted, both as powers of two."""
    linear = 1 / (math.log(2) * words)
    entry = np.uintp(0)
    for a in range(size):
        for b in range(a + 1):
            pull = gram[entry] * (linear / words)
            pulls[np.uintp(a), np.uintp(b)] = pulls[np.uintp(b), np.uintp(a)] = pull
            entry += np.uintp(1)
        powers[a] = gram[size * (size + 1) // 2 + a] * linear - pulls[a, a] / 2
    width = len(powers)
    for a in range(size):
        for lane in range(0, width, LANES):
            store(powers, lane, load(powers, lane) - splat(own[a]) * load(pulls, a * width + lane))


@inlined
def _next_uniform(state: np.uint64) -> tuple[np.uint64, np.float32]:
    """SplitMix64 (Steele, Lea and Flood 2014), as a number strictly between 0 and 1."""
    state += np.uint64(0x9E3779B97F4A7C15)
    bits = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state, np.float32(np.int32(bits >> np.uint64(40)) | 1) * np.float32(2.0**-24)
