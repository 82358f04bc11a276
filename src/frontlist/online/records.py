"""Copying the beliefs that some events touch into flat records, and back.

A model can have any number of blocks, and numba compiles a kernel afresh for each number of
arguments. Records of every block lie in one array, so one kernel serves every model.

A record is a mean and a packed covariance. One that is to learn goes on with its time, then the
mean and covariance that it fades toward.
"""

import numpy as np

from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import kernel
from frontlist.online.beliefs import Beliefs, recall, remember

INACTIVE = -1


@kernel
def check_out(
    beliefs: Beliefs,
    rows: Ints,
    source: Ints,
    now: float,
    learn: bool,
    first: int,
    places: Ints,
    block: int,
) -> tuple[Floats, Ints]:
    """A record for each distinct row of `rows[source]`, and those rows.

    `places[:, block]` gets where each event's record begins, if the records are laid from `first`.
    """
    size = beliefs.start_means.shape[1]
    half = size + len(beliefs.newcomer_covariance)
    length = 2 * half + 1 if learn else half
    owners, count = np.empty(len(source), np.int32), 0

    buckets = 2
    while buckets < 2 * min(len(source), len(rows), len(beliefs.places)):
        buckets *= 2
    table = np.full(buckets, INACTIVE, np.int32)  # open addressing
    for n in range(len(source)):
        row = rows[source[n]]
        if row == INACTIVE:
            places[n, block] = INACTIVE
            continue
        bucket = (row * 2654435761 >> 7) & (buckets - 1)
        while table[bucket] != INACTIVE and owners[table[bucket]] != row:
            bucket = (bucket + 1) & (buckets - 1)
        if table[bucket] == INACTIVE:
            table[bucket], owners[count] = count, row
            count += 1
        places[n, block] = first + table[bucket] * length

    records = np.empty((count, length))
    for index in range(count):
        row, record = owners[index], records[index]
        recall(beliefs, row, -np.inf if learn else now, record[:size], record[size:half])
        if learn:
            place, start = beliefs.places[row], record[half + 1 :]
            record[half] = beliefs.times[place] if place >= 0 else -np.inf
            recall(beliefs, row, np.inf, start[:size], start[size:])
    return records, owners[:count]


@kernel
def check_in(beliefs: Beliefs, records: Floats, owners: Ints) -> None:
    size = beliefs.start_means.shape[1]
    half, unchanged = records.shape[1] // 2, np.zeros(size)
    for index, row in enumerate(owners):
        record = records[index]
        mean, covariance = record[:size], record[size:half]
        remember(beliefs, row, record[half], 0.0, mean, covariance, unchanged, 0.0, 0.0)
