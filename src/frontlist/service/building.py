"""Getting a `State`: from a snapshot where there is one, and from the history where there is not.

A start, a retrained model, a rollback, an import and an erasure all come this way.
"""

import logging
from typing import Any

import msgspec
import polars as pl

from frontlist.data.events import FeatureTables
from frontlist.data.ids import IdColumn
from frontlist.data.table import Table
from frontlist.errors import InputError
from frontlist.feedback.events import refused_by
from frontlist.feedback.tables import is_positive_only, takes_clicks
from frontlist.feedback.training import IS_BARE, IS_IMPORTED, IS_SHOWN, is_from_buckets
from frontlist.models.base import Learner, Model
from frontlist.models.vocabulary import ROW
from frontlist.objectives.goal import CLICKS, Floor, Goal
from frontlist.objectives.policy import Planned
from frontlist.recommender.post_click import PostClickValues
from frontlist.recommender.query import Queries, one_user
from frontlist.recommender.shared import SharedRecommender
from frontlist.service.columns import expand
from frontlist.service.history import History
from frontlist.service.model_registry import load_version, plan_of, settings_of
from frontlist.service.rows import decoded
from frontlist.service.snapshots import Pause, load
from frontlist.service.state import Served, State
from frontlist.service.training import events_from
from frontlist.store.base import Store
from frontlist.store.blobs import MissingFile
from frontlist.store.manifest import Manifest, Version
from frontlist.store.snapshot import SnapshotError, code_version

log = logging.getLogger("frontlist")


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
        state.tally.responses = sum(part.responses for part in manifest.parts if not part.imported)
        history = History(store, manifest, settings, state.number)
        for cookie, login in history.links.iter_rows():
            state.link(cookie, login)
        conform(store, manifest, state, history)
    else:
        conform(store, manifest, state)
    return state


def advance(store: Store, state: State) -> None:
    for number, record in store.read(state.number, store.bounds()[1]):
        state.apply(number, record)


def conform(store: Store, manifest: Manifest, state: State, history: History | None = None) -> None:
    """Build afresh each model that is not as the manifest has it."""
    settings = state.settings = settings_of(manifest)
    models = {}
    for name, key in plan_of(manifest, settings).items():
        if (served := state.models.get(name)) is None or served.key != key:
            history = history or History(store, manifest, settings, state.number)
            version = manifest.models[name].version
            model = load_version(store, version)
            recommender = stocked(model, history, state, name)
            examples = training_rows(history, state, name, recommender.learner)
            catch_up(recommender, unseen_by(version, examples))
            if recommender.post_click:
                click, most = settings.outcome_of(True), settings.retraining.window_events
                recommender.post_click.catch_up(*history.events(click, True, most), click)
            served = Served(version, key, recommender)
        models[name] = served
    state.models = models


def stocked(model: Model[Any], history: History, state: State, name: str) -> SharedRecommender:
    """A recommender with today's users and items, which has learned nothing online."""
    recommender = SharedRecommender(model, clock=state.clock)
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
    _describe_listed(recommender, history)
    for side in "user", "item", "context":
        latest = history.versions(side).unique("id", keep="last", maintain_order=True)
        for (change,), some in latest.group_by("change", maintain_order=True):
            rows = decoded(some["row"])
            for row, own in zip(rows, some["id"], strict=True):
                row[side] = own  # A cookie's row may now be its login's.
            state.put(recommender, side, rows, listed=change == "put")
    recommender.set_catalogue(history.catalogue)
    return recommender


def _describe_listed(recommender: SharedRecommender, history: History) -> None:
    """Rules and goals read the features that came in any model's file, in every bucket."""
    listed = history.listed_items().unique("id", keep="last", maintain_order=True)
    if recommender.post_click:
        pairs = zip(decoded(listed["row"]), listed["id"], strict=True)
        recommender.post_click.put("item", (row | {"item": own} for row, own in pairs))
    vocabulary = recommender.learner.vocabulary
    described = pl.Series(vocabulary.items, dtype=pl.String).gather(vocabulary.item_frame()[ROW])
    others = listed.filter(~pl.col("id").is_in(described.implode()))
    if (features := expand(others["row"], ["starts", "ends"])).width:
        rows = recommender.learner.items.add(others["id"].to_list())
        recommender.pipeline.put(rows, Table(features, "the items"))


def training_rows(
    history: History, state: State, name: str, learner: Learner, at_least: int = 0
) -> pl.DataFrame:
    """The window of events that the model of this name may learn."""
    settings, clicks = state.settings, takes_clicks(learner)
    most = max(settings.retraining.window_events, at_least)
    outcome = settings.outcome_of(clicks)
    facets = history.facets([learner.vocabulary])
    examples = history.examples(outcome, clicks, state.rewards.settled, most, facets)
    return examples.filter(is_from_buckets(settings.served[name].learns_from)).tail(most)


def unseen_by(version: Version, examples: pl.DataFrame) -> pl.DataFrame:
    """The events that cannot have been in a version's fit."""
    if version.cutoff is not None:
        last = pl.when(IS_SHOWN).then(version.settled).otherwise(version.position)
        examples = examples.filter((pl.col("time") >= version.cutoff) | (pl.col("number") > last))
    return examples.filter(~IS_IMPORTED) if version.file and not version.retrained else examples


def are_clicks(examples: pl.DataFrame) -> bool:
    response, views = pl.col("response"), pl.col("views")
    fits = pl.when(views.is_null()).then(response.is_in([0.0, 1.0])).otherwise(response <= views)
    return examples.select(fits.all()).item()


def catch_up(recommender: SharedRecommender, examples: pl.DataFrame) -> None:
    if recommender.learner.clicks and not are_clicks(examples):
        examples = examples.filter(~IS_IMPORTED)  # Imported ratings wait for a model of ratings.

    def learn(run: pl.DataFrame) -> None:
        layout = recommender.learner.vocabulary.layout
        refused_by(lambda rows: recommender.learn(events_from(run[rows], layout)), range(len(run)))

    learn(examples.filter(~IS_BARE))
    if is_positive_only(recommender.model):
        learn(examples.filter(IS_BARE))


def warm_up(state: State) -> None:
    """Load or compile every kernel that a request can need, so that no visitor waits for one."""
    settings = state.settings
    every_rules = settings.rules, *settings.modules.values()
    for bucket in settings.buckets:
        recommender = state.models[bucket.model].recommender
        for rules in every_rules:
            recommender.pipeline.filter.mask_for(rules, len(recommender.learner.items))
        spare = SharedRecommender(recommender.model, bucket.chosen_policy)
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
