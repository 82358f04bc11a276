"""Getting a `State`: from a snapshot where there is one, and from the history where there is not.

A start, a retrained model, a rollback, an import and an erasure all come this way.
"""

import logging
from collections.abc import Callable, Iterable
from copy import deepcopy
from functools import partial
from typing import Any

import msgspec
import numpy as np
import polars as pl

from frontlist.data.embeddings import with_float_vectors
from frontlist.data.events import Events, FeatureTables
from frontlist.data.ids import IdColumn
from frontlist.data.table import Table
from frontlist.errors import InputError
from frontlist.feedback.events import Response, TrainingEvent, Visit, refused_by
from frontlist.feedback.influence import InfluenceLimit, Responses
from frontlist.feedback.tables import takes_clicks
from frontlist.feedback.training import IS_BARE, IS_IMPORTED, IS_SHOWN, is_from_buckets
from frontlist.models.base import Model
from frontlist.models.vocabulary import ROW
from frontlist.objectives.goal import CLICKS, Floor, Goal
from frontlist.objectives.policy import Planned
from frontlist.recommender.eviction import is_idle, is_retired
from frontlist.recommender.post_click import PostClickValues
from frontlist.recommender.query import Queries, one_user
from frontlist.recommender.shared import SharedRecommender
from frontlist.service.columns import expand
from frontlist.service.history import History, Selection
from frontlist.service.model_registry import load_version, plan_of, settings_of
from frontlist.service.rows import decoded
from frontlist.service.snapshots import Pause, load
from frontlist.service.state import Served, State
from frontlist.service.training import events_from
from frontlist.store.archive import ROWS_AT_ONCE
from frontlist.store.base import Store
from frontlist.store.blobs import MissingFile
from frontlist.store.manifest import Manifest, Version
from frontlist.store.snapshot import SnapshotError, code_version

log = logging.getLogger("frontlist")
ROWS_IN_A_PUT, MIXED_ROWS_AT_ONCE = 10_000, 2000


def open_state(store: Store, manifest: Manifest, pause: Pause = lambda: None) -> State:
    """The state that the manifest asks for. The end of the log has yet to be applied to it."""
    settings, state = settings_of(manifest), None
    snapshot = manifest.snapshot
    if snapshot and snapshot.code == code_version() and snapshot.number >= manifest.archived:
        try:
            state = load(store, manifest, snapshot, pause)
        except (SnapshotError, MissingFile, msgspec.DecodeError) as error:
            log.warning("rebuilding the snapshot", extra={"cause": str(error)})
    if state is None:
        state = State(settings, manifest.archived)
        state.rewards.settled = manifest.archived
        state.experiment = deepcopy(manifest.experiment) or state.experiment
        state.tally.responses = sum(part.responses for part in manifest.parts if not part.imported)
        history = History(store, manifest, settings, state.number)
        state.time = history.now if manifest.archived else 0.0
        for cookie, login in history.links.iter_rows():
            state.link(cookie, login)
        conform(store, manifest, state, history, is_new=True)
    else:
        conform(store, manifest, state)
    return state


def advance(store: Store, state: State) -> None:
    for number, record in store.read(state.number, store.bounds()[1]):
        state.apply(number, record)


def conform(
    store: Store,
    manifest: Manifest,
    state: State,
    history: History | None = None,
    is_new: bool = False,
) -> None:
    """Build afresh each model that is not as the manifest has it."""
    settings = state.settings = settings_of(manifest)
    models = {}
    for name, key in plan_of(manifest, settings).items():
        if (served := state.models.pop(name, None)) is None or served.key != key:
            served = None  # Its memory is free for the new one.
            history = history or History(store, manifest, settings, state.number)
            version = manifest.models[name].version
            state.keep_only(history.links["id"])
            recommender = stocked(
                load_version(store, version), history, state, name, version.retrained
            )
            _learn_history(recommender, version, history, state, name, is_new)
            served = Served(version, key, recommender)
        models[name] = served
    state.models = models


def _learn_history(
    recommender: SharedRecommender,
    version: Version,
    history: History,
    state: State,
    name: str,
    is_new: bool,
) -> None:
    """A state that `is_new` also takes from the history who was active, and what they taught."""
    settings, influence = state.settings, InfluenceLimit()
    selection = selection_for(history, state, name, recommender, influence)
    most = settings.retraining.window_events
    tables: Iterable[pl.DataFrame]
    if version.retrained or version.rewritten:
        # It may take the place of a state that had learned all of this, and must lose none of it.
        since = -np.inf if version.cutoff is None else version.cutoff
        tables = history.examples_since(selection, since, min(version.settled, version.position))
    else:
        tables = history.examples(selection, most).iter_slices(ROWS_AT_ONCE)
    for rows in tables:
        if is_new:
            visits = rows.filter(~IS_IMPORTED).select("user", "time").drop_nulls()
            is_end = pl.col("user").is_first_distinct() | pl.col("user").is_last_distinct()
            for user, time in visits.filter(is_end).iter_rows():
                state.users.note(user, time)
            state.users.expire(state.time, settings.memory)
        catch_up(recommender, rows.filter(is_unseen_by(version)), state.users.holds)
    if is_new and name == next(iter(settings.served)):
        state.influence = influence
    if recommender.post_click:
        click = settings.outcome_of(True)
        for events, outcomes, _ in history.events(click, True, False, most):
            recommender.post_click.catch_up(events, outcomes, click)


def stocked(
    model: Model[Any], history: History, state: State, name: str, is_retrained: bool
) -> SharedRecommender:
    """A recommender with today's users and items, which has learned nothing online."""
    recommender = SharedRecommender(model, clock=state.clock)
    recommender.pipeline.view_ranking.favours_fresh |= is_retrained
    for bucket in state.settings.buckets:
        if bucket.model == name:
            recommender.follow(bucket.chosen_policy)
    if tracked := state.settings.tracked_by(name):
        if not recommender.learner.clicks:
            raise InputError(f"a goal needs a model of clicks, and {name!r} is of ratings")
        recommender.post_click = PostClickValues(tracked)
    recommender.remove_users(history.deleted)
    for cookie, login in history.links.iter_rows():
        recommender.link_user(cookie, login)
    state.items.retire(
        history.catalogue.filter(is_retired(state.time, state.settings.memory))["item"]
    )
    fitted = pl.Series(model.fitted.vocabulary.items, dtype=pl.String).implode()
    catalogue = history.catalogue.filter(
        ~is_idle(state.time, state.settings.memory) | pl.col("item").is_in(fitted)
    )
    is_held = pl.col("id").is_in(catalogue["item"].implode())
    _describe_listed(recommender, history.listed_items().filter(is_held))
    for side in "user", "item", "context":
        latest = history.versions(side).unique("id", keep="last", maintain_order=True)
        latest = latest.filter(is_held) if side == "item" else latest
        for (change,), alike in latest.group_by("change", maintain_order=True):
            for some in alike.iter_slices(ROWS_IN_A_PUT):
                rows = decoded(some["row"])
                for row, own in zip(rows, some["id"], strict=True):
                    row[side] = own  # A cookie's row may now be its login's.
                state.put(recommender, side, rows, listed=change == "put")
    recommender.set_catalogue(catalogue)
    return recommender


def _describe_listed(recommender: SharedRecommender, listed: pl.DataFrame) -> None:
    """Rules and goals read the features that came in any model's file, in every bucket."""
    listed = listed.unique("id", keep="last", maintain_order=True)
    if recommender.post_click:
        pairs = zip(decoded(listed["row"]), listed["id"], strict=True)
        recommender.post_click.put("item", (row | {"item": own} for row, own in pairs))
    vocabulary = recommender.learner.vocabulary
    described = pl.Series(vocabulary.items, dtype=pl.String).gather(vocabulary.item_frame()[ROW])
    others = listed.filter(~pl.col("id").is_in(described.implode()))
    if (features := expand(others["row"], ["starts", "ends"])).width:
        rows = recommender.learner.items.add(others["id"].to_list())
        recommender.pipeline.put(rows, with_float_vectors(Table(features, "the items")))


def selection_for(
    history: History,
    state: State,
    name: str,
    recommender: SharedRecommender,
    influence: InfluenceLimit,
) -> Selection:
    """The events that the model of this name may learn."""
    settings, learner = state.settings, recommender.learner
    selection = Selection(
        settings.outcome_of(clicks := takes_clicks(learner)), clicks, state.rewards.settled,
        history.facets([learner.vocabulary]), is_from_buckets(settings.served[name].learns_from),
    )  # fmt: skip
    if not settings.limit_influence:
        return selection
    return selection._replace(
        admit=partial(influence.allowed_rows, kind=state.responses_of({name: recommender}))
    )


def training_rows(history: History, state: State, name: str) -> pl.DataFrame:
    """The window of events that a new version is fitted on."""
    recommender = state.models[name].recommender
    selection = selection_for(history, state, name, recommender, InfluenceLimit())
    return history.examples(selection, state.settings.retraining.window_events)


def is_unseen_by(version: Version) -> pl.Expr:
    """The events that cannot have been in a version's fit."""
    is_unseen = ~IS_IMPORTED if version.file and not version.retrained else pl.col("number") >= 0
    if version.cutoff is None:
        return is_unseen
    last = pl.when(IS_SHOWN).then(version.settled).otherwise(version.position)
    return is_unseen & ((pl.col("time") >= version.cutoff) | (pl.col("number") > last))


def are_clicks(examples: pl.DataFrame) -> bool:
    response, views = pl.col("response"), pl.col("views")
    fits = pl.when(views.is_null()).then(response.is_in([0.0, 1.0])).otherwise(response <= views)
    return examples.select(fits.all()).item()


def catch_up(
    recommender: SharedRecommender,
    examples: pl.DataFrame,
    holds: Callable[[str], bool] | None = None,
) -> None:
    """Afterwards it has no rows for new users but those that `holds` names."""
    if recommender.learner.clicks and not are_clicks(examples):
        examples = examples.filter(~IS_IMPORTED)  # Imported ratings wait for a model of ratings.

    learner = recommender.learner
    if holds and len(examples):  # An item that has no row was evicted, and must not come back.
        names = examples["item"].unique().cast(pl.String)
        evicted = names.filter(learner.items.find(names.to_list()) < 0)
        examples = examples.filter(~pl.col("item").cast(pl.String).is_in(evicted.implode()))

    def learn(run: pl.DataFrame) -> None:
        layout = recommender.learner.vocabulary.layout
        refused_by(lambda rows: recommender.learn(events_from(run[rows], layout)), range(len(run)))

    # A list's clicks are judged by the page views before them, so a mixture goes in short steps.
    is_mixed = examples["is_bare"].n_unique() > 1
    for rows in examples.iter_slices(MIXED_ROWS_AT_ONCE) if is_mixed else [examples]:
        learn(rows.filter(~IS_BARE))
        learn(rows.filter(IS_BARE))
    if holds and len(examples):
        added = recommender.learner.users.names[len(recommender.learner.vocabulary.users) :]
        if idle := [user for user in added if user and not holds(user)]:
            recommender.remove_users(idle)


def warm_up(state: State) -> None:
    """Load or compile every kernel that a request can need, so that no visitor waits for one."""
    settings = state.settings
    load_view_kernels()
    every_rules = settings.every_rules
    for name in "title", "url", "section", *settings.browser.fields:
        state.recommenders()[0].pipeline.filter.column(name)
    for bucket in settings.buckets:
        recommender = state.models[bucket.model].recommender
        for rules in every_rules:
            recommender.pipeline.filter.mask_for(rules, len(recommender.learner.items))
        spare = SharedRecommender(recommender.model, bucket.chosen_policy)
        InfluenceLimit().allowed(
            [TrainingEvent(Response(Visit(), "item", 1), 0)], Responses(True, 0, 1)
        )
        spare.learn(user="user", item="item", response=1)
        rows = spare.register(["item", "another"])
        for rules in every_rules:
            query = Queries(one_user("user"), FeatureTables(), 1, spare.clock(), rules, rows)
            spare.pipeline.rank(query, spare.policy, 0, 0)
        if bucket.goal:
            planned = Planned(Goal(CLICKS, [Floor(CLICKS, 0.5)]))
            planned.record(spare.pipeline.rank(query, planned, 0, 0).choices)
            planned.replan()
        spare.learner.approximate_utilities(IdColumn.anonymous(1), FeatureTables(), rows)
        spare.remove_users(["user"])


def load_view_kernels() -> None:
    blank = SharedRecommender()
    blank.learn(user="user", item="item")
    blank.learn(user="user", item="another", response=0)
    blank.pipeline.view_ranking.views.remember(
        Events.single({"item": "item"}, FeatureTables()), 0.0
    )
    blank.recommend("user")
    blank.add_items([{"item": "version", "variant_of": "item"}, {"item": "item"}])
    blank.versions("item")
