"""An ordinal model online: the Gaussian learner on the latent scale, read through the cuts."""

import numpy as np

from frontlist.data.events import Events, FeatureTables
from frontlist.data.ids import IdColumn
from frontlist.models.base import Times
from frontlist.models.latent.parameters import FittedRLFM
from frontlist.models.rlfm.learner import FactorLearner
from frontlist.numerics.arrays import Floats, Ints
from frontlist.online.scores import PairScores
from frontlist.sampler.ordinal import level_chances, stand_ins

NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(5)


class OrdinalLearner(FactorLearner):
    def __init__(self, fitted: FittedRLFM) -> None:
        super().__init__(fitted)
        assert fitted.levels is not None
        self._levels = levels = fitted.levels
        self._stand_ins = stand_ins(levels.cuts, levels.score_mean, levels.score_variance)

    def _score(
        self, users: IdColumn, features: FeatureTables, starts: Ints, items: Ints, now: Times
    ) -> Floats:
        scores = PairScores(*(table := super()._score(users, features, starts, items, now)))
        scores.utility[:] = scores.mean / self._fitted.scale
        return table

    def _predict(self, events: Events, online: bool) -> dict[str, Floats]:
        latent = self._process_latent(events, -np.inf, predict=True, learn=online)
        chances = level_chances(self._levels.cuts, latent[0], latent[1] ** 2)
        mean, sd = self._on_response_scale(latent)
        names = (f"p_{value:g}" for value in self._levels.values)
        return {"mean": mean, "sd": sd, **dict(zip(names, chances.T, strict=True))}

    def separable(self, users: IdColumn, items: Ints) -> None:
        """The expected level is no product, as it depends on the uncertainty too."""

    def _observations(self, events: Events) -> tuple[Floats, Floats]:
        """A response that the fit never saw counts as the nearest level."""
        values, (responses, weights) = self._levels.values, self._stand_ins
        levels = np.searchsorted((values[1:] + values[:-1]) / 2, events.column("response", 0))
        weights = weights[levels] * events.column("weight", 1)
        return responses[levels] * weights, weights

    def _on_response_scale(self, scores: Floats) -> Floats:
        values, cuts, (mean, sd) = self._levels.values, self._levels.cuts, scores[:2]
        at_nodes = np.array(
            [(level_chances(cuts, mean + x * sd, 0 * sd) * values).sum(1) for x in NODES]
        )
        expected = (level_chances(cuts, mean, sd**2) * values).sum(axis=1)
        spread = (WEIGHTS[:, None] * (at_nodes - expected) ** 2).sum(axis=0) / WEIGHTS.sum()
        scores[0], scores[1] = expected, np.sqrt(spread)
        return scores


def learner_for(fitted: FittedRLFM) -> FactorLearner:
    return FactorLearner(fitted) if fitted.levels is None else OrdinalLearner(fitted)
