"""The positive-only model as served: factors, a match on words, and the history's neighbours."""

from typing import Self

import msgspec
import numpy as np
from msgspec.structs import replace
from scipy import sparse

from frontlist.data.events import NO_COLUMNS
from frontlist.data.ids import NOBODY
from frontlist.data.table import Table
from frontlist.features.encoder import TableEncoder
from frontlist.features.profiles import strongest, unit_rows
from frontlist.models.base import Separable
from frontlist.models.scored.rows import DenseRows, SparseRows
from frontlist.models.scored.scorer import Scorer, Vectors
from frontlist.models.scored.similar import history_weights, weighted
from frontlist.numerics.arrays import Array, Bools, Floats, Ints, grown
from frontlist.sampler.implicit import strengths_of

PROFILE_TERMS = 100
HALF_WEIGHT_EVENTS = 4  # an item's words count half once it has this many events
MOST_FOLDED_EVENTS = 50  # after these, a new item's factors wait for the next fit
USERS_AT_ONCE = 500


class FoldingSide(msgspec.Struct):
    blocks: DenseRows
    priors: Vectors
    precision: Array
    zeros: Array
    """`Σ w₀·[f, e][f, e]'` over the other side, as the fit left it."""

    def fold(self, rows: Ints, partners: Floats, weights: Floats, exposure: float = 1.0) -> None:
        """Set blocks, each with as many partners, to their conditional means.

        `exposure` is their share of the zeros.
        """
        size, design = self.blocks.size, partners.astype(np.float64)
        targets, design[..., 0] = 1 - design[..., :1], 1
        weighted, zeros = design.swapaxes(1, 2) * weights[:, None], exposure * self.zeros
        precisions = self.precision + zeros[:size, :size] + weighted @ design
        shifts = self.precision @ self.priors.rows.get(rows)[..., None] + zeros[size, :size, None]
        self.blocks.put(rows, np.linalg.solve(precisions, shifts + weighted @ targets)[..., 0])


class ContentMatch(msgspec.Struct):
    """`weight·(profile'words − typical)`, which fades as an item gathers events of its own."""

    encoder: TableEncoder
    words: SparseRows
    rarities: Array
    profiles: SparseRows
    weight: float = 0.0
    typical: float = 0.0

    def profiles_of(self, sums: sparse.csr_array) -> sparse.csr_array:
        """From the summed words of each user's items, whose rare words say the most."""
        sums.data = np.sqrt(np.maximum(sums.data, 0)) * self.rarities[sums.indices]
        return unit_rows(strongest(sums, PROFILE_TERMS))


def words_of(encoder: TableEncoder, matrix: sparse.csr_array) -> sparse.csr_array:
    return unit_rows(matrix[:, encoder.bags])


class Neighbourhood(msgspec.Struct):
    """What a fit on held-out pairs adds. Each part has a row for each item of the fit."""

    links: SparseRows
    """What each item of a history adds to the row's item."""
    offsets: DenseRows
    """For popularity."""
    rarities: DenseRows
    """A factor on the weight of the item's ones."""

    def score(self, histories: SparseRows, users: Ints, items: Ints) -> Floats:
        sums = histories.meet(self.links, users, items)[1]
        return sums * history_weights(histories.sizes(users)) + self.offsets.get(items)[:, 0]

    def separable(self, histories: sparse.csr_array, items: Ints) -> Separable:
        links = self.links.get(items)
        histories.resize(histories.shape[0], width := max(histories.shape[1], links.shape[1]))
        links.resize(len(items), width)
        ones = np.ones((histories.shape[0], 1))
        return Separable(ones, self.offsets.get(items), (weighted(histories), links))


class Folding(Scorer, tag="folding"):
    users: FoldingSide
    items: FoldingSide
    content: ContentMatch
    histories: SparseRows
    """How often each user chose each item."""
    counts: Array
    """How many users chose each item."""
    fitted_items: int
    seen_weight: float
    choosers: dict[int, list[int]] = msgspec.field(default_factory=dict)
    """Of each item that had no event in the fit."""
    neighbourhood: Neighbourhood | None = None

    def score(self, users: Ints, items: Ints) -> Floats:
        scores, content = self.users.blocks.meet(self.items.blocks, users, items), self.content
        if content.weight:
            matches, _ = content.profiles.meet(content.words, users, items)
            typical = content.typical * (content.profiles.sizes(users) > 0)
            scores += self._content_weights(items) * (matches - typical)
        if self.neighbourhood is not None:
            scores += self.neighbourhood.score(self.histories, users, items)
        return scores

    def put_users(self, rows: Ints, features: Table) -> None:
        self.users.priors.put(rows, features)
        self.users.blocks.put(rows, self.users.priors.rows.get(rows))
        self._refresh(rows[self.histories.sizes(rows) > 0])

    def put_items(self, rows: Ints, features: Table) -> None:
        side, encoder = self.items, self.content.encoder
        change = -side.priors.rows.get(rows)
        encoded = encoder.encode(features, len(rows))
        assert side.priors.regression is not None
        side.priors.rows.put(rows, side.priors.regression.apply(encoded))
        change += side.priors.rows.get(rows)
        if (fitted := rows < self.fitted_items).any():
            held = side.precision + side.zeros[:-1, :-1]
            change[fitted] = change[fitted] @ np.linalg.solve(held, side.precision).T
        side.blocks.put(rows, side.blocks.get(rows) + change)
        self.content.words.put(rows, words_of(encoder, encoded.matrix))
        for item in self.choosers.keys() & rows.tolist():
            self._fold_item(item)

    def keeping_users(self, kept: Bools) -> Self:
        blocks, priors = self.users.blocks.keeping(kept), self.users.priors.keeping(kept)
        return replace(
            self,
            users=replace(self.users, blocks=blocks, priors=priors),
            content=replace(self.content, profiles=self.content.profiles.keeping(kept)),
            histories=self.histories.keeping(kept),
        )

    def reset_items(self, rows: Ints) -> None:
        for item in rows.tolist():
            self.choosers.pop(item, None)
        new = rows[rows >= self.fitted_items]
        self.counts[new[new < len(self.counts)]] = 0
        self.histories = self.histories.without_columns(new)
        self.put_items(rows, NO_COLUMNS)
        self.items.blocks.put(new, self.items.priors.rows.get(new))

    def reset_users(self, rows: Ints) -> None:
        self.histories.clear(rows)
        self.content.profiles.clear(rows)
        self.put_users(rows, NO_COLUMNS)
        gone = set(rows.tolist())
        for choosers in self.choosers.values():
            choosers[:] = [NOBODY if user in gone else user for user in choosers]

    def observe(self, users: Ints, items: Ints, weights: Floats) -> None:
        """Users follow their whole history. So does a new item, once its users have."""
        first = 0
        for n in np.flatnonzero(items >= self.fitted_items).tolist():
            choosers = self.choosers.setdefault(item := int(items[n]), [])
            if len(choosers) < MOST_FOLDED_EVENTS and (
                users[n] == NOBODY or users[n] not in choosers
            ):
                self._extend(users[first : n + 1], items[first : n + 1], weights[first : n + 1])
                choosers.append(int(users[n]))
                self.counts = grown(self.counts, item + 1)
                self.counts[item], first = len(choosers), n + 1
                self._fold_item(item)
        self._extend(users[first:], items[first:], weights[first:])

    def stages(self, users: Ints, items: Ints) -> Floats:
        of_users, of_items = self.users.priors.rows, self.items.priors.rows
        nobody = np.full_like(users, NOBODY)
        return np.array(
            [
                of_users.meet(of_items, nobody, nobody),
                of_users.meet(of_items, users, items),
                of_users.meet(self.items.blocks, users, items),
                self.score(users, items),
            ]
        )

    def separable(self, users: Ints, items: Ints) -> Separable:
        found = self._factors_and_words(users, items)
        if self.neighbourhood is None:
            return found
        return Separable.sum(
            [found, self.neighbourhood.separable(self.histories.get(users), items)]
        )

    def _factors_and_words(self, users: Ints, items: Ints) -> Separable:
        found = Separable.of_blocks(self.users.blocks.get(users), self.items.blocks.get(items))
        content, weights = self.content, self._content_weights(items)
        if not content.weight:
            return found
        profiles, words = content.profiles.get(users), content.words.get(items)
        words.data *= np.repeat(weights, np.diff(words.indptr))
        typical = content.typical * (np.diff(profiles.indptr) > 0)
        dense = np.column_stack([found.users, -typical]), np.column_stack([found.items, weights])
        return Separable(*dense, words=(profiles, words))

    def _content_weights(self, items: Ints) -> Floats:
        counts = np.where(items < len(self.counts), self.counts.take(items, mode="clip"), 0)
        return self.content.weight / (1 + counts / HALF_WEIGHT_EVENTS)

    def _extend(self, users: Ints, items: Ints, weights: Floats) -> None:
        if (named := users != NOBODY).any():
            rows, places = np.unique(users[named], return_inverse=True)
            self.histories.width = max(self.histories.width, int(items.max()) + 1)
            shape = len(rows), self.histories.width
            added = sparse.csr_array((weights[named], (places, items[named])), shape)
            self.histories.put(rows, self.histories.get(rows) + added)
            self._refresh(rows)

    def _refresh(self, users: Ints) -> None:
        content = self.content
        for first in range(0, len(users), USERS_AT_ONCE):
            history = self.histories.get(rows := users[first : first + USERS_AT_ONCE])
            chosen, strengths = history.indices, strengths_of(history.data)
            # A new item's own factors came from these users, and would echo back.
            partners = self.items.priors.rows.get(chosen)
            fitted = chosen < self.fitted_items
            partners[fitted] = self.items.blocks.get(chosen[fitted])
            sizes, weights = np.diff(starts := history.indptr), self.seen_weight * strengths
            if self.neighbourhood is not None:
                weights *= self.neighbourhood.rarities.get(chosen)[:, 0]
            for size in set(sizes.tolist()):
                at = starts[:-1][alike := sizes == size][:, None] + np.arange(size)
                self.users.fold(rows[alike], partners[at], weights[at])
            if content.weight:
                layout = strengths, np.arange(len(chosen)), starts
                sums = sparse.csr_array(layout, (len(rows), len(chosen))) @ content.words.get(
                    chosen
                )
                sums.sort_indices()
                content.profiles.put(rows, content.profiles_of(sums))

    def _fold_item(self, item: int) -> None:
        """Most users have had no chance to choose it, so it meets zeros only as it gathers ones."""
        choosers = np.array(self.choosers[item])
        exposure = len(choosers) / (len(choosers) + self.counts[: self.fitted_items].mean())
        weights = np.full((1, len(choosers)), self.seen_weight)
        self.items.fold(np.array([item]), self.users.blocks.get(choosers)[None], weights, exposure)
