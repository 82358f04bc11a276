"""Predicting from similar users or similar items (Agarwal and Chen 2016, 2.4.1 and 2.4.2)."""

from typing import Self

import msgspec
import numpy as np
from msgspec.structs import replace
from scipy import sparse

from frontlist.data.ids import NOBODY
from frontlist.data.table import Table
from frontlist.features.encoder import TableEncoder
from frontlist.features.profiles import strongest, unit_rows
from frontlist.models.scored.rows import DenseRows, SparseRows
from frontlist.models.scored.scorer import Scorer
from frontlist.numerics.arrays import Bools, Floats, Ints, renumbering


class Likeness(msgspec.Struct):
    """The features' share of the similarity, which is all that a newcomer has."""

    encoder: TableEncoder
    share: float
    kept: int
    with_events: SparseRows

    def vectors(self, features: Table, rows: int) -> sparse.csr_array:
        return unit_rows(self.encoder.encode(features, rows).matrix[:, 1:])

    def neighbours(self, vectors: sparse.csr_array) -> sparse.csr_array:
        known = self.with_events.get(np.arange(len(self.with_events.spans) - 1)).T.tocsr()
        step = max(2**22 // known.shape[1], 1)
        chunks = (
            vectors[first : first + step] @ known for first in range(0, vectors.shape[0], step)
        )
        positive = (self.share * chunk.maximum(0) for chunk in chunks)
        return sparse.vstack([strongest(each, self.kept) for each in positive], format="csr")


class Neighbours(Scorer, tag="neighbours"):
    """*Own* entities are those that are compared, and *others* are what they responded to."""

    by_user: bool
    similar: SparseRows
    """Each own entity's neighbours, nearest first."""
    deviations: SparseRows
    """For each other entity, the own entities' responses less their means."""
    own_means: DenseRows
    other_means: DenseRows
    count: int
    damping: float | None
    """Added to the sum of the weights. With `None` there is no division, and similarities add."""
    likeness: Likeness | None = None

    def score(self, users: Ints, items: Ints) -> Floats:
        own, other = (users, items) if self.by_user else (items, users)
        order, found = np.argsort(other, kind="stable"), np.empty((2, len(own)))
        found[:, order] = self.deviations.meet(self.similar, other[order], own[order], self.count)
        if self.damping is not None:
            found /= np.maximum(found[1] + self.damping, 1e-12)
        # A newcomer has no mean. Its neighbours' deviations already hold the other's leaning.
        overall, means = self.other_means.values[0, 0], self.own_means.get(own)[:, 0]
        guessed = overall + (1 - found[1]) * (self.other_means.get(other)[:, 0] - overall)
        return found[0] + np.where(np.isnan(means), guessed, means)

    def put_users(self, rows: Ints, features: Table) -> None:
        if self.by_user:
            self.put_own(rows, features)

    def put_items(self, rows: Ints, features: Table) -> None:
        if not self.by_user:
            self.put_own(rows, features)

    def put_own(self, rows: Ints, features: Table) -> None:
        if (likeness := self.likeness) is None:
            return
        if (new := rows >= len(likeness.with_events.spans) - 1).any():
            self.similar.put(
                rows[new], likeness.neighbours(likeness.vectors(features, len(rows))[new])
            )

    def keeping_users(self, kept: Bools) -> Self:
        if not self.by_user:
            deviations, means = self.deviations.keeping(kept), self.other_means.keeping(kept)
            return replace(self, deviations=deviations, other_means=means)
        numbers, likeness = renumbering(kept), self.likeness
        return replace(
            self,
            similar=self.similar.keeping(kept).renumbered(numbers),
            deviations=self.deviations.renumbered(numbers),
            own_means=self.own_means.keeping(kept),
            likeness=likeness and replace(likeness, with_events=likeness.with_events.keeping(kept)),
        )

    def reset_users(self, rows: Ints) -> None:
        means = self.own_means if self.by_user else self.other_means
        means.put(rows, means.get(np.array([NOBODY])))
        if self.by_user:
            self.similar.clear(rows)
            self.deviations.values[np.isin(self.deviations.columns, rows)] = np.nan
        else:
            self.deviations.clear(rows)
