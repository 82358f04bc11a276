"""The other models, and the commands that judge a model or a policy."""

from functools import partial

import numpy as np
import polars as pl

import frontlist as fl
from benchmarks.paths.cases import case
from benchmarks.paths.fitting import tables
from frontlist.models.registry import create
from frontlist.objectives import Floor, Goal

MODELS = {
    "popular": {},
    "fobfm": {"iterations": 3, "rank": 3},
    "flda": {"sweeps": 4, "topics": 10, "rank": 0},
    "item-mean": {},
    "item-knn": {},
    "als": {"sweeps": 5},
    "sgd": {"sweeps": 5},
    "bm25": {},
    "bilinear": {},
    "online-plsi": {"iterations": 10},
}
LIVE_ITEMS, SCORED_ITEMS = 40, 20
GOAL = Goal("seconds", [Floor("clicks", keep=0.95)])
GOAL_OPTIONS = "--maximize", "seconds", "--keep", "clicks=0.95"


def data_for(name, site):
    """Towns by words are more pairs of features than a bilinear regression takes."""
    return site.read(ignore="town,title" if name == "bilinear" else ())


def fit(name, site):
    return partial(create(name, MODELS[name]).fit, data_for(name, site))


def predict(name, site):
    if not (path := site / f"short-{name}.model").exists():
        fit(name, site)().save(path)
    return partial(fl.load(path).predict, site / "log.parquet")


for name in MODELS:
    case(f"fit {name}", "Python")(partial(fit, name))
    case(f"predict {name}", "Python")(partial(predict, name))


@case("fit popular", "command")
def _(site):
    return ["fit", *tables(site, "csv"), "--model", "popular", "-o", site / "out.model"]


@case("evaluate", "Python")
def _(site):
    return partial(fl.evaluate, site.read(), "popular", online=True)


@case("evaluate with a report", "command")
def _(site):
    return ["evaluate", *tables(site, "csv"), "--model", "popular", "--report", site / "out.html"]


def random_bucket(site):
    """The site's visitors, each shown one of the items that were live, uniformly."""
    log, items = site / "bucket.csv", site / "lifetimes.parquet"
    if not items.exists():
        events, table = (pl.read_parquet(site / f"{name}.parquet") for name in ("log", "items"))
        first, count = events["time"].min(), len(table)
        step = (events["time"].max() + 1 - first) // (count - LIVE_ITEMS) + 1
        ends = first + step * (1 + np.arange(count))
        offsets = np.random.default_rng(0).integers(LIVE_ITEMS, size=len(events))
        shown = table["item"].gather((events["time"] - first) // step + offsets)
        events.with_columns(item=shown, probability=1 / LIVE_ITEMS).write_csv(log)
        table.with_columns(starts=ends - step * LIVE_ITEMS, ends=ends).write_parquet(items)
    return log, items


@case("replay random and fixed, all items live", "Python")
def _(site):
    item = pl.read_parquet(site / "items.parquet")["item"][0]
    return partial(fl.replay, site / "log.parquet", ["random", f"fixed:{item}"])


@case("replay rlfm", "Python")
def _(site):
    log, items = random_bucket(site)
    return partial(fl.replay, log, site.model(), items=items)


@case("replay popular, learning", "Python")
def _(site):
    log, items = random_bucket(site)
    return partial(fl.replay, log, "popular", items=items, learn=True)


@case("replay random", "command")
def _(site):
    log, items = random_bucket(site)
    return ["replay", log, "--items", items, "--policy", "random"]


@case("experiment", "Python")
def _(site):
    return partial(fl.experiment, site / "log.parquet", users=site / "users.parquet", by="context")


@case("experiment with a report", "command")
def _(site):
    return ["experiment", site / "log.csv", "--metric", "seconds", "--report", site / "out.html"]


@case("simulate", "Python")
def _(site):
    schemes = "bayes2x2", "thompson"
    return partial(fl.simulate, schemes, pool=LIVE_ITEMS, intervals=site.events // 1000, runs=2)


@case("simulate from a log", "command")
def _(site):
    return ["simulate", "--log", random_bucket(site)[0], "--scheme", "bayes2x2", "--runs", 1]


def scores(site):
    """As many pairs as the log has events."""
    if not (path := site / "scores.csv").exists():
        log, rng = pl.read_parquet(site / "log.parquet"), np.random.default_rng(0)
        users = log.select("user").unique(maintain_order=True).head(len(log) // SCORED_ITEMS)
        items = pl.read_parquet(site / "items.parquet").select("item").head(SCORED_ITEMS)
        pairs = users.join(items, how="cross")
        clicks = rng.beta(2, 30, len(pairs))
        seconds = clicks * rng.exponential(40, len(pairs))
        pairs.with_columns(clicks=clicks, seconds=seconds).write_csv(path)
    return path


@case("tradeoff from scores", "Python")
def _(site):
    return partial(fl.tradeoff, scores(site), GOAL)


@case("tradeoff from scores", "command")
def _(site):
    return ["tradeoff", scores(site), *GOAL_OPTIONS, "-o", site / "out.csv"]


@case("tradeoff from a log", "Python")
def _(site):
    return partial(fl.tradeoff, site / "log.parquet", GOAL, model=site.model(), pool=5, points=3)
