"""Several outcomes over HTTP, and logs that have only positives."""

import numpy as np
import polars as pl
import pytest

import frontlist as fl

pytestmark = pytest.mark.filterwarnings("ignore::frontlist.ConvergenceWarning")
MANUAL = "retraining.every = 0\n"
QUICK = {"rank": 1, "sweeps": 30, "threads": 1}
READING = {"columns": {"response": "click,Like,share"}}
RATES = np.array([[0.5, 0.8, 0.1], [0.5, 0.2, 0.4], [0.2, 0.5, 0.7], [0.7, 0.3, 0.2]])
"""Each item's clicks, likes among its clicks, and shares."""


def history(count, rates=RATES, seed=0):
    """A like can only follow a click."""
    rng = np.random.default_rng(seed)
    i, j = rng.integers(50, size=count), rng.integers(len(rates), size=count)
    click, like, share = 1.0 * (rng.random((count, 3)) < rates[j]).T
    log = pl.DataFrame({"user": i, "item": j, "click": click, "Like": like, "share": share})
    return log.with_columns(pl.when(pl.col("click") == 1).then("Like"))


@pytest.fixture(scope="module")
def model():
    return fl.BST(**QUICK).fit(fl.read(history(4000), **READING))


def rates_of(site, items):
    facets = None, "like", "share"
    return np.array([[site.score(item, context=facet) for facet in facets] for item in items])


def assert_near(found, rates, views):
    """Within four standard errors, of which a like has only the clicks to go by."""
    counts = views * np.column_stack([1 + 0 * rates[:, 0], rates[:, 0], 1 + 0 * rates[:, 0]])
    assert (abs(found - rates) < 4 * np.sqrt(rates * (1 - rates) / counts)).all(), found


def test_named_outcomes_teach_facets_through_restarts_retraining_and_export(start, model):
    rng, new, visits = np.random.default_rng(1), np.array([[0.3, 0.9, 0.05], [0.6, 0.1, 0.8]]), 300
    with start(model=model, config=MANUAL) as site:
        outcomes = []
        for _ in range(visits):
            decision = site.post("recommend", {"candidates": ["a", "b"]})["decision"]
            for item, rates in zip("ab", new, strict=True):
                click, like, share = rng.random(3) < rates
                # Two shares, under their own ids, are still one item that was shared.
                kinds = (
                    ["click"] * int(click)
                    + ["like"] * int(click & like)
                    + ["share"] * 2 * int(share)
                )
                outcomes += [{"decision": decision, "item": item, "type": kind} for kind in kinds]
        site.post("feedback", [each | {"id": n} for n, each in enumerate(outcomes)])
        site.wait(60)
        online = rates_of(site, "ab")
        assert_near(online, new, visits / 2)  # Half of the views are in the second slot.
        assert site.items(candidates=["a", "b"], context="like", k=1) == ["a"]
    with start(model=model, config=None) as site:
        np.testing.assert_allclose(rates_of(site, "ab"), online)
        site.import_log(fl.read(history(4000), **READING))  # The state is built again from tables.
        np.testing.assert_allclose(rates_of(site, "ab"), online, rtol=1e-5)
        for _ in range(2):
            site.clock.now += 1
            assert site.retrained(force=True)["last_attempt"]["result"] == "switched"
            assert_near(rates_of(site, "ab"), new, visits / 2)
            assert_near(rates_of(site, range(4)), RATES, 1000)
        log = site.export()
    assert (log["Like"].is_null() == (log["response"] == 0)).all()
    assert log["share"].sum() == sum(each["type"] == "share" for each in outcomes) / 2
    refitted = fl.BST(**QUICK).fit(fl.read(log, columns={"response": "response,like,share"}))
    predicted = refitted.predict([{"item": "a"}, {"item": "b"}])
    assert_near(predicted["mean", "mean_Like", "mean_share"].to_numpy(), new, visits / 2)


def test_a_complete_event_teaches_the_facets_that_it_has(start, model):
    events = history(200, RATES[::-1], seed=2)
    with start(model=model, config=MANUAL + "limit_influence = false") as site:
        sent = events.select("user", "item", response="click", facets=pl.struct("Like", "share"))
        site.post("feedback", sent.to_dicts())
        by_hand = fl.Recommender(model)
        by_hand.learn(events.with_columns(time=site.clock.now))
        expected = by_hand.recommend(candidates=[0], context="Like").items[0].score
        assert site.score(0, context="like") == pytest.approx(expected)
        assert site.export()["Like", "share"].equals(events["Like", "share"])
        for facets, cause in ({"lik": 1}, "not one of the facets"), ({"like": 3}, "not 0 or 1"):
            answer = site.client.post(
                "/v1/feedback", json=[{"item": 0, "response": 1, "facets": facets}]
            )
            assert (answer.status_code, cause in answer.text) == (422, True)


def test_an_import_alone_gives_a_model_of_every_facet(start):
    with start(config=MANUAL + "models.default = {kind = 'bst', settings.sweeps = 30}") as site:
        site.import_log(fl.read(history(4000), **READING))
        site.retrained(force=True)
        assert_near(rates_of(site, range(4)), RATES, 1000)


def test_a_click_fitted_beside_a_number_is_still_reported_as_a_click(start):
    log = history(2000).with_columns(
        seconds=pl.when(pl.col("click") == 1).then(30 + pl.col("user") % 7 + 20 * pl.col("item"))
    )
    model = fl.BST(**QUICK, family="gaussian").fit(
        fl.read(log, columns={"response": "click,seconds"})
    )
    with start(model=model, config=MANUAL) as site:
        for visit in range(40):
            shown = {
                "decision": site.post("recommend", {"candidates": ["a"]})["decision"],
                "item": "a",
            }
            if visit % 4 == 0:
                site.post("feedback", [shown, shown | {"type": "seconds", "value": 90}])
        assert (
            site.client.post("/v1/feedback", json=[shown | {"type": "seconds"}]).status_code == 422
        )
        site.wait(60)
        assert site.score("a") == pytest.approx(0.25, abs=0.15)
        assert site.score("a", context="seconds") == pytest.approx(90, abs=10)


def purchases(users):
    """Even users buy even items."""
    rng = np.random.default_rng(0)
    rows = [(user, 2 * n + user % 2) for user in users for n in rng.choice(20, 8, replace=False)]
    return pl.DataFrame(rows, ["user", "item"], orient="row").sample(
        fraction=1, shuffle=True, seed=0
    )


def test_a_site_with_only_positives_is_imported_served_and_retrained(start):
    def parities(user):
        return {int(item) % 2 for item in site.items(user=user, k=3)}

    config = "buckets = [{name='a', policy='greedy'}, {name='b', share=0, model='popular'}]"
    with start(config=MANUAL + config) as site:
        site.import_log(fl.read(purchases(range(200)), items={"item": range(40)}))
        model = site.retrained(force=True)  # Page views have taught the old version as much.
        assert model["last_attempt"]["comparison"]["low"] < 0
        assert site.service.state.models["default"].recommender.learner.learns_views
        assert (parities(4), parities(7)) == ({0}, {1})

        site.post("feedback", [{"user": "ann", "item": n} for n in (1, 3, 5)])
        site.post("feedback", purchases(range(200, 230)).to_dicts())
        assert parities("ann") == {1}
        assert site.client.get("/health/ready").json()["alarms"] == []
        site.post("recommend", {"user": "bob"})
        site.wait(60)
        assert site.retrained(force=True)["serving"] != model["serving"]
        assert site.service.state.is_positive_only("default")
        assert parities("ann") == {1}
        assert site.export()["response"].sum() == 0
        assert len(pl.read_parquet(site.folder / "log.views.parquet")) == 3 + 30 * 8


def test_positives_alone_teach_a_model_of_click_rates_no_clicks(start, model):
    with start(model=model) as site:
        pairs = fl.read({"item": [0, 1]}).events
        before = site.service.state.recommenders()[0].learner.predict(pairs)["mean"]
        site.import_log(fl.read(purchases(range(10))))
        site.post("feedback", [{"item": 0}] * 20)
        assert (site.service.state.recommenders()[0].learner.predict(pairs)["mean"] == before).all()
