"""What a model file keeps of its log's page views."""

import msgspec
import numpy as np

from frontlist.numerics.arrays import Array, Bools, kept_rows


class FittedViews(msgspec.Struct, frozen=True):
    counts: dict[str, Array]
    """The small arrays of `Counts`, by name."""
    pair_places: Array
    partners: Array
    pairs: Array
    """Only the entries in use, and their places in the flattened table."""
    reads: Array
    read_times: Array
    """These two and `user_factors` have a row for each user. Sessions are not kept."""
    weights: dict[str, float]
    precision: Array
    births: Array
    item_factors: Array
    user_factors: Array

    def keeping_users(self, kept: Bools) -> "FittedViews":
        own = {name: getattr(self, name) for name in ("reads", "read_times", "user_factors")}
        rows = {name: np.ascontiguousarray(kept_rows(each, kept)) for name, each in own.items()}
        return msgspec.structs.replace(self, **rows)
