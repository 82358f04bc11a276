"""What kind of response a log has, and every metric that suits it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from frontlist.data.events import Events
from frontlist.data.ids import NOBODY
from frontlist.errors import InputError
from frontlist.metrics.accuracy import calibration_curve, click_losses, lp_error
from frontlist.metrics.estimate import Estimate, Units, ratio
from frontlist.metrics.ordering import Ordering, measure_order
from frontlist.metrics.ranking import rank_lists
from frontlist.numerics.arrays import Bools, Floats, Ints, group_by

CLICKS, RATINGS, POSITIVE_ONLY = "clicks", "ratings", "positive-only"
Curves = dict[str, tuple[Floats, Floats]]


@dataclass(frozen=True)
class Task:
    kind: str
    k: int
    threshold: float | None = None
    """The lowest rating that counts as positive."""
    lp: float | None = None
    streams: bool = False
    """Whether page views are tested in time order, each listed for and then learned."""

    @classmethod
    def of(cls, events: Events, k: int, threshold: float | None, lp: float | None) -> "Task":
        """`events` are training rows. By default their top quarter of ratings is positive."""
        if not isinstance(k, int | np.integer) or k < 1:
            raise InputError(f"k must be a whole number of 1 or more, not {k!r}")
        if lp is not None and not 1 <= lp < np.inf:
            raise InputError(f"lp must be a number of 1 or more, not {lp}")
        if events.is_positive_only:
            return cls(POSITIVE_ONLY, int(k))
        if not events.not_clicks().any():
            return cls(CLICKS, int(k), None, lp)
        if threshold is None:
            responses = events.responses
            above_lowest = responses[responses > responses.min()]
            quartile = float(np.quantile(responses, 0.75, method="lower"))
            threshold = max(quartile, above_lowest.min()) if len(above_lowest) else quartile
        return cls(RATINGS, int(k), float(threshold), lp)

    @property
    def main(self) -> str:
        """The metric that verdicts and tuning go by."""
        lists = "next" if self.streams else "catalogue"
        return {CLICKS: "log_loss", RATINGS: "rmse"}.get(self.kind, f"{lists}_ndcg@{self.k}")

    @property
    def sign(self) -> int:
        """1 if more of the main metric is better, and −1 if less is."""
        return 1 if self.kind == POSITIVE_ONLY else -1

    def positive(self, events: Events) -> Bools:
        responses = events.column("response", 1)
        liked = responses > 0 if self.threshold is None else responses >= self.threshold
        return liked & (events.column("weight", 1) > 0)

    def require_measurable(self, test: Events) -> None:
        name, (responses, weights) = test.source.name, per_view(test)
        if self.kind == CLICKS:
            test.require_clicks()
        elif self.kind == RATINGS:
            responses = 1.0 * (test.responses >= (self.threshold or 0))
        needed = {CLICKS: "click", RATINGS: f"rating of {self.threshold or 0:g} or more"}
        mend = "Choose another --split" + (" or --threshold" if self.kind == RATINGS else "")
        if not weights @ responses > 0:
            what = needed.get(self.kind, "response above 0")
            raise InputError(f"the test rows of {name} have no positives: no {what}. {mend}")
        if self.kind != POSITIVE_ONLY and not weights @ (1 - responses) > 0:
            raise InputError(f"the test rows of {name} are all positive. {mend}")


def per_view(events: Events) -> tuple[Floats, Floats]:
    """Each row's response for one view, and the number of views that it stands for."""
    views = events.column("views", 1)
    responses = events.column("response", 1) / np.where(views, views, 1)
    return responses, views * events.column("weight", 1)


class Answers:
    """The test rows' responses, ready to mark predictions against."""

    def __init__(self, test: Events, units: Units, task: Task) -> None:
        self._task, self._units, self._users = task, units, test.users
        self._responses, self._weights = per_view(test)
        self._positive = task.positive(test)
        liked = self._weights * (self._responses if task.kind == CLICKS else self._positive)
        self._classes = liked, self._weights - liked

    def accuracy(self, predictions: Floats) -> tuple[dict[str, Estimate], Curves]:
        task, units, responses, weights = self._task, self._units, self._responses, self._weights
        errors, metrics = predictions - responses, {}
        powers = {"rmse": 2.0, "mae": 1.0} | ({f"l{task.lp:g}": task.lp} if task.lp else {})
        if task.kind == CLICKS:
            metrics["log_loss"] = units.mean(click_losses(responses, predictions), weights)
            totals = (units.sum(weights * each) for each in (responses, predictions))
            metrics["calibration"] = ratio(*totals)
            # A row of several views holds both clicks and non-clicks.
            both = Units(np.tile(units.codes, 2), units.count)
            marked = np.r_[1 - predictions, predictions], np.concatenate(self._classes), both
        else:
            marked = errors, weights, units
        metrics |= {name: lp_error(*marked, power) for name, power in powers.items()}
        if task.kind == RATINGS:
            metrics["bias"] = units.mean(errors, weights)
        of_order, (false_rate, recall, precision) = measure_order(
            predictions, *self._classes, self._ratings, units
        )
        curves = {
            "roc": (np.r_[0, false_rate], np.r_[0, recall]),
            "precision_recall": (recall, precision),
            "calibration": calibration_curve(responses, predictions, weights),
        }
        return metrics | of_order, curves

    def among_own_rows(self, scores: Floats) -> dict[str, Estimate]:
        """Each user's test rows, as one list."""
        order, starts = self._lists
        ranked = rank_lists(scores[order], self._positive[order], starts, self._task.k)
        if not len(ranked.lists):
            return {}
        users = self._units.take(order[starts[ranked.lists]])
        return {name: users.mean(values) for name, values in ranked.measures.items()}

    def users_without_positives(self) -> int:
        liking = np.unique(self._users.codes[self._positive])
        return len(self._users.names) - int((liking != NOBODY).sum())

    def within(self, rows: Ints, units: Units, values: Floats) -> Estimate | None:
        """The main metric of some rows' predictions; for a positive-only log, their mean hit."""
        counted = ~np.isnan(values[rows]) & (self._weights[rows] > 0)
        if not counted.any():
            return None
        kind, rows, units = self._task.kind, rows[counted], units.take(counted)
        weights, responses = self._weights[rows], self._responses[rows]
        if kind == RATINGS:
            return lp_error(values[rows] - responses, weights, units, 2)
        marks = values[rows] if kind == POSITIVE_ONLY else click_losses(responses, values[rows])
        return units.mean(marks, weights)

    @cached_property
    def _ratings(self) -> Ordering | None:
        return Ordering(self._responses) if self._task.kind == RATINGS else None

    @cached_property
    def _lists(self) -> tuple[Ints, Ints]:
        named = np.flatnonzero(self._users.codes != NOBODY)
        order, starts = group_by(self._users.codes[named], len(self._users.names))
        return named[order], starts
