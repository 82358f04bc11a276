"""What counts as related, and how that is weighed against the predicted response."""

import msgspec

from frontlist.errors import InputError
from frontlist.models.settings import require_choice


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
