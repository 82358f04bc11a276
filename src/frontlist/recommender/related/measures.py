"""How related other items are to one item. More is closer, and 0 or less is unrelated."""

import numpy as np
from scipy import sparse
from scipy.special import expit

from frontlist.data.cells import as_numbers, as_text
from frontlist.data.files import load_table
from frontlist.data.ids import NOBODY, IdColumn, Index
from frontlist.data.roles import assign_roles, missing_role
from frontlist.data.table import Table
from frontlist.errors import InputError
from frontlist.models.base import Learner
from frontlist.numerics.arrays import Floats, Ints
from frontlist.recommender.catalogue import Catalogue
from frontlist.recommender.related.content import Content
from frontlist.recommender.related.settings import Related

SHRINKAGE = 5.0  # in users; without it, two items with one user between them would be twins
RECOUNT_SHARE = 0.1
DIRECTIONS = 8
RANDOM_PAIRS = 4  # for each related pair, if the examples have no unrelated ones


class Cooccurrence:
    """`n_jk/(√(n_j·n_k) + 5)`, from the users who rated or clicked each item and both."""

    def __init__(self) -> None:
        self.by_user = self.by_item = sparse.csr_array((0, 0))
        self._counted = -1

    def refresh(self, catalogue: Catalogue, users: int) -> None:
        """Count again once the histories have grown by a tenth."""
        if self._counted < 0 or catalogue.noted - self._counted > RECOUNT_SHARE * self.by_user.nnz:
            seen = catalogue.seen(np.arange(users))
            seen.sum_duplicates()
            self.by_user, self._counted = seen.astype(np.float32), catalogue.noted
            self.by_item = self.by_user.T.tocsr()

    def between(self, item: int, others: Ints) -> Floats:
        if item >= self.by_item.shape[0]:
            return np.zeros(len(others))
        counts = np.diff(self.by_item.indptr).astype(float)
        users = self.by_item.indices[slice(*self.by_item.indptr[item : item + 2])]
        both = np.bincount(self.by_user[users].indices, minlength=len(counts))
        shares = both / (np.sqrt(counts * counts[item]) + SHRINKAGE)
        return np.append(shares, 0).take(others, mode="clip")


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
        content.matrices()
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


class Relatedness:
    """Every measure, each built when it is first asked for."""

    def __init__(self, learner: Learner, catalogue: Catalogue) -> None:
        self._learner, self._catalogue = learner, catalogue
        self._content, self._together = Content(learner.roster), Cooccurrence()
        self._topics: dict[int, Content] = {}
        self._learned: dict[str, Learned] = {}

    def put(self, rows: Ints, features: Table) -> None:
        for content in self._content, *self._topics.values():
            content.put(rows, features)

    def between(self, name: str, others: Ints, settings: Related) -> Floats:
        """The item itself and its near-duplicates get −∞, as do all if the item is unknown."""
        if (item := int(self._learner.items.find([name])[0])) == NOBODY:
            return np.full(len(others), -np.inf)
        content = self._content
        cosines, weights = content.cosines(item, others), content.weights(item)
        related: Floats
        if settings.by == "topics":
            if settings.topics not in self._topics:
                self._topics[settings.topics] = content.in_topics(settings.topics)
            topics = _required(self._topics[settings.topics], "topics", "text or tags")
            related = topics.weights(item) @ topics.cosines(item, others)
        elif settings.by == "cosine":
            related = (
                _required(content, "cosine", "text, labels or vectors").weights(item) @ cosines
            )
        elif settings.by == "auto" and settings.examples is None and weights.any():
            related = weights @ cosines
        else:
            related = self._from_histories(item, others, settings.examples)

        related[others == item] = -np.inf
        if (telling := weights * content.identifying).any():
            related[telling @ cosines / telling.sum() >= settings.duplicates] = -np.inf
        return related

    def _from_histories(self, item: int, others: Ints, examples: str | None) -> Floats:
        learner, together = self._learner, self._together
        together.refresh(self._catalogue, len(learner.users))
        if examples is None:
            return together.between(item, others)
        if examples not in self._learned:
            self._learned[examples] = Learned(load_table(examples, "the examples"))
        return self._learned[examples].between(item, others, self._content, together, learner.items)


def _required(content: Content, measure: str, columns: str) -> Content:
    if not content.matrices():
        raise InputError(
            f"relatedness by {measure} needs items with {columns}. Give an items table"
        )
    return content
