"""Two sparse measures of how one item in a history speaks for another, from who chose both."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from frontlist.features.profiles import strongest
from frontlist.models.ranking import kernel_layout
from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import inlined, kernel
from frontlist.sampler.workers import Workers

NEIGHBOURS, MOST_LINKS = 50, 20_000_000
LONGEST_HISTORY = 1000  # as counting a history's pairs costs the square of its length
HEAD_SCALE, LARGEST_HEAD = 36, 4096  # The regression costs the cube of its items.
RIDGE = 3.0
ITEMS_AT_ONCE = 1024


class Similarities(NamedTuple):
    """Each has a row for the item that is scored, and a column for the item in the history."""

    cosine: sparse.csr_array
    regression: sparse.csr_array
    """EASE (Steck 2019) among the most chosen items. It discounts what a third item explains."""

    def mixed(self, weights: Floats) -> sparse.csr_array:
        return float(weights[0]) * self.cosine + float(weights[1]) * self.regression


def history_weights(sizes: Ints) -> Floats:
    """What each item of a history counts for. One of many says less than one of a few."""
    return (np.maximum(sizes, 1) ** -0.5).astype(np.float32)


def weighted(histories: sparse.csr_array) -> sparse.csr_array:
    sizes = np.diff(histories.indptr)
    layout = np.repeat(history_weights(sizes), sizes), histories.indices, histories.indptr
    return sparse.csr_array(layout, histories.shape)


def similarities(chosen: sparse.csr_array, workers: Workers) -> Similarities:
    """From a matrix of users by items, whose values are not read."""
    count = chosen.shape[1]
    if np.diff(chosen.indptr).max() > LONGEST_HISTORY:
        chosen = strongest(_with_popularity(chosen), LONGEST_HISTORY)
    popularity = np.bincount(chosen.indices, minlength=count)
    size = min(int(HEAD_SCALE * np.cbrt(chosen.nnz)), LARGEST_HEAD, int((popularity > 1).sum()))
    head = np.argsort(-popularity, kind="stable")[:size]
    places, gram = np.full(count, -1, np.int32), np.zeros((size, size), np.float32)
    places[head] = np.arange(size)

    width = min(NEIGHBOURS, max(MOST_LINKS // count, 1))
    nearest, cosines = np.zeros((count, width), np.int32), np.zeros((count, width), np.float32)
    layout = *kernel_layout(chosen.T.tocsr())[:2], *kernel_layout(chosen)[:2]
    weights = history_weights(np.diff(chosen.indptr)), history_weights(popularity)
    step = max(ITEMS_AT_ONCE, count // 64)
    workers.run(
        [
            partial(_count_pairs, at, at + step, *layout, *weights, places, gram, nearest, cosines)
            for at in range(0, count, step)
        ]
    )
    best, slopes = np.zeros((size, width), np.int32), np.zeros((size, width), np.float32)
    if size:
        gram[np.diag_indices(size)] += RIDGE * np.sqrt(popularity[head])
        root = linalg.cholesky(gram.T, overwrite_a=True)
        lower = linalg.lapack.spotri(root, overwrite_c=True)[0].T
        _strongest_slopes(lower + np.tril(lower, -1).T, best, slopes)
    return Similarities(
        _links(nearest, np.arange(count), cosines, count), _links(head[best], head, slopes, count)
    )


def _with_popularity(chosen: sparse.csr_array) -> sparse.csr_array:
    values = np.bincount(chosen.indices)[chosen.indices]
    return sparse.csr_array((values, chosen.indices, chosen.indptr), chosen.shape)


def _links(targets: Ints, sources: Ints, values: Floats, count: int) -> sparse.csr_array:
    kept = values != 0
    columns = np.repeat(sources.astype(np.int32), kept.sum(axis=1))
    return sparse.csr_array((values[kept], (targets[kept].astype(np.int32), columns)), (count,) * 2)


@inlined
def _offer(items: Ints, values: Floats, item: int, value: float) -> None:
    """Replace the least of a heap, whose entries are ordered by their size."""
    slot = 0
    while 2 * slot + 1 < len(values):
        child = 2 * slot + 1
        if child + 1 < len(values) and abs(values[child + 1]) < abs(values[child]):
            child += 1
        if abs(values[child]) >= abs(value):
            break
        items[slot], values[slot], slot = items[child], values[child], child
    items[slot], values[slot] = item, value


@kernel
def _count_pairs(
    first: int,
    last: int,
    item_starts: Ints,
    users: Ints,
    user_starts: Ints,
    items: Ints,
    user_weights: Floats,
    item_weights: Floats,
    places: Ints,
    gram: Floats,
    nearest: Ints,
    cosines: Floats,
) -> None:
    """For a range of items, fill their nearest items, and their rows of the head's Gram matrix."""
    shared, met = np.zeros(len(places), np.float32), np.empty(len(places) + 1, np.uint32)
    for item in range(first, min(last, len(places))):
        count, top, heights = 0, nearest[item], cosines[item]
        for user in users[item_starts[item] : item_starts[item + 1]]:
            for other in items[user_starts[user] : user_starts[user + 1]]:
                met[count] = other
                count += shared[other] == 0
                shared[other] += user_weights[user]
        for other in met[:count]:
            if places[item] >= 0 and places[other] >= 0:
                gram[places[item], places[other]] = shared[other]
            cosine = shared[other] * item_weights[item] * item_weights[other]
            if cosine > heights[0] and other != item:
                _offer(top, heights, other, cosine)
            shared[other] = 0


@kernel
def _strongest_slopes(precision: Floats, best: Ints, slopes: Floats) -> None:
    """The slope of item `j` on item `i` is `−P_ij/P_jj`. Each `i` keeps its largest."""
    scales = -1 / np.diag(precision)
    for item in range(len(precision)):
        top, heights = best[item], slopes[item]
        for other in range(len(precision)):
            slope = precision[item, other] * scales[other]
            if abs(slope) > abs(heights[0]) and other != item:
                _offer(top, heights, other, slope)
