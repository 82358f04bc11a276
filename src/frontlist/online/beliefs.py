"""A Gaussian belief about each entity's block `[bias, factors]`.

An entity that has learned nothing online has no state of its own: it is read from its start.
Covariances are packed lower triangles.

Copying the beliefs that some events touch into flat records, and back.

A model can have any number of blocks, and numba compiles a kernel afresh for each number of
arguments. Records of every block lie in one array, so one kernel serves every model.

A record is a mean and a packed covariance. One that is to learn goes on with its time, then the
mean and covariance that it fades toward.
"""

from typing import NamedTuple

import msgspec
import numpy as np

from frontlist.numerics.arrays import Floats, Ints, grown
from frontlist.numerics.jit import inlined, kernel

UNLEARNED, GUEST = -1, -2
_LEARNED = ("means", "covariances", "couplings", "times")
INACTIVE = -1


class Forgetting(msgspec.Struct, frozen=True):
    half_life: float
    """Seconds in which what was learned online fades halfway back to the start."""
    drift: float = 0.0
    """Variance added to the bias for each view, so that a busy entity can still change."""


class GaussianState(NamedTuple):
    # A row for each entity:
    start_means: Floats
    spreads: Floats
    """Past the fitted entities, the start covariance is this times `newcomer_covariance`."""
    places: Ints
    """The entity's row in the learned arrays; or `UNLEARNED`; or `GUEST`, who never learns."""
    fitted_covariances: Floats
    newcomer_covariance: Floats
    # A row for each entity that has learned:
    means: Floats
    covariances: Floats
    couplings: Floats
    """How the mean moves with each slot's effect; see `frontlist.online.gaussian`."""
    times: Floats
    used: Ints
    half_life: float
    drift: float


def start_beliefs(
    means: Floats,
    spreads: Floats,
    fitted_covariances: Floats,
    newcomer_covariance: Floats,
    forgetting: Forgetting,
    coupled_slots: int,
) -> GaussianState:
    size = means.shape[1]
    return GaussianState(
        np.array(means, np.float32),
        np.array(spreads, np.float32),
        np.full(len(means), UNLEARNED, np.int32),
        np.ascontiguousarray(fitted_covariances, np.float32).view(),  # shared: it is the bulk
        np.array(newcomer_covariance, np.float64),
        np.zeros((0, size)),
        np.zeros((0, len(newcomer_covariance))),
        np.zeros((0, coupled_slots, size)),
        np.zeros(0),
        np.zeros(1, np.int64),
        float(forgetting.half_life),
        float(forgetting.drift),
    )


def with_starts(
    beliefs: GaussianState, rows: Ints | slice, means: Floats, spreads: Floats, place: int
) -> GaussianState:
    """Write new entities into these rows."""
    end = rows.stop if isinstance(rows, slice) else int(rows.max(initial=-1)) + 1
    if end > len(beliefs.places):
        beliefs = beliefs._replace(
            start_means=grown(beliefs.start_means, end),
            spreads=grown(beliefs.spreads, end),
            places=grown(beliefs.places, end),
        )
    beliefs.start_means[rows] = means
    beliefs.spreads[rows] = spreads
    beliefs.places[rows] = place
    return beliefs


def with_reset(beliefs: GaussianState, rows: Ints, means: Floats, spreads: Floats) -> GaussianState:
    """Return these distinct entities to a prior, and free the room that their learning took."""
    freed = beliefs.places[rows][beliefs.places[rows] >= 0]
    beliefs = with_starts(beliefs, rows, means, spreads, UNLEARNED)
    if len(fitted := rows[rows < len(beliefs.fitted_covariances)]):
        if not beliefs.fitted_covariances.flags.owndata:  # still the model's own array
            beliefs = beliefs._replace(fitted_covariances=beliefs.fitted_covariances.copy())
        prior = np.outer(beliefs.spreads[fitted], beliefs.newcomer_covariance)
        beliefs.fitted_covariances[fitted] = prior
    if len(freed):
        used = beliefs.used[0] = beliefs.used[0] - len(freed)
        holes = freed[freed < used]
        moved = np.flatnonzero(beliefs.places >= used)[: len(holes)]
        for name in _LEARNED:
            array = getattr(beliefs, name)
            array[holes] = array[beliefs.places[moved]]
            array[used : used + len(freed)] = 0
        beliefs.places[moved] = holes
    return beliefs


def with_room(beliefs: GaussianState, learners: int) -> GaussianState:
    """Make sure that this many more entities can start to learn."""
    needed = int(beliefs.used[0]) + learners
    if needed <= len(beliefs.times):
        return beliefs
    return beliefs._replace(**{name: grown(getattr(beliefs, name), needed) for name in _LEARNED})  # type: ignore[arg-type]


@inlined
def recall(
    beliefs: GaussianState, entity: int, now: float, mean: Floats, covariance: Floats
) -> float:
    """Write the belief as of `now`, and return the share of what was learned that remains.

    With `ρ = 2^(−Δt/half-life)`, `m = m₀ + ρ(m − m₀)` and `S = S₀ + ρ²(S − S₀)`. That is the
    Kalman prediction for a state that reverts to its start: bounded, and free of inverses.
    """
    for a in range(len(mean)):
        mean[a] = beliefs.start_means[entity, a]
    if entity < len(beliefs.fitted_covariances):
        for entry in range(len(covariance)):
            covariance[entry] = beliefs.fitted_covariances[entity, entry]
    else:
        for entry in range(len(covariance)):
            covariance[entry] = beliefs.spreads[entity] * beliefs.newcomer_covariance[entry]
    place = beliefs.places[entity]
    if place < 0:
        return 0.0
    then = beliefs.times[place]
    kept = np.exp2((then - now) / beliefs.half_life) if -np.inf < then < now else 1.0
    for a in range(len(mean)):
        mean[a] += kept * (beliefs.means[place, a] - mean[a])
    for entry in range(len(covariance)):
        covariance[entry] += kept * kept * (beliefs.covariances[place, entry] - covariance[entry])
    return kept


@inlined
def remember(
    beliefs: GaussianState,
    entity: int,
    now: float,
    views: float,
    mean: Floats,
    covariance: Floats,
    gain: Floats,
    slope: float,
    curvature: float,
) -> int:
    """Store `m + gain·slope` and `S − gain·gain'·curvature`. Returns the entity's place."""
    place = beliefs.places[entity]
    if place == GUEST:
        return GUEST
    if place == UNLEARNED:
        place = beliefs.places[entity] = beliefs.used[0]
        beliefs.used[0] += 1
    entry = np.uintp(0)
    for a in range(len(mean)):
        beliefs.means[place, a] = mean[a] + gain[a] * slope
        scaled = gain[a] * curvature
        for b in range(a + 1):
            beliefs.covariances[place, entry] = covariance[entry] - scaled * gain[b]
            entry += np.uintp(1)
    headroom = max(beliefs.newcomer_covariance[0] - beliefs.covariances[place, 0], 0.0)
    beliefs.covariances[place, 0] += min(beliefs.drift * views, headroom)
    beliefs.times[place] = now
    return place


@inlined
def project(covariance: Floats, partner: Floats, gain: Floats) -> float:
    """With `φ = [1, partner's factors]`, write `gain = Sφ` and return `φ'Sφ`."""
    entry = np.uintp(1)
    gain[0] = covariance[0]
    for a in range(1, len(gain)):
        along = partner[a]
        across = covariance[entry]
        gain[0] += across * along
        for b in range(1, a):
            value = covariance[entry + np.uintp(b)]
            across += value * partner[np.uintp(b)]
            gain[np.uintp(b)] += value * along
        gain[a] = across + covariance[entry + np.uintp(a)] * along
        entry += np.uintp(a + 1)
    variance = gain[0]
    for a in range(1, len(gain)):
        variance += gain[a] * partner[a]
    return max(variance, 0.0)


@kernel
def check_out(
    beliefs: GaussianState,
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
def check_in(beliefs: GaussianState, records: Floats, owners: Ints) -> None:
    size = beliefs.start_means.shape[1]
    half, unchanged = records.shape[1] // 2, np.zeros(size)
    for index, row in enumerate(owners):
        record = records[index]
        mean, covariance = record[:size], record[size:half]
        remember(beliefs, row, record[half], 0.0, mean, covariance, unchanged, 0.0, 0.0)
