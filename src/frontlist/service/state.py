"""All that the service has in memory. Only records of the log change it, so it is the same on
every replica, and after every restart."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from frontlist.feedback.events import TrainingEvent, refused_by
from frontlist.feedback.tables import events_of, is_positive_only, takes_clicks
from frontlist.feedback.training import RewardJoiner, UserCap, from_buckets, move_to_logins
from frontlist.models.facets import Facet, further_facets
from frontlist.recommender.catalogue import ImpressionCounts
from frontlist.recommender.shared import SharedRecommender
from frontlist.service.settings import Settings
from frontlist.service.tally import Tally
from frontlist.store import records
from frontlist.store.manifest import Version

MOST_POOLS = 10_000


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
        self.tally = Tally()
        self.logins: dict[str, str] = {}
        self.cookies: dict[str, list[str]] = {}
        self.pools: dict[str, None] = {}
        """Keys of pools that the log is known to hold."""
        self.descriptions: dict[str, str] = {}
        """For each item, a digest of the features that a request last gave it."""
        self.last_forgotten = 0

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

    def apply(self, number: int, record: records.Record) -> None:
        self.number, self.now, settings = number, record.time, self.settings
        match record:
            case records.Decided(shown=shown):
                self.tally.decisions += 1
                self.rewards.open(number, record.time, shown)
                if settings.counts_impressions and shown.visit.user is not None:
                    self.impressions.note(shown.visit.user, shown.items, record.time)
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
                for recommender in self.recommenders():
                    recommender.register(record.items)
            case records.Put():
                if record.side == "item":
                    self._note_descriptions(record)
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
        self.logins[cookie] = login
        if cookie not in (cookies := self.cookies.setdefault(login, [])):
            cookies.append(cookie)

    def _note_descriptions(self, record: records.Put) -> None:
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
        if record.responses:
            tally.complete += len(record.responses)
            self._learn([TrainingEvent(each, record.time) for each in record.responses], "events")

    def _learn(self, examples: list[TrainingEvent], source: str) -> None:
        move_to_logins(examples, self.logins)
        allowed = self.cap.allowed(examples, self.settings.user_cap)
        self.tally.capped += len(examples) - len(allowed)
        self.tally.note(allowed, source)
        for name, served in self.models.items():
            own, cutoff = allowed, served.version.cutoff
            if cutoff is not None and self.number <= served.version.position:
                own = [each for each in own if each.time >= cutoff]
            own = from_buckets(own, self.settings.served[name].learns_from)
            for run in runs_for(served.recommender, own):
                self.tally.unusable += len(refused_by(_learning(served.recommender), run))

    def _forget(self, users: list[str]) -> None:
        self.last_forgotten = self.number
        self.rewards.forget(users)
        self.cap.forget(users)
        for recommender in self.recommenders():
            recommender.remove_users(users)
            if recommender.post_click:
                recommender.post_click.forget(users)
        for user in users:
            self.impressions.move(user, None)
            self.cookies.pop(user, None)
            if user in (others := self.cookies.get(self.logins.pop(user, ""), [])):
                others.remove(user)


def runs_for(
    recommender: SharedRecommender, examples: list[TrainingEvent]
) -> list[list[TrainingEvent]]:
    """Those with a response; then the bare ones, which any other model would take for clicks."""
    if not (bare := [each for each in examples if each.event.is_bare]):
        return [examples]
    runs = [[each for each in examples if not each.event.is_bare]]
    return [run for run in runs + [bare] * is_positive_only(recommender.model) if run]


def _learning(recommender: SharedRecommender) -> Callable[[Sequence[TrainingEvent]], None]:
    return lambda examples: recommender.learn(events_of(examples, recommender.learner.vocabulary))
