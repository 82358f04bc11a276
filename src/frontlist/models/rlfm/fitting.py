"""Assembling RLFM's terms, and collecting what the chain found."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec
import numpy as np

from frontlist.data.dataset import Dataset
from frontlist.data.entities import EntityTable
from frontlist.data.ids import Index
from frontlist.models.base import weighted_counts
from frontlist.models.importance import importance, partner_moments
from frontlist.models.joining import Joining
from frontlist.models.regression import Regression
from frontlist.models.regressors import StoredRegressor, fit_for_keeps
from frontlist.models.rlfm.design import (
    EventDesign,
    SideDesign,
    design_events,
    design_sides,
    sweep_order,
)
from frontlist.models.rlfm.learner import LivePopulation
from frontlist.models.rlfm.meeting import Meeting
from frontlist.models.rlfm.methods import Links, Method
from frontlist.models.rlfm.offsets import collect_offsets
from frontlist.models.rlfm.parameters import FittedRLFM, Levels, NewcomerPrior, Offsets, Population
from frontlist.models.roster import Roster
from frontlist.models.sampled import start_side
from frontlist.models.settings import levels_of
from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.team import Team
from frontlist.online.beliefs import Forgetting
from frontlist.online.gaussian import DAY
from frontlist.sampler.chain import Chain
from frontlist.sampler.factors import Side
from frontlist.sampler.families import ALL_ONES, Family, Gaussian, Logistic
from frontlist.sampler.linear import LinearTerm
from frontlist.sampler.ordinal import Ordinal
from frontlist.sampler.terms import Term
from frontlist.sampler.workers import Workers

USER_FORGETTING, ITEM_FORGETTING = Forgetting(365 * DAY), Forgetting(90 * DAY)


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
        meeting: Meeting | None = None,
    ) -> None:
        self._data, self._family = data, family
        self._roster = roster = Roster.of(data, clicks=family == "logistic")
        self._users, self._items = design_sides(data, roster)
        self._method, self._meeting = method, meeting or Meeting()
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
        self._factors = method.term(self._meeting.term(*sides, rank, self._items, rng))
        self._events = design = design_events(data, order)
        self._linear: LinearTerm | None = None
        terms: list[Term] = [self._factors]
        if design.joined is not None:
            self._linear = LinearTerm(design.joined, 1 + bool(len(design.slots)), rng.spawn(1)[0])
            terms.insert(0, self._linear)
        self.chain = Chain(response, terms, workers, rng)

    def start_from(self, earlier: FittedRLFM) -> None:
        events, roster = self._data.events, earlier.roster
        for side, rows, population in (
            (self._factors.users, roster.user_index.find(events.users.names), earlier.users),
            (self._factors.items, roster.item_index.find(events.items.names), earlier.items),
        ):
            start_side(side, rows, population.means, population.covariances)
        self.chain.restart()

    def collect(self, r_hat: float) -> FittedRLFM:
        """Call once, after the chain has run."""
        self._factors, self._items = self._meeting.served(self._factors, self._items)
        factors, data, roster = self._factors, self._data, self._roster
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
            roster,
            with_latest_features(users, roster.users, data.users),
            with_latest_features(items, roster.items, data.items),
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
        return collect_offsets(self._events, coefficients, self.chain.family.level)


def importances(
    designs: Sequence[SideDesign],
    populations: Sequence[Population],
    blocks: Sequence[Floats],
    events: EventDesign,
    offsets: Offsets,
    scale: float,
) -> dict[str, dict[str, float]]:
    """Each sequence has the users', then the items'."""
    found = {
        name: importance(
            design.encoder,
            design.features,
            own.prior.means,
            scale**2 * partner_moments(other),
            own.prior.regressor is None,
        )
        for name, design, own, other in zip(
            ("user", "item"), designs, populations, blocks[::-1], strict=True
        )
    }
    moments = np.array([[scale**2]])
    found["event"] = importance(events.encoder, events.own, offsets.regression.apply, moments)
    return found


def joined(fitted: FittedRLFM, data: Dataset) -> FittedRLFM:
    """For the leader of a team, everyone's fits as one."""
    if data.team.size == 1 or not (parts := data.team.collect(fitted)):
        return fitted
    own = [getattr(part, f"{data.divided_by}s") for part in parts]
    joining = Joining(
        data, [part.roster for part in parts], [len(each.covariances) for each in own]
    )
    whole = {joining.side: joining.population(own)}
    return msgspec.structs.replace(fitted, roster=joining.roster, **whole)


def response_family(data: Dataset, family: str, order: Ints) -> tuple[Family, float, float]:
    """The family, and the centre and scale that its responses were standardised by."""

    def arranged(column: Floats) -> Floats:
        return column.astype(np.float32)[order]

    events, team = data.events, data.team
    weights = events.numbers.get("weight")
    if family == "logistic":
        if weights is None and "views" not in events.numbers:
            return Logistic(arranged(events.responses), ALL_ONES, team), 0.0, 1.0
        clicks, views = map(arranged, weighted_counts(events))
        return Logistic(clicks, views, team), 0.0, 1.0
    centre, variance = moments(events.responses, weights, team)
    scale, weights = variance**0.5 or 1.0, ALL_ONES if weights is None else arranged(weights)
    if family == "ordinal":
        levels = levels_of(events, team).searchsorted(events.responses)[order]
        return Ordinal(levels, weights, team), centre, scale
    return Gaussian(arranged((events.responses - centre) / scale), weights, team), centre, scale


def moments(values: Floats, weights: Floats | None, team: Team) -> tuple[float, float]:
    """The mean and variance over the whole team."""
    count = team.sum(len(values) if weights is None else weights.sum())

    def mean(terms: Floats) -> float:
        return float(team.sum((terms if weights is None else terms * weights).sum()) / count)

    centre = mean(values)
    return centre, mean((values - centre) ** 2)


def population_of(
    design: SideDesign,
    side: Side,
    covariances: Floats,
    forgetting: Forgetting,
    estimator: Any = None,
) -> Population:
    averages = side.averages
    coefficients = averages["newcomer_coefficients"]
    group_variances, regressor = averages["group_variances"], None
    if estimator is not None:
        coefficients, regressor = fit_for_keeps(estimator, design.features, averages["blocks"])
        group_variances = None
    coefficients[0] += side.choice_effect
    covariance = averages["newcomer_covariance"] + side.doubt()
    found = coefficients, covariance, averages["blocks"], covariances
    return population_from(design, *found, forgetting, group_variances, regressor)


def population_from(
    design: SideDesign,
    coefficients: Floats,
    covariance: Floats,
    blocks: Floats,
    covariances: Floats,
    forgetting: Forgetting,
    group_variances: Floats | None = None,
    regressor: StoredRegressor | None = None,
) -> Population:
    named = design.named
    if group_variances is None:
        group_variances = np.zeros(len(design.encoder.columns) + 1)
    if design.is_absent:
        coefficients, covariance = blocks, 1e-9 * np.eye(len(covariance))
    regression = Regression.of(design.encoder, design.features, coefficients, design.spread.rows)
    prior = NewcomerPrior(regression, covariance, group_variances, regressor)
    prior_means, spreads = prior.predict(design.known, len(design.described))
    means = prior_means.copy()
    means[:named] = blocks[:named]
    spreads = spreads.astype(np.float32)
    return Population(
        prior, means, covariances[:named], prior_means, spreads, design.described, forgetting
    )


def with_latest_features(
    population: Population, names: list[str], table: EntityTable | None
) -> Population:
    """Move entities whose features changed during the log to their newest ones."""
    if table is None or not np.isfinite(table.valid_from).any():
        return population
    live = LivePopulation(population, Index(names), 0)
    live.put(table.latest())
    return msgspec.structs.replace(
        population,
        means=live.beliefs.start_means,
        prior_means=live.prior_means,
        spreads=live.beliefs.spreads,
        described=live.described,
    )
