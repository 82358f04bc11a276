"""Joining features and collaborative filtering by hand (Agarwal and Chen 2016, section 2.5).

RLFM with one half left out (Agarwal and Chen 2016, section 8.3).
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from msgspec import structs
from scipy import sparse
from scipy.sparse.linalg import lsqr

from frontlist.data.dataset import Dataset, split_names
from frontlist.data.events import NO_COLUMNS, FeatureTables
from frontlist.errors import InputError
from frontlist.models.baselines.averages import item_means
from frontlist.models.baselines.base import Baseline, Training, weigh
from frontlist.models.baselines.bilinear import Bilinear
from frontlist.models.baselines.neighbours import NeighbourSettings, mean_by_pair
from frontlist.models.latent.parameters import FittedRLFM
from frontlist.models.registry import model_class
from frontlist.models.regression import Regression
from frontlist.models.rlfm import RLFM
from frontlist.models.sampled import Run
from frontlist.models.scored.fitted import Sum
from frontlist.models.scored.folding import Folding
from frontlist.models.scored.neighbours import Neighbours
from frontlist.models.scored.rows import DenseRows, SparseRows
from frontlist.models.scored.scorer import Factors, Vectors

FOLDS = 3
MOST_BOTS, BOT_PRIOR_EVENTS = 64, 30


def _member(name: str) -> Baseline:
    kind = model_class(name)
    if not issubclass(kind, Baseline):
        raise InputError(f"{name} cannot be part of a hybrid. Use a baseline, such as item-knn")
    return kind()


@dataclass
class Blend(Baseline):
    """A weighted sum of other baselines, with weights from held-out events.

    Args:
        members: Their names, separated by commas.
    """

    name = "blend"

    members: str = "item-knn,als,bilinear"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not [_member(name) for name in split_names(self.members)]:
            raise InputError("members must name a baseline or more, such as item-knn,bilinear")

    def build(self, training: Training) -> Sum:
        members = [_member(name) for name in split_names(self.members)]
        weights, intercept = weigh(members, training)
        return Sum.mix(weights, [each.build(training) for each in members], intercept)

    def is_on_scale(self, family: str) -> bool:
        return True


@dataclass
class Stack(Baseline):
    """Bilinear regression, with another baseline's out-of-fold score as one more feature."""

    name = "stack"

    member: str = "item-knn"

    def __post_init__(self) -> None:
        super().__post_init__()
        _member(self.member)

    def build(self, training: Training) -> Sum:
        member, examples = _member(self.member), training.with_zeros()
        folds, scores = (
            training.rng.permutation(len(training.data)) % FOLDS,
            np.zeros(len(examples)),
        )
        for fold in range(FOLDS):
            held, rest = folds[examples.rows] == fold, training.take(folds[training.rows] != fold)
            if held.any() and len(rest):
                scores[held] = member.build(rest).score(examples.users[held], examples.items[held])
        centre, spread = scores.mean(), scores.std() or 1.0
        features, slope = Bilinear().regress(examples, (scores - centre) / spread)
        weights = np.array([1, slope / spread])
        return Sum.mix(weights, [features, member.build(training)], -centre * weights[1])

    def is_on_scale(self, family: str) -> bool:
        return True


@dataclass
class FilterBot(NeighbourSettings):
    """Item-item neighbours, with artificial users who rate every item.

    One bot gives the item's mean, one a regression on its features, and one for each group of users
    gives that group's mean. A user starts from the bots of the groups that they belong to.
    """

    name = "filterbot"

    def build(self, training: Training) -> Sum:
        (users, items), training = training.sides(), training.with_zeros()
        centre, named = training.mean, training.named()
        roots = np.sqrt(np.log1p(np.bincount(training.items, training.weights, training.shape[1])))
        design = sparse.diags_array(roots) @ items.features.matrix
        slopes = lsqr(design, roots * (item_means(training, centre) - centre), damp=3.0)[0]
        by_features = items.features.matrix @ slopes
        means = item_means(training, centre + by_features) - centre

        matrix = users.features.matrix
        sizes = matrix.count_nonzero(axis=0) * users.encoder.bags
        groups = np.argsort(-sizes, kind="stable")[: min(MOST_BOTS, np.count_nonzero(sizes))]
        members = matrix[:, groups][users.entities[training.rows]]
        of_item = sparse.csr_array(
            (training.weights, (training.items, np.arange(len(training)))),
            (len(means), len(training)),
        )
        left = training.responses - centre - means[training.items]
        counts = (of_item @ members).toarray()
        bots = ((of_item * left) @ members).toarray() / (counts + BOT_PRIOR_EVENTS)

        choice = np.zeros((matrix.shape[1], 1 + len(groups)))
        columns = max(len(np.unique(users.features.groups[groups])), 1)
        choice[groups, 1 + np.arange(len(groups))] = 1 / columns
        of_features = np.pad(slopes[:, None], [(0, 0), (0, len(groups))])
        vectors = [
            Vectors.of(
                Regression.of(side.encoder, side.features, block), side.known, len(side.described)
            )
            for side, block in ((users, choice), (items, of_features))
        ]
        vectors[1].rows.put(np.arange(len(means)), np.column_stack([means, bots]))
        start = Factors(vectors[0], vectors[1], len(means))

        deviations = mean_by_pair(
            named, named.responses - centre - start.score(named.users, named.items)
        )
        rated = np.column_stack([means, by_features, bots]).astype(np.float32)
        similar = self.nearest(
            sparse.hstack([deviations.T, sparse.csr_array(rated)], format="csr"), False
        )
        zero = [DenseRows.of(np.zeros((0, 1))) for _ in range(2)]
        personal = Neighbours(
            False,
            similar,
            SparseRows.of(deviations),
            zero[0],
            zero[1],
            self.neighbours,
            self.damping,
        )
        return Sum([(1.0, start), (1.0, personal)], centre)


@dataclass
class FactorOnly(RLFM):
    """RLFM on the log alone. Without `who_rated_what` it is Bayesian matrix factorisation."""

    name = "factor-only"

    def _sample(self, data: Dataset, run: Run) -> Any:
        users, items = (
            table and replace(table, features=NO_COLUMNS) for table in (data.users, data.items)
        )
        events = replace(data.events, features=FeatureTables())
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
