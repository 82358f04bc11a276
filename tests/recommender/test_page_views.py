"""Ranking by page views, against brute force and known truths."""

import numba
import numpy as np
import polars as pl
import pytest

import frontlist as fl
from frontlist.evaluation.offline.simple_lists import Reads, SimpleLists
from frontlist.evaluation.page_view_site import PLACES, PageViewSite, Traffic, compare_lists
from frontlist.explore import Greedy
from frontlist.models.views import learner as view_learner
from frontlist.online.views import choice, counts, signals

NOW, DAY = 1.8e9, 86_400


def new(model=None, policy=Greedy()):  # noqa: B008
    return fl.Recommender(model, policy, seed=0, clock=lambda: NOW)


def listed(recommender, *user, **visit):
    return [each.item for each in recommender.recommend(*user, **visit).items]


def views_of(recommender):
    return recommender.pipeline.view_ranking.views


@pytest.fixture(scope="module")
def world():
    site = PageViewSite(Traffic(30_000, hours=6, backlog=200), 0, NOW - 6 * 3600)
    log = site.log()
    return site, log, fl.RLFM().fit(fl.read(log, items=site.items))


def test_decayed_counts_are_the_brute_force_sums():
    rng, recommender = np.random.default_rng(0), new()
    firsts, seconds = rng.integers(5, size=6000), 5 + rng.integers(5, size=6000)
    items = np.column_stack([firsts, seconds]).ravel()
    recommender.learn({"session": np.arange(6000).repeat(2), "item": items})
    state, rows = views_of(recommender).counts, recommender.learner.items.find(list("0123456789"))
    weights = 0.5 ** (np.arange(len(items))[::-1] / counts.HALF_LIVES[:, None])
    expected = np.array([np.bincount(items, each) for each in weights]).T
    np.testing.assert_allclose(
        state.items[rows, : counts.BANK] / state.clocks[counts.SCALE], expected, 1e-9
    )

    row = counts.SEGMENT_ROWS + counts.KINDS * rows[2] + counts.NEXT_LATELY
    worth = 2 ** (
        (state.sources[row, counts.STAMP] - len(items)) / counts.HALF_LIVES[counts.MEDIUM]
    )
    found = state.pairs[row, state.partners[row] == rows[7] + 1].item() * worth
    assert found == pytest.approx(
        weights[counts.MEDIUM, 1::2][(firsts == 2) & (seconds == 7)].sum(), 1e-4
    )


def test_the_weights_recover_how_much_a_shared_section_counts():
    """Everyone reads one item at random and then another, `e^1.5` times likelier in its section."""
    rng, recommender, size = np.random.default_rng(0), new(), 120
    sections = np.arange(size) % 6
    recommender.add_items(
        {"item": np.arange(size), "section": sections.astype(str), "starts": [NOW - DAY] * size}
    )
    firsts = rng.integers(size, size=3000)
    appeal = 1.5 * (sections[firsts, None] == sections) - 99 * (firsts[:, None] == np.arange(size))
    seconds = (appeal + rng.gumbel(size=appeal.shape)).argmax(axis=1)
    recommender.learn(
        {"session": np.arange(3000).repeat(2), "item": np.c_[firsts, seconds].ravel()}
    )
    gaps = []
    for first in range(size):
        shown = recommender.recommend(k=size, recent=[first]).items
        odds = np.log([each.score / (1 - each.score) for each in shown])
        is_alike = np.array([sections[int(each.item)] == sections[first] for each in shown])
        gaps.append(odds[is_alike].mean() - odds[~is_alike].mean())
    # About 750 second views are sampled, which gives a standard error of 0.075.
    assert np.mean(gaps) / 0.9 == pytest.approx(1.5, abs=0.3)


def test_a_segment_has_its_own_trend_however_its_accents_are_stored():
    recommender = new()
    regions = ["Li\u00e8ge", "Namur", "Namur"] * 100
    recommender.learn({"item": ["local", "other", "other"] * 100, "region": regions})
    asked = "Li\u00e8ge", "lie\u0300ge", "Namur"
    lists = [recommender.recommend(features={"region": each}).items for each in asked]
    assert lists[0] == lists[1]
    assert [each[0].item for each in lists] == ["local", "local", "other"]


def test_batches_of_any_size_teach_the_same(world):
    site, log, _ = world
    whole, parts = new(), new()
    for recommender, size in (whole, len(log)), (parts, 97):
        recommender.add_items(site.items)
        for part in log.iter_slices(size):
            recommender.learn(part)
    assert whole.recommend("reader-3") == parts.recommend("reader-3")


@pytest.mark.parametrize("response", [{}, {"response": 1}])
def test_clicks_alone_are_page_views(response):
    recommender = new(policy=None)
    recommender.add_items([{"item": item} for item in ("none", "few", "many")])
    items = np.random.default_rng(0).permutation(["many"] * 1000 + ["few"] * 10)
    for user, item in enumerate(items.tolist()):
        recommender.learn(user=user, item=item, **response)
    firsts = recommender.recommend_many([None] * 300, 1)["item"]
    assert (firsts == "many").mean() > 0.95  # All but two thirds of the 2% that are random.


def test_a_model_of_ratings_or_of_clicks_takes_page_views(ratings, clicks):
    for model in ratings.model, clicks.model:
        recommender = new(model)
        last = listed(recommender, k=100)[30]
        recommender.learn({"session": range(2000), "item": [last] * 2000})
        assert listed(recommender)[0] == last


def test_an_old_story_comes_back_when_it_is_read_again(world):
    recommender = new(world[2])
    assert "story-5" not in listed(recommender, k=20)
    recommender.learn({"user": [f"reader-{n}" for n in range(200)], "item": ["story-5"] * 200})
    assert listed(recommender)[0] == "story-5"


@pytest.mark.parametrize(
    "readers", [["one"] * 500, range(500), [None] * 500], ids=["one", "burst", "nobody"]
)
def test_one_id_or_a_burst_of_new_ones_starts_no_trend(world, readers):
    recommender = new(world[2])
    recommender.learn(pl.DataFrame({"user": readers, "item": "story-5"}))
    recommender.learn(world[1].tail(30).select("item", user=pl.lit(None, pl.String)))
    assert "story-5" not in listed(recommender)


def test_an_item_that_fails_in_lists_gives_way_to_one_that_is_clicked():
    recommender = new()
    recommender.learn({"item": ["viewed", "viewed", "viewed", "quiet"] * 500})
    assert listed(recommender)[0] == "viewed"
    for _ in range(20):
        recommender.learn({"item": ["viewed", "quiet"], "clicks": [2, 6], "views": [100, 100]})
    assert listed(recommender)[0] == "quiet"


def test_a_fit_is_what_learning_its_log_gives_and_is_saved_whole(world, tmp_path):
    site, log, model = world
    model.save(tmp_path / "model")
    assert new(fl.load(tmp_path / "model")).recommend("reader-3") == new(model).recommend(
        "reader-3"
    )
    learned = new()
    learned.add_items(site.items)
    learned.learn(log.sort("time", "user", maintain_order=True))
    read = log["item"].unique().to_list()
    tables = [
        views_of(each).counts.items[each.learner.items.find(read)] for each in (learned, new(model))
    ]
    np.testing.assert_allclose(*tables)
    stranger, erased = new(model).recommend("stranger"), model.without_users(["reader-3"])
    assert new(erased).recommend("reader-3") == stranger != new(model).recommend("reader-3")


def test_readers_are_bounded_and_an_evicted_item_leaves_no_counts(monkeypatch):
    monkeypatch.setattr(view_learner, "MOST_READERS", 100)
    recommender = new()
    for n in range(50):
        sessions = np.arange(20 * n, 20 * n + 20).repeat(2)
        recommender.learn(
            {"session": sessions, "item": ["a", "b"] * 20, "time": [NOW - 100 + n] * 40}
        )
    assert len(views_of(recommender).readers) <= 120
    row = recommender.learner.items.row("b")
    recommender.evict_items(["b"])
    state = views_of(recommender).counts
    assert not state.items[row].any()
    assert not state.pairs[state.partners == row + 1].any()
    assert row not in state.reads[: len(views_of(recommender).readers)]


def test_the_fast_log_and_the_solver_are_right():
    values, lower = np.geomspace(1e-20, 1e20, 999).astype(np.float32), np.array([[4.0, 0], [1, 3]])
    log, solve = signals._log, choice._solve
    logs, found = np.empty(999), np.array([1.0, 2.0])

    def run(values, logs, lower, found):
        for n in range(len(values)):
            logs[n] = log(values[n])
        solve(lower, found)

    numba.njit(run)(values, logs, lower, found)
    np.testing.assert_allclose(logs, np.log(values), atol=2e-4)
    np.testing.assert_allclose(found, np.linalg.solve([[4, 1], [1, 3]], [1, 2]))


def test_trending_is_the_brute_force_list():
    rng = np.random.default_rng(0)
    readers, items = rng.integers(300, size=600), rng.zipf(1.5, 600) % 20
    times, forever = np.sort(rng.uniform(0, 5000, 600)), np.full(20, np.inf)
    asked = np.array(
        [n for n in range(300, 600) if items[n] not in items[:n][readers[:n] == readers[n]]]
    )
    lists = SimpleLists(
        Reads(readers, items, times, -forever, forever, rng.random(20)),
        np.arange(300),
        asked,
        5,
        rng,
    )
    for view, rank in zip(asked, lists.ranks("trending"), strict=True):
        scores = np.bincount(
            items[:view], 0.5 ** ((times[view] - times[:view]) / lists.half_life), 20
        )
        scores[items[:view][readers[:view] == readers[view]]] = 0
        assert rank == (min((scores > scores[items[view]]).sum(), 5) if scores[items[view]] else 5)


def test_evaluate_streams_beside_the_simple_lists(world):
    site, log, _ = world
    findings = fl.evaluate(log, items=site.items, catalogue_users=1000)
    values = dict(findings.results.filter(metric="next_ndcg@10")["model", "value"].rows())
    assert set(values) == {"rlfm", "trending", "co-visits", "newest-first", "most-popular"}
    assert values["rlfm"] > values["newest-first"]


def test_it_beats_the_simple_lists_on_the_simulated_site():
    run = compare_lists(PageViewSite(Traffic(100_000, hours=9, lists_per_step=10), 0))
    for place in PLACES:
        means = run.filter(pl.col("hour") >= 6, place=place).drop("place").group_by("list").mean()
        best = means.sort("clicks").row(-1, named=True)
        assert best["list"] == "frontlist"
        assert best["stale"] < 0.03
