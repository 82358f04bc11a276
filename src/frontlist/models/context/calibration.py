"""Setting each large context's level, so that its predicted clicks add up to those it had.

The true posterior has that property. The sampler's steps are too short to find the level of a rare
facet, and independent blocks overstate a score's variance, which raises a rare click's chance.
"""

import numpy as np
from scipy.special import logit

from frontlist.data.dataset import Dataset
from frontlist.data.ids import Index
from frontlist.models.context.learner import ContextLearner
from frontlist.models.context.parameters import FittedContext
from frontlist.models.context.terms import CONTEXT
from frontlist.numerics.arrays import Ints
from frontlist.sampler.formula import Formula

SAMPLE = 60_000
FEWEST_ROWS, FEWEST_CLICKS = 500, 10


def calibrate(fitted: FittedContext, data: Dataset, rng: np.random.Generator) -> None:
    """Changes the contexts' biases in place."""
    shared, situations = fitted.terms[0], fitted.situations
    events, team = data.events, data.team
    held = dict(zip(Formula(shared.products).keys, shared.blocks, strict=True)).get(CONTEXT)
    if held is None or held.population is None:
        return
    names, views = fitted.names["context"], events.column("views", 1)[:, None]
    contexts: Ints
    if situations.facets:
        clicks = situations.outcomes(events)
        contexts = np.broadcast_to(np.arange(len(names)), clicks.shape)
    else:
        ids = situations.read(events.features.event, len(events))["context"]
        clicks, contexts = (
            events.responses[:, None],
            ids.spread(Index(names).find(ids.names))[:, None],
        )
    weights = events.column("weight", 1)[:, None] * ~np.isnan(clicks)

    def totals(values: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        return team.sum(
            np.bincount(contexts[rows].ravel(), (weights[rows] * values).ravel(), len(names))
        )

    sample = np.sort(team.own(rng).permutation(len(events))[: SAMPLE // team.size])
    predicted = ContextLearner(fitted).predict(events.take(sample))
    chances = np.column_stack(list(predicted.values())[::2])
    had, seen, sampled = totals(np.nan_to_num(clicks)), totals(views), totals(views[sample], sample)
    rows = team.sum(np.bincount(contexts[sample][weights[sample] > 0], minlength=len(names)))
    large = (rows >= FEWEST_ROWS) & (np.minimum(had, seen - had) >= FEWEST_CLICKS) & (sampled > 0)
    mean, slope = (
        totals(each * views[sample], sample)[large] / sampled[large]
        for each in (chances, chances * (1 - chances))
    )
    # Rates that vary between events make the mean less sensitive to the level.
    steps = (logit(had[large] / seen[large]) - logit(mean)) * mean * (1 - mean) / slope
    held.population.means[large, 0] += steps
