"""Unsupervised matching of content profiles and items."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from frontlist.errors import InputError
from frontlist.features.encoder import TableEncoder
from frontlist.features.profiles import liked, recency, strongest, unit_rows
from frontlist.models.baselines.base import Baseline, Training
from frontlist.models.scored.fitted import Sum
from frontlist.models.scored.matching import Matching, documents
from frontlist.models.scored.rows import DenseRows, SparseRows
from frontlist.models.settings import require_numbers, require_whole

PROFILES_AT_ONCE = 2000


@dataclass
class _Matcher(Baseline):
    """Scores an item by its likeness to those that the user liked.

    Args:
        half_life: Seconds in which an item loses half its weight in a profile. Default: never.
        terms: The most words that a profile keeps.
    """

    half_life: float | None = None
    terms: int = 2000

    def __post_init__(self) -> None:
        super().__post_init__()
        require_numbers(self, half_life=(1e-3, 1e15))
        require_whole(self, terms=(1, 10**7))

    def build(self, training: Training) -> Sum:
        design, events = training.sides()[1], training.data.events
        # No response is needed to learn a word, so items without events lend theirs too.
        layout = training.data.layout
        encoder = TableEncoder.fit(design.known, layout.categorical, encodings=layout.encodings)
        matrix = documents(self.name, encoder, design.known, len(design.described))
        if not matrix.nnz:
            raise InputError(
                f"{self.name} needs items with text, lists or categories. Give --items"
            )
        weights = (liked(events) * recency(events, self.half_life or np.inf))[training.rows]
        if training.family == "logistic":
            weights *= training.responses
        history, known = training.totals(weights * training.weights), matrix[: training.shape[1]]
        none = sparse.csr_array((0, matrix.shape[1]))
        scorer = Matching(
            self.name, encoder, self._word_weights(matrix), float(matrix.sum(axis=1).mean()),
            SparseRows.of(none), SparseRows.of(none), DenseRows.of(np.zeros((0, 1))),
        )  # fmt: skip
        scorer.put_documents(np.arange(matrix.shape[0]), matrix)
        for first in range(0, history.shape[0], PROFILES_AT_ONCE):
            rows = np.arange(first, min(first + PROFILES_AT_ONCE, history.shape[0]))
            scorer.profiles.put(rows, self._normalise(strongest(history[rows] @ known, self.terms)))
        return Sum.of(scorer)

    def is_on_scale(self, family: str) -> bool:
        return False

    def _word_weights(self, matrix: sparse.csr_array) -> np.ndarray:
        return np.zeros(0)

    def _normalise(self, profiles: sparse.csr_array) -> sparse.csr_array:
        return unit_rows(profiles, 1)


@dataclass
class Cosine(_Matcher):
    """The cosine between an item's features and the mean of those of the items a user liked."""

    name = "cosine"

    def _normalise(self, profiles: sparse.csr_array) -> sparse.csr_array:
        return unit_rows(profiles)


@dataclass
class Jaccard(_Matcher):
    """The words that an item and a profile share, as a share of the words in either."""

    name = "jaccard"

    def _normalise(self, profiles: sparse.csr_array) -> sparse.csr_array:
        return profiles.sign()


@dataclass
class BM25(_Matcher):
    """Okapi BM25, with the profile's word shares as the query."""

    name = "bm25"

    def _word_weights(self, matrix: sparse.csr_array) -> np.ndarray:
        return np.log((matrix.shape[0] + 1) / (matrix.count_nonzero(axis=0) + 0.5))


@dataclass
class LanguageModel(_Matcher):
    """The profile's mean log-likelihood under the item's words, over that under the catalogue's.

    Args:
        smoothing: The words of Dirichlet prior that each item gets from the catalogue.
    """

    name = "language-model"

    smoothing: float = 500.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_numbers(self, smoothing=(1e-6, 1e9))

    def _word_weights(self, matrix: sparse.csr_array) -> np.ndarray:
        counts = np.maximum(matrix.sum(axis=0, dtype=np.float64), 0.5)
        return self.smoothing * counts / counts.sum()
