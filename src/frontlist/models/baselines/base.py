"""What the baselines share: their family, and putting a raw score on the response's scale."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from frontlist.data.dataset import Dataset
from frontlist.data.ids import NOBODY
from frontlist.features.profiles import pair_totals
from frontlist.models.base import Learner, Model, Progress
from frontlist.models.baselines.losses import Binomial, Squared, minimise
from frontlist.models.latent.design import SideDesign, design_sides
from frontlist.models.rlfm.positive import positives
from frontlist.models.scored.fitted import FittedScores, Sum
from frontlist.models.scored.learner import ScoreLearner
from frontlist.models.settings import choose_family, require_choice, require_whole
from frontlist.models.vocabulary import Vocabulary
from frontlist.numerics.arrays import Bools, Floats, Ints

ZEROS_FOR_A_ONE = 4
HELD_SHARE, MOST_HELD, FEWEST_TO_HOLD = 0.15, 50_000, 40
LEAST_WEIGHT = 1e-3  # per sd of a score. It keeps a method's order even where that is no help.
NOISE_SAMPLE, LEAST_NOISE_SHARE = 5000, 0.25


@dataclass(frozen=True)
class Training:
    """Some of a log's events. Users and items keep the vocabulary's numbers in every subset."""

    data: Dataset
    vocabulary: Vocabulary
    family: str
    rng: np.random.Generator
    rows: Ints
    items: Ints
    responses: Floats
    """A rate, where the log counts views."""
    weights: Floats
    designs: list[SideDesign] = field(default_factory=list)
    """Filled on first use, and shared by all subsets."""

    @classmethod
    def of(cls, data: Dataset, family: str, seed: int) -> "Training":
        events, vocabulary = data.events, Vocabulary.of(data, clicks=family != "gaussian")
        views = events.column("views", 1)
        rates = events.column("response", 1) / np.where(views > 0, views, 1)
        columns = (
            np.arange(len(events)),
            events.items.codes,
            rates,
            views * events.column("weight", 1),
        )
        whole = cls(data, vocabulary, family, np.random.default_rng(seed), *columns)
        return whole if whole.weights.all() else whole.take(whole.weights > 0)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def users(self) -> Ints:
        return self.data.events.users.codes[self.rows]

    @property
    def shape(self) -> tuple[int, int]:
        """The counts of users and items that have events in the whole log."""
        return len(self.data.events.users.names), len(self.data.events.items.names)

    @property
    def mean(self) -> float:
        return float(np.average(self.responses, weights=self.weights))

    @property
    def variance(self) -> float:
        return float(np.average((self.responses - self.mean) ** 2, weights=self.weights)) or 1.0

    def sides(self) -> list[SideDesign]:
        if not self.designs:
            self.designs.extend(design_sides(self.data, self.vocabulary))
        return self.designs

    def take(self, kept: Bools | Ints) -> "Training":
        names = "rows", "items", "responses", "weights"
        return replace(self, **{name: getattr(self, name)[kept] for name in names})

    def named(self) -> "Training":
        return self.take(self.users != NOBODY)

    def totals(self, values: Floats) -> sparse.csr_array:
        return pair_totals(self.users, self.items, values, self.shape)

    def with_zeros(self) -> "Training":
        """A positive-only log as clicks, with random items as each user's non-clicks."""
        if self.family != "implicit":
            return self
        padded = self.take(np.tile(np.arange(len(self)), 1 + ZEROS_FOR_A_ONE))
        padded.items[len(self) :] = self.rng.integers(
            self.shape[1], size=len(self) * ZEROS_FOR_A_ONE
        )
        padded.responses[len(self) :] = 0
        return replace(padded, family="logistic")


@dataclass
class Baseline(Model[FittedScores]):
    """Every baseline has these settings.

    Args:
        family: `auto`, `gaussian`, `logistic` or `implicit`, as for RLFM.
        seed: Fixes any sampling.
    """

    fitted_type = FittedScores

    family: str = "auto"
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice(self, family=self._families())
        require_whole(self, seed=(0, 2**63 - 1))

    def learner(self) -> Learner:
        return ScoreLearner(self.fitted)

    def summary(self) -> dict[str, Any]:
        return super().summary() | self.settings() | self.fitted.report

    @abstractmethod
    def build(self, training: Training) -> Sum:
        """The method's own score."""

    def is_on_scale(self, family: str) -> bool:
        """Whether `build` gives responses or log-odds already, as the family needs."""
        return family == "gaussian"

    def _families(self) -> tuple[str, ...]:
        return "auto", "gaussian", "logistic", "implicit"

    def _fit(self, data: Dataset, progress: Progress) -> FittedScores:
        chosen = choose_family(self.family, data.events)
        family = "gaussian" if chosen == "ordinal" else chosen
        training = Training.of(positives(data) if family == "implicit" else data, family, self.seed)
        scores, unit, noise = self.build(training), 1.0, 0.0
        if not self.is_on_scale(family):
            weights, intercept = weigh([self], training)
            if family == "implicit":  # The method's own score is the one to report.
                unit = 1 / float(weights[0])
            else:
                scores = Sum.mix(weights, [scores], intercept)
        if family == "gaussian":
            some = training.take(training.rng.permutation(len(training))[:NOISE_SAMPLE])
            errors = some.responses - scores.score(some.users, some.items)
            noise = max(float(np.mean(errors**2)), LEAST_NOISE_SHARE * training.variance)
        encoders = {
            side: each.encoder
            for side, each in zip(("user", "item"), training.designs, strict=False)
        }
        report = {f"{side}_features": each.describe() for side, each in encoders.items()}
        seen = np.bincount(training.items, training.weights) if scores.parts else np.zeros(0)
        rate = training.mean if family == "logistic" else 0.5
        progress(1, 1)
        return FittedScores(
            training.vocabulary,
            family,
            scores,
            encoders,
            seen,
            {"family": chosen, **report},
            noise,
            rate,
            unit,
        )


def weigh(methods: Sequence[Baseline], training: Training) -> tuple[Floats, float]:
    """A positive weight for each method's score, and an intercept, fitted on held-out events.

    On its own training events a method looks far better than it is.
    """
    kept = held = training
    if len(training) >= FEWEST_TO_HOLD:
        is_held = training.rng.permutation(len(training)) < min(
            HELD_SHARE * len(training), MOST_HELD
        )
        kept, held = training.take(~is_held), training.take(is_held)
    held = held.with_zeros()
    scores = np.column_stack([each.build(kept).score(held.users, held.items) for each in methods])
    centres, spreads = scores.mean(axis=0), scores.std(axis=0)
    spreads[spreads <= 1e-9 * np.abs(centres)] = 1
    design = np.column_stack([np.ones(len(held)), (scores - centres) / spreads])
    loss, centre, scale = standardised_loss(held)

    used = np.ones(design.shape[1], bool)
    while True:

        def objective(x: Floats) -> tuple[float, Floats]:
            value, slopes, _ = loss(design @ (x * used), x[:0])
            return value, slopes @ design * used

        none, ridge = np.zeros(len(used)), np.append(0.01, np.ones(len(methods)))
        found = minimise(objective, none, loss.curvatures @ design**2, none, ridge)
        if (found[1:][used[1:]] >= 0).all():
            break
        used[1 + found[1:].argmin()] = False
    weights = scale * np.maximum(found[1:], LEAST_WEIGHT) / spreads
    return weights, float(centre + scale * found[0] - weights @ centres)


def standardised_loss(training: Training) -> tuple[Squared | Binomial, float, float]:
    """The family's loss, and the centre and scale that turn its scores back into the family's."""
    if training.family != "gaussian":
        return Binomial(training.responses, training.weights), 0.0, 1.0
    centre, scale = training.mean, training.variance**0.5
    return Squared((training.responses - centre) / scale, training.weights), centre, scale
