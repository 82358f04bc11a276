"""Array types, grouping, and packed symmetric matrices."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from frontlist.numerics.jit import kernel

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
if TYPE_CHECKING:
    Array = np.ndarray[Any, Any]
else:
    Array = np.ndarray  # msgspec needs the bare class


@kernel
def group_by(keys: Ints, groups: int) -> tuple[Ints, Ints]:
    """A stable counting sort: `order[starts[g]:starts[g + 1]]` are the rows whose key is `g`."""
    starts = np.zeros(groups + 2, np.int64)
    for key in keys:
        starts[key + 2] += 1
    for group in range(groups):
        starts[group + 2] += starts[group + 1]
    order = np.empty(len(keys), np.int32)
    for row, key in enumerate(keys):
        order[starts[key + 1]] = row
        starts[key + 1] += 1
    return order, starts[:-1]


def pack(matrices: Floats) -> Floats:
    """The lower triangles of symmetric matrices, row after row.

    >>> pack(np.array([[1.0, 2.0], [2.0, 3.0]]))
    array([1., 2., 3.])
    """
    rows, columns = np.tril_indices(matrices.shape[-1])
    return np.ascontiguousarray(matrices[..., rows, columns])


def unpack(triangles: Floats) -> Floats:
    """The inverse of `pack`."""
    index = np.arange(int((2 * triangles.shape[-1]) ** 0.5))
    high, low = np.maximum.outer(index, index), np.minimum.outer(index, index)
    return np.take(triangles, high * (high + 1) // 2 + low, axis=-1)


def grown(array: NDArray[Any], rows: int) -> NDArray[Any]:
    """`array`, or a zero-filled larger copy, with room for `rows` rows. Growth is geometric."""
    if rows <= len(array):
        return array
    larger = np.zeros((max(rows, len(array) * 3 // 2), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


def kept_rows(array: NDArray[Any], kept: Bools) -> NDArray[Any]:
    """`array[kept]`, for an array that may cover only the first rows, or have spare ones."""
    return array[: len(kept)][kept[: len(array)]]


def renumbering(kept: Bools) -> Ints:
    """Each row's number once the others are gone, or -1.

    >>> renumbering(np.array([True, False, True])).tolist()
    [0, -1, 1]
    """
    return np.where(kept, kept.cumsum() - 1, -1)


def kept_runs(starts: Ints, kept: Bools) -> tuple[Ints, Bools]:
    """For rows stored end to end: the starts of the kept ones, and which entries are theirs."""
    sizes = np.diff(starts)
    return np.append(0, sizes[kept].cumsum()).astype(starts.dtype), kept.repeat(sizes)
