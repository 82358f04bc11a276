"""How related other items are to one item. More is closer, and 0 or less is unrelated."""

import numpy as np
from scipy import sparse
from scipy.special import expit

from frontlist.data.cells import as_numbers, as_text
from frontlist.data.ids import NOBODY, IdColumn, Index
from frontlist.data.roles import assign_roles, missing_role
from frontlist.data.table import Table
from frontlist.errors import InputError
from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import kernel
from frontlist.recommender.catalogue import Catalogue
from frontlist.recommender.related.content import Content

SHRINKAGE = 5.0  # in users; without it, two items with one user between them would be twins
RECOUNT_SHARE = 0.1
DIRECTIONS = 8
RANDOM_PAIRS = 4  # for each related pair, if the examples have no unrelated ones


class Cooccurrence:
    """`n_jk/(√(n_j·n_k) + 5)`, from the users who rated or clicked each item and both."""

    def __init__(self) -> None:
        nothing = np.zeros(1, np.int64), np.zeros(0, np.int32)
        self._by_user, self._by_item = nothing, nothing
        self._counted = -1

    def is_stale(self, catalogue: Catalogue, patience: float) -> bool:
        """Whether the histories have grown by a tenth."""
        allowed = patience * RECOUNT_SHARE * len(self._by_user[1])
        return self._counted < 0 or catalogue.noted - self._counted > allowed

    def refresh(self, catalogue: Catalogue, users: int, patience: float) -> None:
        if self.is_stale(catalogue, patience):
            seen = catalogue.seen(np.arange(users))
            seen.sum_duplicates()
            self._by_user, self._by_item = (
                (each.indptr.astype(np.int64), each.indices.astype(np.int32))
                for each in (seen, seen.T.tocsr())
            )
            self._counted = catalogue.noted

    def between(self, item: int, others: Ints) -> Floats:
        return _together(*self._by_user, *self._by_item, item, others.astype(np.int32))


@kernel
def _together(
    user_starts: Ints, items: Ints, item_starts: Ints, users: Ints, item: int, others: Ints
) -> Floats:
    shares, count = np.zeros(len(others)), len(item_starts) - 1
    if item < count:
        both, own = np.zeros(count, np.int32), item_starts[item + 1] - item_starts[item]
        for place in range(item_starts[item], item_starts[item + 1]):
            for entry in range(user_starts[users[place]], user_starts[users[place] + 1]):
                both[np.uintp(items[np.uintp(entry)])] += 1
        for n, other in enumerate(others):
            if other < count and both[other]:
                theirs = item_starts[other + 1] - item_starts[other]
                shares[n] = both[other] / (np.sqrt(own * theirs) + SHRINKAGE)
    return shares


class Learned:
    """`P(related) = σ(x_j'A·x_k + b'r_jk)`, where `r` holds every other measure (section 10.4.1).

    `x` is an item's place along the leading directions of the features.
    """

    def __init__(self, table: Table) -> None:
        viewed = table.require("related_to")
        roles = assign_roles(table, {}, [viewed], ["item", "response"])
        if "item" not in roles:
            raise missing_role(table, "item")
        self._ids = [IdColumn.of(as_text(table, name)) for name in (viewed, roles["item"])]
        self._name = table.name
        self._labels: Floats = np.ones(len(table))
        if "response" in roles:
            self._labels = as_numbers(table, roles["response"])
            table.refuse(~np.isin(self._labels, (0, 1)), roles["response"], "is not 0 or 1")
        self._vocabulary = -1
        self._bases: list[Floats] = []
        self._weights = np.zeros(0)

    def between(
        self, item: int, others: Ints, content: Content, together: Cooccurrence, index: Index
    ) -> Floats:
        if self._vocabulary != content.vocabulary:
            self._fit(content, together, index)
        return expit(self._features(item, others, content, together) @ self._weights)

    def _features(
        self, item: int, others: Ints, content: Content, together: Cooccurrence
    ) -> Floats:
        rows = np.append(others, item)
        places = np.zeros((len(rows), DIRECTIONS))
        for matrix, basis in zip(content.matrices(), self._bases, strict=True):
            has = rows < matrix.shape[0]
            places[has] += matrix[rows[has]] @ basis
        products = (places[:-1, :, None] * places[-1]).reshape(len(others), DIRECTIONS**2)
        measures = *content.cosines(item, others), together.between(item, others)
        return np.column_stack([*measures, products, np.ones(len(others))])

    def _fit(self, content: Content, together: Cooccurrence, index: Index) -> None:
        from sklearn.linear_model import LogisticRegression
        from sklearn.utils.extmath import randomized_svd

        viewed, others = (ids.spread(index.find(ids.names)) for ids in self._ids)
        known = (viewed != NOBODY) & (others != NOBODY)
        viewed, others, labels = viewed[known], others[known], self._labels[known]
        if not labels.any():
            raise InputError(f"{self._name} has no related pair of known items")
        if labels.all():
            count = RANDOM_PAIRS * len(labels)
            viewed, labels = np.tile(viewed, 1 + RANDOM_PAIRS), np.append(labels, np.zeros(count))
            others = np.append(others, np.random.default_rng(0).integers(len(index), size=count))

        if matrices := content.matrices():
            found = randomized_svd(sparse.hstack(matrices), DIRECTIONS, random_state=0)[2].T
            basis = np.pad(found, [(0, 0), (0, DIRECTIONS - found.shape[1])])
            self._bases = np.split(basis, np.cumsum([each.shape[1] for each in matrices])[:-1])
        else:
            self._bases = []
        blocks = [
            self._features(item, others[viewed == item], content, together)[:, :-1]
            for item in np.unique(viewed).tolist()
        ]
        features = np.vstack(blocks)
        # Measures are put on one scale. The products are left small, and so are held back more.
        scales = np.maximum(features.std(axis=0), 1e-6)
        scales[-(DIRECTIONS**2) :] = 0.5
        ordered = labels[np.argsort(viewed, kind="stable")]
        fitted = LogisticRegression(max_iter=500).fit(features / scales, ordered)
        self._weights = np.append(fitted.coef_[0] / scales, fitted.intercept_)
        self._vocabulary = content.vocabulary
