"""Counts for the metrics and the alarms. Every replica has the same."""

from collections import Counter
from collections.abc import Sequence

import msgspec

from frontlist.feedback.events import TrainingEvent

MINUTES_KEPT, HOURS_KEPT = 24 * 60, 50
CLICKS_IN_A_ROW = 100


class Tally(msgspec.Struct):
    decisions: int = 0
    outcomes: int = 0
    late: int = 0
    complete: int = 0
    learned: int = 0
    capped: int = 0
    silent: int = 0
    """Shown items that were not learned, as no click was being reported."""
    unusable: int = 0
    """Rows that a model could not read, though the model of their day could."""
    responses: int = 0
    """Learned events with a response above 0."""
    runs: dict[str, int] = {}
    """For decisions and for complete events, how many clicks came since the last non-click."""
    minutes: dict[int, dict[str, list[float]]] = {}
    """For each bucket, the shown items that were learned and the sum of their responses."""
    silent_run: float = 0.0
    """Shown items that were passed over since the last one was learned."""
    new_item_hours: list[int] = []
    """The latest few hours in which an item was new."""

    def note(
        self, examples: Sequence[TrainingEvent], capped: int, silent: int, source: str
    ) -> None:
        self.capped, self.silent = self.capped + capped, self.silent + silent
        if source == "decisions":
            self.silent_run = 0.0 if examples else self.silent_run + silent
        self.learned += len(examples)
        self.responses += sum(each.event.response > 0 for each in examples)

    def note_new_item(self, time: float) -> None:
        if (hour := int(time // 3600)) not in self.new_item_hours[-1:]:
            self.new_item_hours = [*self.new_item_hours[-HOURS_KEPT + 1 :], hour]

    def note_run(self, examples: Sequence[TrainingEvent], source: str) -> None:
        run = 0
        for example in reversed(examples):
            if example.event.response < (example.event.views or 1):
                self.runs[source] = 0
                break
            run += not example.event.is_bare
        self.runs[source] = self.runs.get(source, 0) + run

    def note_shown(self, examples: Sequence[TrainingEvent]) -> None:
        """The examples of one batch are near enough in time to share a minute."""
        minute = int(examples[-1].time // 60)
        if minute not in self.minutes:
            self.minutes = {at: n for at, n in self.minutes.items() if at > minute - MINUTES_KEPT}
        buckets = self.minutes.setdefault(minute, {})
        for bucket, count in Counter(each.bucket for each in examples).items():
            sums = buckets.setdefault(bucket or "", [0, 0.0])
            sums[0] += count
            sums[1] += sum(each.event.response for each in examples if each.bucket == bucket)

    def fed_only_clicks(self) -> bool:
        return max(self.runs.values(), default=0) >= CLICKS_IN_A_ROW
