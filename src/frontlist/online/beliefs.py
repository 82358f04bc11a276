"""A Gaussian belief about each entity's block `[bias, factors]`.

An entity that has learned nothing online has no state of its own: it is read from its start.
Covariances are packed lower triangles.
"""

from typing import NamedTuple

import msgspec
import numpy as np

from frontlist.numerics.arrays import Floats, Ints, grown
from frontlist.numerics.jit import inlined

UNLEARNED, GUEST = -1, -2


class Forgetting(msgspec.Struct, frozen=True):
    half_life: float
    """Seconds in which what was learned online fades halfway back to the start."""
    drift: float = 0.0
    """Variance added to the bias for each view, so that a busy entity can still change."""


class Beliefs(NamedTuple):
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
) -> Beliefs:
    size = means.shape[1]
    return Beliefs(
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
    beliefs: Beliefs, first: int, end: int, means: Floats, spreads: Floats, place: int
) -> Beliefs:
    """Write new entities into the rows `first:end`."""
    if end > len(beliefs.places):
        beliefs = beliefs._replace(
            start_means=grown(beliefs.start_means, end),
            spreads=grown(beliefs.spreads, end),
            places=grown(beliefs.places, end),
        )
    beliefs.start_means[first:end] = means
    beliefs.spreads[first:end] = spreads
    beliefs.places[first:end] = place
    return beliefs


def with_room(beliefs: Beliefs, learners: int) -> Beliefs:
    """Make sure that this many more entities can start to learn."""
    needed = int(beliefs.used[0]) + learners
    if needed <= len(beliefs.times):
        return beliefs
    names = ("means", "covariances", "couplings", "times")
    return beliefs._replace(**{name: grown(getattr(beliefs, name), needed) for name in names})  # type: ignore[arg-type]


@inlined
def recall(beliefs: Beliefs, entity: int, now: float, mean: Floats, covariance: Floats) -> float:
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
    beliefs: Beliefs,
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
