"""Page views through a new service with no settings."""

import numpy as np
import polars as pl
import pytest

import frontlist as fl
from frontlist.evaluation.page_view_site import PageViewSite, Traffic

DAY = 86_400


def read(site, pairs):
    """Each pair is one session's two views."""
    views = [{"session": f"s{n}", "item": item} for n, pair in enumerate(pairs) for item in pair]
    assert site.post("feedback", views)["accepted"] == len(views)


def top(site, **visit):
    """The item with the highest score, whichever slot the policy gave it."""
    shown = site.post("recommend", {"k": 100, "dry_run": True, **visit})["items"]
    return max(shown, key=lambda each: each["score"])["item"]


def test_views_rank_and_personalise_and_survive_a_restart(start, location):
    with start(location) as site:
        read(site, [("a", "b"), ("c", "d"), ("hit",), ("hit",)] * 40)
        site.post("feedback", [{"user": "ann", "item": "a"}, {"session": 7, "item": "c"}])
        visits = {}, {"user": "ann"}, {"session": "7"}, {"recent": ["a", "c"]}, {"related_to": "a"}
        assert [top(site, **visit) for visit in visits] == ["hit", "b", "d", "d", "b"]
        assert "c" not in site.items(session=7)
        before = site.score("b", user="ann")
    with start(location) as site:
        assert site.score("b", user="ann") == before


def test_a_page_that_was_never_listed_is_never_shown(start):
    with start() as site:
        read(site, [("/about-us",)] * 20)
        assert site.items() == ["/about-us"]
        site.put("items", [{"item": "story"}])
        assert site.items() == ["story"]
        site.retrained(force=True)
        assert site.items() == ["story"]


def test_a_click_is_a_read_at_once_and_its_page_view_is_no_second_one(start):
    with start() as site:
        read(site, [("a", "b"), ("c", "d"), ("hit",), ("hit",)] * 40)
        page = site.post("recommend", {"session": "new", "candidates": ["c"]})
        site.post("feedback", [{"decision": page["decision"], "item": "c"}])
        assert top(site, session="new") == "d"
        views = site.service.state.recommenders()[0].pipeline.view_ranking.views
        counted = views.views
        site.post("feedback", [{"session": "new", "item": "c"}])
        assert views.views == counted


@pytest.mark.parametrize("retrains", [False, True])
def test_old_stories_stay_out_of_a_site_that_reports_only_clicks(start, clock, retrains):
    ages = {f"old{n}": 30 * DAY for n in range(1000 if retrains else 4000)} | {
        f"new{n}": 900 * n for n in range(96)
    }
    with start() as site:
        site.put("items", [{"item": item, "starts": clock.now - age} for item, age in ages.items()])
        rng = np.random.default_rng(0)
        for n in range(200 * retrains):
            page = site.post("recommend", {"user": n, "k": 5})
            clicked = [
                e["item"] for e in page["items"] if "new" in e["item"] and rng.random() < 0.05
            ]
            site.post(
                "feedback", [{"decision": page["decision"], "item": item} for item in clicked]
            )
            clock.now += 10
        if retrains:
            site.wait(60)
            assert site.retrained(force=True)["last_attempt"]["result"] == "switched"
        shown = [item for _ in range(100) for item in site.items()]
    # One list in 50 is random, and more than 8 in 100 have a chance of 0.0002.
    assert np.mean(["old" in item for item in shown]) < 0.08


def test_imported_views_are_served_and_retrained_on(start, clock):
    world = PageViewSite(Traffic(20_000, hours=4, backlog=200), 0, clock.now - 4 * 3600)
    log = world.log()
    with start() as site:
        site.import_log(fl.read(log, items=world.items))
        trending = log.tail(1000)["item"].value_counts(sort=True)["item"][:10].to_list()
        assert top(site) in trending
        model = site.retrained(force=True)
        assert model["last_attempt"]["result"] == "switched"
        assert top(site) in trending


def test_page_views_are_exported_apart_from_clicks_and_imported_beside_them(start, tmp_path):
    with start() as site:
        read(site, [("a", "b")])
        site.items(user="ann")
        site.wait(60)
        assert site.export()["response"].to_list() == [0, 0]
        views = pl.read_parquet(tmp_path / "log.views.parquet")
        assert views.drop("time").rows() == [(None, "a", "s0"), (None, "b", "s0")]
        kinds = ["impression", "click", "impression"] + ["page_view"] * 50
        log = {
            "user": [1, 1, 2, *range(3, 53)],
            "item": list("aab") + ["c"] * 50,
            "event_type": kinds,
        }
        site.import_log(fl.read(log))
        assert top(site) == "c"
