"""RLFM for positive-only logs."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
from scipy import sparse

from frontlist.data.dataset import Dataset
from frontlist.errors import InputError
from frontlist.features.profiles import pair_totals
from frontlist.models.importance import importance, partner_moments
from frontlist.models.regression import Regression
from frontlist.models.rlfm.design import SideDesign, design_sides
from frontlist.models.rlfm.meeting import Meeting
from frontlist.models.roster import Roster
from frontlist.models.scored.fitted import FittedScores, Sum
from frontlist.models.scored.folding import Content, Folding, FoldingSide, words_of
from frontlist.models.scored.rows import DenseRows, SparseRows
from frontlist.models.scored.scorer import Vectors
from frontlist.numerics.arrays import Floats, Ints
from frontlist.sampler.chain import Chain
from frontlist.sampler.factors import Side
from frontlist.sampler.implicit import Implicit, ImplicitBlock, confidence_for, strengths_of
from frontlist.sampler.priors import RegressionPrior
from frontlist.sampler.workers import Workers

UNSEEN_WEIGHT = 3.0
SCORE_UNIT = 1 / 6  # A score of 1 is a sure thing, and taken for 400 times the odds of a 0.
SAMPLED_PAIRS, PROFILES_AT_ONCE = 5000, 2000


def positives(data: Dataset) -> Dataset:
    """The events that chose something, with counts of clicks turned into weights."""
    events = data.events
    counts = events.column("weight", 1) * (events.column("response", 1) > 0)
    if "views" in events.numbers:
        counts *= events.column("response", 1)
    if not counts.any():
        raise InputError(f"{events.source.name} has no event with a response and weight above 0")
    numbers = {role: events.numbers[role] for role in events.numbers.keys() & {"time"}}
    data = replace(data, events=replace(events, numbers=numbers | {"weight": counts}))
    return data if counts.all() else data.take(np.flatnonzero(counts))


def fit_positive_only(
    data: Dataset,
    rank: int | None,
    sweeps: int,
    confidence: float | None,
    seed: int,
    workers: Workers,
    on_sweep: Callable[[], None],
    meeting: Meeting | None = None,
) -> FittedScores:
    data = positives(data)
    roster, rng = Roster.of(data, clicks=True), np.random.Generator(np.random.SFC64(seed))
    users, items = design_sides(data, roster)
    shape = users.features.matrix.shape[0], items.features.matrix.shape[0]
    counts = pair_totals(users.entities, items.entities, data.events.numbers["weight"], shape)
    meeting = meeting or Meeting()
    if rank is None:
        rank = min(meeting.largest_default_rank, max(min(shape) // 8, 4))
    rank, confidence = 0 if users.is_absent else rank, confidence or confidence_for(counts)
    who, what = (each.astype(np.int32) for each in counts.nonzero())
    strengths = counts.copy()
    strengths.data = strengths_of(counts.data)

    def side_of(design: SideDesign, own: Ints, other: Ints, stream: Any, size: int) -> Side:
        prior = RegressionPrior(design.features, size, stream)
        return Side(ImplicitBlock(own, other, prior, UNSEEN_WEIGHT, rng), prior)

    streams = rng.spawn(2)
    of_users = partial(side_of, users, who, what, streams[0])
    of_items = partial(side_of, items, what, who, streams[1])
    term = meeting.term(of_users, of_items, rank, items, rng)
    chain = Chain(Implicit(strengths.data, UNSEEN_WEIGHT * confidence), [term], workers, rng)
    chain.run(sweeps, on_sweep)
    term, items = meeting.served(term, items)
    blocks = [cast(ImplicitBlock, each.block) for each in (term.users, term.items)]
    rank = blocks[0].size - 1
    # Users end at their conditional means, which is where learning online will keep them.
    blocks[0].noisy = False
    blocks[0].prior.means[:, : rank + 1] = blocks[0].prior.predict(
        term.users.averages["newcomer_coefficients"]
    )
    chain.working.residuals[:] = 1
    blocks[0].draw(term.items.design(), chain.working)

    report: dict[str, Any] = {"rank": rank, "sweeps": sweeps, "confidence": confidence}
    sides, influence = [], {}
    for name, design, side, other, block in (
        ("user", users, term.users, term.items, blocks[0]),
        ("item", items, term.items, term.users, blocks[1]),
    ):
        regression = Regression.of(
            design.encoder, design.features, side.averages["newcomer_coefficients"]
        )
        priors = Vectors.of(regression, design.known, len(design.described))
        means = DenseRows(priors.rows.values.copy(), rank + 1, priors.rows.count)
        means.put(np.arange(design.named), block.values[: design.named, : rank + 1])
        sides.append(FoldingSide(means, priors, block.prior.precision, block.zeros(other.design())))
        report[f"{name}_features"] = design.encoder.describe()
        moments = partner_moments(other.block.values[:, : rank + 1])
        if design.encoder.columns:
            influence[name] = importance(design.encoder, design.features, regression.apply, moments)

    popularity = np.bincount(what).astype(np.float32)
    content = _content(items, strengths[: users.named], confidence, rng)
    scorer = Folding(
        sides[0], sides[1], content, SparseRows.of(counts[: users.named]), popularity,
        items.named, UNSEEN_WEIGHT * confidence,
    )  # fmt: skip
    for role, table in ("user", data.users), ("item", data.items):
        if table is not None and np.isfinite(table.valid_from).any():
            index, latest = getattr(roster, f"{role}_index"), table.latest()
            getattr(scorer, f"put_{role}s")(index.find(latest.ids.names), latest.features)
    found = report | {"content_weight": content.weight, "importance": influence}
    encoders = {"user": users.encoder, "item": items.encoder}
    return FittedScores(
        roster, "implicit", Sum.of(scorer), encoders, popularity, found, unit=SCORE_UNIT
    )


def _content(
    items: SideDesign, strengths: sparse.csr_array, confidence: float, rng: np.random.Generator
) -> Content:
    """Weigh the match as if it alone had to predict the ones, each left out of its own profile."""
    encoder, words = items.encoder, words_of(items.encoder, items.features.matrix)
    rarities = np.log((words.shape[0] + 1) / (words.count_nonzero(axis=0) + 0.5)).astype(np.float32)
    known = words_of(encoder, encoder.encode(items.known, len(items.described)).matrix)
    empty = sparse.csr_array((0, words.shape[1]))
    content = Content(encoder, SparseRows.of(known), rarities, SparseRows.of(empty))
    if not words.nnz or not strengths.nnz:
        return content

    pairs = strengths.tocoo()
    picked = rng.permutation(pairs.nnz)[:SAMPLED_PAIRS]
    own = words[pairs.col[picked]]
    sums = strengths[pairs.row[picked]] @ words - sparse.diags_array(pairs.data[picked]) @ own
    sums.data[sums.data < 1e-5] = 0
    sums.eliminate_zeros()
    profiles = content.profiles_of(sums)
    seen: Floats = profiles.multiply(own).sum(axis=1)
    unseen = (profiles @ words[rng.integers(words.shape[0], size=200)].T).toarray()
    content.typical, mass = float(unseen.mean()), confidence * pairs.nnz / np.prod(strengths.shape)
    seen -= content.typical
    if seen.mean() > 3 * seen.std() / np.sqrt(len(seen)) + 1e-6:
        content.weight = float(mass * seen.mean() / (unseen.var() + mass * (seen**2).mean()))
        for first in range(0, strengths.shape[0], PROFILES_AT_ONCE):
            rows = np.arange(first, min(first + PROFILES_AT_ONCE, strengths.shape[0]))
            content.profiles.put(rows, content.profiles_of(strengths[rows] @ words))
    return content
