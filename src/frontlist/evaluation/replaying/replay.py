"""`replay`: the value of several policies on one log, and whether they can be told apart."""

import itertools
import math
import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from frontlist.data.dataset import Dataset, read
from frontlist.data.files import Source
from frontlist.errors import InputError
from frontlist.evaluation.columns import load_rows, shown_rows
from frontlist.evaluation.naming import labelled
from frontlist.evaluation.replaying.estimators import (
    NORMALISED,
    Learning,
    Valuation,
    value_log,
    value_policy,
    weigh,
)
from frontlist.evaluation.replaying.log import ReplayLog, with_exported
from frontlist.evaluation.replaying.targets import PolicySource, Replayed, label_of, target_of
from frontlist.evaluation.report import CANNOT_TELL, Findings, Intervals, Section, frame_of
from frontlist.metrics.estimate import Estimate
from frontlist.models.base import Model, Progress
from frontlist.models.registry import load
from frontlist.recommender.age import AGE
from frontlist.recommender.recommender import Recommender

LOGGED = "(as logged)"


def replay(
    log: Source,
    policies: PolicySource | Sequence[PolicySource] | Mapping[str, PolicySource],
    *,
    users: Source = None,
    items: Source = None,
    pools: Source = None,
    reward: str | None = None,
    missing: float | None = None,
    reward_model: Model[Any] | str | os.PathLike[str] | None = None,
    uniform: bool = False,
    explore: bool = False,
    learn: bool = False,
    delay: float = 60.0,
    learn_every: int | None = None,
    seed: int = 0,
    progress: Progress | None = None,
    **reading: Any,
) -> Findings:
    """Estimate each policy's mean reward for one shown item. No policy is changed.

    Args:
        log: A row for each shown item, with its `probability`. `decision` groups a list's rows.
            An export of the service brings the tables beside it, except those that are given.
        policies: `random`, `fixed:ITEM`, `popular`, a fitted model or its file, or a `Recommender`.
        pools: A row for each `decision` and eligible `item`. Without it, all live items are.
        reward: Any column of numbers. The default is the response.
        missing: The reward that an empty cell stands for.
        reward_model: Fitted on other rows, to narrow the doubly robust estimate.
        uniform: Says that a log without probabilities chose uniformly from its pools.
        explore: Models explore as they would when served. A `Recommender` keeps its own policy.
        learn: Models learn their matches, `delay` seconds late, every `learn_every` decisions.
        reading: As for `frontlist.read`.

    >>> log = [{"item": item, "click": int(item == "b")} for item in "ab" * 100]
    >>> replay(log, ["fixed:a", "fixed:b"], uniform=True).verdict
    'fixed:b is best'
    """
    if not 0 <= delay < math.inf or (learn_every is not None and learn_every < 1):
        raise InputError("delay must be 0 or more seconds, and learn_every 1 or more decisions")
    if isinstance(log, Dataset):
        raise InputError("give replay the log itself: it needs columns that `read` drops")
    named = labelled(policies, label_of, "policy")
    table = shown_rows(load_rows(log, "the log", reading.pop("names", None)))
    if reward is not None and not learn:
        reading["columns"] = {"response": None, **(reading.get("columns") or {})}
    given = {"users": users, "items": items, "contexts": reading.pop("contexts", None)}
    tables, notes = with_exported(log, table, pools=pools, **given)
    data = read(table, tables["users"], tables["items"], tables["contexts"], **reading)
    logged = ReplayLog.of(table, data, tables["pools"], reward, missing, uniform)
    decisions = len(logged.starts) - 1
    learning = Learning(delay, learn_every or min(max(decisions // 200, 1), 250)) if learn else None
    if reward_model is not None and not isinstance(reward_model, Model):
        reward_model = load(reward_model)
    guide = None if reward_model is None else Replayed(logged, Recommender(reward_model))
    targets = {name: target_of(policy, logged, explore, seed) for name, policy in named.items()}

    def advance(earlier: int, rows: int) -> None:
        if progress:
            progress(earlier * len(logged) + rows, len(targets) * len(logged))

    valuations = {}
    for number, (name, target) in enumerate(targets.items()):
        if isinstance(target, Replayed):
            notes += _cautions(name, target, learn)
        weighed = weigh(logged, target, guide, learning, seed, partial(advance, number))
        valuations[name] = value_policy(logged, weighed)
    facts = {
        "reward": table.require(reward) if reward else data.events.columns["response"],
        "rows": len(logged),
        "decisions": decisions,
        "users": len(data.events.users.names),
        "slots": logged.length,
        "mean_pool": float(logged.pools.sizes.mean()),
        "uniform": logged.is_uniform,
        "learn_every": learning.every if learning else None,
    }
    return _findings(valuations, value_log(logged), facts, notes)


def _cautions(name: str, target: Replayed, learn: bool) -> list[str]:
    learner, cautions = target.recommender.learner, []
    layout, found = learner.vocabulary.layout, target.events.features
    present = {AGE, *found.event.frame.columns, *found.user.frame.columns}
    if absent := [each for each in layout.features + layout.user_features if each not in present]:
        cautions.append(f"The log lacks features that {name} was fitted with: {', '.join(absent)}.")
    vocabulary, events = learner.vocabulary, target.events
    if vocabulary.events == len(events) and set(events.users.names) <= set(vocabulary.users):
        cautions.append(f"{name} may have been fitted on these very rows, which would flatter it.")
    if learn:
        learner.check(target.events)
        cautions.append(f"{name} learned from its matches only, so more slowly than it would live.")
    return cautions


def _findings(
    valuations: dict[str, Valuation], logged: Estimate, facts: dict[str, Any], notes: list[str]
) -> Findings:
    blank = dict.fromkeys(("value", "low", "high"))
    slots = facts["rows"] / facts["decisions"]
    results = frame_of(
        [
            {
                "policy": name,
                "estimator": estimator,
                **(estimate.cells() if estimate else blank),
                "per_list": estimate.value * slots if estimate else None,
                "matched": each.matched,
                "effective_sample_size": each.effective_rows,
                "unsupported": each.unsupported,
                "supported": each.doubt is None,
            }
            for name, each in valuations.items()
            for estimator, estimate in each.estimates.items()
        ]
    )
    doubts = {name: each.doubt for name, each in valuations.items() if each.doubt}
    headline = {name: each.estimates[NORMALISED] for name, each in valuations.items()}
    headline[LOGGED] = logged
    pairs = [
        _compare(first, second, headline, doubts)
        for first, second in itertools.combinations(headline, 2)
    ]
    comparisons = frame_of(pairs)
    shown = frame_of(
        [{"policy": name, **each.cells()} for name, each in headline.items() if each is not None]
    )
    support = results.select("policy", "matched", "effective_sample_size", "unsupported")
    sections = [
        Section(
            "Reward for each shown item",
            f"With 95% intervals. As logged it was {logged.value:.5g}.",
            results.select("policy", "estimator", "value", "low", "high"),
            [
                Intervals(
                    f"{facts['reward']}, self-normalised", shown, "policy", "value", logged.value
                )
            ],
        ),
        Section("Support in the log", table=support.unique(maintain_order=True)),
        Section("Differences", "Self-normalised, and paired by user.", comparisons),
    ]
    notes = [f"Cannot tell for {name}: {doubt}." for name, doubt in doubts.items()] + notes
    tables = {"results": results, "comparisons": comparisons, "logged": frame_of([logged.cells()])}
    return Findings(
        "Replay", _verdict(list(valuations), pairs, doubts), facts, tables, sections, notes
    )


def _compare(
    first: str, second: str, estimates: dict[str, Estimate | None], doubts: dict[str, str]
) -> dict[str, Any]:
    one, other = estimates[first], estimates[second]
    cells: dict[str, Any] = dict.fromkeys(("difference", "low", "high", "p_value"))
    if one is not None and other is not None:
        cells = (one - other).cells("difference")
    verdict = CANNOT_TELL
    if (
        cells["p_value"] is not None
        and cells["p_value"] < 0.05
        and not {first, second} & set(doubts)
    ):
        verdict = "better" if cells["difference"] > 0 else "worse"
    return {"policy": first, "against": second, **cells, "verdict": verdict}


def _verdict(names: list[str], pairs: list[dict[str, Any]], doubts: dict[str, str]) -> str:
    """The best must beat every other that was named. A policy alone is set against the log."""
    if len(names) == 1 and pairs[0]["verdict"] != CANNOT_TELL:
        return f"{names[0]} is {pairs[0]['verdict']} than the logging policy"
    wins = {(p["policy"], p["against"]) for p in pairs if p["verdict"] == "better"}
    wins |= {(p["against"], p["policy"]) for p in pairs if p["verdict"] == "worse"}
    for name in names:
        if len(names) > 1 and all((name, other) in wins for other in names if other != name):
            return f"{name} is best"
    if doubts:
        return f"{CANNOT_TELL}: the log does not support {', '.join(doubts)}"
    return f"{CANNOT_TELL}: the intervals do not separate"
