"""Assembling FOBFM's regression from a data set, and collecting what EM found."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from scipy.special import logit

from frontlist.data.dataset import Dataset
from frontlist.data.ids import NOBODY, IdColumn
from frontlist.errors import InputError
from frontlist.features.few_rows import CSRArrays
from frontlist.models.base import Progress, weighted_counts
from frontlist.models.fobfm.design import Gaps, Part, SideFeatures
from frontlist.models.fobfm.em import EM, Columns
from frontlist.models.fobfm.parameters import FittedFOBFM, PartnerFactors, Rung
from frontlist.models.fobfm.passes import EventSums, Log, blocks_of, find_cells, limited, times
from frontlist.models.fobfm.population import PartnerMoments
from frontlist.models.latent.design import design_events
from frontlist.models.latent.offsets import collect_offsets
from frontlist.models.rlfm.collecting import ITEM_FORGETTING, USER_FORGETTING
from frontlist.models.vocabulary import Vocabulary
from frontlist.numerics.arrays import Floats, Ints, group_by, pack
from frontlist.online.rank_selection import ranks_up_to
from frontlist.sampler.workers import Workers

SAMPLED_EVENTS = 50_000
"""For the mean and covariance of the features."""
MOST_MATRIX_ENTRIES = 10_000_000
"""Of all owners' covariances in EM. Past it, EM runs on a sample of the owners."""
MOST_INTERACTIONS = 2_000_000
"""Entries of `A`. Past it, the rarest of the owners' features have only a main effect."""


@dataclass(frozen=True)
class Variant:
    projection: str = "learned"
    """`learned`, `principal` or `none`."""
    bilinear: bool = True
    learns: bool = True


class EMRun:
    """One run of EM on one data set."""

    def __init__(
        self,
        data: Dataset,
        vocabulary: Vocabulary,
        family: str,
        per: str,
        variant: Variant,
        factors: PartnerFactors | None,
        rng: np.random.Generator,
        workers: Workers,
    ) -> None:
        self._vocabulary, self._family, self._per, self._variant = vocabulary, family, per, variant
        self._rng, events = rng, data.events
        other, names = (
            "user" if per == "item" else "item",
            {"user": vocabulary.users, "item": vocabulary.items},
        )
        self._owners = SideFeatures(data, per, names[per], rng, described=variant.bilinear)
        self._partners = SideFeatures(data, other, names[other], rng, factors)
        ids = self._owners.ids
        if not ids.names:
            raise InputError(f"per=user needs a user column in {events.source.name}")
        # Visits without a user have no one's factors to learn, so they are left out.
        order, starts = group_by(ids.codes + 1, len(ids.names) + 1)
        order, starts = order[starts[1] :], starts[1:] - starts[1]

        by_time = events.in_time_order()
        firsts = by_time[IdColumn(ids.names, ids.codes[by_time]).first_rows()]
        described = self._owners.total(self._owners.parts(firsts), len(firsts))
        self._owner_gaps = Gaps(self._owners, described)
        constant = sparse.csr_array(np.ones((len(firsts), 1), np.float32))
        self._features = sparse.hstack([constant, described[:, 1:]], format="csr", dtype=np.float64)

        parts, own = self._partners.parts(order), len(self._partners.groups)
        self._design = design = design_events(data, order)
        self._event_groups = np.zeros(0, int) if design.joined is None else design.joined.groups[1:]
        width = own + len(self._event_groups)
        if design.joined is not None:
            rest = design.joined.matrix[:, 1:]
            shifted = rest.data, rest.indices + own, rest.indptr
            parts.append((sparse.csr_array(shifted, (len(order), width)), np.arange(len(order))))
        matrix, rows = _stack(parts, len(order), width)
        chosen = rng.choice(len(order), min(len(order), SAMPLED_EVENTS), replace=False)
        population = PartnerMoments(_sample(matrix, rows[chosen]))
        self._partner_gaps = Gaps(self._partners, population.sample[:, :own])

        responses, views = weighted_counts(events)
        responses, views, self._centre, self._scale = responses[order], views[order], 0.0, 1.0
        self._level = (
            float(logit((responses.sum() + 0.5) / (views.sum() + 1)))
            if family == "logistic"
            else 0.0
        )
        if family == "gaussian":
            self._centre = float(responses.sum() / views.sum())
            deviations = events.responses[order] - self._centre
            self._scale = float(np.sqrt(views @ deviations**2 / views.sum())) or 1.0
            responses = views * deviations / self._scale
        self._views = np.add.reduceat(views, starts[:-1])
        features = CSRArrays(matrix.data, matrix.indices, matrix.indptr.astype(np.int64))
        numbers = (
            responses.astype(np.float32),
            views.astype(np.float32),
            np.zeros(len(order), np.float32),
        )
        log = Log(starts, rows, features, *numbers, *find_cells(starts, rows, features, width))
        self._problem = EventSums(log, population, workers)

    def run(self, rank: int, select_rank: bool, iterations: int, progress: Progress) -> FittedFOBFM:
        variant, count = self._variant, len(self._views)
        learned = rank if variant.projection == "learned" else 0
        most = max(MOST_MATRIX_ENTRIES // (1 + learned + rank) ** 2, 1000)
        owners = np.sort(self._rng.choice(count, min(count, most), replace=False))
        columns = Columns(
            self._partners.groups, self._event_groups, self._owners.groups, self._interacting()
        )
        em = EM(
            self._problem, owners, self._features[owners], columns, learned, rank,
            self._level, 1.0 if self._family == "gaussian" else 0.0, self._rng,
        )  # fmt: skip
        iterations = em.run(iterations, progress)

        # Everything that features predict moves into the offset, and the blocks keep the rest.
        interactions = em.interactions + em.basis @ em.regression[columns.interacting, 1:].T
        biases = em.regression[:, 0].copy()
        biases[0] += em.level
        basis, covariance = self._compress(em, 0 if variant.projection == "none" else rank)
        ranks = ranks_up_to(basis.shape[1]) if select_rank else [basis.shape[1]]
        vectors, priors = self._features[:, columns.interacting], self._features @ biases
        pieces = [
            self._settle(
                some, vectors[some], priors[some], interactions, basis, covariance, em.noise, ranks
            )
            for some in np.array_split(np.arange(count if variant.learns else 0), -(-count // most))
        ]
        rungs = [
            Rung(*map(np.concatenate, zip(*each, strict=True)))
            for each in zip(*pieces, strict=True)
        ]
        return self._collect(
            columns, interactions, biases, basis, covariance, rungs, em.noise, iterations
        )

    def _interacting(self) -> np.ndarray:
        counts = self._features.count_nonzero(axis=0)
        most = max(MOST_INTERACTIONS // len(self._problem.population.mean), 1)
        interacting = np.zeros(len(counts), bool)
        interacting[np.argsort(-counts, kind="stable")[:most]] = True
        return interacting

    def _compress(self, em: EM, rank: int) -> tuple[Floats, Floats]:
        """The `rank` directions of `[B, P]` that vary most, with `θ ~ N(0, I)`, and its prior."""
        sds = np.sqrt(np.diag(em.covariance)[1:])
        rotation, variances = self._problem.population.principal(em.basis * sds)
        rotation = rotation[:, np.flatnonzero(variances > 1e-9)[:rank]]
        covariance = linalg.block_diag(em.covariance[0, 0], np.eye(rotation.shape[1]))
        covariance[0, 1:] = covariance[1:, 0] = em.covariance[0, 1:] / sds @ rotation
        return em.basis * sds @ rotation, covariance

    def _settle(
        self,
        owners: Ints,
        vectors: sparse.csr_array,
        biases: Floats,
        interactions: Floats,
        basis: Floats,
        covariance: Floats,
        noise: float,
        ranks: list[int],
    ) -> list[tuple[Floats, Floats]]:
        """These owners' posterior means and packed covariances, at each rank."""
        priors = np.column_stack([biases, np.zeros((len(owners), basis.shape[1]))])
        means, spreads = priors.copy(), np.tile(covariance, (len(owners), 1, 1))
        precision, grams, shifts = np.linalg.inv(covariance), spreads, priors
        for _ in range(0 if not len(owners) else 1 if noise else 20):
            blocks = blocks_of(owners, vectors, means, spreads)
            grams, slopes, _ = self._problem.expect(
                blocks, interactions, basis, basis[:, :0], noise
            )
            shifts = slopes + times(grams, means - priors)
            spreads = np.linalg.inv(grams + precision)
            steps = limited(priors + times(spreads, shifts) - means, grams, noise)
            means += steps
            if (steps * times(grams, steps)).sum(axis=1).max() < 0.1:
                break
        rungs = []
        for rank in ranks:
            part = slice(rank + 1)
            spreads = np.linalg.inv(grams[:, part, part] + np.linalg.inv(covariance[part, part]))
            means = times(spreads, shifts[:, part])
            rungs.append((means.astype(np.float32), pack(spreads).astype(np.float32)))
        return rungs

    def _collect(
        self,
        columns: Columns,
        interactions: Floats,
        biases: Floats,
        basis: Floats,
        covariance: Floats,
        rungs: list[Rung],
        noise: float,
        iterations: int,
    ) -> FittedFOBFM:
        population, own = self._problem.population, len(self._partners.groups)
        interactions, basis = population.centred(interactions), population.centred(basis)[:own]
        of_events, interactions = np.append(0, interactions[own:, 0]), interactions[:own]
        # The first row and the first column of A are main effects, which the sides keep.
        biases = biases.copy()
        biases[columns.interacting] += interactions[0]
        interactions[0] = 0
        effects, interactions[:, 0] = interactions[:, 0].copy(), 0

        typical = interactions @ self._owner_gaps.mean[columns.interacting] + effects
        variances, shares = self._partner_gaps.variances(np.column_stack([typical, basis]))
        partners = self._partner_gaps.side(effects, 0.0, shares, basis)
        explained, shares = self._owner_gaps.variances(biases[:, None])
        shares *= explained[0] / covariance[0, 0]
        owners = self._owner_gaps.side(biases, 1.0, shares, np.zeros((len(biases), 0)))

        filling = self._owner_gaps.filling[:, columns.interacting]
        used = filling.count_nonzero(axis=1) > 0
        interactions = self._partner_gaps.filling @ (filling[used] @ interactions.T).T
        return FittedFOBFM(
            self._vocabulary,
            self._per,
            owners,
            partners,
            np.ascontiguousarray(interactions, np.float32),
            np.where(used, np.cumsum(used) - 1, NOBODY),
            covariance,
            variances,
            rungs,
            self._views[: len(rungs[0].means)],
            ITEM_FORGETTING if self._per == "item" else USER_FORGETTING,
            collect_offsets(self._design, of_events, 0.0),
            self._family,
            self._centre,
            self._scale,
            noise,
            self._variant.learns,
            iterations,
        )


def _stack(parts: list[Part], events: int, width: int) -> tuple[sparse.csr_array, Ints]:
    """All the parts' rows as one matrix, and which of them make up each event."""
    rows, first = np.empty((events, len(parts)), np.int32), 0
    matrices = [sparse.csr_array((0, width), dtype=np.float32)]
    for place, (matrix, own) in enumerate(parts):
        rows[:, place] = np.where(own == NOBODY, NOBODY, own + first)
        first += matrix.shape[0]
        layout = matrix.data, matrix.indices, matrix.indptr
        matrices.append(sparse.csr_array(layout, (matrix.shape[0], width), np.float32))
    matrix = matrices[1] if len(parts) == 1 else sparse.vstack(matrices, format="csr")
    matrix.indices = matrix.indices.astype(np.int32, copy=False)
    return matrix, rows


def _sample(matrix: sparse.csr_array, rows: Ints) -> sparse.csr_array:
    events, parts = np.nonzero(rows != NOBODY)
    chosen = matrix[rows[events, parts]].tocoo()
    places = events[chosen.row], chosen.col
    return sparse.csr_array((chosen.data, places), (len(rows), matrix.shape[1]))
