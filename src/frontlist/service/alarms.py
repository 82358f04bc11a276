"""What is wrong with a service, as a sentence for each alarm."""

import math
from typing import TYPE_CHECKING

import numpy as np

from frontlist.online.gaussian import HOUR

if TYPE_CHECKING:
    from frontlist.service.core import Service

LONGEST_LAG, RECENT_MINUTES, MOST_UNLEARNED = 300.0, 30, 300
REFUSED_SHARE, REFUSALS_KEPT_FOR = 0.2, 900.0


class Refusals:
    """This replica's recent feedback, and how much of it was refused."""

    def __init__(self) -> None:
        self._counts, self._time = np.zeros(2), 0.0

    def note(self, refused: int, entries: int, now: float) -> None:
        self._counts, self._time = np.add(self.recent(now), (refused, entries)), now

    def recent(self, now: float) -> np.ndarray:
        return self._counts * math.exp(-max(now - self._time, 0) / REFUSALS_KEPT_FOR)


def only_clicks(service: "Service", now: float) -> str | None:
    state = service.state
    kind = state.responses_of({name: each.recommender for name, each in state.models.items()})
    if kind.are_clicks and state.tally.fed_only_clicks():
        return "The models are fed only clicks. Send non-clicks as well."
    return None


def no_clicks(service: "Service", now: float) -> str | None:
    if (count := service.state.tally.silent_run) > MOST_UNLEARNED:
        return f"No click is being reported, so the last {count:,.0f} shown items were not learned."
    return None


def store_unwritable(service: "Service", now: float) -> str | None:
    fault = service.journal.fault or service.scheduler.unreachable
    return fault and f"The store cannot be used: {fault}."


def upkeep_failed(service: "Service", now: float) -> str | None:
    if (fault := service.scheduler.manifest.fault) or service.scheduler.has_failed:
        return f"The last snapshot, erasure or archiving failed: {fault or 'see the log'}."
    return None


def retraining_failed(service: "Service", now: float) -> str | None:
    lines = service.scheduler.manifest.models
    return " ".join(
        f"Retraining {name} failed: {line.attempt.reason}."
        for name, line in lines.items()
        if name in service.state.models and line.attempt and line.attempt.result == "failed"
    )


def plan_failed(service: "Service", now: float) -> str | None:
    return " ".join(
        f"The bucket {bucket} keeps its last plan, as {pacer.failure}."
        for bucket, pacer in service.scheduler.pacing.pacers().items()
        if pacer.failure
    )


def learning_stalled(service: "Service", now: float) -> str | None:
    if (lag := service.learning_lag()) > LONGEST_LAG:
        return f"Decisions are {lag:,.0f} seconds overdue to be learned. Is any replica the leader?"
    return None


def feedback_refused(service: "Service", now: float) -> str | None:
    refused, entries = service.refusals.recent(now)
    if refused >= 20 and refused > REFUSED_SHARE * entries:
        return f"{refused / entries:.0%} of recent feedback was refused. Its answers say why."
    return None


def click_rate_falling(service: "Service", now: float) -> str | None:
    """Under half of the last day's, by more than three standard errors."""
    sums = np.zeros((2, 2))
    for minute, buckets in service.state.tally.minutes.items():
        for counts in buckets.values():
            sums[int(minute > now // 60 - RECENT_MINUTES)] += counts
    (shown, clicks), (shown_lately, clicks_lately) = sums
    if service.state.clicks and clicks >= 50:
        half = shown_lately * clicks / shown / 2
        if clicks_lately < half - 3 * math.sqrt(half):
            rates = f"{clicks_lately / shown_lately:.2%}, against {clicks / shown:.2%}"
            return f"The last half hour's click rate is {rates} over the day before."
    return None


def no_new_items(service: "Service", now: float) -> str | None:
    """For twice the longest recent pause, so that nights and a fixed catalogue raise nothing."""
    if len(hours := service.state.tally.new_item_hours) >= 10:
        pause = now / HOUR - hours[-1] - 1
        if pause > max(2 * np.diff(hours).max(), 6):
            return f"No new item has come for {pause:,.0f} hours."
    return None


def feed_failed(service: "Service", now: float) -> str | None:
    faults = service.scheduler.manifest.feed_faults
    return " ".join(f"The feed {name} was not read: {fault}." for name, fault in faults.items())


def embedding_failed(service: "Service", now: float) -> str | None:
    return service.embedding.failure


CHECKS = (
    store_unwritable, upkeep_failed, retraining_failed, plan_failed, learning_stalled,
    only_clicks, no_clicks, feedback_refused, click_rate_falling, no_new_items, feed_failed,
    embedding_failed,
)  # fmt: skip
