"""From a Gaussian belief about a score to the response, and back."""

import math

import numpy as np

from frontlist.numerics.arrays import Floats
from frontlist.numerics.jit import inlined, kernel

# The trapezoid rule, at ±NODES. Under a Gaussian it is as accurate as Gauss-Hermite for the
# logistic curve, and its even spacing lets all sixteen nodes share one exponential.
SPACING = 0.7
NODES = SPACING * (np.arange(8) + 0.5)
WEIGHTS = np.exp(-(NODES**2) / 2) / (2 * np.exp(-(NODES**2) / 2).sum())


@kernel
def click_moments(mean: float, variance: float) -> tuple[float, float, float]:
    """`E[p]`, `E[p²]` and `E[p³]` for `p = σ(s)` and `s ~ N(mean, variance)`.

    With rare clicks `σ(mean)` can be half of `E[p]`, and the probit shortcut is little better.
    """
    against, step = _odds_and_step(mean, variance)
    return moments_from_odds(against, step)


@inlined
def moments_from_odds(against: float, step: float) -> tuple[float, float, float]:
    """The rest of `click_moments`, from the odds against and their ratio over half a spacing."""
    first = second = third = 0.0
    stride = step * step
    for node in range(len(NODES)):
        above, below = step + against, 1 + against * step
        both = 1 / (above * below)
        high, low = step * below * both, above * both
        step *= stride
        first += WEIGHTS[node] * (high + low)
        second += WEIGHTS[node] * (high * high + low * low)
        third += WEIGHTS[node] * (high * high * high + low * low * low)
    return first, second, third


@inlined
def to_click_rates(means: Floats, variances: Floats, log_odds: Floats) -> None:
    """Turn scores' means and variances into click rates' means and sds, in place.

    Each step has its own loop, so that the quadrature can use vector instructions.
    """
    for n in range(len(means)):
        means[n], variances[n] = _odds_and_step(means[n], variances[n])
    for n in range(len(means)):
        first, second, _ = moments_from_odds(means[n], variances[n])
        means[n], variances[n] = first, math.sqrt(max(second - first * first, 0.0))
    for n in range(len(means)):
        log_odds[n] = math.log(means[n] / (1 - means[n]))


@inlined
def _odds_and_step(mean: float, variance: float) -> tuple[float, float]:
    against, sd = math.exp(-min(max(mean, -30.0), 30.0)), math.sqrt(min(variance, 400.0))
    return against, math.exp(sd * SPACING / 2)


@kernel
def single_view_update(
    clicked: bool, first: float, second: float, third: float
) -> tuple[float, float]:
    """The slope and negated curvature, in the mean, of one view's log evidence.

    They give the posterior's exact moments, `μ + v·slope` and `v − v²·curvature`. As `σ' = σ(1−σ)`,
    both follow from `click_moments`.
    """
    evidence = first if clicked else first - 1
    slope = (first - second) / evidence
    return slope, max(slope * slope - (first - 3 * second + 2 * third) / evidence, 0.0)


@kernel
def thinned_update(
    clicked: bool, mean: float, variance: float, kept_share: float
) -> tuple[float, float]:
    """The same for a view from a log that keeps only this share of the non-clicks.

    Its evidence is divided by `E[p] + share·(1 − E[p])`, the chance that a view is kept at all.
    """
    first, second, third = click_moments(mean, variance)
    slope, curvature = single_view_update(clicked, first, second, third)
    factor = (1 - kept_share) / (kept_share + (1 - kept_share) * first)
    of_keeping = factor * (first - second)
    curvature += factor * (first - 3 * second + 2 * third) - of_keeping * of_keeping
    return slope - of_keeping, max(curvature, 0.0)


@kernel
def counts_update(mean: float, variance: float, clicks: float, views: float) -> tuple[float, float]:
    """The same for any counts, by quadrature around the posterior's mode."""
    # Newton's method, inside a bracket because it overshoots where clicks are rare.
    low, high = mean - variance * (views - clicks), mean + variance * clicks
    mode, precision = mean, 1 / variance
    for _ in range(100):
        chance = 1 / (1 + math.exp(-mode))
        slope = clicks - views * chance - (mode - mean) / variance
        precision = views * chance * (1 - chance) + 1 / variance
        if slope * slope < 1e-8 * precision:
            break
        low, high = (mode, high) if slope > 0 else (low, mode)
        mode += min(max(slope / precision, -2.0), 2.0)
        if not low < mode < high:
            mode = (low + high) / 2

    peak = _log_posterior(mode, mean, variance, clicks, views)
    mass = first = second = 0.0
    for node in range(len(NODES)):
        for sign in (-1.0, 1.0):
            step = sign * NODES[node] / math.sqrt(precision)
            height = _log_posterior(mode + step, mean, variance, clicks, views) - peak
            weight = WEIGHTS[node] * math.exp(height + NODES[node] ** 2 / 2)
            mass += weight
            first += weight * step
            second += weight * step * step
    first /= mass
    narrowed = min(second / mass - first * first, variance)
    return (mode + first - mean) / variance, (variance - narrowed) / variance**2


@inlined
def observe(
    score: float, variance: float, response: float, views: float, noise: float
) -> tuple[float, float]:
    """The slope and curvature for any event. `noise` is 0 for clicks."""
    if noise > 0:
        curvature = views / (noise + views * variance)
        slope = (response / views - score) * curvature
    elif views == 1 and response in (0.0, 1.0):
        slope, curvature = single_view_update(response == 1, *click_moments(score, variance))
    else:
        slope, curvature = counts_update(score, variance, response, views)
    return slope, min(curvature, (1 - 1e-9) / variance)


@inlined
def _log_posterior(
    score: float, mean: float, variance: float, clicks: float, views: float
) -> float:
    softplus = max(score, 0.0) + math.log1p(math.exp(-abs(score)))
    return clicks * score - views * softplus - (score - mean) ** 2 / (2 * variance)
