"""`simulate`: schemes ranked by their regret, in one setting or across a sweep."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from frontlist.data.dataset import Names, read
from frontlist.data.files import Source
from frontlist.data.roles import Columns
from frontlist.errors import InputError
from frontlist.evaluation.naming import parse_named
from frontlist.evaluation.report import Findings, recorded
from frontlist.evaluation.report.findings import describe_data
from frontlist.evaluation.schemes.compare import SchemeResult, compare, require_work
from frontlist.evaluation.schemes.summary import Place, summarise
from frontlist.evaluation.schemes.truth import world_from_log
from frontlist.evaluation.schemes.world import Scenario, World
from frontlist.explore import POLICIES, Policy, policy
from frontlist.models.base import Progress, no_progress

USUAL = "horizon-index", "bayes2x2", "thompson", "b-ucb1", "softmax", "epsilon-greedy"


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


@recorded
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

    >>> simulate(["thompson", "epsilon-greedy:epsilon=1"], intervals=50).verdict.partition(":")[0]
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
        settings = asdict(Scenario(delay=delay, **scenario))
        listed = (f"{k} {v:g}" for k, v in settings.items() if k not in ("pool", "views"))
        data = f"simulated, with {', '.join(listed)}"
    elif scenario or pools:
        raise InputError(f"--{next(iter(scenario), 'pool')} cannot go with --log, which sets it")
    else:
        logged = read(log, columns=columns, names=names)
        world, events = world_from_log(logged, interval, delay), logged.events
        data = "simulated from " + describe_data(
            events.source.name, len(events), events.numbers.get("time")
        )
        sources = dict(_scaled(world, traffics))
    require_work(sources.values(), len(policies), runs)

    sweep: dict[Place, list[SchemeResult]] = {}
    for place, source in sources.items():
        sweep[place] = compare(
            policies, source, runs=runs, tune=tune, fixed=fixed, discount=discount, seed=seed,
            progress=lambda done, of: progress(len(sweep) * of + done, len(sources) * of),
        )  # fmt: skip
    facts = {"runs": runs, "tuned": tune, "segments": scenario.get("segments", 1)}
    return Simulation(**vars(replace(summarise(sweep, facts), data=data)), sweep=sweep)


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
