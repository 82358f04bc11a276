"""Facets by the protocol of Agarwal and Chen (2016), section 10.3.2.

`python -m benchmarks.facets [simulated] [kuairand]`
"""

import sys
import warnings

import numpy as np
import polars as pl
from scipy.special import expit

import frontlist as fl
from benchmarks.common import data_folder, header, row
from frontlist.metrics.estimate import Units
from frontlist.metrics.ranking import rank_lists
from frontlist.models.baselines import Bilinear
from frontlist.models.context import BST, CMF, LAT, SMF

RANKS, STRENGTHS, SWEEPS = (2, 6), (10, 100, 1000), 100


def simulated():
    """Facets share three tastes, each with its own weights, and each has two more to itself."""
    rng, users, items, facets, each = np.random.default_rng(0), 1200, 150, 4, 30

    def side(name, count):
        x = rng.standard_normal((count, 3))
        table = pl.DataFrame(x, ["x1", "x2", "x3"]).with_row_index(name)

        def factors(size):
            return 0.3 * x @ rng.standard_normal((3, size)) + rng.normal(0, 0.6, (count, size))

        return table, factors(4), np.stack([factors(3) for _ in range(facets)])

    (people, u, own_u), (things, v, own_v) = side("user", users), side("item", items)
    i = np.repeat(np.arange(users), each * facets)
    j = np.repeat(np.argsort(rng.random((users, items)))[:, :each], facets)
    k = np.tile(np.arange(facets), users * each)
    weights = rng.normal(1, 0.5, (facets, 3))
    score = (u[i, 1:] * v[j, 1:] * weights[k]).sum(1) + (own_u[k, i, 1:] * own_v[k, j, 1:]).sum(1)
    score += (u[i, 0] + v[j, 0] + own_u[k, i, 0] + own_v[k, j, 0]) / 2 - 1 - k / 2
    clicks = (rng.random(len(i)) < expit(score)).astype(int)
    return pl.DataFrame({"user": i, "item": j, "context": k, "response": clicks}), people, things


def kuairand():
    """Users with five actions or more in some facet."""
    folder = data_folder("kuairand")
    log = pl.read_parquet(folder / "log.parquet").rename({"response": "click"})
    facets = ["click", "like", "follow", "comment", "forward"]
    log = log.filter(pl.max_horizontal(pl.col(facets).sum().over("user")) >= 5)
    log = log.drop("context").unpivot(
        facets, index=["user", "item"], variable_name="context", value_name="response"
    )
    return log, folder / "users.parquet", folder / "items.parquet"


def split(log):
    """One facet in which each user acted is held out: a third to tune on, the rest to test."""
    acted = log.filter(pl.col("response") > 0).select("user", "context").unique(maintain_order=True)
    held = acted.sample(fraction=1, shuffle=True, seed=0).unique(
        "user", keep="first", maintain_order=True
    )
    held = held.with_row_index("query")
    queries = log.join(held, on=["user", "context"]).sort("query", "item", "response")
    tuning = pl.col("query") % 3 == 0
    train = log.join(held, on=["user", "context"], how="anti", maintain_order="left")
    return train, queries.filter(tuning), queries.filter(~tuning)


def measures(queries, scores):
    """Each query's P@1, P@3, P@5 and average precision."""
    starts = np.append(0, queries["query"].rle().struct.field("len").cum_sum()).astype(np.int64)
    positive = queries["response"].to_numpy() > 0
    found = {k: rank_lists(scores, positive, starts, k).measures for k in (1, 3, 5)}
    return {f"P@{k}": each[f"precision@{k}"] for k, each in found.items()} | {
        "MAP": found[1]["map"]
    }


def mean(values):
    return Units.of(np.arange(len(values))).mean(values)


def with_interval(estimate, sign=""):
    low, high = estimate.interval()
    return f"{estimate.value:{sign}.4f} ± {(high - low) / 2:.4f}"


def compare(log, users, items):
    train, tuning, test = split(log)
    data = fl.read(train, users, items)

    def joint(kind, **settings):
        model = kind(sweeps=SWEEPS, threads=1, **settings).fit(data)
        return lambda queries: model.predict(queries)["mean"].to_numpy().copy()

    def bilinear(strength):
        models = {
            facet: Bilinear(strength=strength).fit(fl.read(part.drop("context"), users, items))
            for (facet,), part in train.group_by("context")
        }

        def predict(queries):
            scores = np.empty(len(queries))
            for facet, model in models.items():
                own = (queries["context"] == facet).to_numpy()
                scores[own] = model.predict(queries.filter(own))["mean"]
            return scores

        return predict

    entrants = {
        "LAT": (RANKS, lambda rank: joint(LAT, rank=rank, local_rank=2, repeats=False)),
        "BST": (RANKS, lambda rank: joint(BST, rank=rank, repeats=False)),
        "SMF": (RANKS, lambda rank: joint(SMF, rank=rank)),
        "CMF": (RANKS, lambda rank: joint(CMF, rank=rank)),
        "Bilinear": (STRENGTHS, bilinear),
        "LAT with repeats": (RANKS[:1], lambda rank: joint(LAT, rank=rank, local_rank=2)),
    }
    print(f"\n{len(train):,} training rows, {test['query'].n_unique():,} test queries")
    header("Model", "Chosen", "P@1", "P@3", "P@5", "MAP", "LAT less this, MAP", "p, P@1", "p, MAP")
    results = {}
    for name, (choices, fit) in entrants.items():
        fits = {choice: fit(choice) for choice in choices}
        chosen = max(fits, key=lambda c, fits=fits: measures(tuning, fits[c](tuning))["MAP"].mean())
        found = results[name] = measures(test, fits[chosen](test))
        first, whole = (mean(results["LAT"][key]) - mean(found[key]) for key in ("P@1", "MAP"))
        tests = [with_interval(whole, "+"), f"{first.p_value():.2g}", f"{whole.p_value():.2g}"]
        cells = (f"{each.mean():.4f}" for each in found.values())
        row(name, chosen, *cells, *(tests if name != "LAT" else [""] * 3))

    facets = test.unique("query", maintain_order=True)["context"]
    header("MAP by facet", "Queries", *results)
    for facet in facets.unique().sort():
        own = (facets == facet).to_numpy()
        row(facet, own.sum(), *(with_interval(mean(each["MAP"][own])) for each in results.values()))


if __name__ == "__main__":
    warnings.simplefilter("ignore", fl.ConvergenceWarning)
    logs = {"simulated": simulated, "kuairand": kuairand}
    for name in sys.argv[1:] or logs:
        compare(*logs[name]())
