"""What a fit of a scored model keeps."""

from typing import Any

import msgspec
import numpy as np

from frontlist.features.encoder import TableEncoder
from frontlist.models.scored.folding import Folding
from frontlist.models.scored.matching import Matching
from frontlist.models.scored.neighbours import Neighbours
from frontlist.models.scored.scorer import Factors
from frontlist.models.vocabulary import Vocabulary
from frontlist.numerics.arrays import Array, Bools, Floats, Ints

AnyScorer = Factors | Folding | Matching | Neighbours


class Sum(msgspec.Struct):
    parts: list[tuple[float, AnyScorer]]
    """Each with its weight."""
    intercept: float = 0.0

    @classmethod
    def of(cls, *scorers: AnyScorer) -> "Sum":
        return cls([(1.0, scorer) for scorer in scorers])

    @classmethod
    def mix(cls, weights: Floats, sums: list["Sum"], intercept: float) -> "Sum":
        pairs = list(zip(weights.tolist(), sums, strict=True))
        parts = [(outer * inner, part) for outer, each in pairs for inner, part in each.parts]
        return cls(parts, float(intercept + sum(outer * each.intercept for outer, each in pairs)))

    def score(self, users: Ints, items: Ints) -> Floats:
        start = np.full(len(items), self.intercept)
        return sum((weight * part.score(users, items) for weight, part in self.parts), start)


class FittedScores(msgspec.Struct, frozen=True, tag="scores"):
    """Scores are responses for `gaussian`, log-odds for `logistic`, and ranks for `implicit`."""

    vocabulary: Vocabulary = msgspec.field(name="roster")
    family: str
    scores: Sum
    encoders: dict[str, TableEncoder]
    """For the `user` and the `item`, if their features are read."""
    item_events: Array
    """How much the fit saw of each item that it saw at all."""
    report: dict[str, Any]
    """What `summary` adds."""
    noise_variance: float = 0.0
    click_rate: float = 0.5
    unit: float = 1.0
    """For `implicit`, the difference in score that is worth 1 in log-odds of a click."""

    def keeping_users(self, kept: Bools) -> "FittedScores":
        parts = [(weight, part.keeping_users(kept)) for weight, part in self.scores.parts]
        scores = Sum(parts, self.scores.intercept)
        return msgspec.structs.replace(
            self, vocabulary=self.vocabulary.keeping_users(kept), scores=scores
        )
