"""Running posterior means."""

from typing import Any

import numpy as np


class Averages:
    """The mean of each named quantity over the draws added so far.

    >>> averages = Averages()
    >>> averages.add(x=1.0), averages.add(x=2.0)
    (None, None)
    >>> float(averages["x"])
    1.5
    """

    changing = ("count", "sums")

    def __init__(self) -> None:
        self.count = 0
        self.sums: dict[str, Any] = {}

    def add(self, **draws: Any) -> None:
        for name, draw in draws.items():
            if self.count:
                self.sums[name] += draw
            else:
                self.sums[name] = np.array(draw)
        self.count += 1

    def __getitem__(self, name: str) -> Any:
        return self.sums[name] / self.count
