"""The term for any `Formula`: tensors, drifting factors, and whatever else is a sum of products."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from frontlist.numerics.arrays import Floats, Ints, unpack
from frontlist.numerics.simd import padded
from frontlist.numerics.team import UNDIVIDED, Partitioning
from frontlist.sampler.alignment import Alignment
from frontlist.sampler.chain import Averages
from frontlist.sampler.designs import LINE, aligned_zeros, fill_design, find_cells, score_cells
from frontlist.sampler.factors import Side
from frontlist.sampler.formula import Formula, Key, merged
from frontlist.sampler.grams import gram_size
from frontlist.sampler.state import Rota
from frontlist.sampler.terms import Stretch, Working
from frontlist.sampler.workers import cuts

EARLY_SWEEPS, SELDOM = 12, 5
MATCH, MATCHING_ROUNDS = 4.0, 4

MakeSide = Callable[[Key, Ints], Side]
"""Builds a key's block, given each event's cell as its partner."""


class ProductTerm:
    """The score is linear in each block, so each is drawn from Grams against a design table.

    `rows` has each key's row for every event. The keys in `known` have given values. After the
    first sweeps, those in `seldom` are drawn in only one sweep of five.
    """

    changing = ("sides", "alignment", "_stretches", "_averages", "_sweeps", "_key")

    def __init__(
        self,
        formula: Formula,
        rows: Mapping[Key, Ints],
        make_side: MakeSide,
        known: Mapping[Key, Floats],
        seldom: Collection[Key] = (),
        spread: Callable[[Key], Partitioning] = lambda key: UNDIVIDED,
    ) -> None:
        self.formula, self._plan, keys = formula, merged(formula.plan()), formula.keys
        columns = [rows[key] for key in keys]
        counts = {key: int(spread(key).events.max(rows[key].max(initial=-1))) + 1 for key in keys}
        totals = {key: spread(key).rows.sum(counts[key]) for key in keys if key not in known}
        drawn = sorted(totals, key=totals.__getitem__)
        self._cells = {key: find_cells(columns, keys.index(key)) for key in drawn}
        self.sides = {key: make_side(key, self._cells[key][0]) for key in drawn}
        self.values = np.zeros(len(columns[0]), np.float32)

        # Every block's values lie in one array, so that one kernel serves any number of blocks.
        widths = {key: padded(size + 1) for key, size in formula.sizes.items()}
        starts = np.cumsum([LINE, *(counts[key] * widths[key] for key in keys)])
        self._numbers = aligned_zeros(starts[-1] + LINE)
        self._numbers[:LINE] = 1
        self._places = np.column_stack([starts[:-1], list(widths.values())])
        self._tables = {}
        for key, (start, end) in zip(keys, pairwise(starts), strict=True):
            self._tables[key] = self._numbers[start:end].reshape(-1, widths[key])
            if key in known:
                self._tables[key][:, : formula.sizes[key]] = known[key]
            else:
                self._publish(key)
        largest = max(self._cells[key][1].shape[1] * widths[key] for key in drawn)
        self._scratch = aligned_zeros(largest)
        self._focus(drawn[-1])

        free = [key for key in drawn if not formula.centre(key).any()][::-1][:2]
        self._stretches = Rota([(key, False) for key in free] + [(key, True) for key in free[:1]])
        self.alignment = Alignment(formula, self.sides)
        self._averages, self._seldom, self._sweeps = Averages(), seldom, 0

    def restored(self) -> None:
        for key in self.sides:
            self._publish(key)
        self._focus(tuple(self._key))

    def draw(self, working: Working) -> None:
        self._sweeps += 1
        sides = [each for each in self.sides.items() if self._is_due or each[0] not in self._seldom]
        for place, (key, side) in enumerate(sides):
            # A prior depends on its own block alone, so it is drawn while the next block is.
            if len(sides) == 1:
                side.draw_priors()
            meanwhile = [sides[place - 1][1].draw_priors] if len(sides) > 1 else []
            side.block.draw(self._focus(key, working), working, meanwhile)
            self._publish(key)

    def evaluate(self, rows: slice) -> None:
        self._score(self._tables[self._key], rows, self.values[rows])

    def stretch(self) -> Stretch | None:
        """One block's bias, and the rest of that block."""
        if (turn := next(self._stretches, None)) is None:
            return None
        key, whole = turn
        block = self.sides[key].block
        if key != self._key:
            self._focus(key)
        lanes, values = np.arange(block.values.shape[1]), block.stretchable(whole)
        masks = np.array([lanes == 0, (lanes > 0) & (lanes < block.size)][: block.size])
        tables, coordinates = [values * mask for mask in masks], masks[:, : block.size] * 1.0

        def pieces(rows: slice) -> list[Floats]:
            return [self._score(table, rows, np.empty_like(self.values[rows])) for table in tables]

        def apply(scales: Floats) -> None:
            block.stretch(scales @ coordinates, whole)
            self._publish(key)

        return Stretch(*block.prior.stretch_cost(coordinates, whole), pieces, apply)

    def record(self) -> None:
        for key, turn in self.alignment.turns().items():
            self.sides[key].record(turn, np.zeros(len(turn)))
        if self._is_due or not self._averages.count:
            scores = self._score(self._tables[self._key], slice(None), np.empty_like(self.values))
            self._averages.add(scores=scores)

    def settle(self) -> None:
        for key, side in self.sides.items():
            side.settle()
            self._publish(key)
        self._focus(self._key)

    def match_mean_scores(self, working: Working) -> None:
        """Move the settled blocks so that their products give the chain's mean scores.

        Blocks covary, so a product of their means falls short. This is least squares on the
        events, with each prior holding its block near the mean.
        """
        pairs = np.column_stack([self._averages["scores"], working.pairs[:, 1]])
        matching = replace(working, pairs=pairs, precision=MATCH * working.precision)
        anchors = {key: side.block.values.copy() for key, side in self.sides.items()}
        for key in [*self.sides] * MATCHING_ROUNDS:
            block = self.sides[key].block
            block.solve(self._focus(key, working), matching, anchors[key])
            self._publish(key)
        for side in self.sides.values():
            side.averages.sums["blocks"] = side.block.means * side.averages.count

    def covariances(self, key: Key, working: Working) -> Floats:
        """Each row's packed covariance, given the other blocks."""
        return self.sides[key].block.covariances(self._focus(key, working), working)

    def allow_for_choice(self, key: Key, working: Working) -> None:
        """As `Side.allow_for_choice`, with each entity's Gram standing for its events."""
        side, design = self.sides[key], self._focus(key, working)
        block, size = side.block, side.block.size
        expected = side.newcomers.predict(side.averages["newcomer_coefficients"])
        precision, shift, team = np.zeros((size, size)), np.zeros(size), block.spread.everyone
        for first in range(0, len(expected), 4096):
            rows = slice(first, min(first + 4096, len(expected)))
            likelihoods = unpack(block.grams(rows, design, working)[:, : gram_size(size - 1)])
            precision += likelihoods.sum(axis=0, dtype=np.float64)
            shift += np.einsum("nab,nb->a", likelihoods, block.values[rows, :size] - expected[rows])
        precision = team.sum(precision) + block.prior.precision
        side.choice_effect = np.linalg.solve(precision, team.sum(shift))

    @property
    def _is_due(self) -> bool:
        is_early = self._sweeps <= EARLY_SWEEPS
        return not self._seldom or is_early or self._sweeps % SELDOM == 0

    def _publish(self, key: Key) -> None:
        """The −1 after a row's values takes the rest of the score from a design table."""
        block, table = self.sides[key].block, self._tables[key]
        table[:], table[:, block.size] = block.values, -1

    def _focus(self, key: Key, working: Working | None = None) -> Floats:
        """Build a block's design table. With that block's values it also gives the scores."""
        rows, (_, width) = self._cells[key][1], self._tables[key].shape
        design = self._scratch[: rows.shape[1] * width].reshape(-1, width)
        size = self.formula.sizes[key]
        fill = partial(
            fill_design, self._plan, self.formula.keys.index(key), size,
            self._numbers, self._places, rows,
        )  # fmt: skip
        if working is None:
            fill(0, design)
        else:
            bounds = pairwise(cuts(len(design)).tolist())
            working.workers.run([partial(fill, first, design[first:end]) for first, end in bounds])
        self._key, self._design = key, design
        return design

    def _score(self, table: Floats, rows: slice, scores: Floats) -> Floats:
        own, cells = self.sides[self._key].block.entities, self._cells[self._key][0]
        score_cells(own[rows], cells[rows], table, self._design, scores)
        return scores
