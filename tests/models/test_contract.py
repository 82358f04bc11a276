"""What every model must do."""

import multiprocessing
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import frontlist as fl
from frontlist.models.file import DOCUMENT
from frontlist.models.registry import create

OTHERS = ["item-knn", "fobfm", "online-uu", "online-plsi"]


@pytest.fixture(scope="module", params=["gaussian", "logistic", "popular", *OTHERS])
def case(request, ratings, clicks):
    world = ratings if request.param == "gaussian" else clicks
    model = fl.Popular().fit(world.log) if request.param == "popular" else world.model
    if request.param in OTHERS:
        model = create(request.param, {}).fit(fl.read(world.log, world.users, world.items))
    return model, world.pairs(300)


def test_pairs_come_back_in_order_and_rows_do_not_affect_each_other(case):
    model, pairs = case
    predicted = model.predict(pairs)
    assert_frame_equal(predicted.drop("mean", "sd"), pairs)
    assert_frame_equal(model.predict(pairs[40:41]), predicted[40:41])
    assert model.predict(pairs[:0]).columns == predicted.columns


def test_unknown_ids_get_a_finite_score_and_more_doubt(case):
    pairs = [{"user": user, "item": item} for item in ("i0", "new") for user in ("u0", "new", None)]
    predicted = case[0].predict(pairs)
    assert predicted["mean"].is_finite().all()
    assert predicted["mean"][1] == predicted["mean"][2]
    doubt = (predicted["sd"] / predicted["mean"]).to_numpy()
    assert (doubt[3:] > doubt[:3]).all()


def test_online_prediction_learns_after_predicting_and_leaves_the_model_alone(case):
    model, pairs = case
    before, online = model.predict(pairs), model.predict(pairs, online=True)
    assert online["mean"][0] == before["mean"][0]
    assert online["mean"][-1] != before["mean"][-1]
    changed = pairs.with_columns(pairs["response"].clone().scatter(299, 1 - (pairs[-1, 2] > 0)))
    assert model.predict(changed, online=True)["mean"].equals(online["mean"])
    assert_frame_equal(model.predict(pairs), before)


def test_a_saved_model_is_the_same_model(case, tmp_path):
    model, pairs = case
    model.save(tmp_path / "a.model")
    loaded = fl.load(tmp_path / "a.model")
    assert loaded.summary() == model.summary()
    assert_frame_equal(loaded.predict(pairs, online=True), model.predict(pairs, online=True))
    assert [path.name for path in tmp_path.iterdir()] == ["a.model"]


def test_damaged_and_foreign_files_are_refused(case, tmp_path):
    path = tmp_path / "a.model"
    case[0].save(path)
    whole = path.read_bytes()
    flipped = whole[:200] + bytes([whole[200] ^ 1]) + whole[201:]
    np.savez(tmp_path / "other.npz", x=[1])
    for content in whole[:-30], flipped, b"", (tmp_path / "other.npz").read_bytes():
        path.write_bytes(content)
        with pytest.raises(fl.InputError, match="not a frontlist model file, or is damaged"):
            fl.load(path)


def test_a_newer_format_is_refused_by_name(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.model", "w") as archive:
        archive.writestr(DOCUMENT, '{"format_version": 99}')
    with pytest.raises(fl.InputError, match="format version 99"):
        fl.load(tmp_path / "a.model")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_predicting_from_threads_and_after_a_fork(case):
    model, pairs = case
    expected = model.predict(pairs)["mean"].to_list()
    with ThreadPoolExecutor(8) as pool:
        for each in pool.map(model.predict, [pairs] * 16):
            assert each["mean"].to_list() == expected

    context = multiprocessing.get_context("fork")
    results, rows = context.Queue(), pairs.to_dicts()
    child = context.Process(target=lambda: results.put(model.predict(rows)["mean"].to_list()))
    child.start()
    try:
        assert results.get(timeout=30) == expected
    finally:
        child.kill()


def test_a_server_may_load_and_then_fork_its_workers(ratings, tmp_path):
    ratings.model.save(tmp_path / "a.model")
    script = """if True:
        import os, sys, frontlist
        model = frontlist.load(sys.argv[1])
        if os.fork():
            sys.exit(os.wait()[1] > 0)
        users = [{"user": "new", "group": "b", "x": 1}]
        print(model.predict([{"user": "new", "item": "i0"}], users=users)["mean"][0])
    """
    printed = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path / "a.model"], timeout=90
    )
    users = [{"user": "new", "group": "b", "x": 1}]
    assert (
        float(printed)
        == ratings.model.predict([{"user": "new", "item": "i0"}], users=users)["mean"][0]
    )


def test_a_model_of_clicks_refuses_a_log_of_clicks_alone():
    for log in {"item": ["a", "b"]}, {"item": ["a", "b"], "click": [1, 1]}:
        with pytest.raises(fl.InputError, match="response"):
            fl.RLFM(family="logistic").fit(pl.DataFrame(log))
        with pytest.raises(fl.InputError, match="response"):
            fl.FOBFM().fit(pl.DataFrame(log))


@pytest.mark.parametrize("kind", [fl.RLFM, fl.Popular, fl.FOBFM])
def test_counts_without_users_give_each_items_rate(kind):
    rates, views = np.array([0.02, 0.03, 0.1, 0.025]), 50_000
    log = pl.DataFrame({"item": list("abcd"), "clicks": rates * views, "views": views})
    predicted = kind().fit(log).predict(log)
    errors = np.sqrt(rates / views)
    assert (abs(predicted["mean"] - rates) < errors).all()
    np.testing.assert_allclose(predicted["sd"], errors, rtol=0.15)
