"""The factors of a fitted RLFM, as features of the partners."""

import numpy as np

from frontlist.data.events import Events
from frontlist.data.ids import NOBODY, IdColumn
from frontlist.errors import InputError
from frontlist.models.base import weighted_counts
from frontlist.models.rlfm import RLFM
from frontlist.models.roster import Roster
from frontlist.numerics.arrays import Floats, Ints, unpack

ENTRIES_AT_ONCE = 4_000_000
HIGHEST_LEVERAGE = 0.9


class Factors:
    """`latest` has a row for each partner. One that RLFM never met gets 0, which is the average."""

    def __init__(self, rlfm: RLFM, roster: Roster, events: Events, role: str) -> None:
        fitted, known = rlfm.fitted, rlfm.fitted.roster
        self._rlfm, self._events = rlfm, events
        users = fitted.users, known.user_index.find(roster.users), events.users
        items = fitted.items, known.item_index.find(roster.items), events.items
        self._own, self._other = (users, items) if role == "user" else (items, users)
        population, rows, _ = self._own
        if (rows == NOBODY).all():
            raise InputError(f"factors need {role} ids that both the log and the RLFM have")
        centred = population.means[rows] - population.means[rows[rows != NOBODY]].mean(axis=0)
        centred[rows == NOBODY] = 0
        self._scale = float(np.sqrt((centred**2).sum(axis=1).mean())) or 1.0
        self.latest = centred / self._scale
        self.saw_the_log = known.events == roster.events and np.array_equal(
            known.seen_items, roster.seen_items
        )

    def without_own_event(self, chosen: Ints) -> Floats:
        """For each chosen event, its partner's factors as they would be had RLFM not seen it.

        Factors that know a response predict it too well, so EM would find too little noise and
        too much taste. With `φ` the owner's `[1, factors]`, and the event's slope `g` and curvature
        `w`, the event has moved the partner by `Sφ·g/(1 − w·φ'Sφ)`.
        """
        (own, own_rows, own_ids), (other, other_rows, other_ids) = self._own, self._other
        slopes, curvatures = (each[chosen] for each in self._derivatives())
        codes = own_ids.codes[chosen]
        rows = IdColumn([], codes).spread(own_rows)
        others = other_ids.spread(other_rows)[chosen]
        factors = np.where(codes[:, None] == NOBODY, np.float32(0), self.latest[codes])
        seen = np.flatnonzero((rows >= 0) & (rows < len(own.covariances)) & (others >= 0))
        for part in np.array_split(seen, 1 + len(seen) * factors.shape[1] ** 2 // ENTRIES_AT_ONCE):
            phi = other.means[others[part]]
            phi[:, 0] = 1
            gains = np.einsum("nab,nb->na", unpack(own.covariances[rows[part]]), phi)
            leverages = np.minimum(curvatures[part] * (gains * phi).sum(axis=1), HIGHEST_LEVERAGE)
            factors[part] -= gains * (slopes[part] / (1 - leverages) / self._scale)[:, None]
        return factors

    def _derivatives(self) -> tuple[Floats, Floats]:
        fitted, (responses, views) = self._rlfm.fitted, weighted_counts(self._events)
        means, _ = self._rlfm.learner().follow(self._events, -np.inf, predict=True, learn=False)
        errors = responses - views * means
        if fitted.family == "logistic":
            return errors, views * means * (1 - means)
        return errors / (fitted.scale * fitted.noise_variance), views / fitted.noise_variance
