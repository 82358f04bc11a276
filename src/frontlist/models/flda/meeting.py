"""Topics in RLFM's fit.

Once the chain has run, an item is `[β, v, z̄]` under a Gaussian prior whose mean is a regression:
on its features for `[β, v]`, and on one more feature column, its words' topics, for `z̄`. That is
a factor model like any other, so RLFM's learners serve it as they are.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import linalg, sparse

from frontlist.data.table import plain
from frontlist.errors import InputError
from frontlist.features.encoder import TableEncoder
from frontlist.features.entries import Bag
from frontlist.features.labels import Tags
from frontlist.features.reduced import Reduced
from frontlist.features.text import Text
from frontlist.features.topics import SWEEPS, Source, Topics, corpus_of, for_topics
from frontlist.models.rlfm.design import SideDesign
from frontlist.models.rlfm.meeting import MakeSide, Meeting
from frontlist.sampler.factors import FactorTerm, Side
from frontlist.sampler.lda import Allocation
from frontlist.sampler.priors import Features, RegressionPrior
from frontlist.sampler.topics import TopicTerm

NAME = "(topics)"
FIRST_SWEEPS = 50  # of plain LDA, so that users have topics to form a view of
WORDLESS_SPREAD = 1.0  # an item without a known word has twice the variance
# Shares sum to 1, so they have no variance in that direction. These keep the matrix invertible.
LEAST_VARIANCE, FLAT_SHARE = 1e-6, 1e-2


class TopicMeeting(Meeting):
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
            covariance=linalg.block_diag(found["covariance"] + free.doubt(), of_shares),
            newcomer_coefficients=coefficients,
            newcomer_covariance=linalg.block_diag(
                found["newcomer_covariance"] + free.doubt(), of_shares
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
