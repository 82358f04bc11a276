"""What kind of response a log has, and so what can be measured."""

from dataclasses import dataclass

import numpy as np

from frontlist.data.events import Events
from frontlist.errors import InputError
from frontlist.numerics.arrays import Bools, Floats

CLICKS, RATINGS, POSITIVE_ONLY = "clicks", "ratings", "positive-only"


@dataclass(frozen=True)
class Task:
    kind: str
    k: int
    threshold: float | None = None
    """The lowest rating that counts as positive."""
    lp: float | None = None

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
        return {CLICKS: "log_loss", RATINGS: "rmse"}.get(self.kind, f"catalogue_ndcg@{self.k}")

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
