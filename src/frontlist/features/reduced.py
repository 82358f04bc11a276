"""A wide column in fewer dimensions (Agarwal and Chen 2016, 2.1.2).

Text and lists as shares of topics (Agarwal and Chen 2016, section 2.1.3).
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from frontlist.data.encodings import Encoding
from frontlist.data.table import Table
from frontlist.features.entries import Column, Entries
from frontlist.features.labels import Category, Hierarchy, Tags
from frontlist.features.numbers import Vector
from frontlist.features.text import Text
from frontlist.numerics.arrays import Array, Floats
from frontlist.numerics.simd import padded
from frontlist.sampler.lda import Allocation, Corpus, average_shares, infer_shares
from frontlist.sampler.words import MOST_TOPICS, WordTable

Wide = Category | Tags | Hierarchy | Text | Vector
Source = Category | Tags | Hierarchy | Text

SWEEPS = 200
RELEVANCE = 0.6  # Sievert and Shirley (2014): how far a word's chance counts beside its lift


class Reduced(Column, frozen=True, tag="reduced"):
    wide: Wide
    method: str
    directions: Array

    @classmethod
    def fit(cls, wide: Wide, table: Table, encoding: Encoding) -> "Reduced":
        matrix = wide.encode(table, wide.name).matrix(len(table), wide.width)
        if encoding.svd:
            method, directions = "SVD", leading_directions(matrix, encoding.svd)
        else:
            method, shape = "random projection", (wide.width, encoding.projection)
            directions = np.random.default_rng(0).standard_normal(shape, np.float32)
        length = float(np.linalg.norm(matrix @ directions)) / len(table) ** 0.5
        return cls(wide.name, wide, method, directions / (length or 1))

    @property
    def width(self) -> int:
        return self.directions.shape[1]

    def describe(self) -> str:
        return f"{self.wide.describe()}, reduced to {self.width:,} by {self.method}"

    def encode(self, table: Table, column: str) -> Entries:
        matrix = self.wide.encode(table, column).matrix(len(table), self.wide.width)
        rows = np.flatnonzero(np.diff(matrix.indptr))
        return Entries.of_dense(rows, matrix[rows] @ self.directions)


def leading_directions(matrix: sparse.csr_array, most: int) -> Floats:
    """Right singular vectors, as columns."""
    from sklearn.utils.extmath import randomized_svd

    _, _, right = randomized_svd(matrix, min(most, *matrix.shape), random_state=0)
    return np.ascontiguousarray(right.T, np.float32)


def for_topics(source: Source) -> Source:
    """Without English stop words, which would be half of a text and the top of every topic."""
    if not isinstance(source, Text):
        return source
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    kept = [n for n, word in enumerate(source.levels) if word not in ENGLISH_STOP_WORDS]
    levels = [source.levels[n] for n in kept]
    return Text(source.name, levels, source.rarities[kept], source.encoding) if kept else source


def corpus_of(sources: Sequence[Source], table: Table, rows: int) -> Corpus:
    """Each row's words, from one vocabulary in which every source has a range of its own."""
    parts = [
        (
            each.count(table, found) if (found := table.find(each.name)) else Entries.none(),
            each.width,
        )
        for each in sources
    ]
    return Corpus.of(*Entries.side_by_side(parts), (rows, sum(each.width for each in sources)))


class Topics(Column, frozen=True, dict=True, tag="topics"):
    """A row's topic shares less the corpus's, so that a row without known words adds nothing."""

    sources: list[Source]
    size: int
    counts: Array
    """How often each word fell in each topic, on average over the chain. Rows are padded."""
    word_prior: float
    item_prior: float
    smoothing: float
    """A factor on both priors when a row is read; see `Allocation.calibrate`."""

    def __post_init__(self) -> None:
        # Kernels do not check bounds, so a file must not get to disagree with itself.
        shape = sum(source.width for source in self.sources), padded(self.size)
        if self.counts.shape != shape or not 0 < self.size <= MOST_TOPICS:
            raise ValueError("the topics do not match their vocabulary")

    @classmethod
    def of(
        cls, name: str, sources: Sequence[Source], table: WordTable, smoothing: float
    ) -> "Topics":
        priors = table.word_prior, table.item_prior
        return cls(name, list(sources), len(table.totals), table.counts, *priors, smoothing)

    @classmethod
    def fit(cls, source: Source, table: Table, size: int) -> "Topics":
        """Plain LDA."""
        source = for_topics(source)
        corpus = corpus_of([source], table, len(table))
        allocation = Allocation(corpus, size, np.random.default_rng(0))
        allocation.run(SWEEPS)
        return cls.of(source.name, [source], allocation.mean_table(), 1.0)

    @property
    def width(self) -> int:
        return self.size

    @cached_property
    def word_table(self) -> WordTable:
        priors = self.smoothing * self.word_prior, self.smoothing * self.item_prior
        return WordTable.of(self.counts, self.size, *priors)

    @cached_property
    def average(self) -> Floats:
        return average_shares(self.word_table)

    def describe(self) -> str:
        names = ", ".join(source.name for source in self.sources)
        return f"{self.size} topics of {len(self.counts):,} words from {names}"

    def encode(self, table: Table, column: str) -> Entries:
        return self.read(table, len(table))

    def read(self, table: Table, rows: int) -> Entries:
        corpus = corpus_of(self.sources, table, rows)
        worded = np.flatnonzero(np.diff(corpus.starts))
        shares = infer_shares(corpus, self.word_table)
        return Entries.of_dense(worded, shares[worded] - self.average)

    def check(self, table: Table, rows: int) -> None:
        for source in self.sources:
            source.check(table, rows)

    def words(self, most: int) -> list[list[str]]:
        """Each topic's words, favouring those that are both common in it and particular to it."""
        counts = self.counts[:, : self.size] + self.word_prior
        relevance = np.log(counts) - (1 - RELEVANCE) * np.log(counts.sum(axis=1, keepdims=True))
        levels = [level for source in self.sources for level in source.levels]
        found = []
        for topic, order in enumerate(np.argsort(-relevance, axis=0, kind="stable").T):
            # Several columns can hold the same word.
            used = order[: most * len(self.sources)]
            spellings = {levels[word].casefold(): levels[word] for word in used[::-1]}
            ranked = (levels[word].casefold() for word in used if self.counts[word, topic] >= 0.5)
            found.append([spellings[word] for word in dict.fromkeys(ranked)][:most])
        return found
