"""Online rank selection (Agarwal and Chen 2016, section 7.3.4).

Each entity keeps a belief for each of a few ranks, and all of them learn every event through
`frontlist.online.gaussian`. An entity with `n` views is served by the rank that has best predicted
other entities at about their `n`-th view. Ranks double, so all of them cost O(rank²) together.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from frontlist.numerics.arrays import Floats, Ints, grown, pack, unpack
from frontlist.numerics.jit import inlined, kernel
from frontlist.online.beliefs import (
    GUEST,
    UNLEARNED,
    Forgetting,
    GaussianState,
    start_beliefs,
    with_reset,
    with_room,
    with_starts,
)
from frontlist.online.gaussian import Site, follow_events, score_lists
from frontlist.online.slots import SLOTS

STAGES, STAGES_PER_DOUBLING = 48, 2
SMOOTHING, REACH = 0.5, 3
"""An event counts at the stages near its own, by this factor less for each step."""
MEMORY = 100_000
"""The events over which a stage's evidence fades."""
CLEAR_LEAD = 2.0
"""The log-likelihood by which a lower rank must lead. A smaller lead is likely noise."""


class Partners(NamedTuple):
    """The side that does not learn: each one's sparse features, and what follows from them."""

    values: Floats
    columns: Ints
    starts: Ints
    factors: Floats
    """`[0, B'x]`, laid out as a block whose bias is 0."""
    spreads: Floats
    """The share of a partner's variance that its missing features leave unknown."""


def ranks_up_to(rank: int) -> list[int]:
    """
    >>> ranks_up_to(10), ranks_up_to(0)
    ([0, 1, 2, 3, 5, 10], [0])
    """
    return [*ranks_up_to(rank // 2 if rank == 1 else (rank + 1) // 2), rank] if rank else [0]


class RankSelector:
    """`rungs` holds the fitted means and packed covariances of each rank, lowest first."""

    def __init__(
        self,
        rungs: Sequence[tuple[Floats, Floats]],
        views: Floats,
        covariance: Floats,
        partner_variances: Floats,
        forgetting: Forgetting,
        sites: list[Site],
    ) -> None:
        self.sites, self.views = sites, np.array(views, np.float64)
        self.evidence = np.zeros((STAGES, len(rungs)))
        self.beliefs, self._partners = [], []
        for means, covariances in rungs:
            size = means.shape[1]
            prior, ones = pack(covariance[:size, :size]), np.ones(len(means))
            self.beliefs.append(
                start_beliefs(means, ones, covariances, prior, forgetting, SLOTS - 1)
            )
            uncertainty = pack(np.diag(partner_variances[:size]))
            self._partners.append(
                start_beliefs(means[:0], ones[:0], covariances[:0], uncertainty, forgetting, 0)
            )

    def start(self, rows: Ints, spreads: Floats, learns: bool) -> None:
        """Begin new entities at the prior."""
        zero, place = np.zeros(1), UNLEARNED if learns else GUEST
        self.beliefs = [with_starts(each, rows, zero, spreads, place) for each in self.beliefs]
        self.views = grown(self.views, int(rows.max(initial=-1)) + 1)
        self.views[rows] = 0

    def reset(self, rows: Ints, spreads: Floats) -> None:
        self.beliefs = [with_reset(each, rows, np.zeros(1), spreads) for each in self.beliefs]
        self.views[rows] = 0

    def redescribe(self, rows: Ints, shifts: Floats, spreads: Floats) -> None:
        """New features moved these entities' offsets. Take back what their events already said."""
        moved = (shifts != 0) & (self.views[rows] > 0)
        known, shifts = rows[moved], shifts[moved]
        for beliefs in self.beliefs:
            if len(known):
                precision = np.linalg.inv(unpack(beliefs.newcomer_covariance))[0]
                pulls = np.outer(shifts / beliefs.spreads[known], precision)
                fitted = np.where(known < len(beliefs.fitted_covariances), known, -1)
                for means, covariances, places in (
                    (beliefs.start_means, beliefs.fitted_covariances, fitted),
                    (beliefs.means, beliefs.covariances, beliefs.places[known]),
                ):
                    has = places >= 0
                    change = np.einsum("nab,nb->na", unpack(covariances[places[has]]), pulls[has])
                    change[:, 0] -= shifts[has]
                    means[places[has]] += change
            beliefs.spreads[rows] = spreads

    def ranks(self, views: Floats) -> Ints:
        """The rank that now serves an entity with this many views."""
        sizes = np.array([beliefs.start_means.shape[1] for beliefs in self.beliefs])
        return sizes[_best_rungs(self.evidence, np.asarray(views, np.float64))] - 1

    def score(self, partners: Partners, met: Ints, rows: Ints, offsets: Floats) -> Floats:
        """`score_lists` for each pair of the partner `met[n]` and the entity `rows[n]`."""
        scores = np.empty((4, len(rows)))
        for rung, pairs in self._by_rung(rows):
            chosen = rows[pairs]
            scores[:, pairs] = score_lists(
                self._guests(rung, partners), self.beliefs[rung], self.sites[rung],
                met[pairs], offsets[pairs], np.arange(len(chosen) + 1), chosen,
            )  # fmt: skip
        return scores

    def process(
        self, partners: Partners, rows: Ints, slots: Ints, columns: Floats, learn: bool
    ) -> Floats:
        """`follow_events`, with a partner for each event."""
        met = np.arange(len(rows), dtype=np.int32)
        if not learn:
            predictions = np.empty((2, len(rows)))
            for rung, pairs in self._by_rung(rows):
                predictions[:, pairs] = follow_events(
                    self._guests(rung, partners), self.beliefs[rung], self.sites[rung], met[pairs],
                    rows[pairs], slots[pairs], np.ascontiguousarray(columns[:, pairs]), True, False,
                )  # fmt: skip
            return predictions

        places = self.beliefs[0].places
        if len(fresh := rows[places[rows] == UNLEARNED]):
            newcomers = len(np.unique(fresh))
            self.beliefs = [with_room(beliefs, newcomers) for beliefs in self.beliefs]
        predictions = np.empty((len(self.beliefs), 2, len(rows)))
        for rung, (beliefs, site) in enumerate(zip(self.beliefs, self.sites, strict=True)):
            predictions[rung] = follow_events(
                self._guests(rung, partners), beliefs, site, met, rows, slots, columns, True, True
            )
        noise = self.sites[0].noise_variance
        return _select(predictions, rows, columns, noise, places, self.views, self.evidence)

    def _by_rung(self, rows: Ints) -> Iterator[tuple[int, Ints | slice]]:
        rungs = _best_rungs(self.evidence, self.views[rows])
        used = np.bincount(rungs).nonzero()[0].tolist()
        for rung in used:
            yield rung, (rungs == rung).nonzero()[0] if len(used) > 1 else slice(None)

    def _guests(self, rung: int, partners: Partners) -> GaussianState:
        empty = self._partners[rung]
        means = np.ascontiguousarray(partners.factors[:, : empty.start_means.shape[1]])
        places = np.empty(len(means), np.int32)
        places.fill(GUEST)
        return GaussianState(means, partners.spreads, places, *empty[3:])


@inlined
def _stage(views: float) -> int:
    return min(int(STAGES_PER_DOUBLING * math.log2(1 + views)), STAGES - 1)


@inlined
def _best_rung(evidence: Floats, stage: int) -> int:
    """The evidence is each rung's lead over the highest."""
    best, lead = evidence.shape[1] - 1, CLEAR_LEAD
    for rung in range(evidence.shape[1] - 1):
        if evidence[stage, rung] > lead:
            best, lead = rung, evidence[stage, rung]
    return best


@kernel
def _best_rungs(evidence: Floats, views: Floats) -> Ints:
    rungs = np.empty(len(views), np.int64)
    for n in range(len(views)):
        rungs[n] = _best_rung(evidence, _stage(views[n]))
    return rungs


@inlined
def _log_likelihood(mean: float, response: float, views: float, noise: float) -> float:
    if noise > 0:
        return -views * (response / views - mean) ** 2 / (2 * noise)
    mean = min(max(mean, 1e-12), 1 - 1e-12)
    return response * math.log(mean) + (views - response) * math.log1p(-mean)


@kernel
def _select(
    predictions: Floats,
    rows: Ints,
    columns: Floats,
    noise: float,
    places: Ints,
    seen: Floats,
    evidence: Floats,
) -> Floats:
    """Take each event's prediction from the best rung so far, then judge every rung on it."""
    chosen, top = np.empty((2, len(rows))), len(predictions) - 1
    for n, row in enumerate(rows):
        stage, response, views = _stage(seen[row]), columns[2, n], columns[3, n]
        best = _best_rung(evidence, stage)
        chosen[0, n], chosen[1, n] = predictions[best, 0, n], predictions[best, 1, n]
        if views == 0:
            continue
        if places[row] != GUEST:
            seen[row] += views
        highest = _log_likelihood(predictions[top, 0, n], response, views, noise)
        for rung in range(top):
            lead = _log_likelihood(predictions[rung, 0, n], response, views, noise) - highest
            for near in range(max(stage - REACH, 0), min(stage + REACH + 1, STAGES)):
                weight = SMOOTHING ** abs(near - stage)
                evidence[near, rung] += weight * (lead - evidence[near, rung] / MEMORY)
    return chosen
