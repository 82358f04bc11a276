"""Assigning visits to the arms of an experiment (Agarwal and Chen 2016, 4.2.1)."""

import hashlib
import math

import msgspec

from frontlist.data.cells import id_text
from frontlist.errors import InputError


class Buckets(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A hash of the experiment's name and an id picks the bucket, the same on every machine.

    Experiments with different names are independent. Buckets are laid out in the order of
    `shares`, so growing the last at its neighbour's expense keeps everyone who was in it.

    >>> Buckets("new ranker", {"control": 9, "new": 1}).assign(user="u1")
    'control'
    """

    name: str
    shares: dict[str, float]
    """In any unit."""
    by: str = "user"
    """Or `request`. An anonymous visit always goes by its request."""

    def __post_init__(self) -> None:
        if self.by not in ("user", "request"):
            raise InputError(f"buckets go by user or by request, not by {self.by!r}")
        shares = self.shares.values()
        if not (all(0 <= share < math.inf for share in shares) and any(shares)):
            raise InputError(f"the shares of {self.name!r} must be 0 or more, and not all 0")

    def assign(self, user: str | int | None = None, request: str | int | None = None) -> str:
        key = user if self.by == "user" and user not in (None, "") else request
        if key is None:
            raise InputError("a visit needs a request id, or a user id if buckets go by user")
        # The length keeps ("ab", "c") apart from ("a", "bc").
        digest = hashlib.sha256(f"{len(self.name)}:{self.name}{id_text(key)}".encode()).digest()
        point = int.from_bytes(digest[:6]) / 2**48 * sum(self.shares.values())
        for bucket, share in self.shares.items():
            if (point := point - share) < 0:
                return bucket
        raise AssertionError("the point lies below the total of the shares")
