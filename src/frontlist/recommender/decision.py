"""What one visit is shown."""

import msgspec


class Shown(msgspec.Struct, frozen=True, gc=False):
    item: str
    position: int
    """The first slot is 1."""
    score: float
    """The posterior mean response in the first slot, never a sampled value."""
    sd: float
    probability: float
    """The chance that the policy put this item in this slot."""


class Decision(msgspec.Struct, frozen=True):
    items: list[Shown]
