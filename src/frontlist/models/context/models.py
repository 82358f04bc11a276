"""The context models' settings and their public face."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from frontlist.data.dataset import Dataset
from frontlist.errors import InputError
from frontlist.models.base import Learner
from frontlist.models.context import terms
from frontlist.models.context.calibration import calibrate
from frontlist.models.context.design import Design
from frontlist.models.context.fitting import ContextFit, joined
from frontlist.models.context.learner import ContextLearner
from frontlist.models.context.parameters import FittedContext
from frontlist.models.context.situations import JOIN, Situations
from frontlist.models.context.terms import Terms
from frontlist.models.sampled import Run, SampledModel, has_converged, warn_if_unsettled
from frontlist.models.settings import are_ratings, require_choice, require_whole, shown_family
from frontlist.sampler.formula import Formula
from frontlist.sampler.workers import start_workers

MOST_LOCAL, FEWEST_LOCAL_EVENTS, MOST_SEPARATE = 16, 200, 64
MOST_CORE = 6
COMMON_REPEATS = 0.2
MODES = {"user", "item", "context"}


def describe(fitted: FittedContext) -> dict[str, Any]:
    situations, scale = fitted.situations, float(fitted.scales[0])
    features, pairs, local = {}, {}, []
    for term in fitted.terms:
        if term.context is not None:
            local.append(fitted.names["context"][term.context].replace(JOIN, ", "))
        for key, held in zip(Formula(term.products).keys, term.blocks, strict=True):
            if held.population is not None:
                features[f"{key[0]}_features"] = held.population.prior.regression.encoder.describe()
            elif held.pairs is not None:
                variance = held.pairs.spreads[-1] * held.pairs.prior_covariance[0]
                found = {"seen": len(held.pairs.codes), "bias_sd": scale * float(variance) ** 0.5}
                pairs[" by ".join(key)] = found
    return {
        "noise_sd": scale * fitted.noise_variance**0.5 or None,
        "facets": situations.facets,
        "context_columns": situations.parts,
        "contexts": {name: len(values) for name, values in fitted.names.items()},
        "local_contexts": local,
        "pairs": pairs,
        "event_features": fitted.offsets.regression.encoder.describe(),
        **features,
    }


@dataclass
class TermModel(SampledModel[FittedContext]):
    """What the context models share.

    Args:
        rank: The number of factors in a term. With 0 there are only biases.
        family: `auto` takes 0/1 responses and counts of views as `logistic`, others as `gaussian`.
        sweeps: The length of the chain. Its first quarter is discarded.
        who_rated_what: Whether the choice of what to rate informs the priors of a Gaussian model.
        seed: One seed gives one model, on any number of threads.
        threads: The default is every core.
        repeats: For `Tensor`, `BST` and `LAT`: whether each pair of a user and an item gets an
            effect of its own, in a log where pairs often recur.
    """

    fitted_type = FittedContext
    needs: ClassVar[tuple[str, ...]] = ("context",)
    """The kinds of context of which the log must have one."""

    rank: int = 10
    family: str = "auto"
    sweeps: int = 200
    who_rated_what: bool = True
    seed: int = 0
    threads: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice(self, family=("auto", "gaussian", "logistic"))
        require_whole(
            self, rank=(0, 128), sweeps=(1, 10**6), seed=(0, 2**63 - 1), threads=(1, 1024)
        )

    def learner(self) -> Learner:
        return ContextLearner(self.fitted)

    def summary(self) -> dict[str, Any]:
        settings = {"family": self.fitted.family, "rank": self.rank, "sweeps": self.sweeps}
        r_hat = {"r_hat": self.fitted.r_hat, "converged": has_converged(self.fitted.r_hat)}
        return super().summary() | settings | r_hat | describe(self.fitted)

    @abstractmethod
    def _terms(self, design: Design) -> Terms: ...

    def _situations(self, data: Dataset) -> Situations:
        return Situations.of(data.layout)

    def _local_contexts(self, counts: np.ndarray) -> list[int]:
        """The contexts with local terms, largest first, given the events in each."""
        return []

    def _sample(self, data: Dataset, run: Run) -> FittedContext:
        situations = self._situations(data)
        family = self._choose_family(data, situations)
        context_is_item = getattr(self, "context_is_item", False)
        if context_is_item and ("context" not in situations.roles or data.contexts):
            raise InputError("context_is_item needs one context column, and no contexts table")
        design = Design(data, situations, family == "logistic", context_is_item)
        if self.needs and not design.sides.keys() & set(self.needs):
            raise InputError(
                f"the {self.name} model needs a context, and {data.events.source.name} has none. "
                "Name it with --column context=NAME, or several outcomes with --column response=A,B"
            )
        listed = self._terms(design)
        if getattr(self, "repeats", False) and design.repeated_share() >= COMMON_REPEATS:
            listed = replace(listed, effects=[*listed.effects, ("user", "item")])
        if design.sides["user"].is_absent:
            listed = listed.without("user")
        local = []
        if listed.local:
            counts = np.bincount(design.columns["context"], minlength=design.sides["context"].named)
            local = self._local_contexts(data.team.sum(counts))
        ratings = (
            self.who_rated_what and family == "gaussian" and are_ratings(data.events, data.team)
        )
        rng = np.random.Generator(np.random.SFC64(self.seed))
        with start_workers(self.threads, data.team) as workers:
            fitted = ContextFit(design, listed, local, family, ratings, rng, workers).run(
                self.sweeps, run
            )
        if family == "logistic":
            calibrate(fitted, data, rng)
        warn_if_unsettled(fitted.r_hat, self.sweeps)
        return joined(fitted, data)

    def _choose_family(self, data: Dataset, situations: Situations) -> str:
        events = data.events
        family = shown_family(self.family, events, data.team)
        if family == "logistic":
            try:
                situations.require_clicks(events)
            except InputError as error:
                mend = "To fit clicks together with other numbers, give --family gaussian"
                raise InputError(f"{error.for_commands}. {mend}") from error
        return family


@dataclass
class Tensor(TermModel):
    """Tensor factorisation (Agarwal and Chen 2016, section 10.1).

        s = b'x_n + α_i + β_j + γ_k + u_i'v_j + u₂_i'w₂_k + v₃_j'w₃_k + ⟨u₄_i, v₄_j, w₄_k⟩

    Args:
        terms: The interactions to keep, joined by `+`.
        shared: Whether a user, item or context has the same factors in every term.
        core: The side of a Tucker core array for the three-way term, or 0 for none.
        context_is_item: Whether the context is the item being viewed, and has its features.
    """

    name = "tensor"

    terms: str = "user*item+user*context+item*context+user*item*context"
    shared: bool = False
    core: int = 0
    context_is_item: bool = False
    repeats: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole(self, core=(0, min(MOST_CORE, self.rank) if self.shared else MOST_CORE))
        if MODES not in self._ways() and self.core:
            raise InputError("a core needs the term user*item*context")

    def _ways(self) -> list[frozenset[str]]:
        ways = []
        for term in filter(str.strip, str(self.terms).lower().split("+")):
            modes = [mode.strip() for mode in term.split("*")]
            if not set(modes) <= MODES or not 2 <= len(modes) == len(set(modes)):
                example = "user*item+user*item*context"
                raise InputError(f"{term!r} is not a term. Write terms like {example}")
            ways.append(frozenset(modes))
        return ways

    def _terms(self, design: Design) -> Terms:
        return terms.tensor(self.rank, self._ways(), self.shared, self.core)

    def _situations(self, data: Dataset) -> Situations:
        return Situations.of(data.layout, ["context"])


@dataclass
class BST(TermModel):
    """The bias-smoothed tensor model (section 10.2.1): `s = b'x_n + α_ip + β_jq + ⟨u_i, v_j, w_k⟩`.

    The user's context `p` and the item's context `q` are `k` unless the log has columns for them.

    >>> log = [{"user": u, "item": i, "context": c, "rating": 4 if i == c else 2}
    ...        for u in range(30) for i in range(2) for c in range(2)]
    >>> model = BST(rank=2).fit(log)
    >>> [round(model.predict([{"item": 0, "context": c}])["mean"][0]) for c in range(2)]
    [4, 2]
    """

    name = "bst"
    needs = ("context", "user_context", "item_context")

    context_is_item: bool = False
    repeats: bool = True

    def _terms(self, design: Design) -> Terms:
        return terms.bias_smoothed(self.rank, design.shape)


@dataclass
class LAT(TermModel):
    """The locally augmented tensor model (section 10.2.3): BST, plus `u_ik'v_jk`.

    Args:
        local_rank: The number of factors that each of the largest contexts has to itself.
    """

    name = "lat"

    local_rank: int = 5
    repeats: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole(self, local_rank=(0, 128))

    def _terms(self, design: Design) -> Terms:
        return terms.locally_augmented(self.rank, self.local_rank, design.shape)

    def _local_contexts(self, counts: np.ndarray) -> list[int]:
        largest = np.argsort(-counts, kind="stable")[:MOST_LOCAL]
        return largest[counts[largest] >= FEWEST_LOCAL_EVENTS].tolist()


@dataclass
class SMF(TermModel):
    """Separate matrix factorisation (section 10.2.3): one RLFM for each context."""

    name = "smf"

    def _terms(self, design: Design) -> Terms:
        return terms.separate(self.rank)

    def _situations(self, data: Dataset) -> Situations:
        return Situations.of(data.layout, ["context"])

    def _local_contexts(self, counts: np.ndarray) -> list[int]:
        if len(counts) > MOST_SEPARATE:
            raise InputError(
                f"the smf model takes up to {MOST_SEPARATE} contexts, and the log has "
                f"{len(counts):,}. Use bst or tensor, which share what they learn"
            )
        return np.argsort(-counts, kind="stable").tolist()


@dataclass
class CMF(TermModel):
    """Collapsed matrix factorisation (section 10.2.3): one RLFM that is blind to context."""

    name = "cmf"
    needs = ()

    def _terms(self, design: Design) -> Terms:
        return terms.collapsed(self.rank)

    def _situations(self, data: Dataset) -> Situations:
        """Columns that count as roles stay out of the event's regression."""
        found = Situations.of(data.layout)
        return Situations([*found.roles, *found.parts], [], found.facets)


@dataclass
class TimeModel(TermModel):
    """RLFM with the time terms of timeSVD++ (Koren 2009).

        s = b'x_n + α_i + a_i·d + α_i,day + β_j + β_j,bin + (u_i + c_i·d + u_i,day)'v_j

    `d` is the signed distance from the user's mean day, to the power 0.4.

    Args:
        spell: Users also get a bias for each spell of this many seconds, or for 0 they do not.
    """

    name = "time"
    needs = ()

    spell: int = 120

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole(self, spell=(0, 86_400))

    def _terms(self, design: Design) -> Terms:
        design.add_dates(self.spell)
        return terms.over_time(self.rank, self.spell > 0)

    def _situations(self, data: Dataset) -> Situations:
        if "time" not in data.events.numbers:
            raise InputError(
                f"the time model needs times, and {data.events.source.name} has none. "
                "Name them with --column time=NAME"
            )
        return Situations([], [], [])
