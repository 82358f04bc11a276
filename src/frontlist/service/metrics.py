"""Prometheus metrics. No label holds an id, so their number is bounded."""

from collections.abc import Iterator
from functools import cache

import msgspec
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from frontlist.service.alarms import CHECKS
from frontlist.service.core import Service
from frontlist.service.feedback import kinds_of
from frontlist.service.messages import FeedbackReceipt

LATENCIES = (0.001, 0.0025, 0.005, 0.01, 0.02, 0.05, 0.1, 0.5, 2.0)
RESULTS = ("accepted", "late", "duplicate", "unknown_decision", "not_shown", "expired")


class Metrics:
    def __init__(self, service: Service) -> None:
        self._service, self.registry = service, CollectorRegistry()
        latency = Histogram(
            "frontlist_request_seconds", "Time to answer, on this replica.",
            ["route", "status"], buckets=LATENCIES, registry=self.registry,
        )  # fmt: skip
        self.latency_of = cache(latency.labels)
        self._feedback = Counter(
            "frontlist_feedback", "Feedback on this replica, by what became of it.",
            ["result"], registry=self.registry,
        )  # fmt: skip
        for result in RESULTS:
            self._feedback.labels(result)
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def note(self, receipt: FeedbackReceipt) -> None:
        for result, count in (+kinds_of(receipt)).items():
            self._feedback.labels(result).inc(count)

    def collect(self) -> Iterator[Metric]:
        service, state = self._service, self._service.state
        scheduler, now = service.scheduler, service.clock()
        events = CounterMetricFamily("frontlist_events", "For the whole site.", labels=["kind"])
        for kind, count in msgspec.structs.asdict(state.tally).items():
            if isinstance(count, int):
                events.add_metric([kind], count)
        yield events

        for name, meaning, value in [
            ("log_position", "The last record applied.", state.number),
            ("log_records", "Those not yet archived.", state.number - scheduler.manifest.archived),
            ("waiting_decisions", "Decisions not yet learned.", len(state.rewards.waiting)),
            ("learning_lag_seconds", "How overdue the oldest of those is.", service.learning_lag()),
            ("users_in_memory", "Those who can be evicted.", len(state.users)),
            ("is_learner", "Whether this replica holds the lease.", scheduler.fence is not None),
            ("upkeep_running", "Whether its second process is at work.", scheduler.is_working),
            (
                "erasure_pending",
                "Whether a deleted user is still in some file.",
                state.last_forgotten > scheduler.manifest.scrubbed,
            ),
        ]:
            yield GaugeMetricFamily(f"frontlist_{name}", meaning, float(value))

        ages = GaugeMetricFamily(
            "frontlist_model_age_seconds", "Of each version in use.", labels=["model", "version"]
        )
        for name, served in state.models.items():
            ages.add_metric([name, served.version.name], now - served.version.created)
        yield ages
        alarms = GaugeMetricFamily("frontlist_alarm", "1 while it is raised.", labels=["alarm"])
        raised = service.alarms()
        for alarm in (check.__name__ for check in CHECKS):
            alarms.add_metric([alarm], alarm in raised)
        yield alarms
