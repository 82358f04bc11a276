"""The parts of a score that belong to the event: its features, position and the site's level."""

import numpy as np
import polars as pl

from frontlist.data.cells import as_text
from frontlist.data.events import NO_COLUMNS, Events
from frontlist.data.table import Table
from frontlist.features.few_rows import Memo
from frontlist.models.base import Learner, weighted_counts
from frontlist.models.latent.design import EventDesign
from frontlist.models.latent.parameters import Offsets
from frontlist.models.regression import Regression
from frontlist.models.vocabulary import Vocabulary
from frontlist.numerics.arrays import Floats
from frontlist.online.slots import SLOTS

# The variance that online learning starts from, for a slot that the fit saw and one it did not.
SEEN_SLOT_VARIANCE, UNSEEN_SLOT_VARIANCE = 0.02, 0.5
# How far the site's overall level wanders, in log-odds or as a share of the noise.
CLICK_LEVEL_VARIANCE, RATING_LEVEL_SHARE = 0.05, 0.002


def collect_offsets(design: EventDesign, coefficients: Floats, level: float) -> Offsets:
    own, of_slots, of_contexts = design.split(coefficients)
    # A slot that the log never used starts from the nearest one above it.
    effects = np.append(0, of_slots)[design.slots.searchsorted(np.arange(SLOTS), "right")]
    variances = np.full(SLOTS, UNSEEN_SLOT_VARIANCE)
    variances[[design.baseline_slot, *design.slots]] = SEEN_SLOT_VARIANCE
    contexts = (design.context_matrix @ of_contexts).tolist()
    return Offsets(
        level,
        Regression.of(design.encoder, design.own, own[:, None], design.team),
        dict(zip(design.context_ids, contexts, strict=True)),
        effects,
        variances,
    )


def event_offsets(offsets: Offsets, features: Table, rows: int) -> Floats:
    """Each row's offset in the first slot."""
    values = offsets.level + offsets.regression.predict(features, rows)[:, 0].astype(np.float64)
    if offsets.contexts and (column := features.find("context")):
        contexts = as_text(features, column)
        effects = contexts.replace_strict(offsets.contexts, default=0, return_dtype=pl.Float64)
        values += effects.to_numpy()
    return values


class OffsetLearner(Learner):
    """Its scores are log-odds, or else responses less `centre` and divided by `scale`."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        family: str,
        offsets: Offsets,
        centre: float = 0,
        scale: float = 1,
    ) -> None:
        super().__init__(vocabulary, clicks=family == "logistic")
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
