"""Joining outcomes to decisions, and learning each decision once its wait is over."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from frontlist.data.events import Events, describe_rows
from frontlist.data.ids import IdColumn
from frontlist.recommender.loop import Recommender

CLICK, RATING = "click", "rating"


class Visit(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Who came, and in what setting."""

    user: str | None = None
    user_features: dict[str, Any] | None = None
    features: dict[str, Any] | None = None
    context: str | None = None


class Response(msgspec.Struct, omit_defaults=True):
    """One event to learn."""

    visit: Visit
    item: str
    response: float
    position: int = 1
    views: float | None = None
    weight: float = 1.0


def events_of(responses: Sequence[Response], times: Sequence[float] | float) -> Events:
    visits = [each.visit for each in responses]
    numbers = {
        "time": np.full(len(responses), times, float),
        "response": np.array([each.response for each in responses], float),
        "position": np.array([each.position for each in responses], float),
        "weight": np.array([each.weight for each in responses], float),
    }
    if any(each.views is not None for each in responses):
        numbers["views"] = np.array([1 if e.views is None else e.views for e in responses], float)
    described = describe_rows(
        [visit.features for visit in visits],
        [visit.user_features for visit in visits],
        [visit.context for visit in visits],
    )
    users = IdColumn.of_names([visit.user for visit in visits])
    return Events(users, IdColumn.of_names([each.item for each in responses]), numbers, described)


class _Waiting(msgspec.Struct):
    decision: str
    time: float
    visit: Visit
    responses: dict[str, float | None]
    """For each shown item, in the order of the page."""


class RewardJoiner:
    """Holds a decision for `learn_after` seconds, then learns its clicks and non-clicks at once.

    Clicks arrive sooner than their absence can be known, so learning them at once would inflate
    every new item.
    """

    def __init__(self, recommender: Recommender, learn_after: float) -> None:
        self._recommender, self.learn_after = recommender, learn_after
        self._queue: deque[_Waiting] = deque()
        self._by_id: dict[str, _Waiting] = {}

    def open(self, decision: str, time: float, visit: Visit, items: Sequence[str]) -> None:
        self._by_id[decision] = waiting = _Waiting(decision, time, visit, dict.fromkeys(items))
        self._queue.append(waiting)

    def is_waiting(self, decision: str) -> bool:
        return decision in self._by_id

    def note(self, decision: str, item: str, kind: str, value: float) -> None:
        """Only the kind of outcome that the model predicts is learned."""
        predicted = CLICK if self._recommender.learner.clicks else RATING
        if kind == predicted and (waiting := self._by_id.get(decision)):
            waiting.responses[item] = value

    def learn_due(self, now: float) -> None:
        """Learn the decisions whose wait is over. No click is a 0, but no rating is nothing."""
        silence = 0.0 if self._recommender.learner.clicks else None
        responses, times = [], []
        while self._queue and self._queue[0].time + self.learn_after <= now:
            waiting = self._by_id.pop(self._queue.popleft().decision)
            for slot, (item, given) in enumerate(waiting.responses.items()):
                if (response := silence if given is None else given) is not None:
                    responses.append(Response(waiting.visit, item, response, slot + 1))
                    times.append(waiting.time)
        if responses:
            self._recommender.learn(events_of(responses, times))

    def forget_user(self, user: str) -> None:
        for waiting in self._queue:
            if waiting.visit.user == user:
                waiting.visit = Visit()
