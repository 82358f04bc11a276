"""Ranking rules."""

from functools import cached_property
from typing import Annotated

import msgspec
from msgspec import Meta

from frontlist.errors import InputError
from frontlist.recommender.related.settings import Related

Value = str | int | float | bool
Positive = Annotated[int, Meta(ge=1)]


class Rules(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, dict=True):
    """What may be shown, and where. Logged probabilities are exact under every rule.

    Args:
        max_age: Seconds since the item's `starts`, or else since it was first added.
        only, never: For a feature, the values of which an item must have one, or must have none.
        at_least, at_most: Bounds on numeric features. An item without the feature fails them.
        include_seen: Whether to show what the user has already clicked or rated.
        frequency_cap: How often one user may be shown one item.
        repeat_discount: Multiplies an item's odds for each time that the user was shown it.
        pins: For an item, the position that it takes whenever it is eligible.
        category, per_category: A feature, and how many items of one list may share its value.
        shortlist: How many items to rank, once more than three times as many are eligible.
        related: How to choose among items related to the one being viewed.
    """

    max_age: Annotated[float, Meta(gt=0, lt=1e15)] | None = None
    only: dict[str, Value | list[Value]] = {}
    never: dict[str, Value | list[Value]] = {}
    at_least: dict[str, float] = {}
    at_most: dict[str, float] = {}
    include_seen: bool = False
    frequency_cap: Positive | None = None
    repeat_discount: Annotated[float, Meta(gt=0, le=1)] = 1.0
    pins: dict[str, Positive] = {}
    category: str | None = None
    per_category: Positive | None = None
    shortlist: Annotated[int, Meta(ge=10)] | None = None
    related: Related = Related()

    def __post_init__(self) -> None:
        for field in msgspec.structs.fields(self):
            try:
                msgspec.convert(getattr(self, field.name), field.type)
            except msgspec.ValidationError as error:
                raise InputError(f"the rule {field.name} is not valid: {error}") from error
        if (self.category is None) != (self.per_category is None):
            raise InputError("give both category and per_category, or neither")
        if len(set(self.pins.values())) < len(self.pins):
            raise InputError("two items are pinned to one position")

    @cached_property
    def key(self) -> str:
        """Rules with the same key sort items in the same way."""
        return repr((self.only, self.never, self.at_least, self.at_most, self.category))

    @cached_property
    def has_filters(self) -> bool:
        return bool(self.only or self.never or self.at_least or self.at_most)

    @cached_property
    def restricts_items(self) -> bool:
        return self.has_filters or self.max_age is not None

    @cached_property
    def vary_by_visit(self) -> bool:
        return bool(self.pins or self.per_category or self.shortlist or self.counts_impressions)

    @cached_property
    def counts_impressions(self) -> bool:
        return self.frequency_cap is not None or self.repeat_discount < 1


NO_RULES = Rules()
