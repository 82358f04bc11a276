import io
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

import frontlist as fl
from frontlist.data.dataset import Layout
from frontlist.service.history import History, Selection
from frontlist.service.importing import import_log
from frontlist.service.model_registry import load_version
from frontlist.service.retraining import compare
from frontlist.service.training import dataset_of
from frontlist.store.base import open_store

QUICK = "models.default.settings = {rank = 3, sweeps = 30}\n"
MANUAL = QUICK + "retraining.every = 0\n"


def feed(site, world, events=6000, batches=20):
    site.put("users", world.users.to_dicts())
    site.put("items", world.items.to_dicts())
    for _ in range(batches):
        site.clock.now += 1
        site.post("feedback", world.pairs(events // batches).drop("truth").to_dicts())


def test_with_no_model_it_becomes_personalised_and_can_go_back(start, simulator, location):
    world = simulator(True, events=10)
    with start(location, config=QUICK + "retraining.first_after = 1000") as site:
        site.post("recommend", {"candidates": ["only a candidate"]})
        site.put("items", [{"item": "gone"}])
        site.send("DELETE", "items/gone")
        feed(site, world, 3000)
        assert site.score("i1", user="u1") == site.score("i1", user="u2")
        with ThreadPoolExecutor() as pool:
            done = pool.submit(lambda: (feed(site, world, 3000), site.wait(60)))
            while not done.done():
                assert len(site.post("recommend", {"k": 3, "dry_run": True})["items"]) == 3
            done.result()
        model = site.send("GET", "models")["default"]
        assert model["serving"].startswith("rlfm-")
        assert model["last_attempt"]["comparison"]["high"] < 0
        cold = world.pairs(60, new_users=True, new_items=True)
        scores = [site.score(item, user=user) for user, item in cold["user", "item"].rows()]
        assert np.corrcoef(scores, cold["truth"])[0, 1] > 0.6
        assert set(site.items(k=100)) == set(world.items["item"])
        assert site.items(candidates=["gone"]) == []
    with start(location, config=None) as site:
        assert site.post("recommend", {})["model"] == model["serving"]
        site.post("rollback", {"version": "popular"})
        site.wait()
        assert site.post("recommend", {})["model"] == "popular"


def test_a_new_version_learns_each_later_event_once(start, simulator, clock):
    world = simulator(True, events=10)
    with start(config=MANUAL) as site:
        feed(site, world)
        page = site.post("recommend", {"user": "u1", "candidates": ["i1", "i2"]})
        site.post("feedback", [{"decision": page["decision"], "item": "i2"}])
        assert site.retrained()["last_attempt"]["result"] == "switched"
        site.wait(60)
        feed(site, world, 200, 1)
        version = site.service.state.models["default"].version
        log = site.export().with_columns(pl.col("time").dt.epoch("s"))
        later = log.filter(pl.col("time") >= version.cutoff).select(
            "user", "item", "time", "position", "response"
        )
        assert version.events + len(later) == len(log) == 6202

        by_hand = fl.Recommender(load_version(site.service.store, version))
        by_hand.add_users(world.users)
        by_hand.add_items(world.items)
        by_hand.learn(later)
        for user, item in later["user", "item"].gather_every(40).rows():
            expected = by_hand.recommend(user, candidates=[item]).items[0].score
            assert site.score(item, user=user) == pytest.approx(expected, rel=1e-4)


def test_a_model_is_not_traded_for_a_smaller_or_a_worse_one(
    start, simulator, clicks, clock, tmp_path
):
    world = simulator(True)
    with start(
        model=clicks.model, config="retraining.every = 0\nmodels.default.kind = 'popular'"
    ) as site:
        given = site.send("GET", "models")["default"]["serving"]
        assert "too few" in site.retrained()["last_attempt"]["reason"]
        feed(site, world, 3000)
        assert "Import that history" in site.retrained()["last_attempt"]["reason"]
        with open_store(tmp_path / "data") as store:
            data = fl.read(world.log, world.users, world.items)
            assert import_log(store, data, clock.now)["events"] == 24_000
            with pytest.raises(fl.InputError, match="imported already"):
                import_log(store, data, clock.now)
        model = site.retrained()
        assert (model["serving"], model["last_attempt"]["result"]) == (given, "kept")
        assert model["last_attempt"]["comparison"]["low"] > 0
        assert site.retrained(force=True)["serving"].startswith("popular-")
        site.post("rollback")
        site.wait()
        assert site.post("recommend", {})["model"] == given


def test_imported_ratings_make_a_model_of_ratings(start, simulator, clock, tmp_path):
    world = simulator(False, events=3000)
    with open_store(tmp_path / "data") as store:
        import_log(store, fl.read(world.log, world.users, world.items), clock.now)
    with start(config=QUICK) as site:
        site.wait()
        assert 1 < site.post("recommend", {"user": "u1"})["items"][0]["score"] < 8
        site.post("feedback", [{"user": "u1", "item": "i1", "response": 4.5}])


def test_a_fit_sees_features_as_they_were(start, clock):
    with start(config=MANUAL) as site:
        site.put("users", [{"user": n, "height": n} for n in range(100)] + [{"user": 100}])
        for plan, tone in ("free", "calm"), ("paid", "loud"):
            site.put("users", [{"user": "ann", "plan": plan, "height": "tall"}])
            site.put("items", [{"item": "a", "tone": tone}])
            site.post("recommend", {"user": "ann", "module": "top", "features": {"device": plan}})
            site.post("recommend", {"user_features": {"plan": "guest"}})
            site.wait(7200)
        site.post("feedback", [{"user": n, "item": "a", "response": 0} for n in range(100)])
        store, state = site.service.store, site.service.state
        history = History(store, store.manifest(), state.settings, state.number)
        data = dataset_of(
            history, history.examples(Selection("click", True, state.number), 1000), Layout()
        )
    of_event, of_user, _ = (each.frame for each in data.events.features)
    assert of_user["plan"][:4].to_list() == ["free", "guest", "paid", "guest"]
    assert of_user["height"].to_list() == [None] * 4 + list(range(100))
    assert of_event["device", "module", "item_age"].row(2) == ("paid", "top", "under 3h")
    rows = data.items.rows_as_of(np.zeros(4, np.int32), data.events.numbers["time"][:4])
    assert data.items.features.frame["tone"].gather(rows).to_list() == ["calm"] * 2 + ["loud"] * 2


def test_the_comparisons_interval_allows_for_repeat_visits():
    rng, users = np.random.default_rng(0), np.arange(100).repeat(10)
    names, covered = pl.Series(users.astype(str)), 0
    for _ in range(300):
        found = compare(np.zeros(1000), rng.normal(size=100)[users] + rng.normal(size=1000), names)
        covered += found.low < 0 < found.high
    assert abs(covered / 300 - 0.95) < 4 * (0.95 * 0.05 / 300) ** 0.5


def stored_bytes(store):
    """Everything that a store holds, unpacked."""

    def unpacked(content):
        if content[:4] == b"PAR1":
            return pl.read_parquet(content).write_ndjson().encode()
        if content[:2] == b"PK":
            archive = zipfile.ZipFile(io.BytesIO(content))
            return b"".join(map(archive.read, archive.namelist()))
        return content

    records = filter(None, store.get(range(1, store.bounds()[1] + 1)))
    files = (unpacked(store.files.get(name)) for name in store.files.names())
    return b"".join([*records, *files, store.load_manifest()])


def test_a_deleted_user_is_gone_from_everything_for_good(start, simulator, location, tmp_path):
    def visit(site, user):
        page = site.post("recommend", {"user": user, "user_features": {"town": "Secretville"}})
        click = {"decision": page["decision"], "item": page["items"][0]["item"]}
        site.post("feedback", [click, {"user": user, "item": "i1", "response": 1}])

    world = simulator(True, events=10)
    with start(location, config=MANUAL) as site:
        site.put("users", [{"user": "Secret-login", "group": "a", "name": "Secret name"}])
        site.put("items", [{"item": "i1"}])
        visit(site, "Secret-cookie")
        site.post("links", [{"cookie": "Secret-cookie", "user": "Secret-login"}])
        feed(site, world, 3000)
        site.wait(200_000)
        first = site.retrained(force=True)["serving"]
        feed(site, world, 1000)
        assert site.retrained(force=True)["serving"] != first
        visit(site, "Secret-login")
        store = site.service.store
        assert store.bounds()[0] > 0
        assert b"Secret" in stored_bytes(store)
        assert site.score("i2", user="Secret-login") != pytest.approx(site.score("i2"))

        site.send("DELETE", "users/Secret-cookie")
        assert site.score("i2", user="Secret-login") == pytest.approx(site.score("i2"))
        files = site.export("log.csv", include_open=True)
        assert files["rows"] == 4000
        assert not any(b"Secret" in path.read_bytes() for path in tmp_path.glob("log*.csv"))
        site.wait(60)
        assert b"Secret" not in stored_bytes(store)
        if not store.is_shared:
            assert not any(b"Secret" in path.read_bytes() for path in location.glob("events*"))
        site.post("rollback", {"version": first})
        site.wait()
        assert site.post("recommend", {"dry_run": True})["model"] == first
        assert site.score("i2", user="Secret-login") == pytest.approx(site.score("i2"))
        assert len(site.export()) == 4000
