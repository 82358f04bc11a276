"""What each user was lately shown, for frequency caps and the repeat discount."""

from collections.abc import Iterable, Mapping

from frontlist.online.gaussian import DAY


class Showings:
    """How often each user was shown each item, in this period of the clock and the one before."""

    def __init__(self) -> None:
        self._periods: dict[int, dict[str, dict[str, int]]] = {}

    def note(self, user: str, items: Iterable[str], now: float) -> None:
        if (users := self._periods.get(period := int(now // DAY))) is None:
            self._periods = {at: each for at, each in self._periods.items() if at >= period - 1}
            users = self._periods[period] = {}
        counts = users.setdefault(user, {})
        for item in items:
            counts[item] = counts.get(item, 0) + 1

    def of(self, user: str | None, now: float) -> Mapping[str, int]:
        total: dict[str, int] = {}
        for period, users in self._periods.items():
            if period >= now // DAY - 1 and user in users:
                for item, count in users[user].items():
                    total[item] = total.get(item, 0) + count
        return total

    def move(self, old: str, new: str | None) -> None:
        """Give one user's counts to another, or to nobody."""
        for users in self._periods.values():
            for item, count in users.pop(old, {}).items():
                if new is not None:
                    counts = users.setdefault(new, {})
                    counts[item] = counts.get(item, 0) + count
