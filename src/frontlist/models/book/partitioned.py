"""A fit of RLFM by the book's Algorithm 8.1: from a data set to partitions, and on to a model."""

import numpy as np

from frontlist.data.dataset import Dataset
from frontlist.errors import InputError
from frontlist.models.book.ensemble import Ensemble
from frontlist.models.book.methods import Division, Method
from frontlist.models.book.partitions import Members, Partition, Partitions
from frontlist.models.latent.design import SideDesign, design_events, design_sides, sweep_order
from frontlist.models.latent.offsets import collect_offsets
from frontlist.models.latent.parameters import FittedRLFM
from frontlist.models.latent.responses import odds_correction, response_family
from frontlist.models.rlfm.collecting import (
    ITEM_FORGETTING,
    USER_FORGETTING,
    importances,
    population_from,
    with_latest_features,
)
from frontlist.models.sampled import Run
from frontlist.models.vocabulary import Vocabulary
from frontlist.sampler.families import Gaussian, Logistic


def fit_partitioned(
    data: Dataset,
    family: str,
    rank: int,
    sweeps: int,
    method: Method,
    division: Division,
    processes: int | None,
    run: Run,
) -> FittedRLFM:
    if run.checkpoints is not None or run.earlier is not None:
        raise InputError(
            f"the method {method.name} in partitions takes no checkpoints and no earlier model"
        )
    vocabulary = Vocabulary.of(data, clicks=family == "logistic")
    designs = design_sides(data, vocabulary)
    users, items = map(_members, designs)
    counts = (
        designs[0].spread.rows.sum(len(users.rows)),
        designs[1].spread.rows.sum(len(items.rows)),
    )
    order = sweep_order(*designs)
    response, centre, scale = response_family(data, family, order)
    assert isinstance(response, Gaussian | Logistic)
    events = design_events(data, order)
    responses = family == "logistic", response.responses, response.weights
    log = Partition(0, users.take(order), items.take(order), *responses, events.joined)

    ensemble = Ensemble(
        method,
        0 if designs[0].is_absent else rank,
        sweeps,
        division.by or ("item" if counts[1] > counts[0] else "user"),
        division.runs,
        counts,
        1 + bool(len(events.slots)),
    )
    partitions = Partitions(log, division.count, counts, processes, data.team)
    estimate, covariances = ensemble.fit(partitions, run.progress)

    of_users, of_items = (
        population_from(
            design, side.coefficients, side.covariance, side.blocks[rows], packed[rows], forgetting
        )
        for design, rows, side, packed, forgetting in zip(
            designs,
            (users.rows, items.rows),
            estimate.sides,
            covariances,
            (USER_FORGETTING, ITEM_FORGETTING),
            strict=True,
        )
    )
    level = estimate.level + odds_correction(data, family)
    offsets = collect_offsets(events, estimate.event_coefficients, level)
    blocks = [side.blocks for side in estimate.sides]
    return FittedRLFM(
        vocabulary,
        with_latest_features(of_users, vocabulary.users, data.users),
        with_latest_features(of_items, vocabulary.items, data.items),
        offsets,
        family,
        centre,
        scale,
        estimate.noise_variance,
        estimate.r_hat if np.isfinite(estimate.r_hat) else None,
        importance=importances(designs, (of_users, of_items), blocks, events, offsets, scale),
    )


def _members(design: SideDesign) -> Members:
    team = design.spread.rows
    first = sum(team.gather(design.count)[: team.rank])
    return Members(first + np.arange(design.count), design.features, design.entities)
