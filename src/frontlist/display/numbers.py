"""Numbers, times and lists as people read them. What is missing is empty text."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

MOST_PLACES, NEGLIGIBLE = 9, 1e-7
_SPANS = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}


@dataclass(frozen=True)
class Format:
    """One way to write all the numbers of a column.

    >>> Format(1, is_percent=True, is_signed=True).interval(0.05, -0.012, 0.112)
    '+5.0% (-1.2% to +11.2%)'
    """

    places: int = 0
    is_percent: bool = False
    is_signed: bool = False

    @classmethod
    def fitting(
        cls,
        values: Iterable[float | None],
        widths: Iterable[float | None] = (),
        *,
        is_percent: bool = False,
        is_signed: bool = False,
    ) -> "Format":
        """Three digits of the largest value, and up to three more if an interval is that narrow.

        >>> list(map(Format.fitting([0.02, 0.135], is_percent=True), [0.02, 0.135]))
        ['2.0%', '13.5%']
        >>> Format.fitting([0.93631], widths=[0.004])(0.93631)
        '0.9363'
        """

        def sizes(numbers: Iterable[float | None]) -> list[float]:
            scale = 100 if is_percent else 1
            return [abs(each) * scale for each in numbers if each and math.isfinite(each)]

        largest = max(sizes(values), default=100)
        places = 2 - math.floor(math.log10(largest))
        if narrow := [each for each in sizes(widths) if each > NEGLIGIBLE * largest]:
            places = min(max(places, 1 - math.floor(math.log10(min(narrow)))), places + 3)
        return cls(min(max(places, 0), 4 if is_percent else MOST_PLACES), is_percent, is_signed)

    def __call__(self, value: float | None) -> str:
        if value is None or math.isnan(value):
            return ""
        sign, kind = "+" * self.is_signed, "%" if self.is_percent else "f"
        # The end of an interval keeps its sign when it rounds to 0, as the sign is what matters.
        return f"{value + 0.0:{sign},.{self.places}{kind}}"

    def span(self, low: float | None, high: float | None) -> str:
        return "" if low is None or high is None else f"{self(low)} to {self(high)}"

    def interval(self, value: float | None, low: float | None, high: float | None) -> str:
        span = self.span(low, high)
        return f"{self(value)} ({span})" if span else self(value)


count = Format()


def number(value: float | None) -> str:
    """
    >>> [number(each) for each in (12000, 0.182759, 4.0, 12345.6, None)]
    ['12,000', '0.183', '4', '12,346', '']
    """
    return count(value) if value is None or value % 1 == 0 else Format.fitting([value])(value)


def percent(share: float | None) -> str:
    """
    >>> percent(0.02), percent(0.5), percent(0.00031)
    ('2.00%', '50.0%', '0.0310%')
    """
    return Format.fitting([share], is_percent=True)(share)


change = Format(1, is_percent=True, is_signed=True)


def p_value(p: float | None) -> str:
    """Rounded down, so that what is below a level never reads as equal to it.

    >>> p_value(0.0499), p_value(1e-9)
    ('0.049', '<0.001')
    """
    return "" if p is None else "<0.001" if p < 0.001 else f"{math.floor(1000 * p) / 1000:.3f}"


def moment(seconds: float) -> str:
    """
    >>> moment(86_400)
    '1970-01-02 00:00 UTC'
    """
    try:
        return f"{datetime.fromtimestamp(0, UTC) + timedelta(seconds=seconds):%Y-%m-%d %H:%M} UTC"
    except OverflowError:
        return f"{count(seconds)} seconds after 1970"


def duration(seconds: float) -> str:
    """
    >>> duration(393_570), duration(5400), duration(1)
    ('5 days', '90 minutes', '1 second')
    """
    unit = next((name for name, span in _SPANS.items() if seconds >= 2 * span), "second")
    return counted(round(seconds / _SPANS[unit]), unit)


def counted(amount: float, noun: str) -> str:
    return f"{count(amount)} {noun}{'s' * (amount != 1)}"


def listed(names: Sequence[str], word: str = "and", most: int = 5) -> str:
    """
    >>> listed("abc"), listed("abcd", most=2)
    ('a, b and c', 'a, b and 2 more')
    """
    names = [*names[:most], f"{len(names) - most:,} more"] if len(names) > most + 1 else [*names]
    return f" {word} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
