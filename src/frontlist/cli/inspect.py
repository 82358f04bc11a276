"""`frontlist inspect`."""

from typing import Annotated

from typer import Option

from frontlist.cli import options
from frontlist.cli.output import check_table_output, show, show_table
from frontlist.errors import InputError


def inspect(
    model: options.ModelFile,
    user: Annotated[
        list[str] | None, Option(metavar="ID", help="Show this user's affinity for each topic.")
    ] = None,
    everyone: Annotated[bool, Option("--all-users", help="Show every user's affinities.")] = False,
    item: Annotated[
        list[str] | None, Option(metavar="ID", help="Show this item's share of each topic.")
    ] = None,
    output: options.TableOutput = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Show what a model was fitted on and what it found."""
    asked = bool(user) + everyone + bool(item)
    if asked > 1 or (output is not None and not asked):
        raise InputError("a table is for one of --user, --all-users and --item")

    from frontlist.models.registry import load

    check_table_output(output)
    fitted = load(model)
    if not asked:
        show(fitted.summary(), as_json)
        return

    from frontlist.models.flda import FLDA

    if not isinstance(fitted, FLDA):
        raise InputError(f"the {fitted.name} model has no topics. Fit one with --model flda")
    show_table(fitted.item_topics(item) if item else fitted.user_topics(user), output, as_json)
