"""FOBFM online: features become an offset and a few factors, and the online form does the rest."""

from collections.abc import Sequence

import numpy as np

from frontlist.data.entities import EntityTable
from frontlist.data.events import Descriptions, Events
from frontlist.data.ids import NOBODY, IdColumn, Index
from frontlist.features.few_rows import SparseRows
from frontlist.models.fobfm.parameters import FittedFOBFM
from frontlist.models.fobfm.rows import EFFECT, SPREAD, LiveFeatures, interact
from frontlist.models.rlfm.learner import CLICK_LEVEL_VARIANCE, RATING_LEVEL_SHARE
from frontlist.models.rlfm.offset_learner import OffsetLearner
from frontlist.numerics.arrays import Floats, Ints
from frontlist.online.gaussian import start_site
from frontlist.online.ladder import Ladder, Partners
from frontlist.online.saturated import Saturated
from frontlist.online.slots import slots_of

EVENTS_AT_ONCE = 20_000


class BilinearLearner(OffsetLearner):
    def __init__(self, fitted: FittedFOBFM) -> None:
        super().__init__(fitted.roster, fitted.family, fitted.offsets, fitted.centre, fitted.scale)
        self._fitted, self._per_item = fitted, fitted.per == "item"
        self._owners, self._partners = LiveFeatures(fitted.owners), LiveFeatures(fitted.partners)
        self.state = _start_state(fitted)
        self._start_owners(len(fitted.views))

    def add_items(self, names: Sequence[str]) -> Ints:
        return self._add(self.items, names)

    def put_items(self, table: EntityTable) -> Ints:
        return self._put(self.items, table)

    def put_users(self, table: EntityTable) -> None:
        self._put(self.users, table)

    def reset_user(self, name: str) -> None:
        if (row := int(self.users.find([name])[0])) != NOBODY:
            self._features(self.users).clear(row)
            if not self._per_item:
                self.state.reset(row, float(self._fitted.owners.loadings[0, SPREAD]))

    def check(self, events: Events) -> None:
        self._check_responses(events)
        self._offsets(events.features.event, len(events))
        self._features(self.users).encode(events.features.user)
        self._features(self.items).encode(events.features.item)

    def score(
        self, users: IdColumn, features: Descriptions, starts: Ints, candidates: Ints
    ) -> Floats:
        visits = np.arange(len(users.codes), dtype=np.int32).repeat(starts[1:] - starts[:-1])
        offsets = self._offsets(features.event, len(users.codes))[visits]
        user_rows, of_users = users.spread(self.users.find(users.names)), self._features(self.users)
        visitors = of_users.read(user_rows, of_users.encode(features.user))
        item_rows: Ints
        shown: Ints
        if len(candidates) > len(self.items):  # so each item is cheaper to read just once
            item_rows, shown = np.arange(len(self.items), dtype=np.int32), candidates
        else:
            item_rows, shown = candidates, np.arange(len(candidates), dtype=np.int32)
        offered = self._features(self.items).read(item_rows)
        if self._per_item:
            partners, rows, effects = self._meet(visitors, visits, offered, shown, item_rows)
        else:
            partners, rows, effects = self._meet(offered, shown, visitors, visits, user_rows)
        scores = self.state.score(
            partners, visits if self._per_item else shown, rows, offsets + effects
        )
        return self._on_response_scale(scores)

    def follow(self, events: Events, now: float, *, predict: bool, learn: bool) -> Floats:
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
            predictions[:, part] = self.state.follow(
                met, rows, slots[part], numbers, learn and fitted.learns
            )
        return self._on_response_scale(predictions)

    def _meet(
        self, partners: SparseRows, met: Ints, owners: SparseRows, shown: Ints, rows: Ints
    ) -> tuple[Partners, Ints, Floats]:
        """For pairs of `partners[met]` and `owners[shown]`: the owner's row and the offset."""
        fitted = self._fitted
        theirs, own = self._partners.project(partners), self._owners.project(owners)
        effects = interact(partners, met, owners, shown, fitted.interactions, fitted.places)
        effects += theirs[met, EFFECT] + own[shown, EFFECT]
        if len(guests := (rows == NOBODY).nonzero()[0]):
            first, rows = len(self._owner_index), rows.copy()
            self.state.start(first, own[guests, SPREAD], learns=False)
            rows[guests] = np.arange(first, first + len(guests))
        factors = theirs[:, SPREAD:].astype(np.float32)
        spreads = np.maximum(factors[:, 0], 0)
        factors[:, 0] = 0
        return Partners(*partners, factors, spreads), rows[shown], effects

    @property
    def _owner_index(self) -> Index:
        return self.items if self._per_item else self.users

    def _features(self, index: Index) -> LiveFeatures:
        return self._owners if (index is self.items) == self._per_item else self._partners

    def _add(self, index: Index, names: Sequence[str]) -> Ints:
        first = len(self._owner_index)
        rows = index.add(names)
        if len(self._owner_index) > first:
            self._start_owners(first)
        return rows

    def _start_owners(self, first: int) -> None:
        rows = np.arange(first, len(self._owner_index), dtype=np.int32)
        self.state.start(first, self._owners.project(self._owners.read(rows))[:, SPREAD], True)

    def _put(self, index: Index, table: EntityTable) -> Ints:
        given = self._features(index).encode(table.features)
        rows = self._add(index, table.ids.names)
        self._describe(index, rows, given)
        return rows

    def _describe(self, index: Index, rows: Ints, given: SparseRows) -> None:
        features = self._features(index)
        before = features.project(features.read(rows))
        features.write(rows, given)
        if features is self._owners:
            after = features.project(features.read(rows))
            self.state.redescribe(rows, (after - before)[:, EFFECT], after[:, SPREAD])

    def _rows(self, index: Index, ids: IdColumn, given: SparseRows, keep: bool) -> Ints:
        """Each event's row. If `keep`, new ids join the index with their first description."""
        rows = ids.spread(self._add(index, ids.names) if keep else index.find(ids.names))
        if keep and ids.names and len(given.starts):
            bare, firsts = self._features(index).first_descriptions(rows, given)
            if len(bare):
                self._describe(index, bare, firsts)
        return rows


def _slice(rows: Ints, given: SparseRows, part: slice) -> tuple[Ints, SparseRows]:
    return rows[part], SparseRows(*given[:2], given.starts[part.start : part.stop + 1])


def _start_state(fitted: FittedFOBFM) -> Ladder | Saturated:
    rungs, noise = [(rung.means, rung.covariances) for rung in fitted.rungs], fitted.noise_variance
    if fitted.covariance.ndim == 1:
        return Saturated(*rungs[0], fitted.covariance, noise)
    level = RATING_LEVEL_SHARE * noise if noise else CLICK_LEVEL_VARIANCE
    sites = [start_site(fitted.offsets.slot_variances[1:], level, noise) for _ in rungs]
    return Ladder(
        rungs, fitted.views, fitted.covariance, fitted.partner_variances, fitted.forgetting, sites
    )
