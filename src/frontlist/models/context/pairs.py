"""Online beliefs about pairs, such as a user in a context. Memory follows the pairs seen."""

from itertools import repeat

import numpy as np

from frontlist.models.context.parameters import LOW_BITS, Pairs
from frontlist.numerics.arrays import Floats, Ints, grown
from frontlist.online.beliefs import GUEST, UNLEARNED, Forgetting, start_beliefs, with_starts


class LivePairs:
    """The fitted pairs, then those met since. Rows past them are guests, rewritten by each call."""

    def __init__(self, fitted: Pairs, forgetting: Forgetting) -> None:
        self._fitted, self._since = fitted, dict[int, int]()
        self._codes = np.append(fitted.codes, np.iinfo(np.int64).max)
        self.codes, self.count = fitted.codes, len(fitted.codes)
        """Each row's pair, and how many rows there are."""
        self.beliefs = start_beliefs(
            fitted.means,
            np.ones(len(fitted.codes)),
            fitted.covariances,
            fitted.prior_covariance,
            forgetting,
            0,
        )

    @classmethod
    def unfitted(cls, variances: Floats, half_life: float) -> "LivePairs":
        """One number for each of a few things, starting at 0."""
        nothing, codes = np.zeros((0, 1)), np.zeros(0, np.int64)
        pairs = Pairs(codes, nothing, nothing, np.zeros(1), np.ones(1), variances)
        return cls(pairs, Forgetting(half_life))

    def rows(self, codes: Ints, keep: bool) -> Ints:
        """Each pair's row. New ones are added if `keep`, unless their code is negative."""
        rows = self._codes.searchsorted(codes).astype(np.int32)
        others = (self._codes[rows] != codes).nonzero()[0]
        if not len(others):
            return rows
        since, codes = self._since, codes[others]
        listed, fitted = codes.tolist(), len(self._fitted.codes)
        if keep and (new := [c for c in dict.fromkeys(listed) if c >= 0 and c not in since]):
            first = fitted + len(since)
            since.update(zip(new, range(first, first + len(new)), strict=True))
            self._start(first, np.array(new), UNLEARNED)
            self.count = first + len(new)
            self.codes = grown(self.codes, self.count)
            self.codes[first : self.count] = new
        found = np.fromiter(map(since.get, listed, repeat(-1)), np.int32, len(listed))
        if len(guests := (found < 0).nonzero()[0]):
            first = fitted + len(since)
            self._start(first, codes[guests], GUEST)
            found[guests] = np.arange(first, first + len(guests))
        rows[others] = found
        return rows

    def reset(self, entity: int) -> None:
        """Return all of an entity's pairs to the prior."""
        fitted, beliefs = self._fitted, self.beliefs
        own = np.arange(*self._codes.searchsorted([entity << 32, entity + 1 << 32]))
        if len(own):
            if not beliefs.fitted_covariances.flags.owndata:  # still the model's own array
                beliefs = beliefs._replace(fitted_covariances=beliefs.fitted_covariances.copy())
            beliefs.start_means[own] = fitted.prior_mean
            spreads = self._spreads(self._codes[own])
            beliefs.fitted_covariances[own] = np.outer(spreads, fitted.prior_covariance)
        rows = [*own, *(row for code, row in self._since.items() if code >> 32 == entity)]
        places = beliefs.places[rows]
        beliefs.means[places[places >= 0]] = 0
        beliefs.places[rows] = UNLEARNED
        self.beliefs = beliefs

    def _spreads(self, codes: Ints) -> Floats:
        spreads = self._fitted.spreads
        return spreads[np.minimum(codes & LOW_BITS, len(spreads) - 1)]

    def _start(self, first: int, codes: Ints, place: int) -> None:
        prior = self._fitted.prior_mean, self._spreads(codes)
        self.beliefs = with_starts(self.beliefs, first, first + len(codes), *prior, place)
