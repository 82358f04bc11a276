"""`replay`: the value of several policies on one log, and whether they can be told apart."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from frontlist.data.dataset import Dataset, read
from frontlist.data.files import Source
from frontlist.errors import InputError
from frontlist.evaluation.columns import load_rows, shown_rows
from frontlist.evaluation.naming import labelled
from frontlist.evaluation.replaying.estimators import (
    Learning,
    value_log,
    value_policy,
    weigh,
)
from frontlist.evaluation.replaying.log import ReplayLog, with_exported
from frontlist.evaluation.replaying.summary import summarise
from frontlist.evaluation.replaying.targets import PolicySource, Replayed, label_of, target_of
from frontlist.evaluation.report import Findings, recorded
from frontlist.evaluation.report.findings import describe_data
from frontlist.models.base import Model, Progress
from frontlist.models.registry import load
from frontlist.recommender.age import AGE
from frontlist.recommender.recommender import Recommender


@recorded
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
    >>> replay(log, ["fixed:a", "fixed:b"], uniform=True).verdict.partition(": ")[0]
    'fixed:b is best by click'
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
    table = data.events.rows_in(table)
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
    is_rate = bool(((logged.rewards >= 0) & (logged.rewards <= 1)).all()) and (
        reward is None or set(logged.rewards.tolist()) <= {0, 1}
    )
    findings = summarise(valuations, value_log(logged), facts, notes, is_rate)
    return replace(
        findings, data=describe_data(table.name, len(logged), data.events.numbers.get("time"))
    )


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
