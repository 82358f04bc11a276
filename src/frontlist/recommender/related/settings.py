"""What counts as related, and how that is weighed against the predicted response."""

import msgspec
import numpy as np

from frontlist.errors import InputError
from frontlist.models.settings import require_choice
from frontlist.numerics.arrays import Bools, Floats
from frontlist.online.scores import PairScores

NEAR = 0.5  # of the best relatedness


class Related(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The `related` rule.

    Args:
        by: `cosine` of the items' features, their `topics`, `cooccurrence` in users' histories, or
            `learned` from `examples`. `auto` is `learned` given examples, or else `cosine` for an
            item with features and `cooccurrence` for one without.
        rank_by: `response` among items that are related enough, `relatedness` among items whose
            response is high enough, or a `blend` of the two.
        threshold: The least relatedness, or for `rank_by="relatedness"` the least response. By
            default, half the best relatedness or the median response.
        weight: The share of a blend that goes to relatedness.
        duplicates: Items whose text or vectors have at least this cosine are left out.
        topics: How many to find.
        examples: The path of a table of `item` and `related_to`, with a 0/1 `response` if it
            lists unrelated pairs too.
    """

    by: str = "auto"
    rank_by: str = "response"
    threshold: float | None = None
    weight: float = 0.5
    duplicates: float = 0.9
    topics: int = 20
    examples: str | None = None

    @property
    def is_default(self) -> bool:
        """Whether nothing was asked for, so that page views may say what is related."""
        return (self.by, self.rank_by, self.threshold, self.examples) == (
            "auto",
            "response",
            None,
            None,
        )

    def __post_init__(self) -> None:
        require_choice(
            self,
            by=("auto", "cosine", "topics", "cooccurrence", "learned"),
            rank_by=("response", "relatedness", "blend"),
        )
        for name, low, high in ("weight", 0, 1), ("duplicates", 0, 2), ("topics", 2, 255):
            if not low <= getattr(self, name) <= high:
                raise InputError(f"{name} must be from {low} to {high}")
        if self.threshold is not None and not abs(self.threshold) < float("inf"):
            raise InputError("threshold must be a finite number")
        if self.by != "auto" and (self.by == "learned") != (self.examples is not None):
            raise InputError("relatedness is learned from examples: give both or neither")


def related_enough(related: Floats, settings: Related, k: int) -> Bools:
    """Which items are worth a score."""
    if settings.rank_by != "relatedness" and settings.threshold is not None:
        return related >= settings.threshold
    if settings.rank_by != "response" or not len(related):
        return related > 0
    return (related > 0) & _reaching(related, NEAR * related.max(), k)


def combine(
    scores: PairScores, related: Floats, settings: Related, k: int
) -> tuple[PairScores, Bools]:
    """The scores with utilities that take in relatedness, and which items remain."""
    if not len(related):
        return scores, np.zeros(0, bool)
    if settings.rank_by == "blend":
        # Relatedness is first given the same spread as the response.
        stretch, rest = (scores.utility.std() or 1) / (related.std() or 1), 1 - settings.weight
        utility = rest * scores.utility + settings.weight * stretch * related
        blended = scores._replace(utility=utility, utility_sd=rest * scores.utility_sd)
        return blended, np.ones(len(related), bool)
    scores = scores._replace(utility=related.astype(float), utility_sd=np.zeros(len(related)))
    if settings.threshold is None:
        return scores, _reaching(scores.mean, float(np.median(scores.mean)), k)
    return scores, scores.mean >= settings.threshold


def _reaching(values: Floats, threshold: float, k: int) -> Bools:
    """The threshold is lowered as far as it takes to fill a list."""
    if (reaching := values >= threshold).sum() >= max(k, 1):
        return reaching
    place = max(len(values) - max(k, 1), 0)
    return values >= np.partition(values, place)[place]
