"""The service without its HTTP. Each call checks its input, commits a record, and then answers."""

import asyncio
import logging
import secrets
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from hashlib import blake2b
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from frontlist.data.files import load_table
from frontlist.data.ids import NOBODY
from frontlist.errors import InputError
from frontlist.explore.controls import AsGiven
from frontlist.feedback.events import SEEN, Impression, Outcome
from frontlist.feedback.experiment import cell_of
from frontlist.feedback.tables import describe
from frontlist.recommender.query import Queries, Scored, one_user
from frontlist.recommender.reasons import reason
from frontlist.recommender.recommender import visitors_of
from frontlist.service import alarms, catalogue, feedback, headlines, messages
from frontlist.service.building import advance, open_state, warm_up
from frontlist.service.clock import SteadyClock
from frontlist.service.embedding import Embedding
from frontlist.service.holdings import held_on
from frontlist.service.journal import Journal
from frontlist.service.model_registry import DamagedModel, install, mend, stored_settings
from frontlist.service.rows import (
    decoded,
    documents,
    entity_members,
    require_narrow,
    require_readable,
    require_short,
)
from frontlist.service.scheduler import JobRunner, Scheduler, run_in_process
from frontlist.service.settings import DEFAULT, Bucket, Settings
from frontlist.service.state import Served, State
from frontlist.store import records
from frontlist.store.base import Store, Unavailable, open_store
from frontlist.store.manifest import Lineage, Manifest, Rollback

log = logging.getLogger("frontlist")
ROLLBACKS_KEPT = 20
POOLS_REMEMBERED, MOST_ITEM_FEATURES = 256, 2000


class Service:
    """Its coroutines all run on one event loop, so the state needs no locks.

    Args:
        settings: Without them, those that the store already has.
        model: A file to start the default model from.
        reread: Gives the settings as their file now has them, for `reload`.
    """

    def __init__(
        self,
        store: Store,
        settings: Settings | None = None,
        model: Path | None = None,
        *,
        seed: int | None = None,
        clock: Callable[[], float] | None = None,
        run_job: JobRunner = run_in_process,
        reread: Callable[[], Settings] | None = None,
    ) -> None:
        self.store, self.clock, self._reread = store, clock or SteadyClock(), reread
        if not store.is_shared:
            store.lead(0)  # A second process must be refused before it changes anything.
        self.journal = Journal(store, self._open(settings, model))
        self.scheduler = Scheduler(self.journal, self.clock, run_job)
        self.embedding = Embedding(self.journal, self.clock)
        self.refusals, self._reading_history = alarms.Refusals(), asyncio.Lock()
        self._seed = secrets.randbits(63) if seed is None else seed % 2**63
        self._visits, self._dry_runs = self.state.tally.decisions, 0
        self._assigned = self._visits - 1
        self._pools: dict[tuple[str, bytes], tuple[list[str], str]] = {}
        """For a model's item rows: the ids that they were numbered by, and the pool's key."""
        self._pools_of: State | None = None

    def _open(self, settings: Settings | None, model: Path | None) -> State:
        store, files = self.store, _files_of(settings) | ({DEFAULT: model} if model else {})
        while True:
            try:
                install(
                    store, settings or stored_settings(store), files, self.clock(), store.is_shared
                )
                return store.consistently(partial(_current_state, store))
            except DamagedModel as error:
                mend(store, error, files, self.clock())

    async def reload(self) -> None:
        """Make the settings file's contents those of every replica. A bad file changes nothing."""
        if (reread := self._reread) is None:
            raise InputError(
                "the service was started without --config, so it has no file to reload"
            )

        def change() -> None:
            with open_store(self.store.location) as store:
                install(store, settings := reread(), _files_of(settings), self.clock())

        await asyncio.to_thread(change)
        await self.scheduler.refresh()
        log.info("reloaded the settings")

    @property
    def state(self) -> State:
        return self.journal.state

    async def recommend(
        self, request: messages.RecommendRequest, explains_all: bool = False
    ) -> messages.Recommendation:
        """With `explains_all`, a dry run gives a reason for each shown item too."""
        bucket, cell = self._assign(request, request.is_dry)
        candidates = await self._prepare(request, bucket)
        answer, logged = self._decide(request, bucket.name, cell, candidates, explains_all)
        return await _named(answer, logged)

    async def page(self, page: messages.PageRequest) -> messages.Page:
        """Each list is drawn from what earlier ones left, so its probabilities are exact."""
        if not (requests := page.requests()):
            return messages.Page([])
        (bucket, cell), now = self._assign(page, requests[0].is_dry), self.clock()
        offers = [await self._prepare(each, bucket) for each in requests]
        pins = [
            {*self.scheduler.overrides.in_force(now, each.module).pins}
            | {*self.state.settings.rules_of(each.module, bucket.name).pins}
            for each in requests
        ]
        decided, taken = [], list[str]()
        for place, (request, candidates) in enumerate(zip(requests, offers, strict=True)):
            reserved = set[str]().union(*pins[place + 1 :]) - pins[place]
            request.exclude = [*(request.exclude or ()), *taken, *reserved]
            decided.append(self._decide(request, bucket.name, cell, candidates))
            taken += [each.item for each in decided[-1][0].items]
        return messages.Page(await asyncio.gather(*starmap(_named, decided)))

    def _assign(self, request: messages.FromVisit, is_dry: bool) -> tuple[Bucket, str | None]:
        """The visit's bucket, and its cell if there is an experiment."""
        settings = self.state.settings
        if len(settings.buckets) == 1:
            return settings.buckets[0], None
        self._dry_runs += is_dry
        self._assigned += not is_dry
        visit = feedback.visit_of(request, self.state)
        reader = (visit.user or visit.session) if settings.bucket_by == "user" else None
        key = f"{self._seed} {-self._dry_runs if is_dry else self._assigned}"
        name = settings.assignment.assign(reader, key)
        return settings.bucket_named[name], cell_of(settings.run, reader or key)

    async def _prepare(
        self, request: messages.RecommendRequest, bucket: Bucket
    ) -> list[str] | None:
        """All that may have to be waited for. Returns the candidates' ids."""
        self.state.settings.rules_of(request.module)
        candidates: Sequence[Any] | None = request.candidates
        if isinstance(bucket.chosen_policy, AsGiven) and request.given is not None:
            candidates = request.given
        elif self.state.settings.shows_given and candidates is None and request.given is None:
            raise InputError("a bucket shows the site's own list, so send that as `given`")
        if request.related_to is not None:
            await self.scheduler.relating.require()
        return None if candidates is None else await self._names(candidates, request.is_dry)

    def _decide(
        self,
        request: messages.RecommendRequest,
        bucket_name: str,
        cell: str | None,
        candidates: list[str] | None,
        explains_all: bool = False,
    ) -> tuple[messages.Recommendation, "asyncio.Future[int] | None"]:
        """The answer, whose `decision` still lacks its number; and the commit that gives it."""
        state, token, is_dry = self.state, secrets.token_hex(8), request.is_dry
        state.now = now = self.clock()
        settings, visit = state.settings, feedback.visit_of(request, state)
        if (bucket := settings.bucket_named.get(bucket_name)) is None:
            raise Unavailable("the buckets have just changed")
        served, rules = state.models[bucket.model], settings.rules_of(visit.module, bucket.name)
        recommender, segment = served.recommender, None
        policy = bucket.chosen_policy or recommender.policy
        if bucket.goal and (post_click := recommender.post_click):
            policy = self.scheduler.pacing.pacer_of(bucket, post_click).policy
            segment = post_click.segment_of(visit)
        viewed = None if request.related_to is None else str(request.related_to)
        if viewed is not None and (
            recommender.learner.context_is_item
            or (visit.context is None and state.takes_item_as_context())
        ):
            visit.context = viewed  # It is logged, so that feedback is learned in this context.
        pipeline, items = recommender.pipeline, recommender.learner.items
        # Only the log may give an item a row, so a dry run's new candidates are guests.
        with nullcontext() if candidates is None else items.borrowed(candidates) as rows:
            query = Queries(
                one_user(visit.user), describe(visit, recommender.learner.vocabulary.layout),
                request.k, now, rules, rows, None,
                list(map(str, request.exclude)) if request.exclude else (),
                request.include_seen, viewed,
                state.impressions.of(visit.user, now) if rules.counts_impressions else {}, segment,
                overrides=self.scheduler.overrides, module=visit.module,
            )  # fmt: skip
            if visit.session or request.recent:
                query = query._replace(visitors=visitors_of(visit.session, request.recent or ()))
            query = pipeline.versions.recall(state.impressions, query)
            ranking = pipeline.rank(query, policy, self._seed, self._visits)
            listed = ranking.shown()
            names = [each.item for each in listed]
            if request.fields:
                pairs = zip(listed, catalogue.fields_of(state, names, request.fields), strict=True)
                listed = [replace(each, fields=fields) for each, fields in pairs]
            answer = messages.Recommendation(None, served.version.name, bucket.name, listed)
            if is_dry:
                answer.explanations = [
                    messages.Explanation(item, *reason(pipeline, query, ranking, item))
                    for item in [*map(str, request.explain or ()), *names * explains_all]
                ]
                return answer, None
            policy.record(ranking.choices)
            pool, left_out = self._log_pool(bucket.model, served, ranking.scored, now)

        self._visits += 1
        shown = Impression(token, bucket.name, visit, tuple(names), cell)
        probabilities = [each.probability for each in listed]
        record = records.Decided(now, shown, probabilities, answer.model, pool, left_out)
        answer.decision = token
        return answer, self.journal.commit(record)

    async def withdraw(self, decision: str) -> None:
        """Its list reached nobody. Saying that none of it was seen keeps it from being learned."""
        unseen = Outcome(int(decision.partition("-")[0]), "", SEEN, 1.0)
        await self.journal.commit(records.Reported(self.clock(), [unseen]))

    async def report(self, batch: list[messages.Feedback]) -> messages.FeedbackReceipt:
        try:
            receipt = await feedback.report(self.journal, batch, now := self.clock())
        except InputError:
            self.refusals.note(len(batch), len(batch), self.clock())
            raise
        self.refusals.note(len(receipt.refused), len(batch), now)
        return receipt

    async def put_items(self, rows: list[Any], restore: bool = False) -> messages.Accepted:
        """A deleted item stays deleted, and an item keeps its times, unless it is `restore`d."""
        if not rows:
            return messages.Accepted(0)
        await self.catch_up()
        checked, deleted = self._checked("item", rows, "the items"), set[str]()
        checked = headlines.with_followers(self.state, checked, self.clock())
        checked = await self.embedding.added("item", checked)
        if not restore:
            deleted = catalogue.deleted_among(self.state, [row["item"] for row in checked])
            checked = [row for row in checked if row["item"] not in deleted]
            checked = catalogue.with_lifetimes(self.state, checked)
        if checked:
            await self.journal.commit(records.Put(self.clock(), "item", checked))
        return messages.Accepted(len(rows) - len(deleted), sorted(deleted))

    async def put(
        self, side: records.Side, rows: list[Any], digests: dict[str, str] | None = None
    ) -> None:
        if rows:
            rows = self._checked(side, rows, "the candidates" if digests else f"the {side}s")
            if side == "user":
                rows = _under_logins(rows, self.state.logins)
            if not digests:
                rows = await self.embedding.added(side, rows)
            await self.journal.commit(records.Put(self.clock(), side, rows, digests or {}))
            if digests:
                self.embedding.later(rows, digests)

    def _checked(self, side: records.Side, rows: list[Any], label: str) -> list[dict[str, Any]]:
        """The rows in the form that the log keeps."""
        require_narrow(rows)
        if side == "item":
            self._require_room(rows)
        recommenders = self.state.recommenders()
        table = recommenders[0].learner.vocabulary.layout.entities(load_table(rows, label), side)
        require_readable(table, side, recommenders)
        return decoded(documents(entity_members(table, side), len(table.ids.codes)))

    async def remove_item(self, item: str) -> None:
        require_short([item])
        await self.catch_up()
        catalogue.require_known(self.state, item)
        for each in *headlines.added_to(self.state, item, self.clock()), item:
            await self.journal.commit(records.Removed(self.clock(), each))

    async def forget_user(self, user: str) -> None:
        require_short([user])
        await self.catch_up()
        login = self.state.logins.get(user, user)
        names = [login, *self.state.cookies.get(login, ())]
        await self.journal.commit(records.Forgotten(self.clock(), names))

    async def describe_user(self, user: str) -> dict[str, Any]:
        require_short([user])
        async with self._reading_history:
            await self.journal.follow()
            state = self.state
            names = [login := state.logins.get(user, user), *state.cookies.get(login, ())]
            held = (self.store.location, names, state.outcome, state.clicks)
            return await asyncio.to_thread(held_on, *held)

    async def link(self, links: Sequence[messages.Link]) -> None:
        state, logins = self.state, dict[str, str]()
        targets: set[str] = set()
        for link in links:
            cookie, user = str(link.cookie), str(link.user)
            login = logins.get(user) or state.logins.get(user, user)
            if cookie != login:
                if cookie in state.cookies or cookie in targets:
                    raise InputError(f"{cookie!r} is a login, so it cannot be a cookie too")
                logins[cookie] = login
                targets.add(login)
        if logins := {a: b for a, b in logins.items() if state.logins.get(a) != b}:
            await self.journal.commit(records.Linked(self.clock(), logins))

    async def retrain(self, request: messages.RetrainRequest) -> None:
        served = self.state.settings.served
        names = [name for name, model in served.items() if model.retrain]
        if request.model is not None:
            names = [self._model_named(request.model)]

        def change(manifest: Manifest) -> None:
            for name in names:
                manifest.models[name].asked = "force" if request.force else "retrain"

        await self.change_manifest(change)

    async def roll_back(self, request: messages.RollbackRequest) -> None:
        name = self._model_named(request.model or next(iter(self.state.settings.served)))

        def change(manifest: Manifest) -> None:
            line = manifest.models[name]
            kept = [each.name for each in line.versions]
            if request.version not in (None, *kept):
                raise InputError(f"the version must be one of {', '.join(kept)}")
            if (version := request.version or _served_before(line)) != line.active:
                done = Rollback(self.clock(), line.active, version)
                line.active, line.rollbacks = version, [*line.rollbacks, done][-ROLLBACKS_KEPT:]

        await self.change_manifest(change)

    async def describe_models(self) -> dict[str, dict[str, Any]]:
        manifest, described = await self.scheduler.refresh(), {}
        for name, served in self.state.models.items():
            line = manifest.models[name]
            described[name] = {
                "serving": served.version.name,
                "pending": bool(line.asked) or served.key != self.scheduler.plan.get(name),
                "versions": line.versions,
                "last_attempt": line.attempt,
                "rollbacks": line.rollbacks,
            }
        return described

    async def require_store(self) -> None:
        """After a failed commit, try another: a replica that gets no traffic must still recover."""
        if self.journal.fault is not None:
            await self.journal.commit(records.Blank(self.clock()))
        await self.catch_up()

    async def catch_up(self) -> None:
        """Apply what other replicas have just written."""
        if self.store.is_shared:
            await self.journal.follow()

    async def change_manifest(self, change: Callable[[Manifest], object]) -> None:
        """It holds on this replica at once, and on the others within `WATCH_EVERY`."""
        await self.journal.call(self.store.update, change, self.clock())
        await self.scheduler.refresh()

    def alarms(self) -> dict[str, str]:
        raised = ((check.__name__, check(self, self.clock())) for check in alarms.CHECKS)
        return {name: sentence for name, sentence in raised if sentence}

    def learning_lag(self) -> float:
        """How overdue the oldest waiting decision is, or how far its time is in the future."""
        if (oldest := next(iter(self.state.rewards.waiting.values()), None)) is None:
            return 0.0
        age = self.clock() - oldest.time
        return max(age - self.state.settings.learn_after, -age, 0.0)

    def describe_plans(self) -> dict[str, dict[str, Any]]:
        return {name: pacer.describe() for name, pacer in self.scheduler.pacing.pacers().items()}

    def _require_room(self, rows: list[dict[str, Any]]) -> None:
        known = self.state.item_features
        if (new := {name for row in rows for name in row if name not in known}) and (
            len(known) + len(new) > MOST_ITEM_FEATURES
        ):
            raise InputError(
                f"the items can have {MOST_ITEM_FEATURES:,} features among them, and "
                f"{min(new)!r} would be one more. Give tags or a vector as one list"
            )

    def _model_named(self, name: str) -> str:
        if name not in self.state.models:
            raise InputError(f"the model must be one of {', '.join(self.state.models)}")
        return name

    async def _names(self, candidates: Sequence[Any], is_dry: bool) -> list[str]:
        """The candidates' ids. New ids and features go into the log first, for every model."""
        names, changed, digests, known = [], {}, {}, self.state.descriptions
        for candidate in candidates:
            if isinstance(candidate, messages.DescribedCandidate):
                names.append(name := str(candidate.item))
                if (given := candidate.features) and known.get(name) != (digest := _digest(given)):
                    changed[name], digests[name] = {**given, "item": name}, digest
            else:
                names.append(str(candidate))
        if len(kept := self.state.without_retired(names)) < len(names):
            names = list(kept)
            changed = {name: changed[name] for name in names if name in changed}
            digests = {name: digests[name] for name in changed}
        await self.put("item", list(changed.values()), digests)
        if not is_dry:
            rows = self.state.recommenders()[0].learner.items.find(names)
            if len(places := (rows == NOBODY).nonzero()[0]):
                new = list(dict.fromkeys(names[place] for place in places.tolist()))
                await self.journal.commit(records.Pool(self.clock(), _digest(new), new))
        return names

    def _log_pool(
        self, model: str, served: Served, scored: Scored, now: float
    ) -> tuple[str, list[str]]:
        """The key of what was on offer, which is logged once, and what this visit did without."""
        state, names = self.state, served.recommender.learner.items.names
        if self._pools_of is not state or len(self._pools) > POOLS_REMEMBERED:
            self._pools, self._pools_of = {}, state
        rows = model, scored.pool.tobytes()
        numbering, key = self._pools.get(rows, (None, ""))
        if numbering is not names or key not in state.pools:
            items = list(dict.fromkeys([names[row] for row in scored.pool.tolist()]))
            self._pools[rows] = names, (key := _digest(items))
            if key not in state.pools:
                # It shares the decision's commit, and so its fate.
                logged = self.journal.commit(records.Pool(now, key, items))
                logged.add_done_callback(lambda done: done.exception())
        if len(scored.eligible) == len(scored.pool):
            return key, []
        is_gone = np.zeros(len(names), bool)
        is_gone[scored.pool], is_gone[scored.eligible] = True, False
        return key, [names[row] for row in is_gone.nonzero()[0].tolist()]


async def _named(
    answer: messages.Recommendation, logged: "asyncio.Future[int] | None"
) -> messages.Recommendation:
    if logged is not None:
        answer.decision = f"{await logged}-{answer.decision}"
    return answer


def _served_before(line: Lineage) -> str:
    """An unfitted version that a file replaced before the log began has never served."""
    if place := line.versions.index(active := line.version):
        earlier = line.versions[place - 1]
        if earlier.file or (line.source == earlier.name if active.retrained else active.position):
            return earlier.name
    raise InputError(f"{line.active} is the oldest version that has served and is kept")


def _files_of(settings: Settings | None) -> dict[str, Path]:
    served = settings.served if settings else {}
    return {name: Path(each.file) for name, each in served.items() if each.file}


def _under_logins(rows: list[dict[str, Any]], logins: dict[str, str]) -> list[dict[str, Any]]:
    latest = {logins.get(row["user"], row["user"]): row for row in rows}
    return [row | {"user": login} for login, row in latest.items()]


def _digest(value: Any) -> str:
    return blake2b(records.encode(value), digest_size=8).hexdigest()


def _current_state(store: Store, manifest: Manifest) -> State:
    state = open_state(store, manifest)
    warm_up(state)
    advance(store, state)
    return state
