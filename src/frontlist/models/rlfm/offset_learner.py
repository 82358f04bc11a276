"""What the learners of RLFM, FOBFM and the context models share: the event's part of a score."""

import numpy as np

from frontlist.data.events import NO_COLUMNS, Events
from frontlist.data.table import Table
from frontlist.features.memo import Memo
from frontlist.models.base import Learner, weighted_counts
from frontlist.models.rlfm.offsets import event_offsets
from frontlist.models.rlfm.parameters import Offsets
from frontlist.models.roster import Roster
from frontlist.numerics.arrays import Floats


class OffsetLearner(Learner):
    """Its scores are log-odds, or else responses less `centre` and divided by `scale`."""

    def __init__(
        self, roster: Roster, family: str, offsets: Offsets, centre: float = 0, scale: float = 1
    ) -> None:
        super().__init__(roster, clicks=family == "logistic")
        self._fitted_offsets, self._centre, self._scale = offsets, centre, scale
        self._plain_offset = float(event_offsets(offsets, NO_COLUMNS, 1)[0])
        self._memo = Memo()

    def _offsets(self, features: Table, rows: int) -> Floats:
        if not features.frame.width:
            return np.full(rows, self._plain_offset)
        offsets = self._fitted_offsets
        return self._memo.get(features, lambda: event_offsets(offsets, features, rows)).copy()

    def _observations(self, events: Events) -> tuple[Floats, Floats]:
        """Weighted responses on the score's scale, and weighted views."""
        responses, views = weighted_counts(events)
        if not self.clicks:
            responses = (responses - self._centre * views) / self._scale
        return responses, views

    def _on_response_scale(self, scores: Floats) -> Floats:
        if not self.clicks:
            scores[:2] *= self._scale
            scores[0] += self._centre
        return scores
