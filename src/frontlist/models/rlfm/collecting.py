"""From what a chain found to the parts of a fitted model."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from frontlist.data.dataset import Dataset
from frontlist.data.entities import EntityTable
from frontlist.data.ids import Index
from frontlist.models.entities import EntityState
from frontlist.models.joining import Joining
from frontlist.models.latent.design import (
    EventDesign,
    SideDesign,
)
from frontlist.models.latent.parameters import FittedRLFM, NewcomerPrior, Offsets, Population
from frontlist.models.latent.population import LivePopulation
from frontlist.models.regression import Regression, importance, partner_moments
from frontlist.models.regressors import StoredRegressor, fit_for_keeps
from frontlist.numerics.arrays import Floats
from frontlist.online.beliefs import Forgetting
from frontlist.online.gaussian import DAY
from frontlist.sampler.factors import Side

USER_FORGETTING, ITEM_FORGETTING = Forgetting(365 * DAY), Forgetting(90 * DAY)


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
        data, [part.vocabulary for part in parts], [len(each.covariances) for each in own]
    )
    whole = {joining.side: joining.population(own)}
    return msgspec.structs.replace(fitted, vocabulary=joining.vocabulary, **whole)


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
    covariance = averages["newcomer_covariance"] + side.uncertainty()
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
    live = LivePopulation(population, EntityState("", Index(names), [], []), 0)
    live.put(table.latest())
    return msgspec.structs.replace(
        population,
        means=live.beliefs.start_means,
        prior_means=live.prior_means,
        spreads=live.beliefs.spreads,
        described=live.entities.described,
    )
