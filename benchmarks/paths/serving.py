"""The loop, objectives and the service. A case that makes single calls makes `CALLS` of them."""

import shutil
import time
import weakref
from functools import partial

import httpx
import numpy as np
import polars as pl

import frontlist as fl
from benchmarks.paths.cases import case, peak_bytes
from benchmarks.paths.fitting import SWEEPS, tables
from benchmarks.servers import Server, wait_for
from frontlist import objectives
from frontlist.client import Client, Feedback
from frontlist.feedback.events import Impression, Outcome, Visit
from frontlist.recommender.batch import top_lists
from frontlist.recommender.rules import Rules
from frontlist.service import maintenance
from frontlist.service.core import Service
from frontlist.service.exporting import export
from frontlist.service.importing import import_log
from frontlist.service.model_registry import install
from frontlist.service.settings import Settings, with_changes
from frontlist.store import records
from frontlist.store.base import Entry, open_store
from frontlist.store.snapshot import code_version

CALLS, POOL, SLOTS = 500, 50, 3
SETTINGS = with_changes(
    Settings(),
    snapshot_every=1e9,
    attribution_window=1e9,
    retraining={"every": 0},
    models={"default": {"settings": {"sweeps": SWEEPS}}},
)
GOAL = objectives.Goal("seconds", [objectives.Floor("clicks", keep=0.95)], slots=[1, 0.6, 0.4])


def table(site, name="log"):
    return pl.read_parquet(site / f"{name}.parquet")


def sample(site, column):
    return table(site)[column].sample(CALLS, seed=0).to_list()


def repeat(call, arguments):
    return lambda: [call(each) for each in arguments]


def recommender(site, *policy, **options):
    return fl.Recommender(fl.load(site.model()), *policy, seed=0, **options)


def renamed(site, name, column):
    """The rows of a table, under ids that no model knows."""
    return table(site, name).with_columns(pl.col(column) + "-new")


@case("Recommender: recommend", "Python")
def _(site):
    return repeat(recommender(site).recommend, sample(site, "user"))


@case("Recommender: recommend under rules", "Python")
def _(site):
    rules = Rules(at_least={"x0": -1}, category="section", per_category=2, shortlist=300)
    return repeat(recommender(site, rules=rules).recommend, sample(site, "user"))


@case("Recommender: recommend_many", "Python")
def _(site):
    return partial(recommender(site).recommend_many, sample(site, "user"))


@case("Recommender: learn a log", "Python")
def _(site):
    return partial(recommender(site).learn, table(site))


@case("Recommender: learn single events", "Python")
def _(site):
    learn, events = recommender(site).learn, table(site).sample(CALLS, seed=0)
    return repeat(lambda e: learn(user=e[0], item=e[1], response=e[2]), events.rows())


@case("Recommender: add_items", "Python")
def _(site):
    return partial(recommender(site).add_items, renamed(site, "items", "item"))


@case("Recommender: remove_users", "Python")
def _(site):
    return partial(recommender(site).remove_users, table(site, "users")["user"].to_list())


@case("related items", "Python")
def _(site):
    recommend = recommender(site).recommend
    return repeat(lambda item: recommend(related_to=item), sample(site, "item"))


@case("related items", "command")
def _(site):
    return ["recommend", site.model(), "--related-to", sample(site, "item")[0]]


@case("recommend to one user", "command")
def _(site):
    return ["recommend", site.model(), "--user", sample(site, "user")[0]]


@case("recommend to all", "command")
def _(site):
    """The work is users × items, so the items are bounded."""
    table(site, "items").select("item").head(300).write_csv(items := site / "some.csv")
    return ["recommend", site.model(), "--all", "--candidates", items, "-o", site / "out.parquet"]


@case("recommend to 10,000 users", "Python")
def _(site):
    served = recommender(site, fl.explore.Greedy())
    return partial(top_lists, served, served.learner.users.names[:10_000], 10)


@case("recommend from each user's candidates", "command")
def _(site):
    lists = ["--candidates", site / "log.csv", "-o", site / "out.parquet"]
    return ["recommend", site.model(), "--all", *lists]


@case("objectives: read and solve", "Python")
def _(site):
    rng, rows = np.random.default_rng(0), np.arange(site.events)
    scores = pl.DataFrame(
        {
            "user": table(site, "users")["user"].gather(rows // 100),
            "item": table(site, "items")["item"].gather(rows % 100),
            "clicks": (clicks := rng.beta(2, 30, site.events)),
            "seconds": clicks * rng.exponential(40, site.events),
        }
    )
    return lambda: objectives.solve(objectives.read_scores(scores, GOAL.objectives), GOAL)


@case("objectives: serve and replan", "Python")
def _(site):
    items = table(site, "items")["item"]
    seconds = dict(zip(items, np.random.default_rng(0).exponential(40, len(items)), strict=True))
    policy = objectives.Planned(GOAL, {"seconds": objectives.AfterClick(seconds)})
    served = recommender(site, policy, rules=Rules(shortlist=300))
    serve = repeat(partial(served.recommend, k=SLOTS), sample(site, "user"))
    return lambda: (serve(), policy.replan())


def emptied(path):
    shutil.rmtree(path, ignore_errors=True)
    return path


def traffic(site, now):
    """A record of each kind that visits leave, for a tenth as many visits as there are events."""
    log, rng = table(site).head(site.events // 10), np.random.default_rng(0)
    pool = table(site, "items")["item"].head(POOL).to_list()
    lists = rng.random((len(log), POOL)).argsort(axis=1)[:, :SLOTS].tolist()
    written = [records.Pool(now, "pool", pool)]
    for visit, (user, click) in enumerate(log["user", "click"].rows(), 1):
        shown = Impression("token", "default", Visit(user), tuple(pool[n] for n in lists.pop()))
        written.append(records.Decided(now, shown, [1 / POOL] * SLOTS, "rlfm", "pool"))
        if click:
            written.append(
                records.Reported(now, [Outcome(len(written), shown.items[0], "click", 1)])
            )
        if visit % 100 == 0:
            written.append(records.Settled(now, len(written)))
        now += 0.01
    return written


def data_directory(site):
    """A fresh copy of one with a model, the site's log as an import, traffic and a snapshot."""
    if not (kept := site / "data").exists():
        with open_store(emptied(site / "making")) as store:
            install(store, SETTINGS, {"default": site.model()}, now := time.time() - 3600)
            import_log(store, site.read(), now)
            store.append([Entry(records.encode(each)) for each in traffic(site, now)])
        (site / "making").rename(kept)
    with open_store(kept) as store:
        snapshot = store.manifest().snapshot
    if snapshot is None or snapshot.code != code_version():
        maintenance.run(maintenance.Job(str(kept), 0, time.time()))
    return shutil.copytree(kept, emptied(site / "copy"))


@case("import", "Python")
def _(site):
    return partial(import_log, open_store(emptied(site / "copy")), site.read(), time.time())


@case("import", "command")
def _(site):
    return ["import", *tables(site, "csv"), "--data", emptied(site / "copy")]


@case("export", "Python")
def _(site):
    return partial(export, open_store(data_directory(site)), site / "out.parquet", time.time())


@case("export", "command")
def _(site):
    return ["export", "--data", data_directory(site), "-o", site / "out.csv", "--no-pools"]


@case("service: start from a model", "Python")
def _(site):
    return partial(Service, open_store(emptied(site / "copy")), SETTINGS, site.model())


@case("service: restart", "Python")
def _(site):
    return partial(Service, open_store(data_directory(site)))


@case("service: restart without a snapshot", "Python")
def _(site):
    store = open_store(data_directory(site))
    store.update(lambda manifest: setattr(manifest, "snapshot", None), time.time())
    return partial(Service, store)


@case("service: retrain", "Python")
def _(site):
    return partial(
        maintenance.run, maintenance.Job(str(data_directory(site)), 0, time.time(), ["default"])
    )


def start(server):
    with server:
        return peak_bytes(server.process.pid)


@case("service: start from a model", "HTTP")
def _(site):
    return partial(start, Server(site.model(), "--data", emptied(site / "copy")))


@case("service: restart", "HTTP")
def _(site):
    return partial(start, Server("--data", data_directory(site)))


def route(name):
    """Marks `function(site, server, client)`. The server lasts as long as its work."""

    def on_a_server(function, site):
        (server := Server("--data", data_directory(site))).start()

        def work():
            requests()
            return peak_bytes(server.process.pid)

        weakref.finalize(work, server.kill)
        requests = function(site, server, Client(server.url, timeout=600))
        return work

    return lambda function: case(name, "HTTP")(partial(on_a_server, function))


@route("POST recommend")
def _(site, server, client):
    return repeat(client.recommend, sample(site, "user"))


@route("related items")
def _(site, server, client):
    return repeat(lambda item: client.recommend(related_to=item), sample(site, "item"))


@route("POST feedback: single clicks")
def _(site, server, client):
    pages = [client.recommend(user) for user in sample(site, "user")]
    return repeat(lambda page: client.outcome(page.decision, page.items[0].item), pages)


@route("POST feedback: a tenth of the log")
def _(site, server, client):
    log = table(site).head(site.events // 10)["user", "item", "click", "context"].rows()
    events = [Feedback(user=u, item=i, response=r, context=c) for u, i, r, c in log]
    return partial(client.feedback, events)


@route("POST links")
def _(site, server, client):
    return repeat(lambda user: client.link(user, f"{user}-login"), sample(site, "user"))


@route("PUT items")
def _(site, server, client):
    return partial(client.put_items, renamed(site, "items", "item").to_dicts())


@route("PUT users")
def _(site, server, client):
    return partial(client.put_users, renamed(site, "users", "user").to_dicts())


@route("PUT contexts")
def _(site, server, client):
    rows = table(site, "users").rename({"user": "context"}).to_dicts()
    return partial(client.put_contexts, rows)


@route("DELETE items")
def _(site, server, client):
    return repeat(client.delete_item, sample(site, "item"))


@route("DELETE users")
def _(site, server, client):
    return repeat(client.delete_user, sample(site, "user"))


@route("GET the dashboard, metrics, models, plans and probes, 10 times")
def _(site, server, client):
    paths = ["/", "/metrics", "/v1/models", "/v1/plans", "/health/live", "/health/ready"]
    return repeat(lambda path: server.get(path).raise_for_status(), paths * 10)


@route("POST retrain and rollback, until each serves")
def _(site, server, client):
    def change(path, body):
        httpx.post(server.url + path, json=body, trust_env=False).raise_for_status()
        wait_for(lambda: not server.get("/v1/models").json()["default"]["pending"])

    return lambda: (change("/v1/retrain", {"force": True}), change("/v1/rollback", {}))
