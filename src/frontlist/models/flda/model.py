"""fLDA: RLFM in which an item's factors are the topics of its words.

Topics in RLFM's fit.

Once the chain has run, an item is `[β, v, z̄]` under a Gaussian prior whose mean is a regression:
on its features for `[β, v]`, and on one more feature column, its words' topics, for `z̄`. That is
a factor model like any other, so RLFM's learners serve it as they are.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import polars as pl
from scipy import linalg, sparse

from frontlist.data.cells import id_texts
from frontlist.data.dataset import split_names
from frontlist.data.ids import IdColumn
from frontlist.data.table import plain
from frontlist.errors import InputError
from frontlist.features.encoder import TableEncoder
from frontlist.features.entries import Bag
from frontlist.features.labels import Tags
from frontlist.features.reduced import SWEEPS, Reduced, Source, Topics, corpus_of, for_topics
from frontlist.features.text import Text
from frontlist.models.base import Learner
from frontlist.models.flda.reading import TopicReader
from frontlist.models.latent.design import SideDesign
from frontlist.models.rlfm import RLFM
from frontlist.models.rlfm.interaction import Interaction, MakeSide
from frontlist.models.scored.fitted import FittedScores
from frontlist.models.settings import require_numbers, require_whole
from frontlist.numerics.arrays import Ints
from frontlist.sampler.factors import FactorTerm, Side
from frontlist.sampler.lda import Allocation
from frontlist.sampler.priors import Features, RegressionPrior
from frontlist.sampler.topics import TopicTerm
from frontlist.sampler.words import MOST_TOPICS

NAME = "(topics)"
FIRST_SWEEPS = 50  # of plain LDA, so that users have topics to form a view of
WORDLESS_SPREAD = 1.0  # an item without a known word has twice the variance
# Shares sum to 1, so they have no variance in that direction. These keep the matrix invertible.
LEAST_VARIANCE, FLAT_SHARE = 1e-6, 1e-2


class TopicInteraction(Interaction):
    largest_default_rank = 32  # as integrating the factors out costs the cube of their number

    def __init__(self, size: int, columns: Sequence[str], slack: float | None) -> None:
        self._size, self._columns, self._slack = size, columns, slack

    def term(
        self, users: MakeSide, items: MakeSide, rank: int, of: SideDesign, rng: np.random.Generator
    ) -> FactorTerm:
        self._sources, self._rng = self._find_sources(of), rng
        table = of.known.take(np.arange(of.named))
        allocation = Allocation(corpus_of(self._sources, table, of.named), self._size, rng)
        if self._slack is not None:
            for _ in range(FIRST_SWEEPS):
                allocation.sweep()
        else:
            allocation.run(SWEEPS)
        size = rank + 1 + self._size
        sides = users(size), items(size), items(rank + 1)
        return TopicTerm(*sides, allocation, self._slack, rng)

    def served(self, term: FactorTerm, items: SideDesign) -> tuple[FactorTerm, SideDesign]:
        assert isinstance(term, TopicTerm)
        allocation, free, block = term.allocation, term.free, term.items.block
        smoothing, error = allocation.calibrate()
        topics = Topics.of(NAME, self._sources, allocation.mean_table(), smoothing)
        encoder = TableEncoder([*items.encoder.columns, topics], items.encoder.unused)
        shares = allocation.averages["shares"] - topics.average
        matrix = sparse.hstack([items.features.matrix, sparse.csr_array(shares)], format="csr")
        items = replace(items, encoder=encoder, features=Features(matrix, encoder.groups))

        size, error = self._size, error + LEAST_VARIANCE
        of_shares, found = error * (np.eye(size) - (1 - FLAT_SHARE) / size), free.averages
        coefficients = linalg.block_diag(found["newcomer_coefficients"], np.eye(size))
        coefficients[0, -size:] = topics.average
        side = Side(block, RegressionPrior(items.features, block.size, self._rng))
        side.averages.add(
            blocks=block.values[:, : block.size],
            covariance=linalg.block_diag(found["covariance"] + free.uncertainty(), of_shares),
            newcomer_coefficients=coefficients,
            newcomer_covariance=linalg.block_diag(
                found["newcomer_covariance"] + free.uncertainty(), of_shares
            ),
            group_variances=np.append(found["group_variances"], WORDLESS_SPREAD),
            explained=side.newcomers.explained_covariance(coefficients),
        )
        side.settle()
        return FactorTerm(term.users, side), items

    def _find_sources(self, items: SideDesign) -> list[Source]:
        """The columns that were asked for, or else every column of text or of lists."""
        bags: dict[str, Source] = {}
        for column in items.encoder.columns:
            bag = column.wide if isinstance(column, Reduced) else column
            bag = bag.sources[0] if isinstance(bag, Topics) else bag
            if isinstance(bag, Bag):
                bags[plain(bag.name)] = bag
        reading = "; ".join(f"{name}: {how}" for name, how in items.encoder.describe().items())
        mend = f"The items have {reading}" if reading else "Give a table of items with --items"
        for name in self._columns:
            if plain(name) not in bags:
                raise InputError(f"the items have no column {name!r} of text or lists. {mend}")
        sources = [bags[name] for name in dict.fromkeys(map(plain, self._columns))]
        sources = sources or [bag for bag in bags.values() if isinstance(bag, Text | Tags)]
        if not sources:
            raise InputError(
                f"topics need an item column of text or lists. {mend}. "
                "To have a column read as text, give --encode COLUMN=text"
            )
        return [for_topics(source) for source in sources]


@dataclass
class FLDA(RLFM):
    """Factorisation through latent Dirichlet allocation (Agarwal and Chen 2016, chapter 9).

        s = b'x_n + α_i + β_j + u_i'v_j + s_i'z̄_j

    `z̄_j` is the share of item `j`'s words in each topic, and `s_i` is user `i`'s affinity for each.
    A word's topic is drawn given both the other words and the responses to its item.

    Args:
        rank: The number of ordinary factors `u'v` beside the topics. The default is 10, or for
            `implicit` up to 32. The book has 0.
        topics: The number of topics.
        columns: The item columns whose words count, as `"title,plot"`. The default is every column
            of text or of lists.
        slack: How far an item may seem to differ from its words, as the sd of a share. It bounds
            the say of an item's responses, however many there are. The book has 0.

    The other settings are `RLFM`'s.
    """

    name = "flda"
    method: ClassVar[str] = "gibbs"  # type: ignore[misc]
    regressor: ClassVar[None] = None  # type: ignore[misc]
    partitions: ClassVar[None] = None  # type: ignore[misc]
    partition_by: ClassVar[None] = None  # type: ignore[misc]
    runs: ClassVar[None] = None  # type: ignore[misc]

    topics: int = 25
    columns: str = ""
    slack: float = 0.3

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole(self, topics=(2, MOST_TOPICS))
        require_numbers(self, slack=(0, 10))
        self.columns = ",".join(split_names(self.columns or ()))

    def topic_words(self, most: int = 10) -> pl.DataFrame:
        """Each `topic`, its `share` of all words, and its most telling `words`."""
        return self._reader().topic_words(most)

    def user_topics(self, users: Iterable[str | int] | None = None) -> pl.DataFrame:
        """For each `user` and `topic`, the `affinity`: what an item wholly on that topic would
        score above an item of average topics. Each user's favourite topics come first.
        """
        learner = self.learner()
        names = learner.users.names if users is None else id_texts(users)
        return self._reader().user_topics(learner, names)

    def item_topics(self, items: Iterable[str | int] | None = None) -> pl.DataFrame:
        """For each `item` and `topic`, the `share` of its words. The largest come first."""
        learner = self.learner()
        names = learner.items.names if items is None else id_texts(items)
        return self._reader().item_topics(learner, names)

    def summary(self) -> dict[str, Any]:
        summary, reader = super().summary(), self._reader()
        return summary | {
            "rank": summary["rank"] - self.topics,
            "word_prior": reader.topics.word_prior,
            "topic_prior": reader.topics.item_prior,
            "smoothing": reader.topics.smoothing,
            "topics": {str(topic): words for topic, _, words in reader.topic_words(10).iter_rows()},
        }

    def exhibits(self) -> dict[str, pl.DataFrame]:
        return self._reader().exhibits(self.learner())

    def reasons(self, learner: Learner, users: IdColumn, items: Ints) -> dict[str, list[str]]:
        return {"topics": self._reader().reasons(learner, users, items)}

    def _interaction(self) -> Interaction:
        return TopicInteraction(self.topics, split_names(self.columns), self.slack)

    def _reader(self) -> TopicReader:
        fitted = self.fitted
        if isinstance(fitted, FittedScores):
            encoder, scale = fitted.encoders["item"], 1.0
        else:
            encoder, scale = fitted.items.prior.regression.encoder, fitted.scale
        topics = encoder.columns[-1]
        assert isinstance(topics, Topics)
        return TopicReader(topics, scale)


@dataclass
class UnsupervisedLDA(FLDA):
    """The book's unsup-LDA: plain LDA finds the topics, and then they are held fixed."""

    name = "unsup-lda"
    slack: ClassVar[None] = None  # type: ignore[misc, assignment]

    rank: int | None = 0
