"""The level of a model whose log kept only some of the non-clicks.

Correcting the odds is exact for each row. But in such a log those who click more have more rows,
so the prior that is learned from it leans their way, by a tenth where one non-click in 100 is kept.
"""

import math

import numpy as np
from msgspec.structs import replace
from scipy.special import expit, logit

from frontlist.data.dataset import Dataset
from frontlist.data.events import Events
from frontlist.data.ids import NOBODY
from frontlist.models.latent.parameters import FittedRLFM
from frontlist.models.latent.responses import odds_correction
from frontlist.models.rlfm.ordinal import learner_for
from frontlist.models.weighting import LEAST_THINNING
from frontlist.numerics.arrays import Floats

MOST_ROWS = 100_000


def with_calibrated_level(fitted: FittedRLFM, data: Dataset) -> FittedRLFM:
    """Moved so that the rows' predictions, each made without its own row, add up to the clicks."""
    correction, team = odds_correction(data, fitted.family), data.team
    if correction > -math.log(LEAST_THINNING) or "views" in data.events.numbers:
        return fitted
    rows = np.random.default_rng(0).permutation(len(data))[: MOST_ROWS // team.size]
    if not (parts := team.collect(data.events.take(np.sort(rows)))):
        return fitted
    events = Events.joined(parts)
    clicks, weights = events.responses, events.numbers["weight"]
    means, sds = learner_for(fitted).predict(events).values()
    scores, variances = logit(means), np.log1p((sds / (means * (1 - means))) ** 2)
    variances = np.maximum(variances - _unlearnable_variances(fitted, events), 0)
    # One Newton step takes back what the row taught, at the odds that the sampler saw.
    left_out = expit(scores + variances * (expit(scores - correction) - clicks))
    rate, predicted = (np.average(each, weights=weights) for each in (clicks, left_out))
    step = float(logit(rate) - logit(predicted)) if 0 < rate < 1 else 0.0
    return replace(fitted, offsets=replace(fitted.offsets, level=fitted.offsets.level + step))


def _unlearnable_variances(fitted: FittedRLFM, events: Events) -> Floats:
    """`tr(S_u·S_v)`, the part of a score's variance through which one row moves neither mean."""
    vocabulary = fitted.vocabulary
    users = events.users.spread(vocabulary.user_index.find(events.users.names))
    items = events.items.spread(vocabulary.item_index.find(events.items.names))
    named, variances = users != NOBODY, np.zeros(len(events))
    for entry, (a, b) in enumerate(zip(*np.tril_indices(fitted.users.means.shape[1]), strict=True)):
        if b and named.any():
            of_users = fitted.users.covariances[users[named], entry]
            variances[named] += (
                (1 + (a != b)) * of_users * fitted.items.covariances[items[named], entry]
            )
    return variances
