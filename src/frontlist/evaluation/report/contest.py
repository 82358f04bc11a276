"""What beats what. A headline and its table are both read from here, so they cannot disagree."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from scipy.special import ndtri, stdtrit

from frontlist.display import numbers
from frontlist.display.numbers import Format
from frontlist.evaluation.report.tables import differences, figures
from frontlist.metrics.estimate import Estimate

CANNOT_TELL, BETTER, WORSE = "cannot tell", "better", "worse"
# For a measure of which nothing says whether more is good.
DIRECTIONS = {BETTER: "higher", WORSE: "lower"}
LEVEL, POWER = 0.05, 0.8
Bounded = tuple[float | None, float | None, float | None]
"""A value, and the ends of its 95% interval."""


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false finding stays at the level.

    >>> holm([0.04, 0.01])
    [0.04, 0.02]
    """
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(p_values), 0, -1))
    return np.minimum(adjusted, 1).tolist()


def lift_of(estimate: Estimate, baseline: Estimate) -> Bounded:
    """The relative change, with Fieller's interval. It excludes 0 just when the difference's does.

    There is no interval if the baseline itself could be 0.
    """
    gap, size = estimate - baseline, abs(baseline.value)
    if not size:
        return None, None, None
    low, high = gap.interval()
    if low is None or high is None or gap.p_value() is None:
        return gap.value / size, None, None
    squared = float(stdtrit(gap.units - 1, 1 - LEVEL / 2)) ** 2
    covariance = math.copysign(1, baseline.value) * float(gap.influence @ baseline.influence)
    a, b = size**2 - squared * baseline.variance, gap.value * size - squared * covariance
    if a <= 0:
        return gap.value / size, None, None
    reach = math.sqrt(max(b**2 - a * (gap.value**2 - squared * gap.variance), 0))
    ends = (b - reach) / a, (b + reach) / a
    if gap.rise or gap.fall:
        ends = min(ends[0], low / size), max(ends[1], high / size)
    least = -1.0 if estimate.least >= 0 and baseline.value > 0 else -math.inf
    return gap.value / size, max(ends[0], least), ends[1]


@dataclass(frozen=True)
class Contrast:
    """One entrant against the baseline."""

    name: str
    difference: Bounded
    lift: Bounded
    p_value: float | None
    p_adjusted: float | None
    reading: str
    variance: float
    """Of the difference."""

    @property
    def size(self) -> str:
        """Relative, unless only the difference has an interval."""
        is_relative = self.lift[0] is not None and (
            self.lift[1] is not None or self.difference[1] is None
        )
        value, low, high = self.lift if is_relative else self.difference
        shown = Format.fitting([value, low, high], is_percent=is_relative, is_signed=True)
        if is_relative and max(abs(each or 0) for each in (value, low, high)) >= 0.01:
            shown = numbers.change
        span = shown.span(low, high)
        return f"{shown(value)} ({f'95% interval {span}' if span else 'no interval'})"

    def what_would_settle(self, units: str) -> str:
        """For a contrast that is not clear."""
        if (value := self.difference[0]) is None or self.p_value is None:
            return f"There are too few {units}, or they vary too little, for a test."
        if self.p_value < LEVEL:
            return (
                f"Taken alone, {self.name} would differ clearly, but among this many comparisons "
                f"chance can do that. Test it again by itself, on new {units}."
            )
        needed = (ndtri(1 - LEVEL / 2) + ndtri(POWER)) ** 2 * self.variance
        if needed >= 100 * value**2:
            return (
                f"The difference for {self.name} is near 0, but one within its interval is not "
                f"ruled out. Four times as many {units} would halve the interval."
            )
        return (
            f"If the difference for {self.name} is as measured, about "
            f"{max(math.ceil(needed / value**2), 2)} times as many {units} would show it."
        )


Pair = tuple[str, Estimate | None, Estimate | None]


def contrasts_of(
    pairs: Sequence[Pair], sign: int = 1, doubted: Collection[str] = ()
) -> list[Contrast]:
    """Each name's estimate against its baseline, allowing for the number of comparisons.

    `sign` is −1 if less is better. Nothing is concluded about the `doubted`.
    """
    gaps = [one - other if one and other else None for _, one, other in pairs]
    p_values = [gap.p_value() if gap else None for gap in gaps]
    tested = [n for n, p in enumerate(p_values) if p is not None and pairs[n][0] not in doubted]
    adjusted = dict(zip(tested, holm([p_values[n] or 0.0 for n in tested]), strict=True))
    found, blank = [], (None, None, None)
    for n, ((name, one, other), gap) in enumerate(zip(pairs, gaps, strict=True)):
        reading = CANNOT_TELL
        if gap and adjusted.get(n, 1) < LEVEL:
            reading = BETTER if sign * gap.value > 0 else WORSE
        lift = lift_of(one, other) if one and other else blank
        found.append(
            Contrast(
                name,
                bounded(gap),
                lift,
                p_values[n],
                adjusted.get(n),
                reading,
                gap.variance if gap else 0.0,
            )
        )
    return found


@dataclass(frozen=True)
class Contest:
    """Entrants against a baseline, which is one of `estimates`."""

    estimates: Mapping[str, Estimate | None]
    baseline: str
    sign: int = 1
    doubted: Collection[str] = ()

    @cached_property
    def contrasts(self) -> list[Contrast]:
        """The best first, and the doubted last."""
        base = self.estimates[self.baseline]
        pairs = [
            (name, each, base) for name, each in self.estimates.items() if name != self.baseline
        ]
        return sorted(
            contrasts_of(pairs, self.sign, self.doubted),
            key=lambda each: (each.name in self.doubted, -self.sign * (each.difference[0] or 0)),
        )

    def read_as(self, reading: str) -> list[Contrast]:
        return [each for each in self.contrasts if each.reading == reading]

    def rivals(self, leader: str) -> list[str]:
        """The trusted entrants that `leader` does not clearly beat."""

        def is_beaten(name: str) -> bool:
            pair = name, self.estimates[name], self.estimates[leader]
            return contrasts_of([pair], self.sign)[0].reading == WORSE

        names = (each.name for each in self.contrasts if each.name not in (leader, *self.doubted))
        return [name for name in names if not is_beaten(name)]

    def verdict(self, measure: str, baseline: str) -> str:
        """`baseline` is what a sentence calls it."""
        winners, unclear = self.read_as(BETTER), self.read_as(CANNOT_TELL)
        if winners:
            first = winners[0]
            size = f"{first.size} against {baseline}"
            if not (rivals := self.rivals(first.name)):
                among = " of those with evidence" * bool(self.doubted)
                return f"{first.name} is best{among} by {measure}: {size}"
            return (
                f"{first.name} beats {baseline} by {measure}: {first.size}. "
                f"It is not clearly ahead of {numbers.listed(rivals, 'or')}"
            )
        if not unclear:
            first = self.contrasts[0]
            nearest = "the nearest, " * (len(self.contrasts) > 1)
            name = f"{nearest}{first.name}{',' * bool(nearest)}"
            return f"nothing beats {baseline} by {measure}: {name} is worse, at {first.size}"
        first = unclear[0]
        if first.name in self.doubted:
            names = numbers.listed([each.name for each in unclear], "or")
            verdict = f"{CANNOT_TELL}: the log does not support {names}"
        else:
            verdict = f"{CANNOT_TELL} {first.name} from {baseline} by {measure}: {first.size}"
            if (first.p_value or 1) < LEVEL:
                verdict += f", which chance can give among {len(self.contrasts)} comparisons"
        if losers := [each.name for each in self.read_as(WORSE)]:
            verdict += f". Clearly worse: {numbers.listed(losers)}"
        return verdict

    def rows(self, key: str) -> list[dict[str, Any]]:
        """The long form of `table`."""
        return [
            {key: each.name, "against": self.baseline}
            | dict(zip(("difference", "low", "high"), each.difference, strict=True))
            | dict(zip(("lift", "lift_low", "lift_high"), each.lift, strict=True))
            | {"p_value": each.p_value, "p_adjusted": each.p_adjusted, "verdict": each.reading}
            for each in self.contrasts
        ]

    def table(self, noun: str, measure: str, is_percent: bool = False) -> pl.DataFrame:
        names = [self.baseline, *(each.name for each in self.contrasts)]
        values = [bounded(self.estimates[name]) for name in names]
        table = contrast_table(noun, names, measure, values, [None, *self.contrasts], is_percent)
        return table if self.sign > 0 else table.rename({"Lift": "Change"})


def bounded(estimate: Estimate | None) -> Bounded:
    if estimate is None:
        return None, None, None
    if estimate.is_difference and estimate.p_value() is None:
        return estimate.value, None, None
    low, high = estimate.interval()
    return estimate.value, low, high


def contrast_table(
    noun: str,
    names: Sequence[str],
    measure: str,
    values: Sequence[Bounded],
    contrasts: Sequence[Contrast | None],
    is_percent: bool,
) -> pl.DataFrame:
    """The deciding columns come first. The baseline's row has no contrast."""
    blank = None, None, None
    lifts = [each.lift if each else blank for each in contrasts]
    gaps = differences((each and each.difference for each in contrasts), is_percent)
    columns = {
        noun: names,
        "Reading": [each.reading if each else "baseline" for each in contrasts],
        "Lift": figures(lifts, is_percent=True, is_signed=True),
        measure + " ": figures(values, is_percent=is_percent),  # It may be named like the others.
        gaps.name: gaps,
        "Adjusted p": figures(
            [numbers.p_value(each.p_adjusted) if each else "" for each in contrasts]
        ),
    }
    return pl.DataFrame(columns)


READING = (
    "Under each figure is its 95% interval. A difference is clear if its p-value, adjusted for "
    "the number of comparisons, is below 0.05."
)
