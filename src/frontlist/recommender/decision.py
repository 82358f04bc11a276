"""What one visit is shown."""

import msgspec


class Shown(msgspec.Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True, gc=False):
    item: str
    position: int
    """The first slot is 1."""
    score: float
    """The posterior mean response in the first slot, never a sampled value."""
    sd: float
    probability: float
    """The chance that the policy put this item in this slot."""
    fields: dict[str, str | None] | None = None
    """The item's features that a request to the service asked for."""


class Decision(msgspec.Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True):
    items: list[Shown]
    """Each `item` is a whole number, if that is how the items' ids were given."""
    reason: str | None = None
    """Why there are no items, if there are none."""
