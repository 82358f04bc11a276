"""Fitting a new version, and judging it against the one in use (Agarwal and Chen 2016, 5.2.2)."""

import dataclasses
import warnings
from contextlib import suppress
from typing import Any, cast

import numpy as np
import polars as pl

from frontlist.data.dataset import Dataset
from frontlist.errors import ConvergenceWarning, InputError
from frontlist.explore.policies import Greedy
from frontlist.feedback.events import refused_by
from frontlist.feedback.tables import is_positive_only, takes_clicks
from frontlist.feedback.training import IS_BARE, IS_IMPORTED
from frontlist.metrics.accuracy import click_losses
from frontlist.models.base import Model, weighted_counts
from frontlist.models.registry import create
from frontlist.models.sampled import SampledModel
from frontlist.models.views.learner import Visitors
from frontlist.numerics.arrays import Floats
from frontlist.online.views.list_clicks import FRESH_FOR
from frontlist.recommender.age import AGE, without_age
from frontlist.recommender.eviction import is_idle
from frontlist.recommender.query import Candidates, Queries
from frontlist.recommender.shared import SharedRecommender
from frontlist.service.building import are_clicks, catch_up, is_unseen_by, stocked, training_rows
from frontlist.service.history import History
from frontlist.service.model_registry import store_model
from frontlist.service.state import State
from frontlist.service.training import dataset_of, events_from, fit_despite_strays, layout_for
from frontlist.store.archive import ROWS_AT_ONCE
from frontlist.store.base import Store
from frontlist.store.manifest import Comparison, Version

STEPS, LISTS_IN_A_STEP, LIST_LENGTH, RIVALS = 100, 20, 50, 30
TOLERATED_BACKLOG = 0.02
HELD_OUT_SHARE, FEWEST_HELD_OUT, MOST_HELD_OUT = 0.1, 100, 200_000
LEAST_HISTORY = 0.5  # of the events that the version in use was fitted on
WARM_SWEEPS, KNOWN_SHARE = 80, 0.5
_TIME = pl.col("time")


def response_losses(recommender: SharedRecommender, tested: pl.DataFrame) -> Floats:
    learner, losses = recommender.learner, np.full(len(tested), np.nan)

    def follow(rows: Any) -> None:
        events = events_from(tested[rows], learner.vocabulary.layout)
        means = learner.predict(events, online=True)["mean"]
        responses, views = weighted_counts(events)
        if learner.clicks:
            losses[rows] = click_losses(responses, means, views)
        else:
            losses[rows] = views * (events.responses - means) ** 2

    refused_by(follow, range(len(tested)))
    return losses


def rank_losses(recommender: SharedRecommender, tested: pl.DataFrame) -> Floats:
    """For some of the reads, 1 less the nDCG of the live pool's list just before each.

    Where there are page views only those count, since the version in use chose what got clicked.
    """
    layout, losses, now = recommender.learner.vocabulary.layout, np.full(len(tested), np.nan), 0.0
    is_read = (tested["is_bare"] if tested["is_bare"].any() else tested["response"] > 0).to_numpy()
    recommender.clock = lambda: now

    def rank(rows: Any) -> None:
        events = events_from(tested[rows], layout)
        for n, row in enumerate(rows):
            read = events.take(np.array([n]))
            query = Queries(
                read.users,
                without_age(read.features),
                LIST_LENGTH,
                now,
                visitors=Visitors(read.sessions),
            )
            shown = recommender.pipeline.rank(query, Greedy(), 0, 0).slates.items[0]
            places = np.flatnonzero(shown == recommender.learner.items.row(read.items.names[0]))
            losses[row] = 1 - (1 / np.log2(places + 2)).sum()

    for step in filter(len, np.array_split(np.arange(len(tested)), STEPS)):
        now = tested["time"][int(step[0])]
        refused_by(rank, step[is_read[step]][:LISTS_IN_A_STEP].tolist())
        catch_up(recommender, tested[step])
    return losses


def backlog_losses(recommender: SharedRecommender, tested: pl.DataFrame) -> Floats:
    """For some of the clicks, the share of the backlog that outscores the clicked item.

    The backlog is the live items that are much older and were not shown. Predicting the shown items
    well says nothing about those, yet a version that overrates them would fill its lists with them.
    """
    learner, catalogue, now = recommender.learner, recommender.catalogue, recommender.clock()
    losses, rng = np.full(len(tested), np.nan), np.random.default_rng(0)
    pool = sorted(set(recommender.live_items()).difference(tested["item"]))
    unshown = learner.items.find(pool)

    def rank(rows: Any) -> None:
        events = events_from(tested[rows], learner.vocabulary.layout)
        clicked = events.items.spread(learner.items.add(events.items.names))
        lists = np.column_stack([clicked, rng.choice(unshown, (len(rows), RIVALS))])
        pairs = Candidates(np.arange(len(rows) + 1) * (RIVALS + 1), lists.ravel())
        scores = recommender.pipeline.score(events.users, without_age(events.features), pairs, now)
        table, starts = scores.utility.reshape(lists.shape), catalogue.starts[lists]
        is_older = np.isfinite(starts[:, 1:]) & (starts[:, 1:] < starts[:, :1] - FRESH_FOR)
        losses[rows] = (is_older & (table[:, 1:] > table[:, :1])).mean(axis=1)

    clicks = np.flatnonzero((tested["response"] > 0).to_numpy())[-STEPS * LISTS_IN_A_STEP :]
    refused_by(rank, clicks.tolist() if len(unshown) else [])
    return losses


class NoBetterVersion(Exception):
    """The version in use stays."""

    def __init__(self, reason: str, comparison: Comparison | None = None) -> None:
        super().__init__(reason)
        self.comparison = comparison


def retrain(
    store: Store, history: History, state: State, name: str, now: float, force: bool
) -> Version:
    """A new version, stored but not yet published. `force` takes it however it compares."""
    old, clicks = state.models[name], state.clicks
    examples = training_rows(history, state, name)
    # Page views are no evidence of a click rate, so they choose the family or are left out.
    ranks_only = state.is_positive_only(name) or (
        (old.version.file is None or old.version.retrained)
        and clicks
        and examples["is_bare"].sum() > examples.filter(~IS_BARE)["response"].sum()
    )
    ranks_only &= state.settings.served[name].settings.get("family", "implicit") == "implicit"
    if ranks_only:
        examples = examples.with_columns(pl.lit(None, pl.Categorical).alias(AGE))
    elif examples["is_bare"].any():
        examples = examples.filter(~IS_BARE)
    # Without a model the service takes its responses for clicks, until ratings are imported.
    becomes_ratings = clicks and old.version.file is None and not are_clicks(examples)
    if becomes_ratings:
        policies = (bucket.chosen_policy for bucket in state.settings.buckets)
        if len(state.models) > 1 or any(each and each.rescores for each in policies):
            raise NoBetterVersion("the imported events are ratings, but the buckets need clicks")
        examples = examples.filter(IS_IMPORTED)
    is_unseen = is_unseen_by(old.version)
    unseen = examples.select(_TIME.filter(is_unseen))
    held_out = min(max(int(HELD_OUT_SHARE * len(examples)), FEWEST_HELD_OUT), MOST_HELD_OUT)
    held_out = min(held_out, len(unseen) // 2)
    cutoff = now
    if held_out >= FEWEST_HELD_OUT and unseen["time"][-held_out] > examples["time"][0]:
        cutoff = unseen["time"][-held_out]
    elif force:
        held_out = 0  # They are too few, or all of one moment.
    else:
        raise NoBetterVersion(
            f"only {len(unseen):,} events are new to the model in use: too few to compare"
        )
    fitted_on = examples[: examples["time"].search_sorted(cutoff, "left")]
    is_full = 2 * len(examples) >= state.settings.retraining.window_events
    if len(fitted_on) < LEAST_HISTORY * old.version.events and not (is_full or force):
        raise NoBetterVersion(
            f"the service holds {len(fitted_on):,} events, and the model in use was fitted on "
            f"{old.version.events:,}. Import that history"
        )

    model = _fit(history, state, name, fitted_on, ranks_only)
    if takes_clicks(model.learner()) != clicks and not becomes_ratings:
        raise NoBetterVersion("one of the two models predicts clicks, and the other ratings")
    tested_on = examples[len(fitted_on) :].filter(is_unseen).head(MOST_HELD_OUT)
    tested_on, comparison = tested_on.cast({pl.Categorical: pl.String}), None
    if held_out >= FEWEST_HELD_OUT and not becomes_ratings:
        versions = (old.recommender.model, old.version.retrained), (model, True)
        both = [stocked(each, history, state, name, retrained) for each, retrained in versions]
        is_tested = set(tested_on["user"].unique()).__contains__
        for before in fitted_on.iter_slices(ROWS_AT_ONCE):
            catch_up(
                both[0],
                before.filter(is_unseen),
                lambda u: is_tested(u) or u in state.users.described,
            )
        by_rank = any(is_positive_only(each.model) for each in both)
        losses = ((rank_losses if by_rank else response_losses)(each, tested_on) for each in both)
        comparison = compare(next(losses), next(losses), tested_on["user"])
        if not comparison.new_loss <= comparison.old_loss and not force:
            raise NoBetterVersion("the new fit predicted the latest events less well", comparison)
        if not (by_rank or force):
            old_share, new_share = (backlog_losses(each, tested_on) for each in both)
            gaps = new_share - old_share
            if (known := gaps[~np.isnan(gaps)]).size and known.mean() > TOLERATED_BACKLOG:
                raise NoBetterVersion(
                    "the new fit ranked old items above those that were clicked", comparison
                )
    label, file = store_model(store, model)
    seen = cutoff, state.number, state.rewards.settled
    return Version(label, now, file, len(fitted_on), *seen, True, comparison)


def compare(old: np.ndarray, new: np.ndarray, users: pl.Series) -> Comparison:
    """The interval takes users, not events, as independent. Anonymous events stand alone."""
    if not (usable := ~np.isnan(old) & ~np.isnan(new)).any():
        raise InputError("the two models have no held-out event that both can read")
    gaps = (new - old)[usable]
    frame = pl.DataFrame({"user": users.filter(usable), "gap": gaps - gaps.mean()})
    alone = pl.when(pl.col("user").is_null()).then(pl.int_range(pl.len())).alias("alone")
    sums = frame.group_by("user", alone).agg(pl.col("gap").sum())["gap"].to_numpy()
    margin = 1.96 * np.sqrt(sums @ sums) / len(gaps)
    means = old[usable].mean(), new[usable].mean(), gaps.mean() - margin, gaps.mean() + margin
    return Comparison(len(gaps), *map(float, means))


def _fit(
    history: History, state: State, name: str, examples: pl.DataFrame, ranks_only: bool
) -> Model[Any]:
    chosen, old = state.settings.served[name], state.models[name]
    current = old.recommender.model
    kind = chosen.kind or (current.name if old.version.file else "rlfm")
    inherited = dataclasses.asdict(current) if kind == current.name else {}
    inherited["threads"] = state.settings.retraining.threads
    if ranks_only:
        inherited["family"] = "implicit"
    layout = layout_for(history, current.fitted.vocabulary)
    data = dataset_of(history, examples, layout, is_idle(state.time, state.settings.memory))
    imports = [part.layout for part in history.manifest.parts if part.imported]
    is_untimed = not any(each.columns.get("time") for each in imports)
    if ranks_only and is_untimed and examples.select(IS_IMPORTED.mean() > 0.5).item():
        # The import made up its times, so there is no order or trend to learn from them.
        numbers = {role: each for role, each in data.events.numbers.items() if role != "time"}
        data = dataclasses.replace(data, events=dataclasses.replace(data.events, numbers=numbers))

    def fit(data: Dataset) -> Model[Any]:
        model = create(kind, chosen.settings, **inherited)
        if isinstance(model, SampledModel) and _starts_warm(model, current, data):
            short = create(kind, chosen.settings, **inherited | {"sweeps": WARM_SWEEPS})
            with suppress(InputError):  # Its rank or family has changed, or it cannot start warm.
                model.fitted = cast(SampledModel[Any], short).fit(data, start_from=current).fitted
                return model
        return model.fit(data)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # The comparison judges it.
        return fit_despite_strays(fit, data)


def _starts_warm(model: Model[Any], current: Model[Any], data: Dataset) -> bool:
    """A short chain will do if most events are of items that the version in use has factors for."""
    if model.name != current.name or getattr(model, "sweeps", 0) is not None:
        return False
    items = data.events.items
    known = items.spread(current.fitted.vocabulary.item_index.find(items.names)) >= 0
    return not is_positive_only(current) and known.mean() >= KNOWN_SHARE
