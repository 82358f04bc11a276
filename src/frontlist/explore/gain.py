"""The worth of exploring one item now and exploiting afterwards (Agarwal and Chen 2016, 6.3).

    Gain(n) = n·(p − q₀) + later·E[max(p₁ − q₁, 0)]

`p₁` is the item's estimate after `n` more views, and `q₀` and `q₁` are what a view earns elsewhere,
now and later. Gain is not concave in `n`, so every search starts from a geometric grid.
"""

import math

import numpy as np

from frontlist.numerics.arrays import Floats
from frontlist.numerics.jit import inlined, kernel

COARSE, FINE = 10, 16
MOST_TERMS = 40  # past this many clicks the normal form is close, and its cost is fixed
GOLDEN = (math.sqrt(5) - 1) / 2


@inlined
def _excess(
    alpha: float, gamma: float, n: float, bar: float, discount: float, exact: bool
) -> tuple[float, float]:
    """`E[max(p₁ − bar, 0)]` and `P(p₁ > bar)`."""
    rate, weight = alpha / gamma, discount * gamma + n
    if n <= 0:
        return max(rate - bar, 0.0), 1.0 if rate > bar else 0.0
    needed = bar * weight - discount * alpha
    if exact and needed < MOST_TERMS and n * rate < MOST_TERMS:
        # Clicks are negative binomial. Those that leave p₁ under the bar are a finite sum.
        mass, odds = math.exp(-alpha * math.log1p(n / gamma)), n / (gamma + n)
        shortfall, below, clicks = 0.0, 0.0, 0.0
        while clicks <= needed:
            shortfall += mass * (needed - clicks)
            below += mass
            mass *= odds * (alpha + clicks) / (clicks + 1)
            clicks += 1
        return max(rate - bar + shortfall / weight, 0.0), 1 - below
    sd = math.sqrt(n * rate * (1 + n / gamma)) / weight
    distance = (bar - rate) / sd
    if distance > 8:
        return 0.0, 0.0
    tail = 0.5 * math.erfc(distance / math.sqrt(2))
    return sd * (math.exp(-0.5 * distance**2) / math.sqrt(2 * math.pi) - distance * tail), tail


@inlined
def _grid_ratio(gamma: float, views: float, points: int) -> float:
    """The step down from all the views to an amount too small to teach anything."""
    return (min(views / 50, max(gamma / 20, views * 1e-9)) / views) ** (1 / (points - 1))


@inlined
def _gain(
    alpha: float, gamma: float, later: float, n: float, bar: float, discount: float, exact: bool
) -> float:
    return n * (alpha / gamma - bar) + later * _excess(alpha, gamma, n, bar, discount, exact)[0]


@kernel
def best_shares(
    alpha: Floats, gamma: Floats, later: Floats, views: float, bar: float, kept: float, exact: bool
) -> Floats:
    """The share that maximises each item's gain, with `q₀ = q₁ = bar` and no rate above that."""
    shares = np.zeros(len(alpha))
    for item in range(len(alpha)):
        a, g, left = alpha[item], gamma[item], later[item]
        ratio, n, best, highest = _grid_ratio(g, views, COARSE), views, 0.0, 0.0
        for _ in range(COARSE):
            gain = _gain(a, g, left, n, bar, kept, exact)
            if gain > highest:
                best, highest = n, gain
            n *= ratio
        if best > 0:
            low, high = best * ratio, min(best / ratio, views)
            for _ in range(8):
                far = high if high - best > best - low else low
                n = best + (1 - GOLDEN) * (far - best)
                gain = _gain(a, g, left, n, bar, kept, exact)
                if gain > highest:
                    low, high = (best, high) if n > best else (low, best)
                    best, highest = n, gain
                else:
                    low, high = (low, n) if n > best else (n, high)
            shares[item] = best / views
    return shares


@kernel
def relaxed_shares(
    alpha: Floats, gamma: Floats, first: Floats, later: Floats, live: int, kept: float, exact: bool
) -> Floats:
    """The shares of the first `live` items at the `q₀` and `q₁` that minimise the Lagrangian.

    The others start later, and pay `q₁` throughout. `first` is each item's first interval's views.
    Each multiplier is bisected on its slope, which is the views on offer less those demanded.
    """
    count, supply = len(alpha), 0.0
    amounts, values = np.zeros((count, FINE + 1)), np.empty((count, FINE + 1))
    uses, shares = np.empty((count, FINE + 1)), np.zeros(live)
    sides, misses, low, high = np.zeros((2, live)), np.full(2, np.inf), 0.0, 0.0
    for item in range(count):
        n = first[item]
        ratio = _grid_ratio(gamma[item], n, FINE) if n > 0 else 0.0
        for point in range(FINE, 0, -1):
            amounts[item, point] = n
            n *= ratio
        high = max(high, (alpha[item] + 6 * math.sqrt(alpha[item]) + 6) / gamma[item])
        supply = max(supply, later[item] if item < live else 0.0)
    high = min(high, 1.0)
    for _ in range(14):
        bar, demand = (low + high) / 2, 0.0
        for item in range(count):
            for point in range(FINE + 1):
                n = amounts[item, point]
                excess, chance = _excess(alpha[item], gamma[item], n, bar, kept, exact)
                values[item, point] = n * alpha[item] / gamma[item] + later[item] * excess
                uses[item, point] = later[item] * chance
            if item >= live:
                point = _best_point(values, amounts, item, bar)
                demand += amounts[item, point] + uses[item, point]
        demand += _fill(values, amounts, uses, shares)
        side = int(demand > supply)
        low, high = (bar, high) if side else (low, bar)
        misses[side] = abs(demand - supply)
        for item in range(live):
            sides[side, item] = shares[item]
    # Demand jumps with `q₁` as it does with `q₀`, and the same mixture mends it.
    mix = 1.0 if misses[0] == np.inf else misses[0] / (misses[0] + misses[1])
    for item in range(live):
        shares[item] = mix * sides[1, item] + (1 - mix) * sides[0, item]
    return shares


@inlined
def _best_point(values: Floats, amounts: Floats, item: int, price: float) -> int:
    best, highest = 0, values[item, 0]
    for point in range(1, FINE + 1):
        value = values[item, point] - price * amounts[item, point]
        if value > highest:
            best, highest = point, value
    return best


@inlined
def _fill(values: Floats, amounts: Floats, uses: Floats, shares: Floats) -> float:
    """Write the shares that use exactly this interval's views. Returns their demand for later ones.

    Demand jumps as `q₀` moves, so the plans on either side of the jump are mixed.
    """
    views, live = amounts[0, FINE], len(shares)
    low, high = -1e-9, 1e-9
    for item in range(live):
        for point in range(1, FINE + 1):
            high = max(high, 1.001 * (values[item, point] - values[item, 0]) / amounts[item, point])
    over, under = live * views, 0.0
    for _ in range(22):
        price, total = (low + high) / 2, 0.0
        for item in range(live):
            total += amounts[item, _best_point(values, amounts, item, price)]
        if total >= views:
            low, over = price, total
        else:
            high, under = price, total
    mix, demand = (views - under) / (over - under), 0.0
    for item in range(live):
        more = _best_point(values, amounts, item, low) if low > 0 else FINE
        less = _best_point(values, amounts, item, high)
        shares[item] = (mix * amounts[item, more] + (1 - mix) * amounts[item, less]) / views
        demand += mix * uses[item, more] + (1 - mix) * uses[item, less]
    return demand
