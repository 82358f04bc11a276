"""RLFM for positive-only logs."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl
from scipy import sparse

from frontlist.data.dataset import Dataset
from frontlist.data.events import Events
from frontlist.data.ids import NOBODY, Index
from frontlist.data.shards import whole_log
from frontlist.errors import InputError
from frontlist.features.profiles import pair_totals
from frontlist.models.latent.design import SideDesign, design_sides
from frontlist.models.regression import Regression, importance, partner_moments
from frontlist.models.rlfm.holdout import SIGNALS, Choice, choose, rarities_of
from frontlist.models.rlfm.interaction import Interaction
from frontlist.models.sampled import Run, start_side
from frontlist.models.scored.fitted import FittedScores, Sum
from frontlist.models.scored.folding import (
    ContentMatch,
    Folding,
    FoldingSide,
    Neighbourhood,
    words_of,
)
from frontlist.models.scored.rows import DenseRows, SparseRows
from frontlist.models.scored.scorer import Vectors
from frontlist.models.scored.similar import similarities
from frontlist.models.vocabulary import Vocabulary
from frontlist.numerics.arrays import Floats, Ints
from frontlist.sampler.chain import Chain
from frontlist.sampler.factors import FactorTerm, Side
from frontlist.sampler.implicit import (
    UNSEEN_WEIGHT,
    Implicit,
    ImplicitBlock,
    confidence_for,
    strengths_of,
)
from frontlist.sampler.modes import ModeTerm, PenaltyPrior
from frontlist.sampler.priors import RegressionPrior
from frontlist.sampler.workers import Workers

SWEEPS, MODE_SWEEPS = 30, 10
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

    @property
    def popularity(self) -> Ints:
        return np.bincount(self.counts.indices, minlength=self.items.count)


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
    sweeps: int | None,
    confidence: float | None,
    seed: int,
    workers: Workers,
    run: Run,
    interaction: Interaction,
) -> FittedScores:
    """A log without times gets its settings and a neighbourhood from held-out pairs.

    Other logs, those too small for that, and other interactions are sampled.
    """
    log, rng = _Log.of(positives(data)), np.random.Generator(np.random.SFC64(seed))
    # The model holds every pair, so the leader of a team may as well hold the log.
    whole, is_leader, alone = log, data.team.rank == 0, workers.alone()
    if data.team.size > 1 and (joined := whole_log(log.data)) is not None:
        whole = _Log.of(joined)
    if rank is None and run.earlier is not None:
        rank = _folding(run.earlier).users.blocks.size - 1
    choice = None
    if "time" not in data.events.numbers and type(interaction) is Interaction:
        choice = data.team.decide(None, lambda _: _choose(whole, rank, confidence, seed, alone))
    if choice is None:
        term, report = _sampled_term(log, rank, confidence, interaction, rng)
        strengths, sweeps = strengths_of(log.counts.data), sweeps or SWEEPS
    else:
        term, report = _mode_term(log, choice, rng), choice.settings._asdict()
        popularity = log.items.spread.events.sum(log.popularity)
        rarities = rarities_of(popularity, log.items.spread.rows)
        strengths = strengths_of(log.counts.data) * rarities[log.counts.indices]
        sweeps = sweeps or MODE_SWEEPS
    if run.earlier is not None:
        _start_from(run.earlier, term, log.data.events)
    family = Implicit(strengths, UNSEEN_WEIGHT * report["confidence"])
    run.sample(chain := Chain(family, [term], workers, rng), sweeps)
    term, items = interaction.served(term, log.items)
    # Users end at their conditional means, which is where learning online will keep them.
    block, coefficients = term.users.block, term.users.averages["newcomer_coefficients"]
    block.noisy, block.prior.means[:, : block.size] = False, block.prior.predict(coefficients)
    chain.working.residuals[:] = 1
    block.draw(term.items.design(), chain.working)

    found = [_found(log.users, term.users, term.items), _found(items, term.items, term.users)]
    if whole is log:
        whole = log._replace(items=items)
    report |= {"sweeps": sweeps}
    if choice is None or not is_leader:
        return _assemble(whole, found, report, None, rng)
    report["weights"] = dict(zip(SIGNALS, choice.weights.tolist(), strict=True))
    return _assemble(whole, found, report, _neighbourhood(whole, choice.weights, alone), rng)


def _choose(
    log: _Log, rank: int | None, confidence: float | None, seed: int, workers: Workers
) -> Choice | None:
    """Ids are put in order, so that the choice does not depend on how the log was read."""
    users, items = (
        pl.Series(ids.names, dtype=pl.String)
        for ids in (log.data.events.users, log.data.events.items)
    )
    rows, columns = users.arg_sort().to_numpy(), items.arg_sort().to_numpy()
    counts = log.counts[rows][:, columns].sorted_indices()
    rng = np.random.Generator(np.random.SFC64(seed))
    return choose(counts, users.gather(rows), rank, confidence, rng, workers)


def _side(log: _Log, role: str, prior: RegressionPrior, rng: np.random.Generator) -> Side:
    pairs = [each.astype(np.int32) for each in log.counts.nonzero()]
    design, (own, other) = (log.users, pairs) if role == "user" else (log.items, pairs[::-1])
    return Side(ImplicitBlock(own, other, prior, UNSEEN_WEIGHT, rng, design.spread.events), prior)


def _sampled_term(
    log: _Log,
    rank: int | None,
    confidence: float | None,
    interaction: Interaction,
    rng: np.random.Generator,
) -> tuple[FactorTerm, dict[str, Any]]:
    users, items, pairs = log.users, log.items, log.data.team.sum(log.counts.nnz)
    shape = [side.spread.rows.sum(side.count) for side in (users, items)]
    if rank is None:
        rank = min(interaction.largest_default_rank, max(min(shape) // 8, 4))

    def side_of(role: str, design: SideDesign, stream: Any, size: int) -> Side:
        prior = RegressionPrior(design.features, size, stream, None, design.spread.rows)
        return _side(log, role, prior, rng)

    streams = rng.spawn(2)
    sides = partial(side_of, "user", users, streams[0]), partial(side_of, "item", items, streams[1])
    term = interaction.term(*sides, 0 if users.is_absent else rank, items, rng)
    return term, {"confidence": confidence or confidence_for(shape[0] * shape[1] / pairs)}


def _mode_term(log: _Log, choice: Choice, rng: np.random.Generator) -> ModeTerm:
    """It starts with the users where the search left them. Items are solved first."""
    size, penalty = choice.settings.rank + 1, UNSEEN_WEIGHT * choice.settings.penalty
    users, items = (
        _side(log, role, PenaltyPrior(each.features, size, rng, penalty, each.spread.rows), rng)
        for role, each in (("user", log.users), ("item", log.items))
    )
    users.block.values[:] = 0
    rows = Index(choice.users).find(log.data.events.users.names)
    users.block.values[np.flatnonzero(rows != NOBODY), :size] = choice.blocks[rows[rows != NOBODY]]
    users.draw_priors()
    return ModeTerm(users, items)


def _neighbourhood(log: _Log, weights: Floats, workers: Workers) -> Neighbourhood:
    """In the units of the factors' score."""
    links = similarities(log.counts[: log.users.named], workers).mixed(weights[2:] / weights[0])
    popularity = log.popularity[: log.items.named]
    return Neighbourhood(
        SparseRows.of(links),
        DenseRows.of(weights[1] / weights[0] * np.log1p(popularity)[:, None]),
        DenseRows.of(rarities_of(popularity)[:, None], 1.0),
    )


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
    log: _Log,
    each_side: list[_Found],
    report: dict[str, Any],
    neighbourhood: Neighbourhood | None,
    rng: np.random.Generator,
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
    popularity = log.popularity.astype(np.float32)
    content = _content(items, strengths[: users.named], confidence, rng)
    scorer = Folding(
        sides[0], sides[1], content, SparseRows.of(counts[: users.named]), popularity,
        items.named, UNSEEN_WEIGHT * confidence, neighbourhood=neighbourhood,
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
