"""Each user's best items, for scores that are products. Memory does not grow with the users."""

import math
from functools import partial

import numpy as np
from scipy import sparse

from frontlist.models.base import Separable
from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import kernel
from frontlist.online.link import click_moments
from frontlist.sampler.workers import Workers

# A tile of scores stays in the second-level cache between being computed and being scanned.
TILE_USERS, TILE_ITEMS = 256, 768
RUN = 32


def best_items(scores: Separable, barred: sparse.csr_array, k: int, workers: Workers) -> Ints:
    """The places of each user's `k` best items that are not `barred`, padded with -1."""
    count = len(scores.items)
    best = np.full((len(scores.users), k), -1, np.int32)
    tiles = [slice(first, first + TILE_ITEMS) for first in range(0, count, TILE_ITEMS)]
    left, right = (np.ascontiguousarray(each, np.float32) for each in (scores.users, scores.items))
    profiles, words = scores.words or (barred[:, :0], sparse.csr_array((count, 0)))
    postings = [kernel_layout(words[tile].T.tocsr()) for tile in tiles] if words.nnz else []
    barred.sort_indices()
    no_variances = np.zeros((0, 0), np.float32)

    def rank(users: slice) -> None:
        heights = np.full(best[users].shape, -np.inf, np.float32)
        starts, items, _ = kernel_layout(barred[users])
        cursors, own = starts[:-1].copy(), kernel_layout(profiles[users])
        for number, tile in enumerate(tiles):
            values, variances = left[users] @ right[tile].T, no_variances
            if postings:
                _add_matches(*own, *postings[number], values)
            if scores.variances is not None:
                of_users, of_items = scores.variances
                variances = np.asarray(of_users[users] @ of_items[tile].T, np.float32)
            _keep_best(values, variances, tile.start, cursors, starts, items, heights, best[users])

    firsts = range(0, len(left), TILE_USERS)
    workers.run([partial(rank, slice(first, first + TILE_USERS)) for first in firsts])
    return best


def kernel_layout(matrix: sparse.csr_array) -> tuple[Ints, Ints, Floats]:
    """Fresh arrays, unsigned so that a kernel skips its checks for negative indices."""
    return (
        matrix.indptr.astype(np.uint32),
        matrix.indices.astype(np.uint32),
        matrix.data.astype("f4"),
    )


@kernel
def _add_matches(
    starts: Ints,
    words: Ints,
    weights: Floats,
    word_starts: Ints,
    items: Ints,
    item_weights: Floats,
    values: Floats,
) -> None:
    for user in range(len(values)):
        row = values[user]
        for n in range(starts[user], starts[user + 1]):
            weight, word = weights[n], words[n]
            for m in range(word_starts[word], word_starts[word + 1]):
                row[items[m]] += weight * item_weights[m]


@kernel
def _keep_best(
    values: Floats,
    variances: Floats,
    first: int,
    cursors: Ints,
    starts: Ints,
    barred: Ints,
    heights: Floats,
    best: Ints,
) -> None:
    """Merge a tile, whose first item is `first`, into the users' sorted lists.

    The log-odds of `E[σ(s)]` are at most `mean + variance/2`, so few need working out.
    """
    width, last = values.shape[1], best.shape[1] - 1
    for user in range(len(values)):
        row, top, leaders = values[user], heights[user], best[user]
        if len(variances):
            for n in range(width):
                row[n] += variances[user, n] / 2
        while cursors[user] < starts[user + 1] and barred[cursors[user]] < first + width:
            row[barred[cursors[user]] - first] = -np.inf
            cursors[user] += 1
        for begin in range(0, width, RUN):
            if begin + RUN <= width:
                lowest, enters = top[last], np.int32(0)
                for n in range(RUN):
                    enters |= np.int32(row[np.uintp(begin + n)] > lowest)
                if not enters:
                    continue
            for n in range(begin, min(begin + RUN, width)):
                height = row[n]
                if height > top[last] and len(variances):
                    variance = np.float64(max(variances[user, n], 0))
                    chance = click_moments(height - variance / 2, variance)[0]
                    height = np.float32(math.log(chance / (1 - chance)))
                if height > top[last]:
                    slot = last
                    while slot and height > top[slot - 1]:
                        top[slot], leaders[slot] = top[slot - 1], leaders[slot - 1]
                        slot -= 1
                    top[slot], leaders[slot] = height, first + n
