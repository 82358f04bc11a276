"""The ways to fit RLFM. Each chooses the family, priors, blocks and term that the chain sweeps."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Protocol

import numpy as np

from frontlist.errors import InputError
from frontlist.features.incidence import incidence_features
from frontlist.models.regressors import out_of_fold, regressor_for
from frontlist.models.settings import require_choice, require_whole
from frontlist.numerics.arrays import Ints
from frontlist.numerics.team import UNDIVIDED, Partitioning
from frontlist.sampler.ars import (
    DiagonalPrior,
    IdentifiedTerm,
    RejectionBlock,
    RejectionLogistic,
    UnitPrior,
)
from frontlist.sampler.blocks import Block
from frontlist.sampler.em import EstimatedPrior, Variational
from frontlist.sampler.factors import FactorTerm, Side
from frontlist.sampler.families import Family, Logistic
from frontlist.sampler.priors import FIRST_VARIANCE, Features, RegressionPrior

RUNS = 10
LINEAR_REGRESSORS = "ridge", "lasso"


@dataclass(frozen=True)
class Links:
    """The users or the items of some events."""

    features: Features
    """For each entity."""
    own: Ints
    other: Ints
    """For each event, this side's entity and the other side's."""
    are_items: bool
    spread: Partitioning = UNDIVIDED


@dataclass(frozen=True)
class Method:
    """The default: every prior is drawn in the same chain as the factors."""

    name: ClassVar[str] = "gibbs"
    families: ClassVar[tuple[str, ...]] = "gaussian", "logistic", "ordinal", "implicit"
    is_identified: ClassVar[bool] = False
    """Whether separate fits agree on what each factor means without being turned."""

    regressor: Any = None
    seed: int = 0

    def estimator(self, features: Features) -> Any:
        """The M-step's unfitted regressor, if there is an M-step."""
        return None

    def family(self, exact: Family) -> Family:
        """What the chain sees of the responses."""
        return exact

    def side(
        self,
        links: Links,
        size: int,
        family: Family,
        who_rated_what: bool,
        rng: np.random.Generator,
    ) -> Side:
        streams, spread = rng.spawn(3), links.spread
        prior = newcomers = self.prior(links, size, streams[0])
        if who_rated_what:
            derived = incidence_features(links.own, links.other, int(rng.integers(2**31)), spread)
            prior = RegressionPrior(links.features, size, streams[1], derived, spread.rows)
        if isinstance(family, Logistic | Variational):
            prior.start_bias_at(family.bias_variance(links.own, spread))
        return Side(self.block(links, prior, family, streams[2]), newcomers)

    def prior(self, links: Links, size: int, rng: np.random.Generator) -> RegressionPrior:
        return RegressionPrior(links.features, size, rng, None, links.spread.rows)

    def block(
        self, links: Links, prior: RegressionPrior, family: Family, rng: np.random.Generator
    ) -> Block:
        return Block(links.own, links.other, prior, family.information(), rng, links.spread.events)

    def term(self, plain: FactorTerm) -> FactorTerm:
        return plain


class MonteCarloEM(Method):
    name = "mcem"
    families: ClassVar[tuple[str, ...]] = "gaussian", "logistic", "ordinal"

    def estimator(self, features: Features) -> Any:
        choice = "ridge" if self.regressor is None else self.regressor
        return regressor_for(choice, features, self.seed)

    def prior(self, links: Links, size: int, rng: np.random.Generator) -> EstimatedPrior:
        regress = partial(out_of_fold, self.estimator(links.features), links.features)
        return self._prior_kind(links)(links.features, size, rng, regress)

    def _prior_kind(self, links: Links) -> type[EstimatedPrior]:
        return EstimatedPrior


class VariationalEM(MonteCarloEM):
    name, families = "variational", ("logistic",)

    def family(self, exact: Family) -> Family:
        assert isinstance(exact, Logistic)
        return Variational(exact)


class RejectionEM(MonteCarloEM):
    name, families = "ars", ("logistic",)

    def family(self, exact: Family) -> Family:
        assert isinstance(exact, Logistic)
        return RejectionLogistic(exact.responses, exact.weights)

    def block(
        self, links: Links, prior: RegressionPrior, family: Family, rng: np.random.Generator
    ) -> Block:
        assert isinstance(family, RejectionLogistic)
        positive = self.is_identified and links.are_items
        return RejectionBlock(links.own, links.other, prior, family, rng, positive)


class IdentifiedEM(RejectionEM):
    name, is_identified = "arsid", True

    def prior(self, links: Links, size: int, rng: np.random.Generator) -> EstimatedPrior:
        prior = super().prior(links, size, rng)
        # The items' factors have variance 1, so the users' carry the whole scale of the product.
        prior.set_covariance(np.diag([FIRST_VARIANCE] + [FIRST_VARIANCE**2] * (size - 1)))
        return prior

    def term(self, plain: FactorTerm) -> FactorTerm:
        return IdentifiedTerm(plain.users, plain.items)

    def _prior_kind(self, links: Links) -> type[EstimatedPrior]:
        return UnitPrior if links.are_items else DiagonalPrior


METHODS = {
    kind.name: kind for kind in (Method, MonteCarloEM, VariationalEM, RejectionEM, IdentifiedEM)
}


@dataclass(frozen=True)
class Division:
    """How Algorithm 8.1 divides a log. Without `by`, it keeps the larger side's entities whole."""

    count: int
    by: str | None
    runs: int


class MethodSettings(Protocol):
    method: str
    regressor: Any
    seed: int
    partitions: int | None
    partition_by: str | None
    runs: int | None


def check_settings(model: MethodSettings) -> None:
    require_choice(model, method=list(METHODS))
    require_whole(model, partitions=(1, 10**4), runs=(1, 1000))
    if model.partition_by is not None:
        require_choice(model, partition_by=("user", "item", "event"))
    of_the_book = "one of the methods " + ", ".join(list(METHODS)[1:])
    if model.regressor is not None and model.method == "gibbs":
        raise InputError(f"a regressor needs {of_the_book}")
    if model.partitions is None:
        for setting in "partition_by", "runs":
            if getattr(model, setting) is not None:
                raise InputError(f"{setting} needs partitions and {of_the_book}")
    elif model.method == "gibbs":
        raise InputError(f"partitions need {of_the_book}. For gibbs, use fit_on_cluster")
    elif model.regressor not in (None, *LINEAR_REGRESSORS):
        raise InputError("partitions average coefficients, so the regressor must be ridge or lasso")


def choose_method(model: MethodSettings, family: str) -> tuple[Method, Division | None]:
    """The model's method and division, if they can fit the family."""
    method = METHODS[model.method](model.regressor, model.seed)
    if family not in method.families:
        raise InputError(
            f"the method {method.name} cannot fit the {family} family, only "
            f"{', '.join(method.families)}. Use the method gibbs"
        )
    if model.partitions is None:
        return method, None
    if family == "ordinal":
        raise InputError(f"the method {method.name} cannot fit the ordinal family in partitions")
    return method, Division(model.partitions, model.partition_by, model.runs or RUNS)
