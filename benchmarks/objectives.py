"""What plans earn: in a simulation with a known truth, and on two public logs.

python -m benchmarks.objectives fresh|approximations|truth|kuairand|hillstrom
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

import frontlist as fl
from benchmarks.common import data_folder, header, row
from benchmarks.objectives_speed import GOAL, population
from frontlist.data.files import load_table
from frontlist.evaluation.report.plots import as_svg
from frontlist.evaluation.tradeoffs.curve import Solver, trace
from frontlist.evaluation.tradeoffs.predictions import Predictions
from frontlist.evaluation.tradeoffs.tradeoff import tradeoff
from frontlist.objectives import Floor, Goal, approximate, solve
from frontlist.objectives.linear import APPROXIMATIONS

FIGURES = Path("docs/benchmarks")


def worst_miss(result):
    return max(1 - held.reached / held.level for held in result.floors)


def judged(plans):
    header("Plan", "Worst miss, in five samples of 100,000 other users", "Seconds gained")
    results = [
        [plan.judge(others) for plan in plans.values()]
        for others in (population(100_000, seed) for seed in range(1, 6))
    ]
    for name, each in zip(plans, zip(*results, strict=True), strict=True):
        gain = np.mean([one.value / one.baseline["seconds"] for one in each]) - 1
        row(name, ", ".join(f"{worst_miss(one):.2%}" for one in each), f"{gain:+.1%}")
    misses = np.max(
        [[1 - held.reached / held.level for held in each[0].floors] for each in results], 0
    )
    header("Floor", "Its share of the baseline's seconds", "Worst miss of the first plan")
    for held, miss in zip(results[0][0].floors, misses, strict=True):
        share = held.baseline / results[0][0].baseline[held.floor.objective]
        row(held.floor.name, f"{share:.1%}", f"{miss:.2%}")


def fresh():
    users = population(100_000)
    judged({"default": solve(users, GOAL), "margin 0": solve(users, GOAL, 0)})


def approximations():
    users = population(100_000)
    judged({name: approximate(users, GOAL, name) for name in APPROXIMATIONS})


def site(seed, users=12_000, items=30, views=150_000):
    """Tastes follow a segment and two numbers, with a part that only a user's clicks reveal."""
    random, segments = np.random.default_rng(seed), np.arange(users) % 10
    traits = random.normal(size=(users, 2))
    tastes = random.normal(size=(10, 3))[segments] + traits @ random.normal(0, 0.5, (2, 3))
    tastes += random.normal(0, 0.5, tastes.shape)
    clicks = expit(random.normal(-2.5, 0.3, items) + tastes @ random.normal(0, 0.25, (3, items)))
    stay = np.exp(random.normal(4, 0.5, items) + random.normal(0, 0.2, (10, items)))[segments]
    # The last third of the users are not in the log.
    who, what = random.integers(users * 2 // 3, size=views), random.integers(items, size=views)
    clicked = random.random(views) < clicks[who, what]
    seconds = clicked * random.exponential(stay[who, what])
    log = pl.DataFrame({"user": who, "item": what, "click": clicked * 1, "seconds": seconds})
    table = {"user": np.arange(users), "segment": [f"s{n}" for n in segments]}
    table = pl.DataFrame(table | {"x": traits[:, 0], "y": traits[:, 1]})
    return log, table, np.array([clicks, clicks * stay])


def true_curve(log, users, truth, model, method):
    """Plan on the log's users, and judge on every user. Rows are clicks and seconds."""
    goal, table = Goal("seconds", [Floor("clicks", keep=0.95)]), load_table(log, "the log")
    data, pool = fl.read(table, users), [str(item) for item in range(truth.shape[2])]
    predictions = Predictions(table, data, goal, model.fit(data), {}, {}, "segment", None, 0)
    seen, _ = predictions.audience(table, data, pool, {}, by_user=True)
    visits = load_table(users.select("user", item=0), "the visits")
    everyone, _ = predictions.audience(visits, fl.read(visits, users), pool, {}, by_user=True)
    curve = trace(Solver(seen, "clicks", method), goal, 12, lambda *_: None)
    totals = [truth.reshape(2, -1) @ each.chances(everyone)[0] for each in curve]
    return np.array(totals).T / truth.shape[1]


def truth():
    header("Seed", "Plan", "Most clicks", "Most seconds", "Least lead in seconds", "Dominated")
    for seed in range(3):
        world = site(seed)
        ours = true_curve(*world, fl.RLFM(rank=3, sweeps=120, threads=1), "dual")
        theirs = true_curve(*world, fl.Popular(segments="segment"), "linear")
        # The most seconds that a personalised plan gets with at least a segmented plan's clicks.
        matched = [ours[1][ours[0] >= clicks].max(initial=0) for clicks in theirs[0]]
        leads = matched / theirs[1] - 1
        row(
            seed,
            "personalised",
            f"{ours[0].max():.4f}",
            f"{ours[1].max():.2f}",
            f"{leads.min():+.1%}",
            "",
        )
        row(
            seed,
            "segmented",
            f"{theirs[0].max():.4f}",
            f"{theirs[1].max():.2f}",
            "",
            f"{(leads > 0).sum()} of {len(leads)}",
        )


def kuairand():
    folder, goal = data_folder("kuairand"), Goal("seconds", [Floor("clicks", keep=0.95)])
    log, users, items = (folder / f"{name}.parquet" for name in ("log", "users", "items"))
    model = fl.RLFM(rank=5, sweeps=100, threads=1).fit(fl.read(log, users, items, ignore="author"))
    found = tradeoff(log, goal, model=model, users=users, segment="user_active_degree")
    plot = replace(found.plot, title="KuaiRand: predicted, not measured")
    (FIGURES / "kuairand-tradeoff.svg").write_bytes(as_svg(plot))
    print(found.facts, found.verdict, found.tables["floors"], found.tables["curve"], sep="\n")


def hillstrom():
    folder, goal = data_folder("hillstrom"), Goal("spend", [Floor("visits", keep=0.95)], "visits")
    log, users = pl.read_parquet(folder / "log.parquet"), folder / "users.parquet"
    log = log.sample(fraction=1, shuffle=True, seed=0)
    fitted, replayed = log.head(len(log) // 2), log.tail(-len(log) // 2)
    model = fl.RLFM(rank=2, threads=1).fit(fl.read(fitted, users))
    found = tradeoff(
        fitted, goal, model=model, users=users, segment="history_segment", points=5, replay=replayed
    )
    with pl.Config(tbl_rows=50, tbl_cols=20, tbl_width_chars=200):
        print(found.verdict, found.tables["curve"], found.tables["replay"], *found.notes, sep="\n")


if __name__ == "__main__":
    {each.__name__: each for each in (fresh, approximations, truth, kuairand, hillstrom)}[
        sys.argv[1]
    ]()
