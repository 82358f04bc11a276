"""Schemes side by side: tuned on an earlier period, then run through the same worlds.

Plots like figures 6.4 to 6.6 of Agarwal and Chen (2016).
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from scipy.special import stdtrit

from frontlist.data.writing import replacing
from frontlist.errors import InputError
from frontlist.evaluation.naming import labelled
from frontlist.evaluation.report.plots import line_style
from frontlist.evaluation.schemes.run import RunClicks, Stage
from frontlist.evaluation.schemes.world import Scenario, World
from frontlist.explore import EpsilonGreedy, Policy, Thompson, name_of
from frontlist.models.base import Progress, no_progress

EARLIER_SHARE = 0.25
MOST_PLANS = 50_000_000
_BONUSES = {"width": (0.01, 0.02, 0.04, 0.07, 0.1, 0.15, 0.25, 0.5, 1)}
_HORIZONS = {"horizon": (1, 2, 3, 5, 10, 20, 50, 100, 300)}
GRIDS: dict[str, Mapping[str, Sequence[float]]] = {
    "horizon-index": {"width": (0.6, 0.8, 1, 1.2), "pace": (1, 3, 9)},
    "bayes2x2": {"rho": (0.05, 0.1, 0.15, 0.25, 0.4, 0.7, 1)},
    "thompson": {"temper": (0.2, 0.4, 0.6, 1), "optimism": (0, 0.5, 1)},
    "ucb": {"width": (0, 0.25, 0.5, 1, 1.5, 2, 3)},
    "b-ucb1": _BONUSES,
    "wta-ucb1": _BONUSES,
    "b-poker": _HORIZONS,
    "wta-poker": _HORIZONS,
    "gittins": {"discount": (0.99, 0.999, 0.9999)},
    "softmax": {"temperature": (0.03, 0.05, 0.07, 0.09, 0.11, 0.14, 0.17, 0.2, 0.3)},
    # These are multiples of a new item's rate, of its inverse, or of its prior's views.
    "rate-softmax": {"temperature": (0.04, 0.07, 0.1, 0.13, 0.16, 0.2, 0.25, 0.3, 0.4)},
    "exp3": {"eta": (0.03, 0.1, 0.3, 1), "share": (0.05, 0.2, 0.4)},
    "decaying-epsilon": {"views": (0.1, 0.2, 0.4, 0.7, 1, 1.5, 2.5)},
    "few-views-epsilon": {"share": (0.1, 0.2, 0.4), "views": (1.2, 1.7, 2.5, 4)},
    "epsilon-greedy": {"epsilon": (0.01, 0.03, 0.06, 0.1, 0.15, 0.2, 0.3, 0.45)},
}
_SERVING_ONLY = ("interval", "lifetime", "traffic", "epsilon")


class SchemeResult(msgspec.Struct, frozen=True):
    """Means over the runs. `low` and `high` bound the regret with 95% confidence."""

    scheme: str
    """Its name, with whatever tells it from others of that name."""
    settings: dict[str, Any]
    discount: float
    regret: float
    low: float | None
    high: float | None
    click_rate: float
    lift: float
    favourite_share: float
    favourite_regret: float
    other_regret: float
    regrets: list[float]
    """One for each run. Every scheme met the same worlds, so these can be compared in pairs."""


def require_work(sources: Iterable[Scenario | World], schemes: int, runs: int) -> None:
    """A scheme makes a plan for each segment in each interval, which is what takes the time."""
    plans = sum(
        each.intervals * each.segments if isinstance(each, Scenario) else len(each.traffic)
        for each in sources
    )
    if (plans := plans * schemes * runs) > MOST_PLANS:
        raise InputError(
            f"the simulation needs {plans:,} plans, and the limit is {MOST_PLANS:,}. "
            "Use fewer schemes, runs, segments or intervals"
        )


def compare(
    schemes: Sequence[Policy],
    source: Scenario | World,
    *,
    runs: int = 10,
    tune: bool = False,
    fixed: Sequence[Collection[str]] = (),
    discount: float | None = None,
    seed: int = 0,
    progress: Progress = no_progress,
) -> list[SchemeResult]:
    """Run each scheme through `runs` worlds of a scenario, or `runs` times through one world.

    Args:
        tune: Choose each scheme's settings on an earlier period, except its names in `fixed`.
        discount: What is kept of the counts from one interval to the next. By default it is chosen
            on the earlier period, by predictive likelihood.

    The earlier period is one more world of a scenario, or the first quarter of a given world. It is
    never scored.
    """
    if runs < 1 or not (discount is None or 0 <= discount <= 1):
        raise InputError("runs must be at least 1, and discount from 0 to 1")
    if isinstance(source, Scenario):
        earlier = source.world(np.random.default_rng([seed, 0]))
        discount = 1.0 if discount is None and not source.drift else discount
    else:
        split = int(len(source.traffic) * EARLIER_SHARE)
        earlier, source = source.period(0, split), source.period(split, len(source.traffic))
    if discount is None:
        rng = np.random.default_rng([seed, 0, 0, 1])
        discount = Stage(earlier).likeliest_discount(Thompson(1, 0), rng)
    chosen, steps = list(schemes), len(schemes) * (runs + tune)
    if tune:
        stage = Stage(replace(earlier, discount=discount))
        for place, scheme in enumerate(schemes):
            chosen[place] = _tuned(scheme, stage, fixed[place] if fixed else (), seed)
            progress(place + 1, steps)
    outcomes: list[list[RunClicks]] = [[] for _ in chosen]
    for run in range(runs):
        rng = np.random.default_rng([seed, run + 1])
        world = source.world(rng) if isinstance(source, Scenario) else source
        stage = Stage(replace(world, discount=discount))
        for place, scheme in enumerate(chosen):
            outcomes[place].append(stage.play(scheme, np.random.default_rng([seed, run + 1, 1])))
            progress(len(chosen) * (run + tune) + place + 1, steps)
    found = zip(_labels(schemes), chosen, outcomes, strict=True)
    return [_result(*each, discount) for each in found]


def _labels(schemes: Sequence[Policy]) -> list[str]:
    def label(scheme: Policy) -> str:
        alike = [asdict(each) for each in schemes if name_of(each) == name_of(scheme)]
        own = [
            f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in asdict(scheme).items()
            if any(each[name] != value for each in alike)
        ]
        return name_of(scheme) + f":{','.join(own)}" * bool(own)

    return list(labelled(schemes, label, "scheme"))


def _tuned(scheme: Policy, stage: Stage, fixed: Collection[str], seed: int) -> Policy:
    """Every setting is tried once, and the best three twice more, as one run is a noisy judge."""
    name, (clicks, views) = name_of(scheme), stage.world.prior
    units = {"eta": views / clicks, "views": views}
    if name == "rate-softmax":
        units["temperature"] = clicks / views
    grid = {
        setting: [value * units.get(setting, 1) for value in values]
        for setting, values in GRIDS.get(name, {}).items()
        if setting not in fixed
    }
    settings = (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))
    options = [replace(scheme, **each) for each in settings if each.get("epsilon", 0) <= scheme.cap]
    if len(options) < 2:
        return scheme

    def regret(option: Policy, turn: int) -> float:
        return stage.play(option, np.random.default_rng([seed, 0, turn])).regret

    first = {option: regret(option, 1) for option in options}
    finalists = sorted(first, key=first.__getitem__)[:3]
    return min(finalists, key=lambda each: first[each] + regret(each, 2) + regret(each, 3))


def _result(label: str, scheme: Policy, outcomes: list[RunClicks], discount: float) -> SchemeResult:
    means = dict(zip(RunClicks._fields, np.mean(outcomes, axis=0).tolist(), strict=True))
    regrets, low, high = [each.regret for each in outcomes], None, None
    if (runs := len(regrets)) > 1:
        margin = float(stdtrit(runs - 1, 0.975) * np.std(regrets, ddof=1) / np.sqrt(runs))
        low, high = max(means["regret"] - margin, 0.0), means["regret"] + margin
    settings = {
        name: value
        for name, value in asdict(scheme).items()
        if name not in _SERVING_ONLY and (name, value) != ("cap", 1)
    }
    if isinstance(scheme, EpsilonGreedy):
        settings["epsilon"] = scheme.epsilon
    return SchemeResult(label, settings, discount, low=low, high=high, regrets=regrets, **means)


def plot(
    sweep: Mapping[float, Sequence[SchemeResult]], label: str, path: Path, segmented: bool = False
) -> None:
    """`sweep` has the same schemes' results at each value of one setting, which `label` names."""
    figure = Figure(figsize=(12, 9) if segmented else (16, 5), layout="constrained")
    panels = list(figure.subplots(*((2, 2) if segmented else (1, 3))).flat)
    regret, traits, shares = panels[:3]
    values, sizes = sorted(sweep), np.linspace(25, 110, len(sweep))
    for place, results in enumerate(zip(*(sweep[value] for value in values), strict=True)):
        style = line_style(place)
        colour, marker = style["color"], style["marker"]
        margins = [0 if each.high is None else each.high - each.regret for each in results]
        below = [0 if each.low is None else max(each.regret - each.low, 0) for each in results]
        across = values if len(values) > 1 else [place]
        regret.errorbar(
            across, [each.regret for each in results], [below, margins],
            capsize=3, label=results[0].scheme, **style,
        )  # fmt: skip
        heights = [each.favourite_regret for each in results]
        for panel, trait in (traits, "other_regret"), (shares, "favourite_share"):
            points = [getattr(each, trait) for each in results]
            panel.plot(points, heights, color=colour, linewidth=0.6)
            panel.scatter(points, heights, sizes, color=colour, marker=marker)
        if segmented:
            panels[3].plot(across, [each.lift for each in results], **style)

    _label(regret, "Regret, with 95% intervals", label, "Share of the oracle's clicks lost")
    favourite = "Regret on the item estimated best"
    growth = f" (larger marks: more {label.lower()})" if len(values) > 1 else ""
    _label(traits, f"Traits{growth}", "Regret on the other items", favourite)
    _label(shares, "Exploitation", "Share of views on the item estimated best", favourite)
    for panel in traits, shares:
        panel.xaxis.set_major_formatter(PercentFormatter(1))
    if segmented:
        _label(panels[3], "Segments", label, "Lift over an oracle with no segments")
        panels[3].axhline(0, color="grey", linewidth=0.8)
    for panel in [regret, *panels[3:]]:
        if len(values) > 1:
            panel.set_xscale("log")
            panel.set_xticks(values, [f"{value:,g}" for value in values])
            panel.minorticks_off()
        else:
            names = [each.scheme for each in sweep[values[0]]]
            panel.set_xticks(range(len(names)), names, rotation=45, ha="right")
            panel.set_xlabel("")
    figure.legend(loc="outside right center", frameon=False)
    with replacing(path) as scratch:
        figure.savefig(scratch, format=path.suffix[1:].lower(), dpi=110)


def _label(panel: Axes, title: str, across: str, up: str) -> None:
    panel.set(title=title, xlabel=across, ylabel=up)
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    panel.grid(alpha=0.25)
    panel.spines[["top", "right"]].set_visible(False)
