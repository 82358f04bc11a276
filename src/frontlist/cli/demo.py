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

VIEW_FILES = "views.csv", "stories.csv", "views.model"
CLICK_FILES = "log.csv", "users.csv", "items.csv", "news.model"
FILES = VIEW_FILES + CLICK_FILES
MARK = ".frontlist-demo"


def demo(
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="Where to leave the log and the model.")
    ] = Path("frontlist-demo"),
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Simulate a news site, and compare frontlist's lists with the simple ones."""
    _claim(output)
    note("The first run compiles the kernels, which takes about a minute.")
    clicks, rates = _from_page_views(output, seed), _from_impressions(output, seed)
    views, stories, views_model, log, users, items, model = (str(output / name) for name in FILES)
    command = [sys.executable, "-m", "frontlist"] if sys.argv[0].endswith(".py") else sys.argv[:1]
    serve = shlex.join([*command, "serve", views_model, "--data", str(output / "data")])
    curl = """curl http://127.0.0.1:8000/v1/recommend -d '{"user": "reader-1", "k": 3}'"""
    if as_json:
        files = {"views": views, "stories": stories, "views_model": views_model}
        files |= {"log": log, "users": users, "items": items, "model": model}
        results = {"clicks_per_list": clicks, "click_rates": rates}
        show({"simulated": True, **results, **files, "serve": serve, "curl": curl}, True)
        return
    print(
        f"\n{'Clicks in 100 lists, from page views (simulated)':50}"
        + "".join(f"{p:>16}" for p in clicks)
    )
    for name in next(iter(clicks.values())):
        print(f"  {name:48}" + "".join(f"{100 * own[name]:16.1f}" for own in clicks.values()))
    print("\nClick rate, from a log of what was shown (another simulated site)")
    for name, rate in rates.items():
        print(f"  {name.replace('_', '-'):13} {rate:6.2%}  {rate / rates['random']:.2f}x")
    print(f"\nThe logs and the models are in {output}. To serve one, and ask it for stories:")
    print(f"  {serve}\n  {curl}")


def _from_page_views(output: Path, seed: int) -> dict[str, dict[str, float]]:
    """For each place on the site, the clicks that a list of each kind gets."""
    import polars as pl

    from frontlist.data.dataset import read
    from frontlist.data.writing import write_table
    from frontlist.evaluation.page_view_site import PLACES, PageViewSite, Traffic, compare_lists
    from frontlist.models.rlfm import RLFM

    traffic = Traffic(hours=12, lists_per_step=10)
    site = PageViewSite(traffic, seed, time.time() // 1 - 3600 * traffic.hours)
    views, stories, model_file = (output / name for name in VIEW_FILES)
    write_table(log := site.log(), views)
    write_table(site.items.rename({"starts": "published"}), stories)
    note(f"Simulated {len(log):,} page views, most of them by readers who come once.")
    RLFM(seed=seed).fit(read(views, items=stories)).save(model_file)
    steps = compare_lists(site, seed).filter(pl.col("hour") >= traffic.hours / 2)
    means = steps.group_by("place", "list", maintain_order=True).agg(pl.col("clicks").mean())
    return {place: dict(means.filter(place=place)["list", "clicks"].rows()) for place in PLACES}


def _from_impressions(output: Path, seed: int) -> dict[str, float]:
    import polars as pl

    from frontlist.data.dataset import read
    from frontlist.data.writing import write_table
    from frontlist.evaluation.news_site import NewsSite, Scenario
    from frontlist.evaluation.simulation import RandomPlayer, RecommenderPlayer, click_rate
    from frontlist.models.rlfm import RLFM
    from frontlist.online.gaussian import HOUR

    scenario = Scenario(history_hours=100, live_hours=24)
    # The history ends now, so that the model's stories are live when it is served.
    site = NewsSite(scenario, seed, (time.time() // HOUR - scenario.history_hours) * HOUR)
    log, users, items, model_file = (output / name for name in CLICK_FILES)
    history = site.history()
    note(f"Simulated {len(history):,} impressions of stories that live about ten hours each.")
    # The last stories never end, so the served demo always has something to show.
    horizon = site.launch + scenario.live_hours * HOUR
    stories = site.items.with_columns(pl.when(pl.col("ends") < horizon).then("ends"))
    for table, path in (history, log), (site.users, users), (stories, items):
        write_table(table, path)

    with progress_bar("Fitting") as progress:
        model = RLFM(seed=seed).fit(read(log, users, items), progress)
    model.save(model_file)
    note(f"Serving {scenario.live_hours} hours of new stories...")
    return {
        "random": click_rate(site, RandomPlayer(site, seed)),
        "most_popular": click_rate(site, RecommenderPlayer(site, None, seed=seed)),
        "frontlist": click_rate(site, RecommenderPlayer(site, model, seed=seed)),
    }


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
