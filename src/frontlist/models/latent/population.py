"""The online beliefs about one side's biases and factors."""

import numpy as np

from frontlist.data.entities import EntityTable
from frontlist.data.events import NO_COLUMNS
from frontlist.data.ids import NOBODY, IdColumn
from frontlist.data.table import Table
from frontlist.features.few_rows import Memo
from frontlist.models.entities import EntityState
from frontlist.models.latent.parameters import Population
from frontlist.numerics.arrays import Floats, Ints, grown, pack, unpack
from frontlist.online.beliefs import GUEST, UNLEARNED, start_beliefs, with_reset, with_starts


class LivePopulation:
    """A Gaussian belief for each of `entities`, which starts from what its features predict."""

    def __init__(self, fitted: Population, entities: EntityState, coupled_slots: int) -> None:
        self.entities, self.prior = entities, fitted.prior
        self.beliefs = start_beliefs(
            fitted.means,
            fitted.spreads,
            fitted.covariances,
            pack(self.prior.covariance),
            fitted.forgetting,
            coupled_slots,
        )
        self.prior_means = fitted.prior_means.copy()
        entities.described |= fitted.described
        self._memo = Memo()
        self._blank = self.prior.predict(NO_COLUMNS, 1)

    def start(self, rows: Ints) -> None:
        self.beliefs = with_starts(self.beliefs, rows, *self._blank, UNLEARNED)
        self.prior_means = grown(self.prior_means, len(self.entities))
        self.prior_means[rows] = self._blank[0]

    def reset(self, rows: Ints) -> None:
        self.beliefs = with_reset(self.beliefs, rows, *self._blank)
        self.prior_means[rows] = self._blank[0]

    def put(self, table: EntityTable) -> Ints:
        priors = self.prior.predict(table.features, len(table.ids.names))
        rows = self.entities.add(table.ids.names)
        self._replace_priors(rows, *priors)
        self.entities.described[rows] = True
        return rows

    def priors_from(self, features: Table) -> tuple[Floats, Floats] | None:
        """The prior of each row of features that came with events or visits, if any did."""
        if not features.frame.width:
            return None
        return self._memo.get(features, lambda: self.prior.predict(features, len(features)))

    def rows(self, ids: IdColumn, priors: tuple[Floats, Floats] | None, keep: bool) -> Ints:
        """Each event's row. Without `keep`, neither new ids nor `priors` outlast the call."""
        rows, guests = self.entities.rows(ids, keep, distinct_guests=priors is not None)
        if priors is None:
            if len(guests):
                self._start_guests(*self._blank)
            return rows
        means, spreads = priors
        self._start_guests(means[guests], spreads[guests])
        if len(guests) < len(rows):
            has_values = (means != self._blank[0]).any(axis=1)
            undescribed, events = self.entities.first_features(rows, has_values, keep)
            if len(undescribed):
                if not keep:
                    self._restore_after_call(undescribed)
                self._replace_priors(undescribed, means[events], spreads[events])
        return rows

    def unlearned(self, rows: Ints) -> Ints:
        """Guests with these entities' features, or with none for `NOBODY`, and no history."""
        known, first = rows != NOBODY, len(self.entities)
        means, spreads = (np.repeat(each, len(rows), axis=0) for each in self._blank)
        means[known], spreads[known] = (
            self.prior_means[rows[known]],
            self.beliefs.spreads[rows[known]],
        )
        self._start_guests(means, spreads)
        return np.arange(first, first + len(rows), dtype=np.int32)

    def means(self, rows: Ints) -> Floats:
        """As of each entity's latest event."""
        beliefs, known = self.beliefs, rows != NOBODY
        means = np.where(known[:, None], beliefs.start_means[rows], self._blank[0])
        learned = known & (beliefs.places[rows] >= 0)
        means[learned] = beliefs.means[beliefs.places[rows[learned]]]
        return means

    def _start_guests(self, means: Floats, spreads: Floats) -> None:
        scratch = slice(len(self.entities), len(self.entities) + len(spreads))
        self.beliefs = with_starts(self.beliefs, scratch, means, spreads, GUEST)

    def _restore_after_call(self, rows: Ints) -> None:
        beliefs, places = self.beliefs, self.beliefs.places[rows]
        changing = [
            (each, rows) for each in (beliefs.start_means, beliefs.spreads, self.prior_means)
        ]
        changing.append((beliefs.means, places[places >= 0]))
        self.entities.after_call += [(array, at, array[at]) for array, at in changing]

    def _replace_priors(self, rows: Ints, means: Floats, spreads: Floats) -> None:
        """Swap the prior and keep the evidence: each mean moves by `S·Σ⁻¹·(new − old)`."""
        beliefs, change = self.beliefs, means - self.prior_means[rows]
        pull = np.linalg.solve(self.prior.covariance, change.T).T / beliefs.spreads[rows, None]

        def moved(covariances: Floats, which: np.ndarray) -> Floats:
            return np.einsum("nab,nb->na", unpack(covariances), pull[which])

        changed = change.any(axis=1)
        fitted, places = rows < len(beliefs.fitted_covariances), beliefs.places[rows]
        learned = changed & (places >= 0)
        beliefs.means[places[learned]] += moved(beliefs.covariances[places[learned]], learned)
        known = changed & fitted
        beliefs.start_means[rows[known]] += moved(beliefs.fitted_covariances[rows[known]], known)
        beliefs.start_means[rows[~fitted]] = means[~fitted]
        beliefs.spreads[rows], self.prior_means[rows] = spreads, means
