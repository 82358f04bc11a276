"""RLFM with one half left out (Agarwal and Chen 2016, section 8.3)."""

from dataclasses import dataclass, replace
from typing import Any

from msgspec import structs

from frontlist.data.dataset import Dataset
from frontlist.data.events import NO_COLUMNS, Descriptions
from frontlist.models.rlfm import RLFM
from frontlist.models.rlfm.parameters import FittedRLFM
from frontlist.models.sampled import Run
from frontlist.models.scored.fitted import Sum
from frontlist.models.scored.folding import Folding
from frontlist.models.scored.scorer import Factors


@dataclass
class FactorOnly(RLFM):
    """RLFM on the log alone. Without `who_rated_what` it is Bayesian matrix factorisation."""

    name = "factor-only"

    def _sample(self, data: Dataset, run: Run) -> Any:
        users, items = (
            table and replace(table, features=NO_COLUMNS) for table in (data.users, data.items)
        )
        events = replace(data.events, features=Descriptions())
        return super()._sample(
            replace(data, events=events, users=users, items=items, contexts=None), run
        )


@dataclass
class FeatureOnly(RLFM):
    """Every user and item is scored as a newcomer, from its features alone."""

    name = "feature-only"

    def _sample(self, data: Dataset, run: Run) -> Any:
        fitted = super()._sample(data, run)
        if not isinstance(fitted, FittedRLFM):
            [(_, whole)] = fitted.scores.parts
            assert isinstance(whole, Folding)
            return structs.replace(
                fitted, scores=Sum.of(Factors(whole.users.priors, whole.items.priors))
            )
        users, items = (
            structs.replace(each, means=each.prior_means, covariances=each.covariances[:0])
            for each in (fitted.users, fitted.items)
        )
        return structs.replace(fitted, users=users, items=items)
