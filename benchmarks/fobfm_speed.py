"""FOBFM's speed: `python -m benchmarks.fobfm_speed [fit] [online]`."""

import subprocess
import sys
import tempfile
from pathlib import Path

import frontlist as fl
from benchmarks.common import header, race, row, seconds
from benchmarks.scale import run
from benchmarks.sparse_world import SparseWorld
from frontlist.data.files import load_table


def write(folder):
    log, items = SparseWorld(0).draw(5000, 1000)
    log.drop("truth").write_parquet(Path(folder, "log.parquet"))
    items.write_parquet(Path(folder, "items.parquet"))


def fit():
    """Five million anonymous visits, each with ten of a thousand features, to 5,000 items."""
    with tempfile.TemporaryDirectory() as folder:
        # A child starts with its parent's peak, so the log is made in a process of its own.
        script = f"from benchmarks.fobfm_speed import write; write({folder!r})"
        subprocess.run([sys.executable, "-c", script], check=True)
        taken, peak = run(
            "fit", f"{folder}/log.parquet", "--items", f"{folder}/items.parquet",
            "--user-features", "interests", "--model", "fobfm", "-o", f"{folder}/a.model",
        )  # fmt: skip
        print(f"\nThe fit took {taken:.0f} s and {peak:.2f} GB.")


def microseconds(model, world):
    """For an event in a batch, one `learn`, and one `recommend` among 100 items."""
    log, items = world.draw(100, 300)
    events = model.fitted.vocabulary.layout.events(load_table(log, ""), ["item", "response"])
    visits = [{"interests": each} for each in log["interests"][:300].to_list()]
    recommender = fl.Recommender(model, seed=0)
    recommender.remove_items(model.fitted.vocabulary.items)
    recommender.add_items(items)
    item = items["item"][0]
    calls = {
        "batch": (lambda: recommender.learn(events), len(log)),
        "learn": (
            lambda: [recommender.learn(item=item, response=0, user_features=v) for v in visits],
            len(visits),
        ),
        "recommend": (
            lambda: [recommender.recommend(k=5, user_features=v) for v in visits],
            len(visits),
        ),
    }
    runners = {
        name: lambda call=call, count=count: 1e6 * seconds(call) / count
        for name, (call, count) in calls.items()
    }
    return race(3, **runners).values()


def online():
    header("Model", "Features", "Rank", "µs an event in a batch", "µs a learn", "µs a recommend")
    for features, rank in (100, 10), (1000, 10), (10_000, 10), (1000, 5), (1000, 20), (1000, 40):
        world = SparseWorld(0, features)
        log, items = world.draw(50, 200)
        data = fl.read(log, items=items, user_features="interests")
        model = fl.FOBFM(rank=rank, iterations=2).fit(data)
        row("fobfm", features, rank, *(f"{each:.1f}" for each in microseconds(model, world)))
    model = fl.RLFM(sweeps=10).fit(data)
    row("rlfm", features, 10, *(f"{each:.1f}" for each in microseconds(model, world)))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (fit, online)}
    for name in sys.argv[1:] or parts:
        parts[name]()
