"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from frontlist.cli.commands import OptionGroup
from frontlist.errors import InputError

Listed = list[str] | None

ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file written by `frontlist fit`.")]
Log = Annotated[Path, Argument(metavar="LOG", help="CSV, TSV, Excel, Parquet or JSON Lines.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
Seed = Annotated[int, Option(min=0, help="The seed of any randomness.")]
Threads = Annotated[int | None, Option(min=1, help="Default: every core.")]
Users = Annotated[Path | None, Option(metavar="TABLE", help="User ids and their features.")]
Items = Annotated[Path | None, Option(metavar="TABLE", help="Item ids and their features.")]
Column = Annotated[
    Listed, Option(metavar="ROLE=NAME", help="The column that plays a role. `ROLE=` unsets it.")
]
Names = Annotated[str | None, Option(metavar="A,B,C", help="Columns of a file with no header.")]
TableNames = Annotated[
    str | None, Option(metavar="A,B,C", help="The same, for the table of that name.")
]
TableOutput = Annotated[
    Path | None,
    Option("--output", "-o", metavar="OUT", help="A .csv, .tsv or .parquet file to write."),
]
Pools = Annotated[
    Path | None, Option(metavar="TABLE", help="Each replayed decision and its eligible items.")
]
Uniform = Annotated[
    bool, Option("--uniform", help="The replayed log has no probabilities, but chose uniformly.")
]


def _reading(
    users: Users = None,
    items: Items = None,
    contexts: Annotated[
        Path | None, Option(metavar="TABLE", help="Context ids and their features.")
    ] = None,
    column: Column = None,
    features: Annotated[
        Listed, Option(metavar="A,B", help="Log columns that describe the event.")
    ] = None,
    user_features: Annotated[
        Listed, Option(metavar="A,B", help="Log columns about the user.")
    ] = None,
    item_features: Annotated[
        Listed, Option(metavar="A,B", help="Log columns about the item.")
    ] = None,
    ignore: Annotated[
        Listed, Option(metavar="A,B", help="Columns of any table to leave out.")
    ] = None,
    categorical: Annotated[
        Listed, Option(metavar="A,B", help="Numbers that are really labels.")
    ] = None,
    encode: Annotated[
        Listed,
        Option(metavar="COLUMN=KIND", help="How to encode a feature, as in plot=text,ngrams=2."),
    ] = None,
    event: Annotated[
        Listed,
        Option(metavar="TYPE=MEANING", help="What an event type means, as in teaser=impression."),
    ] = None,
    names: Names = None,
    user_names: TableNames = None,
    item_names: TableNames = None,
    context_names: TableNames = None,
) -> dict[str, Any]:
    return {
        "users": users,
        "items": items,
        "contexts": contexts,
        "columns": parse_columns(column),
        "features": joined(features),
        "user_features": joined(user_features),
        "item_features": joined(item_features),
        "ignore": joined(ignore),
        "categorical": joined(categorical),
        "encode": parse_pairs(encode, "--encode takes COLUMN=KIND, such as plot=text"),
        "events": parse_pairs(event, "--event takes TYPE=MEANING, such as buy=purchase", True),
        "names": names,
        "user_names": user_names,
        "item_names": item_names,
        "context_names": context_names,
    }


Reading = Annotated[dict[str, Any], OptionGroup(_reading)]
"""The options of a command that reads a log, as the keyword arguments of `frontlist.read`."""


def joined(given: Listed) -> str:
    """An option that takes `A,B` may also be repeated."""
    return ",".join(given or ())


def parse_pairs(given: Listed, usage: str, at_last: bool = False) -> dict[str, str]:
    """Each `NAME=VALUE`. With `at_last` the name may hold `=` too, and otherwise the value."""
    pairs = {}
    for each in given or []:
        name, equals, value = map(
            str.strip, each.rpartition("=") if at_last else each.partition("=")
        )
        if not (name and equals):
            raise InputError(f"{usage}, not {each!r}")
        if name in pairs:
            raise InputError(f"{usage}, and names {name!r} twice")
        pairs[name] = value
    return pairs


def parse_columns(given: Listed) -> dict[str, str | None]:
    pairs = parse_pairs(given, "--column takes ROLE=NAME, such as response=liked")
    return {_identifier(role): name or None for role, name in pairs.items()}


def parse_settings(given: Listed, **named: Any) -> dict[str, Any]:
    """Settings from `--set`, and from those options of their own that were given."""
    pairs = parse_pairs(given, "--set takes NAME=VALUE, such as half_life=3600")
    return {_identifier(name): value for name, value in pairs.items()} | {
        name: value for name, value in named.items() if value is not None
    }


def _identifier(name: str) -> str:
    return name.lower().replace("-", "_")
