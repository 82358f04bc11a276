"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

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


def parse_columns(choices: list[str] | None) -> dict[str, str | None]:
    columns: dict[str, str | None] = {}
    for choice in choices or []:
        role, equals, name = choice.partition("=")
        if not equals:
            raise InputError(f"--column takes ROLE=NAME, such as response=liked, not {choice!r}")
        columns[role.strip().lower()] = name or None
    return columns
