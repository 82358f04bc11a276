"""RLFM online: ids and features in, the Gaussian kernels underneath."""

import numpy as np

from frontlist.data.entities import EntityTable
from frontlist.data.events import Events, FeatureTables
from frontlist.data.ids import NOBODY, IdColumn
from frontlist.models.base import Separable, Times
from frontlist.models.latent.offsets import (
    CLICK_LEVEL_VARIANCE,
    RATING_LEVEL_SHARE,
    OffsetLearner,
)
from frontlist.models.latent.parameters import FittedRLFM
from frontlist.models.latent.population import LivePopulation
from frontlist.models.weighting import KEPT_SHARE
from frontlist.numerics.arrays import Floats, Ints
from frontlist.online.batch import score_visits
from frontlist.online.beliefs import GaussianState, with_room
from frontlist.online.gaussian import follow_events, score_lists, start_site
from frontlist.online.retrieval import approximate_utilities
from frontlist.online.slots import SLOTS, slots_of

LARGEST_CLICK_RANK = 32  # The variances take rank² columns.


def separable_starts(
    users: GaussianState,
    visitors: Ints,
    items: GaussianState,
    pool: Ints,
    offset: float,
    clicks: bool,
) -> Separable | None:
    """For beliefs that have learned nothing online."""
    left, right = users.start_means[visitors], items.start_means[pool]
    left[:, 0] += offset
    scores, size = Separable.of_blocks(left, right), left.shape[1]
    if not clicks:
        return scores
    if size > LARGEST_CLICK_RANK + 1:
        return None
    # f'S_j f + tr(S_i[uu]·S_j[vv]) + g'S_i g, with each matrix as its packed triangle.
    rows, columns = np.tril_indices(size)
    left[:, 0] = right[:, 0] = 1
    of_users, twice = _covariances(users, visitors), np.tile(1 + (rows != columns), 2)
    squares = left[:, rows] * left[:, columns] + of_users * (columns > 0)
    of_items = np.hstack([_covariances(items, pool), right[:, rows] * right[:, columns]])
    return scores._replace(
        variances=(np.hstack([squares, of_users]) * twice.astype("f4"), of_items)
    )


def _covariances(beliefs: GaussianState, rows: Ints) -> Floats:
    packed = beliefs.spreads[rows, None] * beliefs.newcomer_covariance.astype(np.float32)
    fitted = rows < len(beliefs.fitted_covariances)
    packed[fitted] = beliefs.fitted_covariances[rows[fitted]]
    return packed


class FactorLearner(OffsetLearner):
    corrects_odds = True

    def __init__(self, fitted: FittedRLFM) -> None:
        super().__init__(
            fitted.vocabulary, fitted.family, fitted.offsets, fitted.centre, fitted.scale
        )
        self._fitted, offsets, noise = fitted, fitted.offsets, fitted.noise_variance
        self.live_users = LivePopulation(fitted.users, self.users, 0)
        self.live_items = LivePopulation(fitted.items, self.items, SLOTS - 1)
        self.half_life = fitted.items.forgetting.half_life
        level_variance = CLICK_LEVEL_VARIANCE if self.clicks else RATING_LEVEL_SHARE * noise
        self.site = start_site(offsets.slot_variances[1:], level_variance, noise)

    def start_rows(self, side: str, rows: Ints) -> None:
        (self.live_users if side == "user" else self.live_items).start(rows)

    def reset_rows(self, side: str, rows: Ints) -> None:
        (self.live_users if side == "user" else self.live_items).reset(rows)

    def put_items(self, table: EntityTable) -> Ints:
        return self.live_items.put(table)

    def put_users(self, table: EntityTable) -> None:
        self.live_users.put(table)

    def check(self, events: Events) -> None:
        self._check_responses(events)
        self._offsets(events.features.event, len(events))
        self.live_users.priors_from(events.features.user)
        self.live_items.priors_from(events.features.item)

    def _score(
        self, users: IdColumn, features: FeatureTables, starts: Ints, items: Ints, now: Times
    ) -> Floats:
        live = self.live_users
        offsets = self._offsets(features.event, len(users.codes))
        visitors = live.rows(users, live.priors_from(features.user), keep=False)
        scores = (score_visits if self.in_bulk else score_lists)(
            live.beliefs, self.live_items.beliefs, self.site, visitors, offsets, starts, items
        )
        return self._on_response_scale(scores)

    def _approximate_utilities(
        self, user: IdColumn, features: FeatureTables, items: Ints
    ) -> Floats:
        live = self.live_users
        [row] = live.rows(user, live.priors_from(features.user), keep=False).tolist()
        beliefs, offset = self.live_items.beliefs, float(self._offsets(features.event, 1)[0])
        return approximate_utilities(live.beliefs, beliefs, self.site, row, offset, items)

    def _process(self, events: Events, now: float, predict: bool, learn: bool) -> Floats:
        predictions = self._process_latent(events, now, predict, learn)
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

    def _process_latent(self, events: Events, now: float, predict: bool, learn: bool) -> Floats:
        fitted, users, items = self._fitted, self.live_users, self.live_items
        if learn:
            self._check_responses(events)
        slots = slots_of(events.column("position", 1))
        offsets = self._offsets(events.features.event, len(events))
        offsets += fitted.offsets.slot_effects[slots]
        columns = np.array([offsets, events.column("time", now), *self._observations(events)])
        if learn and KEPT_SHARE in events.numbers:
            columns = np.vstack([columns, events.numbers[KEPT_SHARE]])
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
