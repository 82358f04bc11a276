"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from frontlist.errors import InputError

ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file written by `frontlist fit`.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
Seed = Annotated[int, Option(min=0, help="The seed of any randomness.")]
Users = Annotated[Path | None, Option(metavar="TABLE", help="User ids and their features.")]
Items = Annotated[Path | None, Option(metavar="TABLE", help="Item ids and their features.")]
Column = Annotated[
    list[str] | None,
    Option(metavar="ROLE=NAME", help="The column that plays a role. `ROLE=` unsets it."),
]
Names = Annotated[str | None, Option(metavar="A,B,C", help="Columns of a file with no header.")]
TableOutput = Annotated[
    Path | None,
    Option("--output", "-o", metavar="OUT", help="A .csv, .tsv or .parquet file to write."),
]
Log = Annotated[Path, Argument(metavar="LOG", help="CSV, TSV, Parquet or JSON Lines.")]
Contexts = Annotated[Path | None, Option(metavar="TABLE", help="Context ids and their features.")]

Listed = list[str] | None
Features = Annotated[Listed, Option(metavar="A,B", help="Log columns that describe the event.")]
UserFeatures = Annotated[Listed, Option(metavar="A,B", help="Log columns about the user.")]
ItemFeatures = Annotated[Listed, Option(metavar="A,B", help="Log columns about the item.")]
Ignore = Annotated[Listed, Option(metavar="A,B", help="Columns of any table to leave out.")]
Categorical = Annotated[Listed, Option(metavar="A,B", help="Numbers that are really labels.")]
Encode = Annotated[
    Listed, Option(metavar="COLUMN=KIND", help="How to encode a feature, as in plot=text,ngrams=2.")
]

Family = Annotated[str | None, Option(help="The kind of response. Default: auto.")]
Rank = Annotated[int | None, Option(help="The number of factors.")]
Sweeps = Annotated[int | None, Option(help="The length of the chain.")]
Threads = Annotated[int | None, Option(min=1, help="Default: every core.")]
Settings = Annotated[
    Listed, Option("--set", metavar="NAME=VALUE", help="Any other setting of the model.")
]


def parse_columns(choices: Listed) -> dict[str, str | None]:
    pairs = _pairs(choices, "--column takes ROLE=NAME, such as response=liked")
    return {role: name or None for role, name in pairs.items()}


def parse_settings(choices: Listed, **named: Any) -> dict[str, Any]:
    """A model's settings, from `--set` and from those of its own options that were given."""
    given = {name: value for name, value in named.items() if value is not None}
    return _pairs(choices, "--set takes NAME=VALUE, such as half_life=3600") | given


def reading(
    column: Listed,
    features: Listed,
    user_features: Listed,
    item_features: Listed,
    ignore: Listed,
    categorical: Listed,
    names: str | None,
    encode: Listed = None,
) -> dict[str, Any]:
    """The keyword arguments of `frontlist.read`."""
    lists = {
        "features": features,
        "user_features": user_features,
        "item_features": item_features,
        "ignore": ignore,
        "categorical": categorical,
    }
    joined = {name: ",".join(given or []) for name, given in lists.items()}
    encodings = _pairs(encode, "--encode takes COLUMN=KIND, such as plot=text")
    return {"columns": parse_columns(column), "names": names, "encode": encodings, **joined}


def _pairs(choices: Listed, usage: str) -> dict[str, str]:
    pairs = {}
    for choice in choices or []:
        name, equals, value = choice.partition("=")
        if not equals:
            raise InputError(f"{usage}, not {choice!r}")
        pairs[name.strip().lower().replace("-", "_")] = value
    return pairs
