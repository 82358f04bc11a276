"""The service without its HTTP: a recommender whose every input goes into a log."""

import secrets
import time
from collections.abc import Callable
from typing import Any

import msgspec

from frontlist.errors import InputError
from frontlist.models.base import Model
from frontlist.recommender.loop import Recommender
from frontlist.recommender.rewards import CLICK, RATING, Response, RewardJoiner, events_of
from frontlist.service.messages import (
    DescribedCandidate,
    Feedback,
    FeedbackReceipt,
    Recommendation,
    RecommendRequest,
    Refusal,
)
from frontlist.store.records import Decided, Deleted, Outcome, Put, Record, Reported, Side
from frontlist.store.sqlite import SqliteStore

LEARN_AFTER = 60.0
ATTRIBUTION_WINDOW = 24 * 3600.0


class Service:
    """Starts by replaying the store, so a restart reaches the same state. Not thread-safe."""

    def __init__(
        self,
        store: SqliteStore,
        model: Model[Any] | None = None,
        model_version: str = "popular",
        *,
        learn_after: float = LEARN_AFTER,
        seed: int | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.store, self.model_version, self._clock = store, model_version, clock
        self.recommender = Recommender(model, seed=seed, clock=clock)
        self._rewards = RewardJoiner(self.recommender, learn_after)
        for number, record in store.records():
            try:
                self._apply(number, record)
            except InputError as error:
                raise InputError(
                    f"record {number} of the data directory does not suit this model: {error}"
                ) from error

    def recommend(self, request: RecommendRequest) -> Recommendation:
        visit, exclude = request.visit(), [str(item) for item in request.exclude]
        candidates = None if request.candidates is None else list(map(_plain, request.candidates))
        shown = self.recommender.recommend(
            k=request.k, candidates=candidates, exclude=exclude, **msgspec.structs.asdict(visit)
        ).items
        token, version = secrets.token_hex(8), self.model_version
        record = Decided(
            self._clock(), token, version, visit, shown, candidates, exclude, request.module
        )
        decision = self._open(self.store.append(record), record)
        return Recommendation(decision, version, "default", shown)

    def report(self, batch: list[Feedback]) -> FeedbackReceipt:
        """A malformed entry refuses the whole batch. One that fits no decision is only listed."""
        record, receipt = Reported(self._clock()), FeedbackReceipt()
        keys: set[str] = set()
        self._rewards.learn_due(record.time)
        for index, feedback in enumerate(batch):
            own_keys = _keys(feedback)
            if any(key in keys or self.store.has_receipt(key) for key in own_keys):
                receipt.duplicate += 1
                continue
            if feedback.decision is None:
                record.responses.append(_response(feedback))
            else:
                outcome = self._outcome(index, feedback.decision, feedback)
                if reason := self._objection(outcome, record.time):
                    receipt.refused.append(Refusal(index, reason))
                    continue
                record.outcomes.append(outcome)
                receipt.late += not self._rewards.is_waiting(outcome.decision)
            receipt.accepted += 1
            keys.update(own_keys)
        if record.responses:
            self.recommender.learner.check(events_of(record.responses, record.time))
        if receipt.accepted:
            self._apply(self.store.append(record, keys), record)
        return receipt

    def put(self, side: Side, rows: list[dict[str, Any]]) -> None:
        self._change(Put(self._clock(), side, rows))

    def delete(self, side: Side, name: str) -> None:
        self._change(Deleted(self._clock(), side, name))

    def learn_due(self) -> None:
        self._rewards.learn_due(self._clock())

    def _change(self, record: Put | Deleted) -> None:
        # Applying it is the check: a record that fails must never reach the log.
        self._apply(0, record)
        self.store.append(record)

    def _apply(self, number: int, record: Record) -> None:
        recommender = self.recommender
        if isinstance(record, Decided):
            recommender.register(record.candidates or [])
            recommender.visits += 1
            self._open(number, record)
            return
        # Whenever the timer fired, decisions that were due come before this record.
        self._rewards.learn_due(record.time)
        match record:
            case Reported():
                for each in record.outcomes:
                    self._rewards.note(each.decision, each.item, each.type, each.value)
                if record.responses:
                    recommender.learn(events_of(record.responses, record.time))
            case Put(side="items"):
                recommender.add_items(record.rows)
            case Put():
                recommender.add_users(record.rows)
            case Deleted(side="items"):
                recommender.remove_items([record.id])
            case Deleted():
                self._rewards.forget_user(record.id)
                recommender.remove_users([record.id])

    def _open(self, number: int, record: Decided) -> str:
        decision = f"{number}-{record.token}"
        self._rewards.open(decision, record.time, record.visit, [s.item for s in record.items])
        return decision

    def _outcome(self, index: int, decision: str, feedback: Feedback) -> Outcome:
        if feedback.type == CLICK and feedback.value not in (None, 0, 1):
            raise InputError(f"feedback {index}: a click's value is 0 or 1, not {feedback.value}")
        if feedback.type == RATING and feedback.value is None:
            raise InputError(f"feedback {index}: a rating needs a value")
        value = 1.0 if feedback.value is None else feedback.value
        return Outcome(decision, str(feedback.item), feedback.type, value)

    def _objection(self, outcome: Outcome, now: float) -> str | None:
        number, _, token = outcome.decision.partition("-")
        is_number = number.isascii() and number.isdigit() and len(number) < 18
        decided = self.store.get(int(number)) if is_number and number[0] != "0" else None
        if not isinstance(decided, Decided) or decided.token != token:
            return "unknown_decision"
        if all(shown.item != outcome.item for shown in decided.items):
            return "not_shown"
        return "expired" if now > decided.time + ATTRIBUTION_WINDOW else None


def _plain(candidate: str | int | DescribedCandidate) -> str | dict[str, Any]:
    if isinstance(candidate, DescribedCandidate):
        return {"item": str(candidate.item), "features": candidate.features}
    return str(candidate)


def _response(feedback: Feedback) -> Response:
    numbers = float(feedback.response or 0), feedback.position, feedback.views, feedback.weight
    return Response(feedback.visit(), str(feedback.item), *numbers)


def _keys(feedback: Feedback) -> list[str]:
    """What marks a duplicate: the id; and for a click, or lacking an id, the outcome itself."""
    keys: list[list[str]] = [] if feedback.id is None else [[str(feedback.id)]]
    if feedback.decision is not None and (feedback.type == CLICK or feedback.id is None):
        keys.append([feedback.decision, str(feedback.item), feedback.type])
    return [msgspec.json.encode(key).decode() for key in keys]


def warm_up(model: Model[Any] | None) -> None:
    """Load or compile the kernels on a spare recommender, so that no visitor waits for them."""
    spare = Recommender(model)
    spare.recommend("user", candidates=["item"])
    spare.learn(user="user", item="item", response=1)
