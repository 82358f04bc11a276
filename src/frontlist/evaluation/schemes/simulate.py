"""`simulate`: schemes ranked by their regret, in one setting or across a sweep."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

from frontlist.data.dataset import Names, read
from frontlist.data.files import Source
from frontlist.data.roles import Columns
from frontlist.errors import InputError
from frontlist.evaluation.naming import parse_named
from frontlist.evaluation.report import CANNOT_TELL, Findings, Intervals, Section, frame_of
from frontlist.evaluation.schemes.compare import SchemeResult, compare, require_work
from frontlist.evaluation.schemes.truth import world_from_log
from frontlist.evaluation.schemes.world import Scenario, World
from frontlist.explore import POLICIES, Policy, policy
from frontlist.metrics.estimate import ratio
from frontlist.models.base import Progress, no_progress

USUAL = "horizon-index", "bayes2x2", "thompson", "b-ucb1", "softmax", "epsilon-greedy"
SHOWN = "regret", "low", "high", "click_rate", "favourite_share", "favourite_regret", "other_regret"

Place = tuple[int, float]
"""The live items, and the views in an interval."""


@dataclass(frozen=True, repr=False, kw_only=True)
class Simulation(Findings):
    sweep: dict[Place, list[SchemeResult]]

    def save_plot(self, path: str | os.PathLike[str]) -> None:
        """Regret and traits, in any format that Matplotlib knows by its ending."""
        from frontlist.evaluation.schemes.compare import plot

        by_views = len({views for _, views in self.sweep}) > 1
        label = "Views in an interval" if by_views else "Live items"
        sweep = {place[by_views]: found for place, found in self.sweep.items()}
        plot(sweep, label, Path(path), self.facts["segments"] > 1)


def simulate(
    schemes: str | Policy | Sequence[str | Policy] = USUAL,
    *,
    pool: int | Sequence[int] = (),
    views: float | Sequence[float] = (),
    delay: int = 0,
    discount: float | None = None,
    log: Source = None,
    interval: float = 300.0,
    columns: Columns | None = None,
    names: Names | None = None,
    runs: int = 10,
    tune: bool = False,
    seed: int = 0,
    progress: Progress = no_progress,
    **scenario: Any,
) -> Simulation:
    """Run explore-exploit schemes through the same worlds, whose true click rates are known.

    Args:
        schemes: Policies, text such as `ucb:width=2`, or `all`.
        pool, views: The live items, and the views in an interval. One of them may be a list.
        delay: The intervals that pass before an interval's clicks are known.
        discount: What is kept of the counts each interval. The default is the likeliest.
        log: A random bucket's log to smooth the truth from, in intervals of `interval` seconds.
        tune: Choose, on an earlier period, the settings that a scheme's text does not give.
        scenario: Without a log, any other field of `Scenario`.

    >>> simulate(["thompson", "epsilon-greedy:epsilon=1"], intervals=50).verdict
    'thompson is best'
    """
    policies, fixed = _policies([schemes] if isinstance(schemes, str | Policy) else schemes)
    pools, traffics = np.atleast_1d(pool).tolist(), np.atleast_1d(views).tolist()
    if len(pools) > 1 and len(traffics) > 1:
        raise InputError("repeat either --pool or --views, not both")
    if unknown := scenario.keys() - {field.name for field in fields(Scenario)}:
        raise InputError(f"a scenario has no {min(unknown)}")
    sources: dict[Place, Scenario | World]
    if log is None:
        sources = {
            (size, traffic): Scenario(size, traffic, delay=delay, **scenario)
            for size in pools or [Scenario.pool]
            for traffic in traffics or [Scenario.views]
        }
    elif scenario or pools:
        raise InputError(f"--{next(iter(scenario), 'pool')} cannot go with --log, which sets it")
    else:
        world = world_from_log(read(log, columns=columns, names=names), interval, delay)
        sources = dict(_scaled(world, traffics))
    require_work(sources.values(), len(policies), runs)

    sweep: dict[Place, list[SchemeResult]] = {}
    for place, source in sources.items():
        sweep[place] = compare(
            policies, source, runs=runs, tune=tune, fixed=fixed, discount=discount, seed=seed,
            progress=lambda done, of: progress(len(sweep) * of + done, len(sources) * of),
        )  # fmt: skip
    return _findings(sweep, {"runs": runs, "tuned": tune, "segments": scenario.get("segments", 1)})


def _policies(schemes: Sequence[str | Policy]) -> tuple[list[Policy], list[list[str]]]:
    """Each policy, and the names of the settings that were given for it."""
    policies: list[Policy] = []
    fixed: list[list[str]] = []
    for scheme in schemes:
        if isinstance(scheme, Policy):
            policies.append(scheme)
            fixed.append([])
            continue
        name, settings = parse_named(scheme, "a scheme as NAME:SETTING=VALUE, such as ucb:width=2")
        for each in POLICIES if name == "all" else [name]:
            policies.append(policy(each, settings))
            fixed.append(list(settings))
    if not policies:
        raise InputError("name at least one scheme")
    return policies, fixed


def _scaled(world: World, traffics: list[float]) -> Iterator[tuple[Place, World]]:
    live, usual = round(world.rates.shape[1] / len(world.traffic)), float(world.traffic.mean())
    for traffic in traffics or [usual]:
        Scenario(views=traffic)  # It has the same limits.
        yield (live, traffic), replace(world, traffic=world.traffic * (traffic / usual))


def _findings(sweep: dict[Place, list[SchemeResult]], facts: dict[str, Any]) -> Simulation:
    ranked = {place: sorted(each, key=lambda one: one.regret) for place, each in sweep.items()}
    results = frame_of(
        [
            {"pool": pool, "views": views}
            | msgspec.structs.asdict(each)
            | {"settings": _settings(each)}
            for (pool, views), found in ranked.items()
            for each in found
        ]
    )
    shown = "scheme", *SHOWN, *["lift"] * (facts["segments"] > 1), "settings"
    text = "Regret is the share of an oracle's clicks that is lost, with its 95% interval."
    sections = [
        Section(
            f"{pool:,} live items, {views:,.6g} views in an interval", text, part.select(shown),
            [Intervals("Regret", part, "scheme", "regret")],
        )
        for pool, views in ranked
        for part in [results.filter(pl.col("pool") == pool, pl.col("views") == views)]
    ]  # fmt: skip
    verdict = "; ".join(dict.fromkeys(map(_verdict, ranked.values())))
    return Simulation("Simulation", verdict, facts, {"results": results}, sections, sweep=sweep)


def _settings(result: SchemeResult) -> str:
    return ",".join(f"{name}={value:.3g}" for name, value in result.settings.items())


def _verdict(ranked: list[SchemeResult]) -> str:
    """Runs are paired, as every scheme met the same worlds."""
    names = [each.scheme for each in ranked]
    if len(set(names)) < len(names):
        names = [f"{each.scheme}:{_settings(each)}" for each in ranked]
    if len(ranked) == 1:
        return f"{names[0]} loses {ranked[0].regret:.1%} of an oracle's clicks"
    best, *others = (ratio(np.array(each.regrets), np.ones(len(each.regrets))) for each in ranked)
    p_values = ((best - other).p_value() for other in others)
    close = [name for name, p in zip(names[1:], p_values, strict=True) if p is None or p >= 0.05]
    return f"{CANNOT_TELL} {names[0]} from {' or '.join(close)}" if close else f"{names[0]} is best"
