"""RLFM online: ids and features in, the Gaussian kernels underneath."""

from collections.abc import Sequence

import numpy as np

from frontlist.data.entities import EntityTable
from frontlist.data.events import NO_COLUMNS, Descriptions, Events
from frontlist.data.ids import NOBODY, IdColumn, Index
from frontlist.data.table import Table
from frontlist.features.memo import Memo
from frontlist.models.base import Separable
from frontlist.models.rlfm.offset_learner import OffsetLearner
from frontlist.models.rlfm.parameters import FittedRLFM, Population
from frontlist.models.rlfm.products import separable_starts
from frontlist.numerics.arrays import Floats, Ints, grown, pack, unpack
from frontlist.online.batch import score_visits
from frontlist.online.beliefs import GUEST, UNLEARNED, start_beliefs, with_room, with_starts
from frontlist.online.gaussian import follow_events, score_lists, start_site
from frontlist.online.rough import rough_scores
from frontlist.online.slots import SLOTS, slots_of

# How far the site's overall level wanders, in log-odds or as a share of the noise.
CLICK_LEVEL_VARIANCE, RATING_LEVEL_SHARE = 0.05, 0.002


class LivePopulation:
    """The users or the items. Rows past the index are guests, rewritten by each call."""

    def __init__(self, fitted: Population, index: Index, coupled_slots: int) -> None:
        self.index, self.prior = index, fitted.prior
        self.beliefs = start_beliefs(
            fitted.means,
            fitted.spreads,
            fitted.covariances,
            pack(self.prior.covariance),
            fitted.forgetting,
            coupled_slots,
        )
        self.prior_means, self.described = fitted.prior_means.copy(), fitted.described.copy()
        self._memo = Memo()
        self._blank = self.prior.predict(NO_COLUMNS, 1)

    def add(self, names: Sequence[str]) -> Ints:
        first = len(self.index)
        rows = self.index.add(names)
        if (end := len(self.index)) > first:
            self.beliefs = with_starts(self.beliefs, first, end, *self._blank, UNLEARNED)
            self.prior_means = grown(self.prior_means, end)
            self.described = grown(self.described, end)
            self.prior_means[first:end] = self._blank[0]
        return rows

    def put(self, table: EntityTable) -> Ints:
        priors = self.prior.predict(table.features, len(table.ids.names))
        rows = self.add(table.ids.names)
        self._replace_priors(rows, *priors)
        return rows

    def reset(self, row: int) -> None:
        beliefs = self.beliefs
        beliefs.start_means[row] = self.prior_means[row] = self._blank[0][0]
        beliefs.spreads[row], self.described[row] = self._blank[1][0], False
        if row < len(beliefs.fitted_covariances):
            if not beliefs.fitted_covariances.flags.owndata:  # still the model's own array
                beliefs = beliefs._replace(fitted_covariances=beliefs.fitted_covariances.copy())
            beliefs.fitted_covariances[row] = beliefs.spreads[row] * beliefs.newcomer_covariance
        if beliefs.places[row] >= 0:
            beliefs.means[beliefs.places[row]] = 0
            beliefs.places[row] = UNLEARNED
        self.beliefs = beliefs

    def priors_from(self, features: Table) -> tuple[Floats, Floats] | None:
        """The prior of each row of features that came with events or visits, if any did."""
        if not features.frame.width:
            return None
        return self._memo.get(features, lambda: self.prior.predict(features, len(features)))

    def rows(self, ids: IdColumn, priors: tuple[Floats, Floats] | None, keep: bool) -> Ints:
        """Each event's row. New ids join the index if `keep`, and are otherwise guests."""
        found = self.add(ids.names) if keep else self.index.find(ids.names)
        if priors is None and len(ids.codes) == len(found) == 1 and found[0] >= 0 <= ids.codes[0]:
            return found  # One known visitor, as in most requests.
        rows, first = ids.spread(found), len(self.index)
        guests = np.flatnonzero(rows == NOBODY)
        if priors is None:
            if len(guests):
                self.beliefs = with_starts(self.beliefs, first, first + 1, *self._blank, GUEST)
                rows[guests] = first
            return rows
        means, spreads = priors
        bare = np.flatnonzero(found != NOBODY)
        bare = bare[~self.described[found[bare]]]
        if len(bare):
            # A row that gives no values is no description, and must not block a later one.
            given = np.flatnonzero((means != self._blank[0]).any(axis=1))
            firsts = IdColumn(ids.names, ids.codes[given]).first_rows()[bare]
            bare, firsts = bare[firsts < len(given)], given[firsts[firsts < len(given)]]
            self._replace_priors(found[bare], means[firsts], spreads[firsts])
        end = first + len(guests)
        self.beliefs = with_starts(self.beliefs, first, end, means[guests], spreads[guests], GUEST)
        rows[guests] = np.arange(first, end)
        return rows

    def unlearned(self, rows: Ints) -> Ints:
        """Guests with these entities' features, or with none for `NOBODY`, and no history."""
        known, first = rows != NOBODY, len(self.index)
        means, spreads = (np.repeat(each, len(rows), axis=0) for each in self._blank)
        means[known], spreads[known] = (
            self.prior_means[rows[known]],
            self.beliefs.spreads[rows[known]],
        )
        self.beliefs = with_starts(self.beliefs, first, first + len(rows), means, spreads, GUEST)
        return np.arange(first, first + len(rows), dtype=np.int32)

    def means(self, rows: Ints) -> Floats:
        """As of each entity's latest event."""
        beliefs, known = self.beliefs, rows != NOBODY
        means = np.where(known[:, None], beliefs.start_means[rows], self._blank[0])
        learned = known & (beliefs.places[rows] >= 0)
        means[learned] = beliefs.means[beliefs.places[rows[learned]]]
        return means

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
        beliefs.spreads[rows], self.prior_means[rows], self.described[rows] = spreads, means, True


class FactorLearner(OffsetLearner):
    def __init__(self, fitted: FittedRLFM) -> None:
        super().__init__(fitted.roster, fitted.family, fitted.offsets, fitted.centre, fitted.scale)
        self._fitted, offsets, noise = fitted, fitted.offsets, fitted.noise_variance
        self.live_users = LivePopulation(fitted.users, self.users, 0)
        self.live_items = LivePopulation(fitted.items, self.items, SLOTS - 1)
        level_variance = CLICK_LEVEL_VARIANCE if self.clicks else RATING_LEVEL_SHARE * noise
        self.site = start_site(offsets.slot_variances[1:], level_variance, noise)

    def add_items(self, names: Sequence[str]) -> Ints:
        return self.live_items.add(names)

    def put_items(self, table: EntityTable) -> Ints:
        return self.live_items.put(table)

    def put_users(self, table: EntityTable) -> None:
        self.live_users.put(table)

    def reset_user(self, name: str) -> None:
        if (row := int(self.users.find([name])[0])) != NOBODY:
            self.live_users.reset(row)

    def check(self, events: Events) -> None:
        self._check_responses(events)
        self._offsets(events.features.event, len(events))
        self.live_users.priors_from(events.features.user)
        self.live_items.priors_from(events.features.item)

    def score(
        self, users: IdColumn, features: Descriptions, starts: Ints, candidates: Ints
    ) -> Floats:
        live = self.live_users
        offsets = self._offsets(features.event, len(users.codes))
        visitors = live.rows(users, live.priors_from(features.user), keep=False)
        scores = (score_visits if self.in_bulk else score_lists)(
            live.beliefs, self.live_items.beliefs, self.site, visitors, offsets, starts, candidates
        )
        return self._on_response_scale(scores)

    def rough_scores(self, user: IdColumn, features: Descriptions, candidates: Ints) -> Floats:
        live = self.live_users
        [row] = live.rows(user, live.priors_from(features.user), keep=False).tolist()
        items, offset = self.live_items.beliefs, float(self._offsets(features.event, 1)[0])
        return rough_scores(live.beliefs, items, self.site, row, offset, candidates)

    def follow(self, events: Events, now: float, *, predict: bool, learn: bool) -> Floats:
        predictions = self._follow(events, now, predict, learn)
        return self._on_response_scale(predictions) if predict else predictions

    def stages(self, users: IdColumn, items: Ints) -> Floats:
        live_users, live_items = self.live_users, self.live_items
        visitors, count = live_users.rows(users, None, keep=False), len(items)
        offsets, starts = np.full(count, self._plain_offset), np.arange(count + 1)

        def mean(who: Ints, what: Ints) -> Floats:
            both = live_users.beliefs, live_items.beliefs
            return self._on_response_scale(
                score_lists(*both, self.site, who, offsets, starts, what)
            )[0]

        whole, nobody = mean(visitors, items), np.full(count, NOBODY)
        blank = mean(live_users.unlearned(nobody), live_items.unlearned(nobody))
        strangers = live_users.unlearned(users.spread(self.users.find(users.names)))
        return np.array(
            [blank, mean(strangers, live_items.unlearned(items)), mean(strangers, items), whole]
        )

    def separable(self, users: IdColumn, items: Ints) -> Separable | None:
        visitors = self.live_users.rows(users, None, keep=False)
        of_users, of_items = self.live_users.beliefs, self.live_items.beliefs
        if of_users.used[0] or of_items.used[0]:
            return None
        return separable_starts(
            of_users, visitors, of_items, items, self._plain_offset, self.clicks
        )

    def blocks(self, users: Ints, items: Ints) -> tuple[Floats, Floats]:
        return self.live_users.means(users), self.live_items.means(items)

    def _follow(self, events: Events, now: float, predict: bool, learn: bool) -> Floats:
        fitted, users, items = self._fitted, self.live_users, self.live_items
        if learn:
            self._check_responses(events)
        slots = slots_of(events.column("position", 1))
        offsets = self._offsets(events.features.event, len(events))
        offsets += fitted.offsets.slot_effects[slots]
        columns = np.array([offsets, events.column("time", now), *self._observations(events)])
        priors = users.priors_from(events.features.user), items.priors_from(events.features.item)

        user_rows = users.rows(events.users, priors[0], keep=learn)
        item_rows = items.rows(events.items, priors[1], keep=learn)
        if learn:
            users.beliefs = with_room(users.beliefs, len(events.users.names))
            items.beliefs = with_room(items.beliefs, len(events.items.names))
        return follow_events(
            users.beliefs, items.beliefs, self.site,
            user_rows, item_rows, slots, columns, predict, learn,
        )  # fmt: skip
