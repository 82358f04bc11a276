"""`frontlist recommend`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from frontlist.cli import options
from frontlist.cli.output import check_table_output, note, show_table
from frontlist.errors import InputError

if TYPE_CHECKING:
    from frontlist.data.dataset import Layout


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
    related_to: Annotated[
        str | None, Option(metavar="ITEM", help="Keep to items related to this one.")
    ] = None,
    settings: Annotated[
        options.Listed,
        Option("--set", metavar="NAME=VALUE", help="How to relate items, such as by=topics."),
    ] = None,
    context: Annotated[
        options.Listed,
        Option(metavar="ID|COLUMN=VALUE", help="The context, a facet, or one context column."),
    ] = None,
    output: options.TableOutput = None,
    users: options.Users = None,
    items: options.Items = None,
    threads: options.Threads = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """List the best items for users, without exploring."""
    if related_to and not (user or everyone):
        user = [""]
    if bool(user) == everyone:
        raise InputError("give either --user ID or --all")
    if settings and not related_to:
        raise InputError("--set says how to relate items, so it needs --related-to ITEM")
    if explained and (related_to or context):
        raise InputError("--explain cannot be combined with --related-to or --context")

    import msgspec

    from frontlist.explore.policies import Greedy
    from frontlist.models.registry import load
    from frontlist.recommender.batch import explain, top_lists
    from frontlist.recommender.recommender import Recommender
    from frontlist.recommender.related.settings import Related
    from frontlist.recommender.rules import Rules

    check_table_output(output)
    try:
        rule = msgspec.convert(options.parse_settings(settings), Related, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"--set: {error}") from error
    recommender = Recommender(load(model), Greedy(), rules=Rules(related=rule), seed=seed)
    if users is not None:
        recommender.add_users(users)
    if items is not None:
        recommender.add_items(items)
    if related_to and recommender.learner.items.find([related_to])[0] < 0:
        raise InputError(f"the model knows no item {related_to!r}. Describe it with --items")
    visit = _visit(context or [], recommender.learner.vocabulary.layout)
    lists = top_lists(
        recommender, user or None, k, candidates, include_seen, threads, visit, related_to
    )
    if explained:
        lists = explain(recommender, lists)
    if strangers := [
        name for name in user or () if name and recommender.learner.users.row(name) < 0
    ]:
        note(f"The model does not know the user {strangers[0]!r}, who gets a new visitor's list.")
    if lists.is_empty():
        last = "has been seen, or is not related" if related_to else "or has been seen"
        note(f"No item is eligible: each has ended, has not started, {last}.")
    show_table(lists, output, as_json)


def _visit(choices: list[str], layout: "Layout") -> dict[str, str]:
    from frontlist.data.table import plain

    known = {plain(name) for name in layout.features} | ({"context"} if layout.facets else set())
    visit = {}
    for choice in choices:
        name, equals, value = choice.partition("=")
        if not equals or (plain(name) not in known and "context" in known):
            name, value = "context", choice
        if plain(name) not in known:
            listing = ", ".join(layout.features) or "none"
            raise InputError(f"the model reads no column {name!r} of a visit. It reads: {listing}")
        visit[name] = value
    return visit
