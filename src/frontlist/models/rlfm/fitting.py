"""Assembling RLFM's terms for one run of the sampler."""

from functools import partial

import numpy as np

from frontlist.data.dataset import Dataset
from frontlist.models.book.methods import Links, Method
from frontlist.models.latent.design import (
    SideDesign,
    design_events,
    design_sides,
    sweep_order,
)
from frontlist.models.latent.offsets import collect_offsets
from frontlist.models.latent.parameters import FittedRLFM, Levels, Offsets
from frontlist.models.latent.responses import moments, odds_correction, response_family
from frontlist.models.rlfm.collecting import (
    ITEM_FORGETTING,
    USER_FORGETTING,
    importances,
    population_of,
    with_latest_features,
)
from frontlist.models.rlfm.interaction import Interaction
from frontlist.models.sampled import start_side
from frontlist.models.settings import levels_of
from frontlist.models.vocabulary import Vocabulary
from frontlist.numerics.arrays import Ints
from frontlist.sampler.chain import Chain
from frontlist.sampler.factors import Side
from frontlist.sampler.linear import LinearTerm
from frontlist.sampler.ordinal import Ordinal
from frontlist.sampler.terms import Term
from frontlist.sampler.workers import Workers


class Fit:
    """One run of the sampler on one data set."""

    def __init__(
        self,
        data: Dataset,
        family: str,
        rank: int,
        who_rated_what: bool,
        method: Method,
        workers: Workers,
        interaction: Interaction | None = None,
    ) -> None:
        self._data, self._family = data, family
        self._vocabulary = vocabulary = Vocabulary.of(data, clicks=family == "logistic")
        self._users, self._items = design_sides(data, vocabulary)
        self._method, self._interaction = method, interaction or Interaction()
        if self._users.is_absent:
            rank, who_rated_what = 0, False

        order = sweep_order(self._users, self._items)
        users, items = self._users.entities[order], self._items.entities[order]
        response, self._centre, self._scale = response_family(data, family, order)
        response, rng = method.family(response), np.random.Generator(np.random.SFC64(method.seed))

        def side(design: SideDesign, own: Ints, other: Ints, size: int) -> Side:
            links = Links(design.features, own, other, design is self._items, design.spread)
            return method.side(links, size, response, who_rated_what, rng)

        self._who_rated_what = who_rated_what
        sides = partial(side, self._users, users, items), partial(side, self._items, items, users)
        self._factors = method.term(self._interaction.term(*sides, rank, self._items, rng))
        self._events = design = design_events(data, order)
        self._linear: LinearTerm | None = None
        terms: list[Term] = [self._factors]
        if design.joined is not None:
            self._linear = LinearTerm(design.joined, 1 + bool(len(design.slots)), rng.spawn(1)[0])
            terms.insert(0, self._linear)
        self.chain = Chain(response, terms, workers, rng)

    def start_from(self, earlier: FittedRLFM) -> None:
        events, vocabulary = self._data.events, earlier.vocabulary
        for side, rows, population in (
            (self._factors.users, vocabulary.user_index.find(events.users.names), earlier.users),
            (self._factors.items, vocabulary.item_index.find(events.items.names), earlier.items),
        ):
            start_side(side, rows, population.means, population.covariances)
        self.chain.restart()

    def collect(self, r_hat: float) -> FittedRLFM:
        """Call once, after the chain has run."""
        self._factors, self._items = self._interaction.served(self._factors, self._items)
        factors, data, vocabulary = self._factors, self._data, self._vocabulary
        user_covariances, item_covariances = factors.covariances(self.chain.working)
        if self._who_rated_what:
            factors.users.allow_for_choice(factors.items)
            factors.items.allow_for_choice(factors.users)
        estimator = self._method.estimator
        users, items = (
            population_of(design, side, covariances, forgetting, estimator(design.features))
            for design, side, covariances, forgetting in (
                (self._users, factors.users, user_covariances, USER_FORGETTING),
                (self._items, factors.items, item_covariances, ITEM_FORGETTING),
            )
        )
        offsets, levels, scale = self._offsets(), None, self._scale
        if isinstance(family := self.chain.family, Ordinal):
            scores = self.chain.scores(slice(None)).astype(np.float64)
            values = levels_of(data.events, data.team)
            levels = Levels(values, family.cuts, *moments(scores, None, data.team))
            scale /= (1 + levels.score_variance) ** 0.5
        designs = self._users, self._items
        blocks = [side.averages["blocks"] for side in (factors.users, factors.items)]
        return FittedRLFM(
            vocabulary,
            with_latest_features(users, vocabulary.users, data.users),
            with_latest_features(items, vocabulary.items, data.items),
            offsets,
            self._family,
            self._centre,
            scale,
            self.chain.family.noise_variance,
            r_hat if np.isfinite(r_hat) else None,
            levels,
            importances(designs, (users, items), blocks, self._events, offsets, scale),
        )

    def _offsets(self) -> Offsets:
        coefficients = np.zeros(1) if self._linear is None else self._linear.coefficients
        level = self.chain.family.level + odds_correction(self._data, self._family)
        return collect_offsets(self._events, coefficients, level)
