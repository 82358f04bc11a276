"""What a fixed score must offer, and the simplest one: a product of two rows."""

from typing import Self

import msgspec
import numpy as np
from msgspec.structs import replace
from scipy.special import expit

from frontlist.data.events import NO_COLUMNS
from frontlist.data.ids import NOBODY
from frontlist.data.table import Table
from frontlist.models.base import Separable
from frontlist.models.regression import Regression
from frontlist.models.scored.rows import DenseRows
from frontlist.numerics.arrays import Bools, Floats, Ints


class Scorer(msgspec.Struct, tag_field="kind"):
    """Users and items are the learner's rows. Any row is allowed, and so is `NOBODY`.

    A learner works on a copy of its own, so the methods may change it.
    """

    def score(self, users: Ints, items: Ints) -> Floats:
        raise NotImplementedError

    def put_users(self, rows: Ints, features: Table) -> None:
        """Set users' features."""

    def put_items(self, rows: Ints, features: Table) -> None:
        """Set items' features."""

    def reset_users(self, rows: Ints) -> None:
        raise NotImplementedError

    def reset_items(self, rows: Ints) -> None:
        self.put_items(rows, NO_COLUMNS)

    def keeping_users(self, kept: Bools) -> Self:
        """See `FittedState`."""
        raise NotImplementedError

    def observe(self, users: Ints, items: Ints, weights: Floats) -> None:
        """Take in what users chose. Most scorers wait for the next fit instead."""

    def stages(self, users: Ints, items: Ints) -> Floats:
        """See `Learner.stages`. This default takes all that is personal for history."""
        shared = self.score(np.full_like(users, NOBODY), items)
        return np.array([shared, shared, shared, self.score(users, items)])

    def separable(self, users: Ints, items: Ints) -> Separable | None:
        return None


class Vectors(msgspec.Struct):
    """Rows `[bias, factors]`, which follow the entities' features if there is a regression."""

    rows: DenseRows
    regression: Regression | None = None

    @classmethod
    def of(cls, regression: Regression, known: Table, count: int) -> "Vectors":
        blank = regression.predict(NO_COLUMNS, 1)[0]
        return cls(DenseRows.of(regression.predict(known, count), blank), regression)

    def keeping(self, kept: Bools) -> "Vectors":
        return Vectors(self.rows.keeping(kept), self.regression)

    def put(self, rows: Ints, features: Table) -> None:
        if self.regression is not None:
            self.rows.put(rows, self.regression.predict(features, len(rows)))


class Factors(Scorer, tag="factors"):
    """`α + β + u'v`. With `cuts`, the score is the expected level of a cumulative logit."""

    users: Vectors
    items: Vectors
    fitted_items: int = 0
    """The first so many items' rows were learned from responses, so features do not move them."""
    cuts: tuple[float, ...] = ()
    levels: tuple[float, ...] = ()

    def score(self, users: Ints, items: Ints) -> Floats:
        scores = self.users.rows.meet(self.items.rows, users, items)
        if self.cuts:
            return self.levels[0] + expit(scores[:, None] - self.cuts) @ np.diff(self.levels)
        return scores

    def put_users(self, rows: Ints, features: Table) -> None:
        self.users.put(rows, features)

    def put_items(self, rows: Ints, features: Table) -> None:
        fitted = rows[rows < self.fitted_items]
        kept = self.items.rows.get(fitted)
        self.items.put(rows, features)
        self.items.rows.put(fitted, kept)

    def keeping_users(self, kept: Bools) -> Self:
        return replace(self, users=self.users.keeping(kept))

    def reset_users(self, rows: Ints) -> None:
        self.users.rows.put(rows, self.users.rows.get(np.array([NOBODY])))

    def stages(self, users: Ints, items: Ints) -> Floats:
        stages = super().stages(users, items)
        if self.users.regression is not None:
            if not self.fitted_items:
                stages[0] = self.score(np.full_like(users, NOBODY), np.full_like(items, NOBODY))
            stages[1:] = stages[3]
        return stages

    def separable(self, users: Ints, items: Ints) -> Separable | None:
        if self.cuts:
            return None
        return Separable.of_blocks(self.users.rows.get(users), self.items.rows.get(items))
