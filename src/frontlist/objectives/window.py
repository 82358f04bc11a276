"""Floors that hold over a window of epochs: a shortfall is owed, and a surplus may be spent."""

from collections.abc import Sequence

import msgspec
import numpy as np

from frontlist.errors import InputError
from frontlist.numerics.arrays import Floats
from frontlist.objectives.goal import Floor


class Account(msgspec.Struct):
    """One floor's totals in this window."""

    asked: float = 0.0
    got: float = 0.0
    inherited: float = 0.0
    """What the window before fell short by."""

    @property
    def owed(self) -> float:
        return self.inherited + self.asked - self.got


class Window:
    """Windows follow one another. Sliding ones would echo each shortfall for ever.

    >>> window, floors = Window(3), [Floor("clicks", keep=0.9)]
    >>> window.record(floors, asked=[90], got=[80])
    >>> window.extra(floors)
    array([5.])
    """

    def __init__(self, epochs: int) -> None:
        if not isinstance(epochs, int) or epochs < 1:
            raise InputError(f"window must be a whole number of epochs, not {epochs!r}")
        self.epochs, self.done = epochs, 0
        self.accounts: dict[Floor, Account] = {}

    def record(self, floors: Sequence[Floor], asked: Sequence[float], got: Sequence[float]) -> None:
        """Add an epoch's totals."""
        if self.done == self.epochs:
            owing = {floor: self._carried(each) for floor, each in self.accounts.items()}
            self.accounts = {floor: Account(inherited=x) for floor, x in owing.items() if x}
            self.done = 0
        # A floor that is given twice has one account.
        for floor, totals in dict(zip(floors, zip(asked, got, strict=True), strict=True)).items():
            account = self.accounts.setdefault(floor, Account())
            account.asked, account.got = account.asked + totals[0], account.got + totals[1]
        self.done += 1

    def extra(self, floors: Sequence[Floor]) -> Floats:
        """What the next epoch must add to each floor: an even part of all that is owed."""
        accounts = [self.accounts.get(floor, Account()) for floor in floors]
        if self.done == self.epochs:
            return np.array([self._carried(each) for each in accounts]) / self.epochs
        return np.array([each.owed for each in accounts]) / (self.epochs - self.done)

    def _carried(self, account: Account) -> float:
        """A surplus lapses, and so does a debt that a whole window could not repay."""
        own = account.asked - account.got
        return max(min(own, account.owed), 0.0) if self.epochs > 1 else 0.0
