"""FOBFM online: features become an offset and a few factors, and the online form does the rest."""

import numpy as np

from frontlist.data.entities import EntityTable
from frontlist.data.events import Events, FeatureTables
from frontlist.data.ids import NOBODY, IdColumn
from frontlist.features.few_rows import CSRArrays
from frontlist.models.base import Times
from frontlist.models.entities import EntityState
from frontlist.models.fobfm.parameters import FittedFOBFM
from frontlist.models.fobfm.rows import EFFECT, SPREAD, LiveFeatures, interact, rows_of
from frontlist.models.latent.offsets import (
    CLICK_LEVEL_VARIANCE,
    RATING_LEVEL_SHARE,
    OffsetLearner,
)
from frontlist.numerics.arrays import Floats, Ints
from frontlist.online.gaussian import start_site
from frontlist.online.rank_selection import Partners, RankSelector
from frontlist.online.saturated import Saturated
from frontlist.online.slots import slots_of

EVENTS_AT_ONCE = 20_000


class BilinearLearner(OffsetLearner):
    def __init__(self, fitted: FittedFOBFM) -> None:
        super().__init__(
            fitted.vocabulary, fitted.family, fitted.offsets, fitted.centre, fitted.scale
        )
        self._fitted, self._per_item = fitted, fitted.per == "item"
        self._owners, self._partners = LiveFeatures(fitted.owners), LiveFeatures(fitted.partners)
        self.state = _start_state(fitted)
        for entities in self.users, self.items:
            entities.described[:] = self._features(entities).has_any(np.arange(len(entities)))
        owners = self._owner_entities
        self.start_rows(owners.side, np.arange(len(fitted.views), len(owners), dtype=np.int32))

    def start_rows(self, side: str, rows: Ints) -> None:
        if side == self._owner_entities.side:
            self.state.start(rows, self._spreads(rows), learns=True)

    def reset_rows(self, side: str, rows: Ints) -> None:
        self._features(self.users if side == "user" else self.items).clear(rows)
        if side == self._owner_entities.side:
            self.state.reset(rows, self._spreads(rows))

    def put_items(self, table: EntityTable) -> Ints:
        return self._put(self.items, table)

    def put_users(self, table: EntityTable) -> None:
        self._put(self.users, table)

    def check(self, events: Events) -> None:
        self._check_responses(events)
        self._offsets(events.features.event, len(events))
        self._features(self.users).encode(events.features.user)
        self._features(self.items).encode(events.features.item)

    def _score(
        self, users: IdColumn, features: FeatureTables, starts: Ints, items: Ints, now: Times
    ) -> Floats:
        visits = np.arange(len(users.codes), dtype=np.int32).repeat(starts[1:] - starts[:-1])
        offsets = self._offsets(features.event, len(users.codes))[visits]
        user_rows, of_users = users.spread(self.users.find(users.names)), self._features(self.users)
        visitors = of_users.read(user_rows, of_users.encode(features.user))
        item_rows: Ints
        shown: Ints
        if len(items) > len(self.items):  # so each item is cheaper to read just once
            item_rows, shown = np.arange(len(self.items), dtype=np.int32), items
        else:
            item_rows, shown = items, np.arange(len(items), dtype=np.int32)
        offered = self._features(self.items).read(item_rows)
        if self._per_item:
            partners, rows, effects = self._meet(visitors, visits, offered, shown, item_rows)
        else:
            partners, rows, effects = self._meet(offered, shown, visitors, visits, user_rows)
        scores = self.state.score(
            partners, visits if self._per_item else shown, rows, offsets + effects
        )
        return self._on_response_scale(scores)

    def _process(self, events: Events, now: float, predict: bool, learn: bool) -> Floats:
        fitted = self._fitted
        if learn:
            self._check_responses(events)
        slots = slots_of(events.column("position", 1))
        offsets = self._offsets(events.features.event, len(events))
        offsets += fitted.offsets.slot_effects[slots]
        columns = np.array([offsets, events.column("time", now), *self._observations(events)])
        of_users = self._features(self.users).encode(events.features.user)
        of_items = self._features(self.items).encode(events.features.item)

        # Nothing past this point can be refused.
        users = self._rows(self.users, events.users, of_users, learn), of_users
        items = self._rows(self.items, events.items, of_items, learn), of_items
        owners, partners = (items, users) if self._per_item else (users, items)
        predictions = np.empty((2, len(events)))
        for first in range(0, len(events), EVENTS_AT_ONCE):
            part = slice(first, first + EVENTS_AT_ONCE)
            pairs = np.arange(len(slots[part]), dtype=np.int32)
            met, rows, effects = self._meet(
                self._partners.read(*_slice(*partners, part)), pairs,
                self._owners.read(*_slice(*owners, part)), pairs, owners[0][part],
            )  # fmt: skip
            numbers = columns[:, part].copy()
            numbers[0] += effects
            predictions[:, part] = self.state.process(
                met, rows, slots[part], numbers, learn and fitted.learns
            )
        return self._on_response_scale(predictions)

    def _meet(
        self, partners: CSRArrays, met: Ints, owners: CSRArrays, shown: Ints, rows: Ints
    ) -> tuple[Partners, Ints, Floats]:
        """For pairs of `partners[met]` and `owners[shown]`: the owner's row and the offset."""
        fitted = self._fitted
        theirs, own = self._partners.project(partners), self._owners.project(owners)
        effects = interact(partners, met, owners, shown, fitted.interactions, fitted.places)
        effects += theirs[met, EFFECT] + own[shown, EFFECT]
        if len(guests := (rows == NOBODY).nonzero()[0]):
            rows = rows.copy()
            rows[guests] = len(self._owner_entities) + np.arange(len(guests))
            self.state.start(rows[guests], own[guests, SPREAD], learns=False)
        factors = theirs[:, SPREAD:].astype(np.float32)
        spreads = np.maximum(factors[:, 0], 0)
        factors[:, 0] = 0
        return Partners(*partners, factors, spreads), rows[shown], effects

    @property
    def _owner_entities(self) -> EntityState:
        return self.items if self._per_item else self.users

    def _features(self, entities: EntityState) -> LiveFeatures:
        return self._owners if (entities is self.items) == self._per_item else self._partners

    def _spreads(self, rows: Ints) -> Floats:
        return self._owners.project(self._owners.read(rows))[:, SPREAD]

    def _put(self, entities: EntityState, table: EntityTable) -> Ints:
        given = self._features(entities).encode(table.features)
        rows = entities.add(table.ids.names)
        self._describe(entities, rows, given)
        return rows

    def _describe(self, entities: EntityState, rows: Ints, given: CSRArrays) -> None:
        features = self._features(entities)
        before = features.project(features.read(rows))
        features.write(rows, given)
        entities.described[rows] = features.has_any(rows)
        if features is self._owners:
            after = features.project(features.read(rows))
            self.state.redescribe(rows, (after - before)[:, EFFECT], after[:, SPREAD])

    def _rows(self, entities: EntityState, ids: IdColumn, given: CSRArrays, keep: bool) -> Ints:
        """Each event's row. If `keep`, new ids get one, with their first features."""
        rows = ids.spread(entities.add(ids.names) if keep else entities.find(ids.names))
        if keep and ids.names and len(given.starts):
            undescribed, events = entities.first_features(rows, np.diff(given.starts) > 1, keep)
            if len(undescribed):
                self._describe(entities, undescribed, rows_of(given, events))
        return rows


def _slice(rows: Ints, given: CSRArrays, part: slice) -> tuple[Ints, CSRArrays]:
    return rows[part], CSRArrays(*given[:2], given.starts[part.start : part.stop + 1])


def _start_state(fitted: FittedFOBFM) -> RankSelector | Saturated:
    rungs, noise = [(rung.means, rung.covariances) for rung in fitted.rungs], fitted.noise_variance
    if fitted.covariance.ndim == 1:
        return Saturated(*rungs[0], fitted.covariance, noise)
    level = RATING_LEVEL_SHARE * noise if noise else CLICK_LEVEL_VARIANCE
    sites = [start_site(fitted.offsets.slot_variances[1:], level, noise) for _ in rungs]
    return RankSelector(
        rungs, fitted.views, fitted.covariance, fitted.partner_variances, fitted.forgetting, sites
    )
