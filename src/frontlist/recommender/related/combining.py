"""The three ways to combine relatedness with the predicted response (section 10.4.3)."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl

from frontlist.data.events import Descriptions
from frontlist.data.ids import NOBODY, IdColumn
from frontlist.data.table import Table
from frontlist.models.base import Learner
from frontlist.models.roster import Roster
from frontlist.numerics.arrays import Bools, Floats, Ints
from frontlist.recommender.catalogue import Catalogue
from frontlist.recommender.related.measures import Relatedness
from frontlist.recommender.related.settings import Related

NEAR = 0.5  # of the best relatedness


class RelatedItems:
    def __init__(self, roster: Roster, settings: Related) -> None:
        self.settings, self.relatedness = settings, Relatedness(roster, settings)

    def put(self, rows: Ints, features: Table) -> None:
        self.relatedness.put(rows, features)

    def score(
        self,
        related_to: str,
        learner: Learner,
        catalogue: Catalogue,
        users: IdColumn,
        described: Descriptions,
        starts: Ints,
        eligible: Ints,
        k: int,
    ) -> tuple[Floats, Ints, Ints]:
        """Stands in for `learner.score`, and also returns the `starts` and items that remain.

        Nothing is related to an item about which nothing is known.
        """
        item, related = int(learner.items.find([related_to])[0]), np.zeros(len(eligible))
        if item != NOBODY:
            others, places = np.unique(eligible, return_inverse=True)
            related = self.relatedness.between(item, others, learner, catalogue)[places]
        rank_by, threshold = self.settings.rank_by, self.settings.threshold

        kept = related > 0
        if rank_by != "relatedness" and threshold is not None:
            kept = related >= threshold
        elif rank_by == "response":
            for run in _runs(starts):
                kept[run] &= _enough(related[run], NEAR * related[run].max(), k)
        starts, eligible, related = _kept(starts, kept), eligible[kept], related[kept]

        if learner.context_is_item:
            described = _in_context(described, related_to, len(users.codes))
        scores = learner.score(users, described, starts, eligible)
        if rank_by == "response":
            return scores, starts, eligible
        kept = np.ones(len(eligible), bool)
        for run in _runs(starts):
            if rank_by == "blend":
                scores[2:, run] = _blend(scores[2:, run], related[run], self.settings.weight)
                continue
            means = scores[0, run]
            kept[run] = (
                _enough(means, np.median(means), k) if threshold is None else means >= threshold
            )
            scores[2, run], scores[3, run] = related[run], 0
        return np.ascontiguousarray(scores[:, kept]), _kept(starts, kept), eligible[kept]


def _runs(starts: Ints) -> list[slice]:
    return [slice(first, end) for first, end in pairwise(starts.tolist()) if end > first]


def _kept(starts: Ints, kept: Bools) -> Ints:
    return np.append(0, np.cumsum(kept))[starts]


def _enough(values: Floats, threshold: float, k: int) -> Bools:
    """Those that reach the threshold, which is lowered as far as it takes to fill a list."""
    place = max(len(values) - max(k, 1), 0)
    return values >= min(threshold, np.partition(values, place)[place])


def _blend(ranked: Floats, related: Floats, weight: float) -> Floats:
    """A weighted sum, after relatedness is given the same spread as the response."""
    stretch = (ranked[0].std() or 1) / (related.std() or 1)
    blended = (1 - weight) * ranked
    blended[0] += weight * stretch * related
    return blended


def _in_context(described: Descriptions, item: str, visits: int) -> Descriptions:
    event = described.event
    others = [column for column in event.frame if column.name != event.find("context")]
    frame = pl.DataFrame([*others, pl.Series("context", [item] * visits, pl.String)])
    return described._replace(event=replace(event, frame=frame))
