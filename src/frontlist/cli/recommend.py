"""`frontlist recommend`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from frontlist.cli import options
from frontlist.cli.output import check_table_output, note, show_table
from frontlist.errors import InputError


def recommend(
    model: options.ModelFile,
    user: Annotated[list[str] | None, Option(metavar="ID", help="Whom to recommend to.")] = None,
    everyone: Annotated[bool, Option("--all", help="Recommend to every known user.")] = False,
    k: Annotated[int, Option("-k", min=1, help="The length of each list.")] = 10,
    candidates: Annotated[
        Path | None,
        Option(metavar="TABLE", help="Items to choose from. With a user column, a list for each."),
    ] = None,
    include_seen: Annotated[
        bool, Option("--include-seen", help="Keep items that the user has rated or clicked.")
    ] = False,
    explained: Annotated[
        bool, Option("--explain", help="Split each score into popularity, features and history.")
    ] = False,
    output: options.TableOutput = None,
    users: options.Users = None,
    items: options.Items = None,
    threads: options.Threads = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """List the best items for users, without exploring."""
    if bool(user) == everyone:
        raise InputError("give either --user ID or --all")

    from frontlist.explore.policies import Greedy
    from frontlist.models.registry import load
    from frontlist.recommender.batch import explain, top_lists
    from frontlist.recommender.loop import Recommender

    check_table_output(output)
    recommender = Recommender(load(model), Greedy(), seed=seed)
    if users is not None:
        recommender.add_users(users)
    if items is not None:
        recommender.add_items(items)
    lists = top_lists(recommender, user or None, k, candidates, include_seen, threads)
    if explained:
        lists = explain(recommender, lists)
    if lists.is_empty():
        note("No item is eligible: each has ended, has not started, or has been seen.")
    show_table(lists, output, as_json)
