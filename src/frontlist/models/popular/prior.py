"""Items' priors from their features, by negative-binomial regression (Agarwal and Chen 2016, 6.6).

`rate ~ Gamma(γ·exp(β'x), γ)`, with one `γ` for each category of items.
"""

from typing import NamedTuple

import msgspec
import numpy as np
from scipy import sparse
from scipy.special import digamma

from frontlist.data.cells import as_text
from frontlist.data.dataset import Layout
from frontlist.data.events import NO_COLUMNS
from frontlist.data.ids import IdColumn
from frontlist.data.table import Table
from frontlist.features.encoder import TableEncoder
from frontlist.models.popular.contrasts import Contrasts
from frontlist.models.regression import Regression
from frontlist.numerics.arrays import Floats, Ints
from frontlist.online.gamma import FIRST_RATE, SHAPE, negative_binomial
from frontlist.sampler.priors import Features

FOLDS, BLOCKS, PENALTY_ROUNDS, STIFFNESS = 4, 20, 10, (1, 3, 10, 30, 100, 1000)
SHAPE_SD, CATEGORY_SD = 1.5, 0.5
"""The uncertainty, in logs, that the prior is worth `SHAPE` clicks and that categories are alike.
"""


class ItemPrior(msgspec.Struct, frozen=True):
    mean: float = FIRST_RATE
    """The rate of an item with no features."""
    views: float = SHAPE / FIRST_RATE
    """`γ`: what the prior is worth."""
    regression: Regression | None = None
    """The log of an item's prior mean."""
    category: str | None = None
    category_views: dict[str, float] = {}
    contrasts: Contrasts = Contrasts()

    def predict(self, table: Table, rows: int) -> tuple[Floats, Floats]:
        """Each row's prior mean as a multiple of `mean`, and its shape."""
        means, views = np.full(rows, self.mean), np.full(rows, self.views)
        if self.regression is not None:
            means = _rates(self.regression.predict(table, rows)[:, 0].astype(float))
        if self.category and (column := table.find(self.category)):
            labels = IdColumn.of(as_text(table, column))
            worth = [self.category_views.get(name, self.views) for name in labels.names]
            views = np.array([*worth, self.views])[labels.codes]
        return means / self.mean, means * views


class _Counts(NamedTuple):
    clicks: Floats
    views: Floats
    categories: Ints
    """Each item's place in the logs of `γ`. Place 0 is the overall one."""

    def take(self, rows: np.ndarray) -> "_Counts":
        return _Counts(*(each[rows] for each in self))


def fit_prior(
    clicks: Floats, views: Floats, table: Table, layout: Layout, category: str | None
) -> ItemPrior:
    """`table` has a row of features for each item, or no columns."""
    rows, labels = len(clicks), IdColumn.anonymous(len(clicks))
    if category and (column := table.find(category)):
        labels = IdColumn.of(as_text(table, column))
    counts = _Counts(clicks, views, labels.codes + 1)
    encoder = TableEncoder.fit(table, layout.categorical, encodings=layout.encodings)
    features, overall = (
        encoder.encode(table, rows),
        (clicks.sum() + 0.1) / (views.sum() + 0.1 / FIRST_RATE),
    )
    matrix, groups = features.matrix.astype(float), features.groups
    coefficients: Floats = np.zeros(len(groups))
    coefficients[0] = np.log(overall)
    centre = np.log(SHAPE / overall)
    log_views = _fit_views(counts, np.full(rows, overall), centre, len(labels.names))

    # Each table column has its own ridge penalty, set by MacKay's rule, so a useless one drops out.
    penalties = np.r_[0.1, np.full(groups[-1], 30.0)]
    for _ in range(PENALTY_ROUNDS if encoder.columns else 2):
        ridge = penalties[groups]
        coefficients, curvature = _fit_coefficients(matrix, counts, log_views, ridge, coefficients)
        log_views = _fit_views(counts, _rates(matrix @ coefficients), centre, len(labels.names))
        settled = np.bincount(groups, curvature / (curvature + ridge))
        penalties[1:] = np.clip(settled / (np.bincount(groups, coefficients**2) + 1e-12), 0.1, 1e8)[
            1:
        ]
    mean, regression = float(_rates(coefficients[0])), None
    if encoder.columns:
        # Neighbours in a log are often near copies, which that rule takes for separate evidence. So
        # whole runs of items are held out, to stiffen the penalties and to judge the spread.
        folds, highest = np.arange(rows) * BLOCKS // rows % FOLDS, -np.inf
        fits, stiffest = [coefficients] * FOLDS, ridge
        for stiffness in STIFFNESS:
            trial, held_out = ridge * np.where(groups > 0, stiffness, 1), np.empty(rows)
            for fold in range(FOLDS):
                others = folds != fold
                fits[fold], _ = _fit_coefficients(
                    matrix[others], counts.take(others), log_views, trial, fits[fold]
                )
                held_out[~others] = _rates(matrix[~others] @ fits[fold])
            spread = _fit_views(counts, held_out, centre, len(labels.names))
            if (score := _likelihood(counts, held_out, spread)[0]) <= highest:
                break
            highest, stiffest, log_views = score, trial, spread
        coefficients, _ = _fit_coefficients(matrix, counts, log_views, stiffest, coefficients)
        regression = Regression.of(encoder, Features(matrix, groups), coefficients[:, None])
        mean = float(_rates(regression.predict(NO_COLUMNS, 1)[0, 0]))
    worth = np.exp(log_views).tolist()
    return ItemPrior(
        mean, worth[0], regression, category, dict(zip(labels.names, worth[1:], strict=True))
    )


def _rates(scores: Floats) -> Floats:
    return np.exp(np.clip(scores, -25, 0))


def _likelihood(counts: _Counts, rates: Floats, log_views: Floats) -> tuple[float, Floats, Floats]:
    """The log-likelihood, and each item's slope in its log rate and in its `log γ`."""
    clicks, views, gamma = counts.clicks, counts.views, np.exp(log_views)[counts.categories]
    alpha = gamma * rates
    by_rate = alpha * (digamma(clicks + alpha) - digamma(alpha) - np.log1p(views / gamma))
    by_views = by_rate + (alpha * views - clicks * gamma) / (gamma + views)
    return float(negative_binomial(clicks, views, alpha, gamma).sum()), by_rate, by_views


def _fit_coefficients(
    matrix: sparse.csr_array, counts: _Counts, log_views: Floats, ridge: Floats, start: Floats
) -> tuple[Floats, Floats]:
    """The penalised maximum, and the likelihood's curvature along each coefficient."""
    from scipy.optimize import minimize

    gamma = np.exp(log_views)[counts.categories]
    weights = _rates(matrix @ start) * gamma * counts.views / (gamma + counts.views)
    curvature = matrix.power(2).T @ weights
    unit, centre = (curvature + ridge) ** -0.5, np.r_[start[0], np.zeros(len(start) - 1)]

    def loss(scaled: Floats) -> tuple[float, Floats]:
        offsets = scaled * unit
        value, slopes, _ = _likelihood(counts, _rates(matrix @ (centre + offsets)), log_views)
        return ridge @ offsets**2 / 2 - value, (ridge * offsets - matrix.T @ slopes) * unit

    options = {"maxiter": 200, "gtol": 1e-2}
    found = minimize(loss, (start - centre) / unit, jac=True, method="L-BFGS-B", options=options)
    return centre + found.x * unit, curvature


def _fit_views(counts: _Counts, rates: Floats, centre: float, categories: int) -> Floats:
    """The overall `log γ`, then each category's, which is shrunk toward it."""
    from scipy.optimize import minimize

    precisions = np.r_[SHAPE_SD, np.full(categories, CATEGORY_SD)] ** -2

    def logs(offsets: Floats) -> Floats:
        return centre + offsets[0] + np.r_[0, offsets[1:]]

    def loss(offsets: Floats) -> tuple[float, Floats]:
        value, _, by_views = _likelihood(counts, rates, logs(offsets))
        slopes = np.bincount(counts.categories, by_views, categories + 1)
        slopes[0] = by_views.sum()
        return precisions @ offsets**2 / 2 - value, precisions * offsets - slopes

    bounds = [(-8, 8)] * (categories + 1)
    return logs(minimize(loss, np.zeros(categories + 1), jac=True, bounds=bounds).x)
