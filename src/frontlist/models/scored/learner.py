"""A fixed score with a learned item bias on top, which brings it exploration and slot effects."""

import copy

import numpy as np

from frontlist.data.entities import EntityTable
from frontlist.data.events import NO_COLUMNS, Events, FeatureTables
from frontlist.data.ids import NOBODY, IdColumn
from frontlist.data.table import Table
from frontlist.models.base import Learner, Separable, Times
from frontlist.models.entities import EntityState
from frontlist.models.scored.fitted import FittedScores
from frontlist.models.scored.folding import Folding
from frontlist.models.scored.scorer import Factors
from frontlist.numerics.arrays import Floats, Ints
from frontlist.online import beliefs
from frontlist.online.gaussian import DAY, follow_events, score_lists, start_site
from frontlist.online.slots import SLOTS, slots_of

# Variances are in log-odds, or are shares of the noise.
BIAS_VARIANCE, SLOT_VARIANCE, LEVEL_VARIANCE = 0.25, 0.5, 0.02
LEAST_SPREAD = 0.05  # so that even a well-known item can still move
CLICK_INFORMATION = 0.05
# A positive-only log does not say how often a shown item is clicked, so that starts as a guess.
GUESSED_LEVEL, GUESSED_LEVEL_VARIANCE = -5.0, 1.0
FORGETTING = beliefs.Forgetting(30 * DAY)


class ScoreLearner(Learner):
    """For `implicit`, an event without a response is a 1, and a 1 always joins its user's history.

    Ones alone say nothing of how an item fares when shown, so its bias learns only from events
    that have a response, and only once the first 0 shows that impressions are being reported.
    """

    def __init__(self, fitted: FittedScores) -> None:
        super().__init__(fitted.vocabulary, clicks=fitted.family != "gaussian")
        self._scores, self._unit = copy.deepcopy(fitted.scores), fitted.unit
        self._encoders = fitted.encoders
        self.learns_views = self._ranks_only = fitted.family == "implicit"
        self._has_zeros, self._has_learned = not self._ranks_only, False
        scale = 1.0 if self.clicks else fitted.noise_variance
        information = CLICK_INFORMATION if fitted.family == "logistic" else 1.0
        spreads = np.ones(len(self.items))
        evidence = BIAS_VARIANCE * information * fitted.item_events
        spreads[: len(evidence)] = np.maximum(1 / (1 + evidence), LEAST_SPREAD)
        self._biases = _biases(spreads, scale * BIAS_VARIANCE, SLOTS - 1)
        # Doubt alone would raise a rare click's chance above what the score says.
        self._prior = np.full(1, BIAS_VARIANCE * (fitted.click_rate - 0.5)), np.ones(1)
        self._biases.start_means[:, 0] = self._prior[0] * spreads
        self.users.described[:] = self.items.described[:] = True  # The fit has settled those.
        self._visitor = _biases(np.zeros(1), 0.0, 0)
        self._visitor.places[0] = beliefs.GUEST
        level = GUESSED_LEVEL_VARIANCE if self._ranks_only else scale * LEVEL_VARIANCE
        slots = np.full(SLOTS - 1, scale * SLOT_VARIANCE)
        self._site = start_site(slots, level, fitted.noise_variance)

    def start_rows(self, side: str, rows: Ints) -> None:
        if side == "item":
            self._biases = beliefs.with_starts(self._biases, rows, *self._prior, beliefs.UNLEARNED)

    def reset_rows(self, side: str, rows: Ints) -> None:
        for _, part in self._scores.parts:
            (part.reset_users if side == "user" else part.reset_items)(rows)
        if side == "item":
            self._biases = beliefs.with_reset(self._biases, rows, *self._prior)

    def put_items(self, table: EntityTable) -> Ints:
        return self._put_table(self.items, table)

    def put_users(self, table: EntityTable) -> None:
        self._put_table(self.users, table)

    def check(self, events: Events) -> None:
        if not self._ranks_only:
            self._check_responses(events)
        self._require_readable(events.features.user, "user")
        self._require_readable(events.features.item, "item")

    def _score(
        self, users: IdColumn, features: FeatureTables, starts: Ints, items: Ints, now: Times
    ) -> Floats:
        visitors = self._rows("user", users, features.user, keep=False)
        scores = self._scores.score(np.repeat(visitors, np.diff(starts)), items)
        self._dismiss("user", visitors, features.user)
        return self._with_biases(scores, items)

    def _process(self, events: Events, now: float, predict: bool, learn: bool) -> Floats:
        if learn:
            self.check(events)
        users = self._rows("user", events.users, events.features.user, keep=learn)
        items = self._rows("item", events.items, events.features.item, keep=learn)
        responses, views = events.column("response", 1), events.column("views", 1)
        weights, slots = events.column("weight", 1), slots_of(events.column("position", 1))
        chosen = responses > 0
        if self._ranks_only:
            responses = np.clip(responses, 0, views) if "views" in events.numbers else 1.0 * chosen
            is_reported = np.logical_or.accumulate(responses < views) | self._has_zeros
            self._has_zeros |= learn and bool(is_reported.any())
            views *= is_reported & ("response" in events.numbers)
        columns = np.array(
            [0 * views, events.column("time", now), responses * weights, views * weights]
        )
        if learn:
            self._biases = beliefs.with_room(self._biases, len(events.items.names))
            self._has_learned = True

        predictions = np.empty((2, len(events)))
        for rows in self._runs(chosen, views > 0, predict, learn):
            scores = self._scores.score(users[rows], items[rows])
            if predict and self._ranks_only:
                predictions[:, rows] = self._with_biases(scores, items[rows])[:2]
            columns[0, rows] = self._offsets(scores)
            followed = follow_events(
                self._visitor, self._biases, self._site, np.zeros_like(items[rows]), items[rows],
                slots[rows], np.ascontiguousarray(columns[:, rows]), predict, learn,
            )  # fmt: skip
            if not self._ranks_only:
                predictions[:, rows] = followed
            elif learn:
                ones = rows.start + np.flatnonzero(chosen[rows] & (weights[rows] > 0))
                known = np.where(users[ones] < len(self.users), users[ones], NOBODY)
                for _, part in self._scores.parts:
                    part.observe(known, items[ones], weights[ones])
        self._dismiss("user", users, events.features.user)
        self._dismiss("item", items, events.features.item)
        return predictions

    def stages(self, users: IdColumn, items: Ints) -> Floats:
        rows = users.spread(self.users.find(users.names))
        stages = np.full((4, len(items)), self._scores.intercept)
        for weight, part in self._scores.parts:
            stages += weight * part.stages(rows, items)
        return np.array([self._with_biases(stage, items)[0] for stage in stages])

    def separable(self, users: IdColumn, items: Ints) -> Separable | None:
        if self._has_learned:
            return None
        rows, found = users.spread(self.users.find(users.names)), []
        for weight, part in self._scores.parts:
            if (each := part.separable(rows, items)) is None:
                return None
            found.append(each.scaled(weight))
        ones = np.ones((len(rows), 1))
        total = Separable.sum(
            [*found, Separable(ones, self._scores.intercept + self._biases.start_means[items])]
        )
        if not self.clicks or self._ranks_only:
            return total
        return total._replace(variances=(ones, BIAS_VARIANCE * self._biases.spreads[items, None]))

    def blocks(self, users: Ints, items: Ints) -> tuple[Floats, Floats]:
        match self._scores.parts:
            case [(_, Folding() as folding)]:
                return folding.users.blocks.get(users), folding.items.blocks.get(items)
            case [(_, Factors() as factors)]:
                return factors.users.rows.get(users), factors.items.rows.get(items)
        return super().blocks(users, items)

    def _runs(
        self, chosen: np.ndarray, shown: np.ndarray, predict: bool, learn: bool
    ) -> list[slice]:
        """Stretches of events that can be scored at once, as no score in one needs its own ones."""
        ends = [len(chosen)]
        if self._ranks_only and learn and (predict or shown.any()):
            ends = [*(np.flatnonzero(chosen[:-1]) + 1).tolist(), len(chosen)]
        return list(map(slice, [0, *ends[:-1]], ends))

    def _offsets(self, scores: Floats) -> Floats:
        if self._ranks_only:
            return GUESSED_LEVEL + (scores - self._scores.intercept) / self._unit
        return scores

    def _with_biases(self, scores: Floats, items: Ints) -> Floats:
        # With a noise of 1 the kernel leaves log-odds as they are.
        site = self._site._replace(noise_variance=1.0) if self._ranks_only else self._site
        visitors, starts = np.zeros(len(items), np.int32), np.arange(len(items) + 1)
        offsets = self._offsets(scores)
        results = score_lists(self._visitor, self._biases, site, visitors, offsets, starts, items)
        if self._ranks_only:
            results[0] = scores + (results[0] - offsets) * self._unit
            results[1] *= self._unit
        return results

    def _rows(self, side: str, ids: IdColumn, features: Table, keep: bool) -> Ints:
        """Each event's row. New ids get one if `keep`, and are otherwise guests."""
        entities = self.users if side == "user" else self.items
        rows, guests = entities.rows(ids, keep, distinct_guests=features.frame.width > 0)
        if side == "item" and len(guests):
            self.start_rows(side, rows[guests])
        if features.frame.width:
            events = guests
            if keep:
                has_values = ~np.all([each.is_null() for each in features.frame], axis=0)
                events = np.append(events, entities.first_features(rows, has_values, keep)[1])
            if len(events):
                self._put(side, rows[events], features.take(events))
        return rows

    def _put_table(self, entities: EntityState, table: EntityTable) -> Ints:
        self._require_readable(table.features, entities.side)
        rows = entities.add(table.ids.names)
        self._put(entities.side, rows, table.features)
        entities.described[rows] = True
        return rows

    def _dismiss(self, side: str, rows: Ints, features: Table) -> None:
        """Blank the guests' rows, which the next newcomers will get."""
        guests = rows[rows >= len(self.users if side == "user" else self.items)]
        if features.frame.width and len(guests):
            self._put(side, guests, NO_COLUMNS)

    def _put(self, side: str, rows: Ints, features: Table) -> None:
        for _, part in self._scores.parts:
            (part.put_users if side == "user" else part.put_items)(rows, features)

    def _require_readable(self, features: Table, side: str) -> None:
        """Raise before anything changes."""
        if features.frame.width and side in self._encoders:
            for column in self._encoders[side].columns:
                column.check(features, len(features))


def _biases(spreads: Floats, variance: float, slots: int) -> beliefs.GaussianState:
    means, fitted = np.zeros((len(spreads), 1)), np.zeros((0, 1))
    return beliefs.start_beliefs(means, spreads, fitted, np.array([variance]), FORGETTING, slots)
