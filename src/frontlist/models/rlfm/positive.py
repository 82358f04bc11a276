"""RLFM for positive-only logs."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
from scipy import sparse

from frontlist.data.dataset import Dataset
from frontlist.data.events import Events
from frontlist.data.shards import whole_log
from frontlist.errors import InputError
from frontlist.features.profiles import pair_totals
from frontlist.models.latent.design import SideDesign, design_sides
from frontlist.models.regression import Regression, importance, partner_moments
from frontlist.models.rlfm.interaction import Interaction
from frontlist.models.sampled import Run, start_side
from frontlist.models.scored.fitted import FittedScores, Sum
from frontlist.models.scored.folding import ContentMatch, Folding, FoldingSide, words_of
from frontlist.models.scored.rows import DenseRows, SparseRows
from frontlist.models.scored.scorer import Vectors
from frontlist.models.vocabulary import Vocabulary
from frontlist.numerics.arrays import Floats, Ints
from frontlist.sampler.chain import Chain
from frontlist.sampler.factors import FactorTerm, Side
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
        part = "a partition of " * (data.team.size > 1) + events.source.name
        raise InputError(f"{part} has no event with a response and weight above 0")
    numbers = {role: events.numbers[role] for role in events.numbers.keys() & {"time"}}
    data = replace(data, events=replace(events, numbers=numbers | {"weight": counts}))
    return data if data.team.all(counts.all()) else data.take(np.flatnonzero(counts))


class _Log(NamedTuple):
    """A positive-only log as a matrix of users by items."""

    data: Dataset
    vocabulary: Vocabulary
    users: SideDesign
    items: SideDesign
    counts: sparse.csr_array

    @classmethod
    def of(cls, data: Dataset) -> "_Log":
        vocabulary = Vocabulary.of(data, clicks=True)
        users, items = design_sides(data, vocabulary)
        weights, shape = data.events.numbers["weight"], (users.count, items.count)
        return cls(
            data,
            vocabulary,
            users,
            items,
            pair_totals(users.entities, items.entities, weights, shape),
        )


class _Found(NamedTuple):
    """What the chain found for the users or the items."""

    blocks: Floats
    """Of the entities that have names."""
    coefficients: Floats
    precision: Floats
    zeros: Floats
    moments: Floats


def fit_positive_only(
    data: Dataset,
    rank: int | None,
    sweeps: int,
    confidence: float | None,
    seed: int,
    workers: Workers,
    run: Run,
    interaction: Interaction,
) -> FittedScores:
    log, rng = _Log.of(positives(data)), np.random.Generator(np.random.SFC64(seed))
    users, items, counts = log.users, log.items, log.counts
    shape = [side.spread.rows.sum(side.count) for side in (users, items)]
    if rank is None:
        rank = min(interaction.largest_default_rank, max(min(shape) // 8, 4))
        rank = rank if run.earlier is None else _folding(run.earlier).users.blocks.size - 1
    rank = 0 if users.is_absent else rank
    confidence = confidence or confidence_for(shape[0] * shape[1] / data.team.sum(counts.nnz))
    who, what = (each.astype(np.int32) for each in counts.nonzero())

    def side_of(design: SideDesign, own: Ints, other: Ints, stream: Any, size: int) -> Side:
        prior = RegressionPrior(design.features, size, stream, None, design.spread.rows)
        block = ImplicitBlock(own, other, prior, UNSEEN_WEIGHT, rng, design.spread.events)
        return Side(block, prior)

    streams = rng.spawn(2)
    of_users = partial(side_of, users, who, what, streams[0])
    of_items = partial(side_of, items, what, who, streams[1])
    term = interaction.term(of_users, of_items, rank, items, rng)
    if run.earlier is not None:
        _start_from(run.earlier, term, log.data.events)
    family = Implicit(strengths_of(counts.data), UNSEEN_WEIGHT * confidence)
    run.sample(chain := Chain(family, [term], workers, rng), sweeps)
    term, items = interaction.served(term, items)
    # Users end at their conditional means, which is where learning online will keep them.
    block, coefficients = term.users.block, term.users.averages["newcomer_coefficients"]
    block.noisy, block.prior.means[:, : block.size] = False, block.prior.predict(coefficients)
    chain.working.residuals[:] = 1
    block.draw(term.items.design(), chain.working)

    log, report = log._replace(items=items), {"sweeps": sweeps, "confidence": confidence}
    sides = (users, term.users, term.items), (items, term.items, term.users)
    found = [_found(*each) for each in sides]
    # The model holds every pair, so the leader of a team may as well hold the log.
    if data.team.size > 1 and (whole := whole_log(log.data)) is not None:
        log = _Log.of(whole)
    return _assemble(log, found, report, rng)


def _folding(fitted: FittedScores) -> Folding:
    return cast(Folding, fitted.scores.parts[0][1])


def _start_from(earlier: FittedScores, term: FactorTerm, events: Events) -> None:
    vocabulary, folding = earlier.vocabulary, _folding(earlier)
    for side, rows, blocks in (
        (term.users, vocabulary.user_index.find(events.users.names), folding.users.blocks),
        (term.items, vocabulary.item_index.find(events.items.names), folding.items.blocks),
    ):
        start_side(side, rows, blocks.get(np.arange(blocks.count)))


def _found(design: SideDesign, side: Side, other: Side) -> _Found:
    block, spread = cast(ImplicitBlock, side.block), design.spread
    blocks = block.values[: design.named, : block.size]
    return _Found(
        np.concatenate(spread.rows.collect(blocks) or [blocks]),
        side.averages["newcomer_coefficients"],
        block.prior.precision,
        spread.events.sum(block.zeros(other.design())),
        partner_moments(other.block.values[:, : block.size]),
    )


def _assemble(
    log: _Log, each_side: list[_Found], report: dict[str, Any], rng: np.random.Generator
) -> FittedScores:
    data, vocabulary, users, items, counts = log
    size, confidence = each_side[0].blocks.shape[1], report["confidence"]
    report, sides, influence = {"rank": size - 1} | report, [], {}
    for name, design, found in zip(("user", "item"), (users, items), each_side, strict=True):
        regression = Regression.of(design.encoder, design.features, found.coefficients)
        priors = Vectors.of(regression, design.known, len(design.described))
        means = DenseRows(priors.rows.values.copy(), size, priors.rows.count)
        means.put(np.arange(design.named), found.blocks)
        sides.append(FoldingSide(means, priors, found.precision, found.zeros))
        report[f"{name}_features"] = design.encoder.describe()
        if design.encoder.columns:
            influence[name] = importance(
                design.encoder, design.features, regression.apply, found.moments
            )

    strengths = counts.copy()
    strengths.data = strengths_of(counts.data)
    popularity = np.bincount(counts.indices, minlength=items.count).astype(np.float32)
    content = _content(items, strengths[: users.named], confidence, rng)
    scorer = Folding(
        sides[0], sides[1], content, SparseRows.of(counts[: users.named]), popularity,
        items.named, UNSEEN_WEIGHT * confidence,
    )  # fmt: skip
    for role, table in ("user", data.users), ("item", data.items):
        if table is not None and np.isfinite(table.valid_from).any():
            index, latest = getattr(vocabulary, f"{role}_index"), table.latest()
            getattr(scorer, f"put_{role}s")(index.find(latest.ids.names), latest.features)
    report |= {"content_weight": content.weight, "importance": influence}
    encoders = {"user": users.encoder, "item": items.encoder}
    return FittedScores(
        vocabulary, "implicit", Sum.of(scorer), encoders, popularity, report, unit=SCORE_UNIT
    )


def _content(
    items: SideDesign, strengths: sparse.csr_array, confidence: float, rng: np.random.Generator
) -> ContentMatch:
    """Weigh the match as if it alone had to predict the ones, each left out of its own profile."""
    encoder, words = items.encoder, words_of(items.encoder, items.features.matrix)
    rarities = np.log((words.shape[0] + 1) / (words.count_nonzero(axis=0) + 0.5)).astype(np.float32)
    known = words_of(encoder, encoder.encode(items.known, len(items.described)).matrix)
    empty = sparse.csr_array((0, words.shape[1]))
    content = ContentMatch(encoder, SparseRows.of(known), rarities, SparseRows.of(empty))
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
