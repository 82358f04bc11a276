"""What makes one version of a story better than another, learned from differences within stories.

A regression across stories mostly learns which topics are liked, which says nothing of how to word
one. Here each story has a free level: `log rate = level + β'x + noise`, with `noise` the part of a
version that its features do not explain.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from frontlist.data.dataset import Layout
from frontlist.data.encodings import Encoding
from frontlist.data.table import Table
from frontlist.features.columns import Encoder
from frontlist.features.encoder import TableEncoder
from frontlist.features.entries import Unused
from frontlist.features.numbers import Vector
from frontlist.features.text import Text
from frontlist.models.regression import Regression
from frontlist.numerics.arrays import Floats, Ints
from frontlist.online.gamma import VERSION_SHAPE
from frontlist.sampler.priors import Features

FEWEST_STORIES, FOLDS, BLOCKS, ROUNDS, PROBES = 10, 4, 20, 6, 2
FIRST_VARIANCE, PRIOR_CONTRASTS = 0.02, 10
STYLES = {
    "question": r"[?？؟]",
    "exclamation": r"[!！]",
    "number": r"\d+",
    "sentences": r"[.?!] |[。？！].",
    "quotation": r"[\"“„«「]",
    "comma": r"[,，、]",
    "colon": r"[:：]",
    "full stop": r"[.。]$",
    "capitals": r"\b\p{Lu}{3,}",
    "ellipsis": r"\.\.\.|…",
    "bracket": r"[(（]",
    "words": r"\S+",
    "characters": r"(?s).",
}
"""What a bag of words throws away."""


class Contrasts(msgspec.Struct, frozen=True):
    shape: float = VERSION_SHAPE
    """What a version's prior is worth, in clicks, once its story's level is known."""
    regression: Regression | None = None
    texts: list[str] = []
    """The columns whose style is a feature too."""

    def predict(self, table: Table, rows: int) -> Floats:
        """Logs of multipliers. Only their differences within a story mean anything."""
        if self.regression is None:
            return np.zeros(rows)
        return self.regression.predict(_with_styles(table, self.texts), rows)[:, 0].clip(-5, 5)


class _Versions(NamedTuple):
    stories: Ints
    logs: Floats
    variances: Floats
    """Of `logs`, from counting clicks."""

    def centred(self, values: Floats, weights: Floats) -> Floats:
        totals = np.maximum(np.bincount(self.stories, weights), 1e-300)
        return values - (np.bincount(self.stories, weights * values) / totals)[self.stories]

    def noise(self, predicted: Floats) -> float:
        """The variance within stories that remains, by moments. Few stories leave the default."""
        noise, freedom = 1 / VERSION_SHAPE, len(self.logs) - self.stories.max() - 1
        for _ in range(30):
            weights = 1 / (self.variances + noise)
            surprise = weights @ self.centred(self.logs - predicted, weights) ** 2
            surprise += PRIOR_CONTRASTS / VERSION_SHAPE / noise
            noise = float(np.clip(noise * surprise / (freedom + PRIOR_CONTRASTS), 1e-3, 1))
        return noise


def fit_contrasts(
    clicks: Floats, views: Floats, table: Table, stories: Ints, layout: Layout
) -> Contrasts:
    """`table` has a row for each item or no columns, and `stories` a number for each item."""
    rows = np.flatnonzero((views > 0) & (np.bincount(stories, clicks)[stories] > 0))
    rows = rows[np.bincount(stories[rows], minlength=len(stories))[stories[rows]] > 1]
    if not len(rows):
        return Contrasts()
    numbers = np.unique(stories[rows], return_inverse=True)[1]
    versions = _measured(clicks[rows], views[rows], numbers)
    noise, table = versions.noise(np.zeros(len(rows))), table.take(rows)
    if numbers.max() + 1 < FEWEST_STORIES:
        return Contrasts(1 / noise)
    encoder, texts = _fit_encoder(table, layout)
    if not encoder.columns:
        return Contrasts(1 / noise)

    features = encoder.encode(_with_styles(table, texts), len(rows))
    design, weights = _Design(features), 1 / (versions.variances + noise)
    variances = _prior_variances(design, versions, weights)
    # Stories that follow each other are often near copies, so they are held out in runs.
    folds, held_out = numbers * BLOCKS // (numbers.max() + 1) % FOLDS, np.empty(len(rows))
    for fold in range(FOLDS):
        found = _ridge(design, versions, weights * (folds != fold), variances, versions.logs)
        held_out[folds == fold] = design.times(found)[folds == fold]
    guessed = versions.centred(held_out, weights)
    trust = np.clip(weights * guessed @ versions.logs / (weights @ guessed**2 + 1), 0, 1)
    found = trust * _ridge(design, versions, weights, variances, versions.logs)
    regression = Regression.of(encoder, features, found[:, None])
    return Contrasts(1 / versions.noise(trust * held_out), regression, texts)


def _fit_encoder(table: Table, layout: Layout) -> tuple[TableEncoder, list[str]]:
    """Versions differ in wording, so each text also gives its pairs of words and its style."""
    columns = TableEncoder.fit(table, layout.categorical, encodings=layout.encodings).columns
    texts = [each for each in columns if isinstance(each, Text)]
    names = [each.name for each in texts]
    fitted: list[Encoder | Unused] = [each for each in columns if not isinstance(each, Text)]
    styled = _with_styles(table, names)
    for text in texts:
        phrases = msgspec.structs.replace(text.encoding, ngrams=max(text.encoding.ngrams, 2))
        fitted.append(Text.fit(table, text.name, phrases))
        if style := styled.find(_style_of(text.name)):
            fitted.append(Vector.fit(styled, style, Encoding()))
    return TableEncoder([each for each in fitted if not isinstance(each, Unused)]), names


def _measured(clicks: Floats, views: Floats, stories: Ints) -> _Versions:
    """Each version's log rate less its story's, to first order, which is unbiased at few clicks."""
    expected = views * (np.bincount(stories, clicks) / np.bincount(stories, views))[stories]
    return _Versions(stories, clicks / expected - 1, 1 / expected)


class _Design:
    """The features, with the full columns of embeddings kept dense, which is far quicker."""

    def __init__(self, features: Features) -> None:
        matrix, self.groups = features.matrix, features.groups
        counts = np.bincount(matrix.indices, minlength=matrix.shape[1])
        self._is_full = counts > matrix.shape[0] / 2
        self._dense = matrix[:, self._is_full].toarray()
        self._sparse: sparse.csr_array = matrix[:, ~self._is_full]

    def times(self, coefficients: Floats) -> Floats:
        single = coefficients.astype(np.float32)
        return self._dense @ single[self._is_full] + self._sparse @ single[~self._is_full]

    def transposed_times(self, values: Floats) -> Floats:
        found, single = np.empty(len(self.groups)), values.astype(np.float32)
        found[self._is_full], found[~self._is_full] = single @ self._dense, single @ self._sparse
        return found


def _ridge(
    design: _Design, versions: _Versions, weights: Floats, variances: Floats, targets: Floats
) -> Floats:
    """The coefficients' posterior mean, given a prior variance for each table column."""
    sds = np.sqrt(variances)[design.groups]

    def pulled(values: Floats) -> Floats:
        return sds * design.transposed_times(weights * versions.centred(values, weights))

    def curvature(scaled: Floats) -> Floats:
        return scaled + pulled(design.times(sds * scaled))

    operator = LinearOperator((len(sds), len(sds)), curvature, dtype=float)
    return sds * cg(operator, pulled(targets), rtol=1e-3, maxiter=200)[0]


def _prior_variances(design: _Design, versions: _Versions, weights: Floats) -> Floats:
    """MacKay's rule, with the count of settled coefficients estimated from random probes."""
    rng, groups = np.random.default_rng(0), design.groups
    variances = np.r_[0, np.full(groups[-1], FIRST_VARIANCE)]
    probes = rng.choice([-1, 1], (PROBES, len(weights))) / np.sqrt(weights)
    pulls = [design.transposed_times(weights * versions.centred(each, weights)) for each in probes]
    for _ in range(ROUNDS):
        found, *probed = (
            _ridge(design, versions, weights, variances, each) for each in (versions.logs, *probes)
        )
        settled = np.bincount(groups, np.mean(np.multiply(probed, pulls), axis=0)).clip(0)
        variances[1:] = ((np.bincount(groups, found**2) + variances) / (settled + 1))[1:].clip(0, 1)
    return variances


def _style_of(name: str) -> str:
    return f"{name} (style)"


def _with_styles(table: Table, texts: list[str]) -> Table:
    found: Mapping[str, str | None] = {name: table.find(name) for name in texts}
    styles = [
        pl.concat_list(
            pl.col(column).str.count_matches(pattern).log1p().fill_null(0)
            for pattern in STYLES.values()
        ).alias(_style_of(name))
        for name, column in found.items()
        if column and table.frame[column].dtype == pl.String
    ]
    return replace(table, frame=table.frame.with_columns(styles)) if styles else table
