"""All that the service has in memory. Only records of the log change it, so it is the same on
every replica, and after every restart."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import msgspec

from frontlist.data.embeddings import is_embedding
from frontlist.feedback.activity import ListCounts, StoryCounts
from frontlist.feedback.events import CLICK, Outcome, Response, TrainingEvent, Visit, refused_by
from frontlist.feedback.experiment import CLICKS, LISTS, Experiment
from frontlist.feedback.influence import InfluenceLimit, Responses
from frontlist.feedback.tables import events_of, is_positive_only, takes_clicks
from frontlist.feedback.training import RewardJoiner, UserCap, from_buckets, move_to_logins
from frontlist.models.facets import Facet, further_facets
from frontlist.recommender.catalogue import ImpressionCounts
from frontlist.recommender.eviction import ItemActivity, UserActivity, added_online
from frontlist.recommender.shared import SharedRecommender
from frontlist.service.settings import Settings
from frontlist.service.tally import Tally
from frontlist.store import records
from frontlist.store.manifest import Version

log = logging.getLogger("frontlist")
MOST_POOLS, EVICT_EVERY = 10_000, 600.0
LONGEST_STEP = 3600.0  # that one record's time is believed for, until the next bears it out
CLOCK_SKEW = 5.0
FURTHEST_RATING = 10.0  # in sds of the fitted responses


class Served(msgspec.Struct):
    """One model, with all that it has learned online."""

    version: Version
    key: str
    """It must be built afresh if this changes; see `plan_of`."""
    recommender: SharedRecommender


class State:
    def __init__(self, settings: Settings, number: int) -> None:
        self.settings, self.number = settings, number
        self.models: dict[str, Served] = {}
        self.now = 0.0
        """The time of the record or the request in hand: the clock of every recommender."""
        self.rewards, self.cap, self.impressions = RewardJoiner(), UserCap(), ImpressionCounts()
        self.tally, self.experiment = Tally(), Experiment()
        self.stories, self.lists = StoryCounts(), ListCounts()
        self.logins: dict[str, str] = {}
        self.cookies: dict[str, list[str]] = {}
        self.pools: dict[str, None] = {}
        """Keys of pools that the log is known to hold."""
        self.descriptions: dict[str, str] = {}
        """For each item, a digest of the features that a request last gave it."""
        self.last_forgotten = 0
        self.time = self._last_stamp = self._evicted = 0.0
        """The log's time, which a single record from a clock that is ahead cannot move far."""
        self.influence, self.users, self.items = InfluenceLimit(), UserActivity(), ItemActivity()
        self.item_features: dict[str, None] = {}
        """Their names. Rules keep a column for each."""

    def clock(self) -> float:
        return self.now

    @property
    def plan(self) -> dict[str, str]:
        return {name: served.key for name, served in self.models.items()}

    @property
    def clicks(self) -> bool:
        return takes_clicks(self.models[next(iter(self.settings.served))].recommender.learner)

    @property
    def outcome(self) -> str:
        return self.settings.outcome_of(self.clicks)

    @property
    def facets(self) -> dict[str, Facet]:
        """Of every model, by their keys."""
        found = further_facets(each.learner.vocabulary.facets for each in self.recommenders())
        return {facet.key: facet for facet in found}

    def is_positive_only(self, name: str) -> bool:
        """Whether this model is, or its settings say that its next version will be."""
        family = self.settings.served[name].settings.get("family")
        return family == "implicit" or is_positive_only(self.models[name].recommender.model)

    def takes_item_as_context(self) -> bool:
        """Whether any model does, or its next version will."""
        return any(each.learner.context_is_item for each in self.recommenders()) or any(
            each.settings.get("context_is_item") for each in self.settings.served.values()
        )

    def recommenders(self) -> list[SharedRecommender]:
        return [served.recommender for served in self.models.values()]

    def responses_of(self, recommenders: Mapping[str, SharedRecommender]) -> Responses:
        first = next(iter(recommenders.values()))
        if takes_clicks(first.learner):
            families = (self.settings.served[name].settings.get("family") for name in recommenders)
            pairs = zip(families, recommenders.values(), strict=True)
            needs_zeros = any(f != "implicit" and not r.learner.learns_views for f, r in pairs)
            return Responses(needs_zeros, 0.0, math.inf)
        fitted = first.model.fitted
        centre, reach = (
            getattr(fitted, "centre", 0.0),
            FURTHEST_RATING * getattr(fitted, "scale", 1e5),
        )
        return Responses(False, centre - reach, centre + reach)

    def apply(self, number: int, record: records.Record) -> None:
        """A record that cannot be applied is passed over, or it would stop every start for good."""
        stamp = record.time
        if stamp < self._last_stamp - CLOCK_SKEW:
            self.rewards.rewind(stamp)
        self.time = min(stamp, self._last_stamp + LONGEST_STEP) if self._last_stamp else stamp
        self.number, self.now, self._last_stamp = number, stamp, stamp
        try:
            self._apply(number, record)
            is_crowded = len(self.users) > 1.05 * self.settings.memory.users
            if is_crowded or abs(self.time - self._evicted) >= EVICT_EVERY:
                self._evict()
        except Exception as error:
            if isinstance(error, MemoryError) or isinstance(record, records.Forgotten):
                raise
            self.tally.unusable += 1
            log.exception("a record could not be applied", extra={"record": number})

    def _apply(self, number: int, record: records.Record) -> None:
        settings = self.settings
        match record:
            case records.Decided(shown=shown):
                self.tally.decisions += 1
                self.rewards.open(number, record.time, shown)
                self.lists.note(LISTS, shown.visit.module, shown.bucket, self.now)
                if shown.cell:
                    self.experiment.note(LISTS, [(shown.bucket, shown.cell)], number, self.time)
                visit, versions = shown.visit, self.recommenders()[0].pipeline.versions
                counted = visit.user, visit.session, shown.items, settings.counts_impressions
                if versions.remember(self.impressions, *counted, self.time) and visit.user:
                    self.users.note(visit.user, self.time)
            case records.Settled():
                examples = self.rewards.settle(record.through, self.clicks, settings.require_seen)
                if examples:
                    self.tally.note_shown(examples)
                    self._learn(examples, "decisions")
            case records.Reported():
                self._report(record)
            case records.Pool():
                if len(self.pools) >= MOST_POOLS:
                    self.pools.clear()
                self.pools[record.key] = None
                self._note_named(record.items)
                named = self.without_retired(record.items)
                for recommender in self.recommenders():
                    recommender.register(named)
            case records.Put():
                if record.side == "item":
                    self._note_items(record)
                for recommender in self.recommenders():
                    self.put(recommender, record.side, record.rows, not record.digests)
            case records.Removed():
                for recommender in self.recommenders():
                    recommender.remove_items([record.item])
            case records.Linked():
                for cookie, login in record.logins.items():
                    self.link(cookie, login)
            case records.Forgotten():
                self._forget(record.users)

    def put(
        self,
        recommender: SharedRecommender,
        side: str,
        rows: Sequence[dict[str, Any]],
        listed: bool,
    ) -> None:
        """An item whose features the model cannot read is added without them."""
        if side == "user":
            self.users.described.update(dict.fromkeys(row[side] for row in rows))
        elif side == "item":
            self.item_features.update(
                dict.fromkeys(name for row in rows for name in row if not is_embedding(name))
            )
        if recommender.post_click and side != "context":
            recommender.post_click.put(side, rows)
        add: Callable[[Any], None] = recommender.add_users
        if side == "context":
            add = recommender.add_contexts
        elif side == "item":
            add = recommender.add_items if listed else recommender.describe_items
        if refused := refused_by(add, rows):
            self.tally.unusable += len(refused)
            add([{k: row[k] for k in (side, "starts", "ends") if k in row} for row in refused])

    def link(self, cookie: str, login: str) -> None:
        if cookie not in self.logins:
            for recommender in self.recommenders():
                recommender.link_user(cookie, login)
            self.impressions.move(cookie, login)
            self.users.link(cookie, login, self.time)
        self.logins[cookie] = login
        if cookie not in (cookies := self.cookies.setdefault(login, [])):
            cookies.append(cookie)

    def keep_only(self, cookies: Iterable[str]) -> None:
        """Before a model is stocked from the history: drop what that may no longer hold."""
        self.item_features, self.users.described = {}, {}
        if self.settings.retention.of_user_ids:
            self.logins = {each: self.logins[each] for each in cookies if each in self.logins}
            kept = {a: [c for c in own if c in self.logins] for a, own in self.cookies.items()}
            self.cookies = {login: own for login, own in kept.items() if own}

    def without_retired(self, items: Sequence[str]) -> Sequence[str]:
        retired = self.items.retired_among(items, self.recommenders())
        return [item for item in items if item not in retired] if retired else items

    def _evict(self) -> None:
        limits, self._evicted = self.settings.memory, self.time
        users = self.users.expire(self.time, limits)
        items = self.items.expire(self.recommenders(), self.time, limits)
        for recommender in self.recommenders():
            learner, fitted = recommender.learner, recommender.learner.vocabulary
            if idle := added_online(learner.users, len(fitted.users), users):
                recommender.remove_users(idle)
            if idle := added_online(learner.items, len(fitted.items), items):
                recommender.evict_items(idle)
        self.cap.forget(users)
        for user in users:
            self.impressions.move(user, None)
        for item in items:
            self.descriptions.pop(item, None)
        # Logging the pools again shows which candidates are in use, and lets old archives go.
        self.pools.clear()

    def _note_named(self, items: Sequence[str]) -> None:
        self.items.note(items)
        if (self.recommenders()[0].learner.items.find(items) < 0).any():
            self.tally.note_new_item(self.time)

    def _note_items(self, record: records.Put) -> None:
        self._note_named(names := [row["item"] for row in record.rows])
        if not record.digests:
            self.items.revive(names)
        for row in record.rows:
            self.descriptions.pop(row["item"], None)
        self.descriptions.update(record.digests)

    def _report(self, record: records.Reported) -> None:
        learned_type, tally = self.outcome, self.tally
        tally.outcomes += len(record.outcomes)
        tally.late += sum(not self.rewards.note(each, learned_type) for each in record.outcomes)
        for post_click in filter(None, (each.post_click for each in self.recommenders())):
            for outcome in record.outcomes:
                waiting = self.rewards.waiting.get(outcome.decision)
                visit = waiting.shown.visit if waiting else None
                post_click.note(outcome, visit, learned_type, record.time)
        self._note_clicks(record.outcomes)
        for credit in record.credits:
            self.lists.note(CLICKS, credit.module, credit.bucket, self.now)
        if cells := [(each.bucket, each.cell) for each in record.credits if each.cell]:
            self.experiment.note(CLICKS, cells, self.number, self.time)
        if record.responses:
            tally.complete += len(record.responses)
            self._learn([TrainingEvent(each, self.time) for each in record.responses], "events")

    def _note_clicks(self, outcomes: list[Outcome]) -> None:
        """A click is a read at once, although its list is learned only after the wait."""
        active = [each for each in self.recommenders() if each.pipeline.view_ranking.is_active]
        clicks = [
            TrainingEvent(
                Response(Visit(visit.user, session=visit.session), each.item, 1), self.time
            )
            for each in (outcomes if active else ())
            if each.type == CLICK
            and each.value
            and (waiting := self.rewards.waiting.get(each.decision))
            if (visit := waiting.shown.visit).user or visit.session
        ]
        for recommender in active if clicks else ():
            recommender.pipeline.view_ranking.views.remember(
                events_of(clicks, recommender.learner.vocabulary), self.time
            )

    def _learn(self, examples: list[TrainingEvent], source: str) -> None:
        move_to_logins(examples, self.logins)
        for user in dict.fromkeys([each.event.visit.user for each in examples]):
            if user is not None:
                self.users.note(user, self.time)
        allowed, silent = self.cap.allowed(examples, self.settings.user_cap), 0
        self.tally.note_run(allowed, source)
        self.stories.note(allowed, self.now)
        if self.settings.limit_influence:
            kind = self.responses_of({name: each.recommender for name, each in self.models.items()})
            allowed, silent = self.influence.allowed(allowed, kind)
        self.tally.note(allowed, len(examples) - len(allowed) - silent, silent, source)
        self._note_named(named := list({each.event.item for each in examples}))
        if retired := self.items.retired_among(named, self.recommenders()):
            allowed = [each for each in allowed if each.event.item not in retired]
        for name, served in self.models.items():
            own, cutoff = allowed, served.version.cutoff
            if cutoff is not None and self.number <= served.version.position:
                own = [each for each in own if each.time >= cutoff]
            own = from_buckets(own, self.settings.served[name].learns_from)
            for run in runs_of(own):
                self.tally.unusable += len(refused_by(_learning(served.recommender), run))

    def _forget(self, users: list[str]) -> None:
        self.last_forgotten = self.number
        self.rewards.forget(users)
        self.cap.forget(users)
        self.users.forget(users)
        for recommender in self.recommenders():
            recommender.remove_users(users)
            if recommender.post_click:
                recommender.post_click.forget(users)
        for user in users:
            self.impressions.move(user, None)
            self.cookies.pop(user, None)
            if user in (others := self.cookies.get(self.logins.pop(user, ""), [])):
                others.remove(user)


def runs_of(examples: list[TrainingEvent]) -> list[list[TrainingEvent]]:
    """Those with a response, and then the page views."""
    runs = ([each for each in examples if each.event.is_bare == bare] for bare in (False, True))
    return list(filter(None, runs))


def _learning(recommender: SharedRecommender) -> Callable[[Sequence[TrainingEvent]], None]:
    return lambda examples: recommender.learn(events_of(examples, recommender.learner.vocabulary))
