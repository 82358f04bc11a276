"""Checkpoints, and starting from an earlier model."""

import dataclasses

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import frontlist as fl
from frontlist.models import checkpoints

pytestmark = pytest.mark.filterwarnings("ignore::frontlist.ConvergenceWarning")
QUICK = {"rank": 2, "sweeps": 24, "threads": 1}
CASES = {
    "gaussian": (fl.RLFM(**QUICK), False),
    "logistic": (fl.RLFM(**QUICK), True),
    "ordinal": (fl.RLFM(family="ordinal", **QUICK), False),
    "implicit": (fl.RLFM(family="implicit", **QUICK), True),
    "mcem": (fl.RLFM(method="mcem", **QUICK), True),
    "flda": (fl.FLDA(topics=2, columns="group", **QUICK), True),
    "bst": (fl.BST(**QUICK), False),
    "lat": (fl.LAT(**QUICK), False),
    "time": (fl.TimeModel(**QUICK), True),
}


@pytest.fixture(autouse=True)
def every_sweep(monkeypatch):
    monkeypatch.setattr(checkpoints, "MOST_OVERHEAD", np.inf)


def data_of(world):
    rows = pl.int_range(pl.len())
    log = world.log.with_columns(pl.col("response").round(), context=rows % 3, time=rows * 600)
    return fl.read(log, world.users, world.items), log[:300]


def interrupt(model, data, folder, at):
    def progress(done, total):
        if done == at:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.fit(data, progress, checkpoints=folder, checkpoint_seconds=0)


def finish(model, data, folder):
    """The first sweep that the fit reports."""
    steps = []
    model.fit(data, lambda done, total: steps.append(done), checkpoints=folder)
    return steps[0]


@pytest.mark.parametrize("case", CASES)
def test_an_interrupted_fit_ends_as_it_would_have(case, simulator, tmp_path):
    model, clicks = CASES[case]
    data, pairs = data_of(simulator(clicks, events=4000))
    expected = dataclasses.replace(model).fit(data).predict(pairs)
    for at in 2, 17:
        interrupt(model, data, tmp_path, at)
    assert len(list(tmp_path.iterdir())) == 1
    assert finish(model, data, tmp_path) == 17
    assert_frame_equal(model.predict(pairs), expected, check_exact=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("change", ["response", "feature", "setting", "damage"])
def test_only_the_same_fit_goes_on(change, simulator, tmp_path):
    world, model = simulator(clicks=False, events=2000), fl.RLFM(**QUICK)
    interrupt(model, data_of(world)[0], tmp_path, 9)
    [saved] = tmp_path.iterdir()
    (tmp_path / "notes.txt").write_text("kept")
    if change == "response":
        world.log[5, "response"] += 1
    elif change == "feature":
        world.items[5, "x"] += 1
    elif change == "setting":
        model.seed = 1
    else:
        saved.write_bytes(saved.read_bytes()[:-1] + b"?")
    assert finish(model, data_of(world)[0], tmp_path) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("case", ["gaussian", "logistic", "implicit", "bst"])
def test_a_short_chain_gains_from_yesterday(case, simulator):
    model, clicks = CASES[case]
    world = simulator(clicks)
    (data, _), pairs = data_of(world), world.pairs(2000).with_columns(context=0, time=0)

    def fit(data, sweeps, seed, **options):
        return dataclasses.replace(model, sweeps=sweeps, seed=seed).fit(data, **options)

    yesterday = fit(data.take(np.arange(2000, len(data))[::-1]), 100, 0)
    settled = fit(data, 200, 1).predict(pairs)["mean"]
    warm, cold = (
        np.mean([(fit(data, 2, seed, start_from=start).predict(pairs)["mean"] - settled).std()
                 for seed in range(3)])
        for start in (yesterday, None)
    )  # fmt: skip
    assert warm < 0.8 * cold


def test_an_unlike_model_is_refused(ratings, clicks):
    data = fl.read(ratings.log)
    for model, earlier, cause in (
        (fl.RLFM(rank=3), ratings.model, "the rank 4, and this fit 3"),
        (fl.RLFM(rank=4), clicks.model, "the family logistic, and this fit gaussian"),
        (fl.RLFM(), fl.Popular().fit(clicks.log), "cannot start from a popular model"),
    ):
        with pytest.raises(fl.InputError, match=cause):
            model.fit(data, start_from=earlier)
