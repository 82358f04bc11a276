"""The tables that `frontlist export` writes beside its log."""

import os
from pathlib import Path

import polars as pl

from frontlist.data.cells import as_text
from frontlist.data.files import Source, load_table
from frontlist.data.table import Table
from frontlist.recommender.rules import AGE

# Files beside any other log are not known to belong to it, whatever they are called.
EXPORTED_COLUMNS = {"decision", "probability", "bucket", "model", AGE}


def with_exported(
    source: Source, log: Table, **given: Source
) -> tuple[dict[str, Source], list[str]]:
    """`users`, `items`, `contexts` and `pools` as given or else as exported, and a note of that."""
    if not isinstance(source, str | os.PathLike) or not all(map(log.find, EXPORTED_COLUMNS)):
        return given, []
    path, taken = Path(source), []
    for name in [name for name, table in given.items() if table is None]:
        beside = path.with_name(f"{path.stem}.{name}{path.suffix}")
        if beside.is_file():
            is_whole = name in ("items", "pools")
            given[name] = beside if is_whole else _described(beside, log, name.removesuffix("s"))
            taken += [f"--{name} {beside}"] * (given[name] is not None)
    return given, [f"Took from beside the export: {', '.join(taken)}."] * bool(taken)


def _described(path: Path, log: Table, role: str) -> Table | None:
    """Rows with features, if the log needs any. A bare id would blank those that a model has."""
    table = load_table(path, f"the {role}s table", role=role)
    features = table.frame.drop(column := table.require(role), "valid_from", strict=False)
    if not features.width or not (logged := log.find(role)):
        return None
    has_any = features.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    table = table.take(has_any.arg_true().cast(pl.Int64).to_numpy())
    return table if as_text(table, column).is_in(as_text(log, logged).implode()).any() else None
