"""`frontlist predict`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from frontlist.cli import options
from frontlist.cli.output import check_table_output, show_table


def predict(
    model: options.ModelFile,
    pairs: Annotated[Path, Argument(metavar="PAIRS", help="A table of users and items.")],
    output: options.TableOutput = None,
    online: Annotated[bool, Option("--online", help="Learn each row after predicting it.")] = False,
    users: options.Users = None,
    items: options.Items = None,
    column: options.Column = None,
    names: options.Names = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Add the predicted mean, and its sd, to each pair."""
    from frontlist.models.registry import load

    check_table_output(output)
    columns = options.parse_columns(column)
    predictions = load(model).predict(
        pairs, users=users, items=items, online=online, columns=columns, names=names
    )
    show_table(predictions, output, as_json)
