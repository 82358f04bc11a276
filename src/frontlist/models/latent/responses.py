"""From a log's responses to the sampler's family."""

import math

import numpy as np

from frontlist.data.dataset import Dataset
from frontlist.models.base import weighted_counts
from frontlist.models.settings import levels_of
from frontlist.models.weighting import WeightSums
from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.team import Team
from frontlist.sampler.families import ALL_ONES, Family, Gaussian, Logistic
from frontlist.sampler.ordinal import Ordinal


def response_family(data: Dataset, family: str, order: Ints) -> tuple[Family, float, float]:
    """The family, and the centre and scale that its responses were standardised by."""

    def arranged(column: Floats) -> Floats:
        return column.astype(np.float32)[order]

    events, team = data.events, data.team
    weights = events.numbers.get("weight")
    if family == "logistic":
        if weights is None and "views" not in events.numbers:
            return Logistic(arranged(events.responses), ALL_ONES, team), 0.0, 1.0
        clicks, views = weighted_counts(events)
        if weights is not None:
            of_clicks, of_misses = WeightSums.of(events, True, team).units()
            clicks, views = clicks / of_clicks, clicks / of_clicks + (views - clicks) / of_misses
        return Logistic(arranged(clicks), arranged(views), team), 0.0, 1.0
    centre, variance = moments(events.responses, weights, team)
    scale, weights = variance**0.5 or 1.0, ALL_ONES if weights is None else arranged(weights)
    if family == "ordinal":
        levels = levels_of(events, team).searchsorted(events.responses)[order]
        return Ordinal(levels, weights, team), centre, scale
    return Gaussian(arranged((events.responses - centre) / scale), weights, team), centre, scale


def odds_correction(data: Dataset, family: str) -> float:
    """What to add to a fit's level, as `response_family` weighs clicks and non-clicks apart.

    Where non-clicks were dropped at random, every row then counts once and the fit is exact.
    """
    if family != "logistic" or "weight" not in data.events.numbers:
        return 0.0
    of_clicks, of_misses = WeightSums.of(data.events, True, data.team).units()
    return math.log(of_clicks / of_misses)


def moments(values: Floats, weights: Floats | None, team: Team) -> tuple[float, float]:
    """The mean and variance over the whole team."""
    count = team.sum(len(values) if weights is None else weights.sum())

    def mean(terms: Floats) -> float:
        return float(team.sum((terms if weights is None else terms * weights).sum()) / count)

    centre = mean(values)
    return centre, mean((values - centre) ** 2)
