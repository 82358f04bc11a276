"""The model file: stored ones open, any fit comes back the same, and damage is never silent."""

import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy import sparse
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.multioutput import MultiOutputRegressor

import frontlist as fl
from frontlist.models.file import FORMAT_VERSION
from frontlist.models.registry import create
from frontlist.models.regressors import Trees

pytestmark = pytest.mark.filterwarnings("ignore::frontlist.ConvergenceWarning")
FIXTURES = Path(__file__).parents[1] / "fixtures"
FOLDERS = [FIXTURES / f"models-{version}" for version in range(1, FORMAT_VERSION + 1)]
STORED = [
    pytest.param(folder / f"{name}.model", columns, id=f"{folder.name}/{name}")
    for folder in FOLDERS
    for name, columns in json.loads((folder / "expected.json").read_text()).items()
]


@pytest.mark.parametrize(("path", "expected"), STORED)
def test_a_stored_model_predicts_and_learns_as_it_did(path, expected):
    model = fl.load(path)
    found = model.predict(path.with_name("pairs.csv"), online=True)
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], np.array(values, float), rtol=1e-3, atol=1e-5)
    assert model.summary()["items"] == 14


ids = st.text(min_size=1, max_size=4)
events = st.lists(st.tuples(st.none() | ids, ids, st.booleans()), min_size=1, max_size=30)


@settings(max_examples=40)
@given(events, st.sampled_from(["rlfm", "popular", "bst"]))
def test_any_fit_comes_back_the_same(tmp_path, events, name):
    rows = [*events, ("a", "b", False), ("b", "a", True)]
    log = pl.DataFrame(rows, ["user", "item", "click"], orient="row").with_columns(context="click")
    model = create(name, {}, rank=2, sweeps=8, threads=1).fit(log)
    model.save(tmp_path / "a.model")
    loaded = fl.load(tmp_path / "a.model")
    assert loaded.fitted.vocabulary.items == list(dict.fromkeys(log["item"]))
    assert_frame_equal(
        *(each.predict(log, online=True) for each in (loaded, model)), check_exact=True
    )


@settings(max_examples=300)
@given(st.floats(0, 1, exclude_max=True), st.integers(0, 7), st.booleans())
def test_a_damaged_file_is_refused_or_unharmed(tmp_path, place, bit, is_cut):
    whole, pairs = FOLDERS[-1] / "rlfm.model", pl.read_csv(FOLDERS[-1] / "pairs.csv")
    content = bytearray(whole.read_bytes())
    at = int(place * len(content))
    content[at] ^= 1 << bit
    (tmp_path / "a.model").write_bytes(content[:at] if is_cut else content)
    with suppress(fl.InputError):
        assert_frame_equal(
            *(fl.load(path).predict(pairs) for path in (tmp_path / "a.model", whole))
        )


@pytest.mark.parametrize(
    "regressor", [RandomForestRegressor(5), MultiOutputRegressor(GradientBoostingRegressor())]
)
def test_stored_trees_predict_as_scikit_learn_does(regressor):
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((400, 6), np.float32) * (rng.random((400, 6)) < 0.5)
    regressor.fit(inputs[:200], inputs[:200, :3] ** 2)
    found = Trees.of(regressor, 3).predict(sparse.csr_array(inputs))
    np.testing.assert_allclose(found, regressor.predict(inputs), atol=1e-5)
