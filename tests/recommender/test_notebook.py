"""What a notebook asks of a model and a recommender."""

import subprocess
import sys
import zipfile

import numpy as np
import polars as pl
import pytest
from scipy import sparse

import frontlist as fl
from frontlist.store import recommenders

pytestmark = pytest.mark.filterwarnings("ignore::frontlist.ConvergenceWarning")
NOW = 1.79e9


@pytest.fixture(scope="module")
def log():
    """Users like the items of their own parity."""
    users, items = np.nonzero(np.random.default_rng(0).random((60, 12)) < 0.6)
    log = pl.DataFrame({"user": users, "item": items}).cast({"user": pl.Int32})
    return log.with_columns(rating=1 + 4 * (users % 2 == items % 2))


@pytest.fixture(scope="module")
def model(log):
    return fl.RLFM(rank=2, sweeps=60).fit(log)


def test_lists_are_the_best_unseen_items_and_join_the_log(model, log):
    lists = model.recommend(k=1)
    assert lists.select("user", "item").schema == log.select("user", "item").schema
    assert lists.join(log, on=["user", "item"]).is_empty()
    pairs = lists.select("user").join(log.select("item").unique(), how="cross")
    unseen = model.predict(pairs.join(log, on=["user", "item"], how="anti"))
    best = unseen.group_by("user").agg(pl.col("mean").max()).join(lists, on="user")
    assert best["score"].to_numpy() == pytest.approx(best["mean"].to_numpy(), abs=1e-4)
    first = model.recommend(3, k=1)["item"][0]
    assert fl.Recommender(model, fl.explore.Greedy(epsilon=0)).recommend(3).items[0].item == first


def test_similarities_are_the_cosines_of_the_vectors(model):
    found, vectors = (
        model.similar_items(4, k=5),
        dict(model.item_vectors()["item", "vector"].rows()),
    )
    assert set(found["item"]) == {0, 2, 6, 8, 10}
    units = {item: np.divide(each, np.linalg.norm(each)) for item, each in vectors.items()}
    assert found["similarity"].to_list() == pytest.approx(
        [units[4] @ units[n] for n in found["item"]]
    )
    users = dict(model.user_vectors()["user", "vector"].rows())
    assert np.dot(users[0], vectors[4]) > 0 > np.dot(users[1], vectors[4])
    with pytest.raises(fl.InputError, match="no factors"):
        fl.Popular().item_vectors()


def test_without_factors_items_are_similar_by_their_features():
    recommender = fl.Recommender()
    recommender.add_items({"item": [1, 2, 3, 4], "section": ["a", "b", "a", "b"]})
    assert recommender.similar_items(1, k=1).rows() == [(3, pytest.approx(1))]


def test_a_sparse_matrix_is_a_log_of_counts():
    events = fl.read(sparse.csr_matrix([[0, 3, 0], [1, 0, 0]])).events
    assert (events.users.names, events.items.names) == (["0", "1"], ["1", "0"])
    assert (events.is_positive_only, events.numbers["weight"].tolist()) == (True, [3, 1])


@pytest.mark.parametrize("fitted", [True, False])
def test_a_saved_recommender_goes_on_where_it_was(model, fitted, tmp_path, monkeypatch):
    recommender = fl.Recommender(model if fitted else None, clock=lambda: NOW)
    recommender.add_items([{"item": 50}, {"item": 51}])
    recommender.learn({"user": [1, 2, 99], "item": [50, 51, 50], "response": [1, 0, 1]})
    recommender.learn(user=7, item=51)
    recommender.save(path := tmp_path / "a.recommender")
    loaded = fl.Recommender.load(path, clock=lambda: NOW)
    for each in recommender, loaded:
        each.learn(user=2, item=50, response=1)
    assert loaded.recommend_many([1, 2, 5, 99]).equals(recommender.recommend_many([1, 2, 5, 99]))
    assert (repr(loaded), repr(fl.load(path))) == (repr(recommender), repr(recommender.model))
    assert zipfile.is_zipfile(path)
    monkeypatch.setattr(recommenders, "STATE_VERSION", 0)
    with pytest.raises(fl.InputError, match="Upgrade"):
        fl.Recommender.load(path)


def test_reprs_are_short(model, log):
    assert repr(fl.RLFM(rank=3)) == "RLFM(rank=3)"
    assert (
        repr(model) == f"<RLFM(rank=2, sweeps=60) fitted on {len(log)} events, 60 users, 12 items>"
    )
    assert "12 items, 12 live, 60 users" in repr(fl.Recommender(model))


def test_an_empty_list_says_why():
    recommender = fl.Recommender(clock=lambda: NOW)
    assert "no items yet" in recommender.recommend().reason
    recommender.add_items([{"item": "a", "ends": NOW - 60}])
    assert "'a': It ended" in recommender.recommend().reason
    recommender.add_items([{"item": "b"}])
    assert recommender.recommend().reason is None


def test_children_of_a_fork_explore_apart():
    script = """if True:
        import os, frontlist as fl
        recommender = fl.Recommender(None, fl.explore.Thompson(), seed=0)
        items = [str(n) for n in range(50)]
        recommender.recommend(candidates=items)
        for _ in range(2):
            if not os.fork():
                print(recommender.recommend(candidates=items), flush=True)
                os._exit(0)
            os.wait()
    """
    assert (
        len(set(subprocess.check_output([sys.executable, "-c", script], timeout=200).splitlines()))
        == 2
    )


def changing_winner():
    rng, steps = np.random.default_rng(1), np.arange(6000)
    items = rng.choice(["a", "b"], len(steps))
    clicks = rng.random(len(steps)) < np.where((items == "a") == (steps < 4500), 0.2, 0.05)
    return pl.DataFrame({"item": items, "click": clicks, "time": NOW - 172.8 * steps[::-1]})


def scores(*tables):
    recommender = fl.Recommender(None, fl.explore.Greedy(epsilon=0), clock=lambda: NOW)
    for table in tables:
        recommender.learn(table)
    return {each.item: each.score for each in recommender.recommend().items}


def test_the_order_of_timed_rows_does_not_choose_the_winner():
    log = changing_winner()
    assert list(expected := scores(log)) == ["b", "a"]
    assert scores(log.reverse()) == expected
    assert list(scores(*log.reverse().iter_slices(500))) == ["b", "a"]


def test_one_event_from_the_future_changes_little():
    log, stray = changing_winner(), [{"item": "a", "click": 0, "time": NOW + 3e8}]
    with pytest.warns(fl.InputWarning, match="far ahead"):
        assert scores(log[:2000], stray, log[2000:]) == pytest.approx(scores(log), rel=0.01)


def test_vectors_come_from_any_model_with_factors(log):
    views = log.drop("rating").with_columns(time=NOW - pl.int_range(pl.len()))
    for model in fl.baselines.ALS(rank=2).fit(log), fl.RLFM(rank=2).fit(views):
        assert model.item_vectors()["vector"].to_numpy().shape == (12, 2)
    with pytest.raises(fl.InputError, match="no factors"):
        fl.baselines.Blend().fit(log).item_vectors()


def test_online_predictions_follow_the_times_and_not_the_rows():
    log = changing_winner()
    expected = fl.Popular().predict(log, online=True)["mean"]
    stray = log[:1].with_columns(time=NOW + 3e8)
    with pytest.warns(fl.InputWarning, match="far ahead"):
        found = fl.Popular().predict(pl.concat([log.reverse(), stray]), online=True)["mean"]
    assert found[:-1].reverse().equals(expected)
