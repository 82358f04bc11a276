"""`Popular`: its settings, and the order in which its parts are fitted."""

from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from frontlist.data.dataset import Dataset, Layout, split_names
from frontlist.data.events import Events
from frontlist.data.stories import VARIANT_OF
from frontlist.errors import InputError
from frontlist.models.base import Learner, Model, Progress, weighted_counts
from frontlist.models.popular.contrasts import fit_contrasts
from frontlist.models.popular.fitting import (
    NO_EFFECT,
    fit_repeats,
    fit_tree,
    item_features,
    require_columns,
    story_numbers,
    times_seen,
)
from frontlist.models.popular.learner import FittedPopular, PopularLearner
from frontlist.models.popular.prior import ItemPrior, fit_prior
from frontlist.models.popular.segments import Segments
from frontlist.models.search import climb, tail_of
from frontlist.models.settings import require_choice, shown_family
from frontlist.models.vocabulary import Vocabulary
from frontlist.numerics.arrays import Floats
from frontlist.online import gamma
from frontlist.online.gamma import beta_binomial, negative_binomial
from frontlist.online.gaussian import DAY, HOUR
from frontlist.online.slots import slots_of

HALF_LIVES = (
    *(days * DAY for days in (365, 30, 7, 3, 1)),
    *(h * HOUR for h in (8, 3, 1, 1 / 3, 0.1)),
)
STRENGTHS, FIRST_STRENGTH = (3000.0, 300.0, 100.0, 30.0, 10.0, 3.0, 1.0), 10.0
FAMILIES = ("auto", "poisson", "binomial")
MOST_SEGMENTS = 1000


@dataclass
class Popular(Model[FittedPopular]):
    """Dynamic click rates for items, with learned slot effects. It can serve unfitted.

    Args:
        half_life: Seconds in which a click loses half its weight. `fit` chooses it by
            predictive likelihood; without a fit it is a day.
        family: `poisson` (Gamma-Poisson, which `auto` means) or `binomial` (Beta-binomial).
        prior_clicks: What an item's prior is worth. `fit` learns it; without a fit it is 4.
            With 0 the estimate is the exponentially weighted moving average.
        segments: Columns of the user or the visit, coarse to fine and separated by commas.
        learned_segments: How many segments to learn from the users' features.
        segment_depth: How many times over the learned segments are split, each into as many.
        category: The item column whose values each get their own prior variance, and for whose
            values users' tastes are learned.
        repeats: Whether to discount an item that the user has seen, if the log supports that.
    """

    name = "popular"
    fitted_type = FittedPopular

    half_life: float | None = None
    family: str = "auto"
    prior_clicks: float | None = None
    segments: str = ""
    learned_segments: int = 0
    segment_depth: int = 1
    category: str | None = None
    repeats: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.half_life is not None and not 0 < self.half_life < np.inf:
            raise InputError(f"half_life must be a positive number, not {self.half_life}")
        if self.prior_clicks is not None and not 0 <= self.prior_clicks < np.inf:
            raise InputError(f"prior_clicks must be 0 or more, not {self.prior_clicks}")
        require_choice(self, family=FAMILIES)
        branches, depth = self.learned_segments, self.segment_depth
        if not (branches >= 0 and 1 <= depth <= 10 and branches**depth <= MOST_SEGMENTS):
            raise InputError(
                "learned_segments must be 0 or more, segment_depth from 1 to 10, and together "
                f"they may make at most {MOST_SEGMENTS:,} segments"
            )
        columns = split_names(self.segments)
        self.segments = ",".join(columns)
        if not self.learned_segments:
            layout = Layout(features=columns)
            vocabulary = msgspec.structs.replace(Vocabulary.empty(), layout=layout)
            self.fitted = self._start(
                vocabulary, ItemPrior(), Segments(columns), self.half_life or DAY
            )

    def learner(self) -> Learner:
        return PopularLearner(self.fitted)

    def blank_learner(self, vocabulary: Vocabulary) -> Learner:
        """For another model's users and items, with no clicks counted yet."""
        return PopularLearner(self._start(vocabulary, ItemPrior(), Segments([]), DAY))

    def summary(self) -> dict[str, Any]:
        fitted = self.fitted
        rates, prior, depth = gamma.Rates(*fitted.rates), fitted.prior, fitted.segments.depth
        state, tree = rates.state.tolist(), fitted.segments.tree
        return super().summary() | {
            "family": "binomial" if state[gamma.IS_BINOMIAL] else "poisson",
            "half_life_days": state[gamma.HALF_LIFE] / DAY,
            "new_item_rate": state[gamma.PRIOR_MEAN],
            "prior_clicks": fitted.prior_clicks or prior.mean * prior.views,
            "slot_multipliers": rates.slot_effects[: int(state[gamma.SLOTS_IN_USE])].tolist(),
            "repeat_multipliers": rates.repeat_effects[1:].tolist(),
            "segment_columns": fitted.segments.columns,
            "learned_segments": self.learned_segments**self.segment_depth if tree else None,
            "segment_prior_clicks": state[gamma.STRENGTH] if depth else None,
            "item_features": prior.regression.encoder.describe() if prior.regression else {},
            "version_prior_clicks": prior.contrasts.shape if fitted.stories else None,
            "user_features": tree.tastes.encoder.describe() if tree else {},
        }

    def _start(
        self,
        vocabulary: Vocabulary,
        prior: ItemPrior,
        segments: Segments,
        half_life: float,
        strength: float = FIRST_STRENGTH,
        repeats: Floats = NO_EFFECT,
    ) -> FittedPopular:
        rates = gamma.start_rates(
            half_life, prior.mean, strength, self.family == "binomial", repeats
        )
        # A trace of the prior keeps the rate of an item with no clicks above 0.
        clicks = None if self.prior_clicks is None else max(self.prior_clicks, 1e-3)
        return FittedPopular.start(vocabulary, prior, clicks, segments, rates)

    def _fit(self, data: Dataset, progress: Progress) -> FittedPopular:
        shown_family("logistic", data.events)
        columns, vocabulary = split_names(self.segments), Vocabulary.of(data, clicks=True)
        require_columns(data, columns, self.category)
        data = replace(data, events=_in_time_order(data.events))
        events, items = data.events, data.events.items.codes
        clicks, views = weighted_counts(events)

        if "position" in events.numbers:
            plain = self._start(vocabulary, ItemPrior(), Segments(), np.inf)
            views *= _settled(plain, events).rates.slot_effects[
                slots_of(events.numbers["position"])
            ]
        repeats: Floats = NO_EFFECT
        if self.repeats and events.users.names and "views" not in events.numbers:
            seen = times_seen(events)
            repeats = fit_repeats(items, seen, clicks, views)
            views *= repeats.take(seen, mode="clip")
        progress(1, 4)
        totals = np.bincount(items, clicks).astype(float), np.bincount(items, views).astype(float)
        features = item_features(data)
        prior = fit_prior(*totals, features, data.layout, self.category)
        contrasts = fit_contrasts(*totals, features, story_numbers(data, features), data.layout)
        prior = msgspec.structs.replace(prior, contrasts=contrasts)
        progress(2, 4)
        segments = Segments(columns)
        if self.learned_segments:
            shape = self.learned_segments, self.segment_depth
            tree = fit_tree(data, clicks, views, self.category, *shape, self.seed)
            segments = Segments(columns, tree)

        tail, half_life, strength = tail_of(events), self.half_life or DAY, FIRST_STRENGTH
        counts = weighted_counts(tail)
        likelihood = beta_binomial if self.family == "binomial" else negative_binomial

        described = _described(self._start(vocabulary, prior, segments, half_life), data)

        def start(half_life: float, strength: float) -> FittedPopular:
            blank = self._start(vocabulary, prior, segments, half_life, strength, repeats)
            rates = gamma.Rates(*blank.rates)._replace(items=gamma.Rates(*described.rates).items)
            return msgspec.structs.replace(described, rates=list(rates))

        def loss(half_life: float, strength: float) -> float:
            learner = PopularLearner(start(half_life, strength))
            means, _, shapes = learner.process_with_shapes(tail, -np.inf, learn=True)
            return -float(likelihood(*counts, shapes, shapes / means).sum())

        if segments.depth:
            strength = min(STRENGTHS, key=lambda each: loss(half_life, each))
        if self.half_life is None and "time" in events.numbers:
            half_life = climb(HALF_LIVES, lambda each: loss(each, strength))
        progress(3, 4)
        learner = _settled(start(half_life, strength), events)
        progress(4, 4)
        return learner.snapshot()


def _in_time_order(events: Events) -> Events:
    times = events.numbers.get("time")
    is_sorted = times is None or (times[:-1] <= times[1:]).all()
    return events if is_sorted else events.take(events.in_time_order())


def _described(start: FittedPopular, data: Dataset) -> FittedPopular:
    """With the items' priors and the users' segments, which are slow to work out."""
    learner = PopularLearner(start)
    if data.users is not None and start.segments.depth:
        learner.put_users(data.users.latest())
    if start.prior.regression or item_features(data).find(VARIANT_OF):
        if data.items is not None:
            learner.put_items(data.items.latest())
        learner.put_features(data.events.items.names, item_features(data))
    return learner.snapshot()


def _settled(start: FittedPopular, events: Events) -> PopularLearner:
    learner = PopularLearner(start)
    learner.update(events)
    # One EM step comes with every few events, which a short log of counts does not supply.
    for _ in range(50):
        gamma.refit(learner.rates, len(learner.items))
    return learner
