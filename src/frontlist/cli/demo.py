"""`frontlist demo`."""

import shlex
import sys
import time
from pathlib import Path
from typing import Annotated

from typer import Option

from frontlist.cli import options
from frontlist.cli.output import note, progress_bar, show
from frontlist.errors import InputError

FILES = "log.csv", "users.csv", "items.csv", "news.model"
MARK = ".frontlist-demo"


def demo(
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="Where to leave the log and the model.")
    ] = Path("frontlist-demo"),
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Simulate a news site, fit on its history, and serve it new stories."""
    import polars as pl

    from frontlist.data.dataset import read
    from frontlist.data.writing import write_table
    from frontlist.evaluation.news_site import NewsSite, Scenario
    from frontlist.evaluation.simulation import RandomPlayer, RecommenderPlayer, click_rate
    from frontlist.models.rlfm import RLFM
    from frontlist.online.gaussian import HOUR

    _claim(output)
    scenario = Scenario(history_hours=100, live_hours=24)
    # The history ends now, so that the model's stories are live when it is served.
    site = NewsSite(scenario, seed, (time.time() // HOUR - scenario.history_hours) * HOUR)
    log, users, items, model_file = (output / name for name in FILES)
    history = site.history()
    note(f"Simulated {len(history):,} views of stories that live about ten hours each.")
    # The last stories never end, so the served demo always has something to show.
    horizon = site.launch + scenario.live_hours * HOUR
    stories = site.items.with_columns(pl.when(pl.col("ends") < horizon).then("ends"))
    for table, path in (history, log), (site.users, users), (stories, items):
        write_table(table, path)

    note("The first run compiles the kernels, which takes about half a minute.")
    with progress_bar("Fitting") as progress:
        model = RLFM(seed=seed).fit(read(log, users, items), progress)
    model.save(model_file)
    note(f"Serving {scenario.live_hours} hours of new stories...")
    rates = {
        "random": click_rate(site, RandomPlayer(site, seed)),
        "most_popular": click_rate(site, RecommenderPlayer(site, None, seed=seed)),
        "frontlist": click_rate(site, RecommenderPlayer(site, model, seed=seed)),
    }

    command = [sys.executable, "-m", "frontlist"] if sys.argv[0].endswith(".py") else sys.argv[:1]
    serve = shlex.join([*command, "serve", str(model_file), "--data", str(output / "data")])
    curl = """curl http://127.0.0.1:8000/v1/recommend -d '{"user": "reader-1", "k": 3}'"""
    if as_json:
        files = {
            "log": str(log),
            "users": str(users),
            "items": str(items),
            "model": str(model_file),
        }
        show({"simulated": True, "click_rates": rates, **files, "serve": serve, "curl": curl}, True)
        return
    print("\nClick rate (simulated)")
    for name, rate in rates.items():
        print(f"  {name.replace('_', '-'):13} {rate:6.2%}  {rate / rates['random']:.2f}x")
    print(f"\nThe log and the model are in {output}. To serve the model, and ask it for stories:")
    print(f"  {serve}\n  {curl}")


def _claim(folder: Path) -> None:
    """Overwrite an earlier demo's files, but never someone's own log of the same name."""
    if not (folder / MARK).exists() and any((folder / name).exists() for name in FILES):
        raise InputError(
            f"{folder} already holds one of {', '.join(FILES)}. Choose another with -o"
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / MARK).touch()
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror}") from error
