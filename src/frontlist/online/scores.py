"""What a learner says about pairs of a visit and an item."""

from typing import NamedTuple

import numpy as np

from frontlist.numerics.arrays import Bools, Floats, Ints


class PairScores(NamedTuple):
    """One number for each pair in every field. Kernels write the fields as the rows of a table."""

    mean: Floats
    """The expected response in the first slot, such as a click rate or a rating."""
    sd: Floats
    """How uncertain that mean is."""
    utility: Floats
    """What a policy ranks by: the log-odds of a click, or a rating in units of its noise."""
    utility_sd: Floats
    """The part of the utility's uncertainty that showing the item would reduce."""

    def take(self, pairs: Ints | Bools) -> "PairScores":
        return PairScores(*(each[pairs] for each in self))

    def shifted(self, shifts: Floats, clicks: bool) -> "PairScores":
        """With these added to the utilities. The odds of a click are multiplied by their `exp`."""
        scale: Floats | float = 1.0
        if clicks:
            odds = np.exp(np.clip(shifts, -50, 50))
            scale = odds / (1 + self.mean * (odds - 1) + 1e-300)
        return PairScores(
            self.mean * scale, self.sd * scale, self.utility + shifts, self.utility_sd
        )
