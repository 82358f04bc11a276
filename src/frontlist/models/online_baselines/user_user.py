"""User-user collaborative filtering whose neighbourhoods include every event learned so far."""

import math
from dataclasses import dataclass

import numpy as np

from frontlist.data.dataset import Dataset
from frontlist.data.ids import NOBODY
from frontlist.errors import InputError
from frontlist.models.base import Learner, Model, Progress
from frontlist.models.online_baselines.tally import (
    FittedTally,
    Scale,
    TallyLearner,
    deviation,
    report,
    tally,
)
from frontlist.models.settings import require_whole
from frontlist.numerics.arrays import Floats, Ints
from frontlist.numerics.jit import inlined, kernel

PRIOR_OVERLAP, PRIOR_SIMILARITY = 10.0, 1.0
"""These shrink a similarity that rests on few items, and a prediction with few neighbours."""
MOST_KEPT = 500_000_000


class NeighbourLearner(TallyLearner):
    def _run(self, users: Ints, items: Ints, counts: Floats, predict: bool) -> Floats:
        names = "totals", "written", "others", "residuals"
        sides = (side[name] for side in (self.of_users, self.of_items) for name in names)
        return _follow(*sides, self.scale, users, items, counts, predict)  # type: ignore[call-arg, arg-type]


@dataclass
class OnlineUserUser(Model[FittedTally]):
    """Averages what an item's latest users made of it, weighted by their likeness to this user.

    Likeness is the cosine of two users' residuals on the items that both have met lately.

    Args:
        window: How many of the latest events are kept for each user and each item.
    """

    name = "online-uu"
    fitted_type = FittedTally

    window: int = 128

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole(self, window=(1, 4096))

    def learner(self) -> Learner:
        return NeighbourLearner(self.fitted)

    def _fit(self, data: Dataset, progress: Progress) -> FittedTally:
        fitted = FittedTally.empty(data)
        if (
            kept := self.window * (len(fitted.vocabulary.users) + len(fitted.vocabulary.items))
        ) > MOST_KEPT:
            raise InputError(
                f"{self.name} would keep {kept:,} events, and the limit is {MOST_KEPT:,}. "
                "Use a smaller window"
            )
        for side in fitted.users, fitted.items:
            shape = len(side["totals"]), self.window
            side["written"] = np.zeros(shape[0], np.int64)
            side["others"], side["residuals"] = np.zeros(shape, np.int32), np.zeros(shape, "f4")
        fitted = NeighbourLearner(fitted).after(data.events)
        progress(1, 1)
        return fitted


@inlined
def _append(
    written: Ints, others: Ints, residuals: Floats, row: int, other: int, residual: float
) -> None:
    place = written[row] % others.shape[1]
    others[row, place], residuals[row, place] = other, residual
    written[row] += 1


@kernel
def _follow(
    user_totals: Floats,
    user_written: Ints,
    user_items: Ints,
    user_residuals: Floats,
    item_totals: Floats,
    item_written: Ints,
    item_users: Ints,
    item_residuals: Floats,
    scale: Scale,
    users: Ints,
    items: Ints,
    counts: Floats,
    predict: bool,
) -> Floats:
    predictions, window = np.zeros((2, len(items))), user_items.shape[1]
    profile = np.zeros(len(item_totals), np.float32)
    for n, item in enumerate(items):
        user, total, weights = users[n], 0.0, PRIOR_SIMILARITY
        if predict and user != NOBODY:
            own = min(user_written[user], window)
            for place in range(own):
                profile[user_items[user, place]] = user_residuals[user, place]
            for place in range(min(item_written[item], window)):
                other = item_users[item, place]
                product = mine = theirs = shared = np.float32(0)
                for entry in range(min(user_written[other], window)):
                    left, right = (
                        profile[np.uintp(user_items[other, entry])],
                        user_residuals[other, entry],
                    )
                    both = np.float32(left != 0)
                    product += left * right
                    mine += left * left
                    theirs += both * right * right
                    shared += both
                if product > 0 and other != user:
                    likeness = float(
                        product / math.sqrt(mine * theirs) * shared / (shared + PRIOR_OVERLAP)
                    )
                    total += likeness * item_residuals[item, place]
                    weights += likeness
            for place in range(own):
                profile[user_items[user, place]] = 0
        mean = (
            scale.mean + deviation(user_totals, user, scale) + deviation(item_totals, item, scale)
        )
        report(mean + total / weights, item_totals[item, 1], scale, predictions, n)
        if counts[1, n] > 0:
            rest = tally(user_totals, user, item_totals, item, counts[0, n], counts[1, n], scale)
            if user != NOBODY:
                _append(user_written, user_items, user_residuals, user, item, rest)
                _append(item_written, item_users, item_residuals, item, user, rest)
    return predictions
