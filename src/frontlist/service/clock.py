"""The service's time."""

import time
from collections.abc import Callable

LARGEST_DRIFT, PATIENCE = 2.0, 300.0


class SteadyClock:
    """The machine's clock, but a jump counts only once it has lasted five minutes.

    One that is ahead for a moment would otherwise end every item, and archive what is still open.
    """

    def __init__(
        self, wall: Callable[[], float] = time.time, elapsed: Callable[[], float] = time.monotonic
    ) -> None:
        self._wall, self._elapsed = wall, elapsed
        self._offset, self._jumped = wall() - elapsed(), float("inf")

    def __call__(self) -> float:
        wall, elapsed = self._wall(), self._elapsed()
        if abs(wall - elapsed - self._offset) > LARGEST_DRIFT:
            self._jumped = min(self._jumped, elapsed)
            if elapsed < self._jumped + PATIENCE:
                return elapsed + self._offset
        self._offset, self._jumped = wall - elapsed, float("inf")
        return wall
