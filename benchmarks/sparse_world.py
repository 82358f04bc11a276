"""Clicks drawn from FOBFM itself: anonymous visitors with a few of many interests."""

import numpy as np
import polars as pl
from scipy.special import expit


class SparseWorld:
    """Every number is in log-odds. Each of the `rank` directions has scores with sd `taste_sd`."""

    def __init__(self, seed, features=1000, held=10, rank=3, taste_sd=0.6, level=-2.0, sections=8):
        self.rng = rng = np.random.default_rng(seed)
        self.held, self.level = held, level
        self.names = pl.Series([f"interest {number}" for number in range(features)])
        self.projection = rng.normal(0, taste_sd, (features, rank))
        self.effects = rng.normal(0, 0.3, features)
        self.interactions = rng.normal(0, 0.3, (features, sections))
        self.section_effects = rng.normal(0, 0.3, sections)
        self._items = 0

    def visitors(self, count):
        """Each visitor's interests: one from each of `held` equal runs of the features."""
        run = len(self.names) // self.held
        return self.rng.integers(run, size=(count, self.held), dtype=np.int16) + run * np.arange(
            self.held, dtype=np.int16
        )

    def lists(self, interests):
        return self.names.gather(interests.ravel()).reshape(interests.shape).arr.to_list()

    def draw(self, items, events_each):
        """A log of new items, in random order and with each event's true rate, and their table."""
        rng, first = self.rng, self._items
        self._items += items
        sections = rng.integers(len(self.section_effects), size=items)
        biases = self.level + self.section_effects[sections] + rng.normal(0, 0.4, items)
        factors = rng.standard_normal((items, self.projection.shape[1]))
        weights = self.effects + self.interactions.T[sections] + factors @ self.projection.T
        item = rng.permutation(np.arange(items).repeat(events_each))
        interests = self.visitors(len(item))
        rates = expit(biases[item] + weights[item[:, None], interests].sum(axis=1) / self.held**0.5)
        names = pl.Series([f"item {first + number}" for number in range(items)])
        log = {
            "item": names.gather(item),
            "interests": self.lists(interests),
            "click": (rng.random(len(item)) < rates).astype(np.int8),
            "truth": rates,
        }
        table = {"item": names, "section": [f"section {number}" for number in sections]}
        return pl.DataFrame(log), pl.DataFrame(table)

    def recovery(self, model):
        """The cosines of the angles between the true directions and the model's leading ones."""
        side, rank = model.fitted.partners, self.projection.shape[1]
        levels = side.encoder.columns[0].levels
        fitted = np.zeros_like(self.projection)
        found = side.loadings[1 : 1 + len(levels), 2 : 2 + rank]
        fitted[[int(level.split()[1]) for level in levels], : found.shape[1]] = found
        visitors = self.visitors(20_000)
        scores = (each[visitors].sum(axis=1) for each in (self.projection, fitted))
        truth, estimate = (np.linalg.qr(each - each.mean(axis=0))[0] for each in scores)
        return np.linalg.svd(truth.T @ estimate, compute_uv=False)
