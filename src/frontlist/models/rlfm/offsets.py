"""The parts of a score that belong to the event: from fitted coefficients, and for new events."""

import numpy as np
import polars as pl

from frontlist.data.cells import as_text
from frontlist.data.table import Table
from frontlist.models.regression import Regression
from frontlist.models.rlfm.design import EventDesign
from frontlist.models.rlfm.parameters import Offsets
from frontlist.numerics.arrays import Floats
from frontlist.online.slots import SLOTS

# The variance that online learning starts from, for a slot that the fit saw and one it did not.
SEEN_SLOT_VARIANCE, UNSEEN_SLOT_VARIANCE = 0.02, 0.5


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
