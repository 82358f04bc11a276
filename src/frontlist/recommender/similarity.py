"""What a recommender has learned about users and items, as tables."""

import msgspec
import numpy as np
import polars as pl

from frontlist.data.ids import NOBODY
from frontlist.errors import InputError
from frontlist.models.base import Learner
from frontlist.models.entities import NO_ROWS
from frontlist.numerics.arrays import Floats, Ints
from frontlist.recommender.pipeline import Pipeline
from frontlist.recommender.related.settings import Related

FACTORS = "factors"


def _known(learner: Learner, side: str) -> tuple[Ints, pl.Series]:
    names = pl.Series(side, (learner.users if side == "user" else learner.items).names, pl.String)
    rows = np.flatnonzero((names != "").to_numpy()).astype(np.int32)
    return rows, names.gather(rows)


def _blocks(learner: Learner, side: str, rows: Ints) -> Floats | None:
    """Rows of `[bias, factors]`, if the model has factors."""
    try:
        users, items = learner.blocks(*((rows, NO_ROWS) if side == "user" else (NO_ROWS, rows)))
    except NotImplementedError:
        return None
    blocks = users if side == "user" else items
    return blocks if blocks.shape[1] > 1 else None


def vectors(learner: Learner, side: str) -> pl.DataFrame:
    rows, names = _known(learner, side)
    if (blocks := _blocks(learner, side, rows)) is None:
        raise InputError("this model has no factors. Fit an RLFM of rank 1 or more, on users' ids")
    return pl.DataFrame({side: names, "bias": blocks[:, 0], "vector": blocks[:, 1:].copy()})


def similar_items(
    pipeline: Pipeline, learner: Learner, item: str, k: int, by: str, settings: Related
) -> pl.DataFrame:
    """`learner` is the one that would have the factors."""
    if pipeline.learner.items.row(item) == NOBODY:
        raise InputError(f"no item has the id {item!r}")
    own, (rows, names) = learner.items.row(item), _known(learner, "item")
    blocks = _blocks(learner, "item", rows) if by in ("auto", FACTORS) and own != NOBODY else None
    if blocks is not None and (blocks[rows == own, 1:].any() or by == FACTORS):
        factors = blocks[:, 1:].astype(np.float64)
        factors /= np.maximum(np.linalg.norm(factors, axis=1, keepdims=True), 1e-30)
        similarities = np.where(rows == own, -np.inf, factors @ factors[rows == own][0])
    elif by == FACTORS:
        raise InputError("this item has no factors. Compare by cosine, topics or cooccurrence")
    else:
        settings = (
            settings
            if by == "auto"
            else Related(by=by, examples=settings.examples if by == "learned" else None)
        )
        settings = msgspec.structs.replace(settings, duplicates=2.0)  # Copies are the most similar.
        rows, names = _known(pipeline.learner, "item")
        similarities = pipeline.relatedness.between(item, rows, settings)
    best = np.argsort(-similarities, kind="stable")[:k]
    best = best[np.isfinite(similarities[best])]
    return pl.DataFrame(
        {"item": names.gather(best), "similarity": similarities[best].astype(float)}
    )
