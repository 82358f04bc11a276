"""Getting a `State`: from a snapshot where there is one, and from the history where there is not.

A start, a retrained model, a rollback, an import and an erasure all come this way.
"""

import logging
from collections.abc import Callable
from typing import Any

import msgspec
import polars as pl

from frontlist.data.events import Descriptions
from frontlist.data.ids import IdColumn
from frontlist.errors import InputError
from frontlist.models.base import Learner, Model
from frontlist.objectives.goal import CLICKS, Floor, Goal
from frontlist.objectives.policy import Planned
from frontlist.recommender.earnings import Earnings
from frontlist.recommender.lessons import is_positive_only, takes_clicks
from frontlist.recommender.ranking import Question
from frontlist.recommender.rewards import CLICK, RATING, refused_by
from frontlist.recommender.shared import SharedRecommender
from frontlist.service.history import IS_BARE, IS_IMPORTED, IS_SHOWN, History
from frontlist.service.lineup import load_version, plan_of, settings_of
from frontlist.service.state import Served, State
from frontlist.service.tally import Tally
from frontlist.service.training import events_from
from frontlist.store.base import Store
from frontlist.store.manifest import Manifest, Snapshot, Version
from frontlist.store.shelf import MissingFile, new_name
from frontlist.store.snapshot import SnapshotError, code_version, dump, restore

log = logging.getLogger("frontlist")
Pause = Callable[[], None]
_NOT_SAVED = ("settings", "models", "tally")


class _Saved(msgspec.Struct):
    shared: memoryview
    models: dict[str, memoryview]


def open_state(store: Store, manifest: Manifest, pause: Pause = lambda: None) -> State:
    """The state that the manifest asks for. The end of the log has yet to be applied to it."""
    settings, state = settings_of(manifest), None
    snapshot = manifest.snapshot
    if snapshot and snapshot.code == code_version() and snapshot.number >= manifest.archived:
        try:
            state = _restore(store, manifest, snapshot, pause)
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
            lessons = lessons_of(history, state, name, recommender.learner)
            catch_up(recommender, unseen_by(version, lessons))
            if recommender.earnings:
                click, most = settings.outcome or CLICK, settings.retraining.window_events
                recommender.earnings.catch_up(*history.events(click, True, most), click)
            served = Served(version, key, recommender)
        models[name] = served
    state.models = models


def stocked(model: Model[Any], history: History, state: State, name: str) -> SharedRecommender:
    """A recommender with today's users and items, which has learned nothing online."""
    recommender = SharedRecommender(model, clock=state.clock)
    for bucket in state.settings.buckets:
        if bucket.model == name:
            recommender.planner_of(bucket.chosen_policy)
    if tracked := state.settings.tracked_by(name):
        if not recommender.learner.clicks:
            raise InputError(f"a goal needs a model of clicks, and {name!r} is of ratings")
        recommender.earnings = Earnings(tracked)
    recommender.remove_users(history.deleted)
    for cookie, login in history.links.iter_rows():
        recommender.link_user(cookie, login)
    for side in "user", "item", "context":
        latest = history.versions(side).unique("id", keep="last", maintain_order=True)
        for (change,), some in latest.group_by("change", maintain_order=True):
            rows = [msgspec.json.decode(row) | {side: own} for own, row in some["id", "row"].rows()]
            state.put(recommender, side, rows, listed=change == "put")
    recommender.set_catalogue(history.catalogue)
    return recommender


def lessons_of(
    history: History, state: State, name: str, learner: Learner, at_least: int = 0
) -> pl.DataFrame:
    """The window of events that the model of this name may learn."""
    settings, clicks = state.settings, takes_clicks(learner)
    most = max(settings.retraining.window_events, at_least)
    outcome = settings.outcome or (CLICK if clicks else RATING)
    facets = history.facets([learner.roster])
    lessons = history.lessons(outcome, clicks, state.rewards.settled, most, facets)
    if (buckets := settings.served[name].learns_from) is not None:
        lessons = lessons.filter(~IS_SHOWN | pl.col("bucket").is_in(buckets))
    return lessons.tail(most)


def unseen_by(version: Version, lessons: pl.DataFrame) -> pl.DataFrame:
    """The events that cannot have been in a version's fit."""
    if version.cutoff is not None:
        last = pl.when(IS_SHOWN).then(version.settled).otherwise(version.position)
        lessons = lessons.filter((pl.col("time") >= version.cutoff) | (pl.col("number") > last))
    return lessons.filter(~IS_IMPORTED) if version.file and not version.retrained else lessons


def are_clicks(lessons: pl.DataFrame) -> bool:
    response, views = pl.col("response"), pl.col("views")
    fits = pl.when(views.is_null()).then(response.is_in([0.0, 1.0])).otherwise(response <= views)
    return lessons.select(fits.all()).item()


def catch_up(recommender: SharedRecommender, lessons: pl.DataFrame) -> None:
    if recommender.learner.clicks and not are_clicks(lessons):
        lessons = lessons.filter(~IS_IMPORTED)  # Imported ratings wait for a model of ratings.

    def learn(run: pl.DataFrame) -> None:
        layout = recommender.learner.roster.layout
        refused_by(lambda rows: recommender.learn(events_from(run[rows], layout)), range(len(run)))

    learn(lessons.filter(~IS_BARE))
    if is_positive_only(recommender.model):
        learn(lessons.filter(IS_BARE))


def save(store: Store, state: State, now: float) -> Snapshot:
    shared = {name: value for name, value in vars(state).items() if name not in _NOT_SAVED}
    shared["tally"] = msgspec.structs.asdict(state.tally)
    models = {}
    for name, served in state.models.items():
        attributes = served.recommender.__getstate__()
        del attributes["clock"]
        models[name] = memoryview(dump(attributes, [served.recommender.model]))
    content = msgspec.msgpack.encode(_Saved(memoryview(dump(shared, [])), models))
    store.files.put(file := new_name("snapshot", "state"), content)
    return Snapshot(file, state.number, now, code_version(), state.plan)


def _restore(store: Store, manifest: Manifest, snapshot: Snapshot, pause: Pause) -> State:
    saved = msgspec.msgpack.decode(store.files.get(snapshot.file), type=_Saved)
    state = State(settings_of(manifest), snapshot.number)
    shared = restore(bytes(saved.shared), [], pause)
    vars(state).update(shared, tally=Tally(**shared["tally"]))
    for name, key in plan_of(manifest, state.settings).items():
        if snapshot.plan.get(name) == key:
            version = manifest.models[name].version
            model = load_version(store, version)
            recommender = SharedRecommender.__new__(SharedRecommender)
            attributes = restore(bytes(saved.models[name]), [model], pause)
            recommender.__setstate__(attributes | {"clock": state.clock})
            state.models[name] = Served(version, key, recommender)
    return state


def warm_up(state: State) -> None:
    """Load or compile every kernel that a request can need, so that no visitor waits for one."""
    settings = state.settings
    every_rules = settings.rules, *settings.modules.values()
    for bucket in settings.buckets:
        recommender = state.models[bucket.model].recommender
        for rules in every_rules:
            recommender.prepare(rules)
        spare = SharedRecommender(recommender.model, bucket.chosen_policy)
        spare.learn(user="user", item="item", response=1)
        rows = spare.register(["item", "another"])
        for rules in every_rules:
            question = Question("user", Descriptions(), 1, rows, [], False, rules, {})
            spare.choose(question, None, 0, 0)
        if bucket.goal:
            spare.choose(question, planned := Planned(Goal(CLICKS, [Floor(CLICKS, 0.5)])), 0, 0)
            planned.replan()
        spare.learner.rough_scores(IdColumn.anonymous(1), Descriptions(), rows)
