"""Tables that come from Python: data frames, Arrow tables, sparse matrices, rows and columns."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

_SINGLE_KINDS = (str, bool, int, float, bytes, datetime, date, timedelta)
# Arrow types that Polars cannot take over, which go through Python's own values.
_FOREIGN = re.compile(r"decimal256|interval|run_end|list_view|union|tz=[+-]|, -\d+\)")


def to_frame(source: Any, flattens: bool) -> pl.DataFrame:
    """Without `flattens`, a row that holds an object is refused."""
    if isinstance(source, pl.LazyFrame):
        return source.collect()
    if isinstance(source, pl.DataFrame):
        return source
    if isinstance(source, list | tuple):
        if not all(isinstance(row, Mapping) for row in source):
            raise TypeError("each row must map column names to values")
        names = dict.fromkeys(name for row in source for name in row)
        source = {name: [row.get(name) for row in source] for name in names}
    elif _is(source, "scipy.sparse", "sparray", "spmatrix"):
        return _of_matrix(source)
    elif _is(source, "pandas", "DataFrame"):
        levels = [name for name in source.index.names if name and name not in source.columns]
        source = source.reset_index(levels) if levels else source
        return pl.DataFrame([_of_pandas(str(name), cells) for name, cells in source.items()])
    elif _is(source, "pyarrow", "Table", "RecordBatch"):
        return pl.DataFrame(list(map(_of_arrow, source.column_names, source.columns)))
    elif not isinstance(source, Mapping):
        return pl.DataFrame(source, strict=False)
    columns: dict[str, Any] = {}
    for name, values in source.items():
        if isinstance(values, list | tuple):
            columns |= {each.name: each for each in _of_values(str(name), values, flattens)}
        else:
            is_series = _is(values, "pandas", "Series", "Index")
            columns[str(name)] = _of_pandas(str(name), values) if is_series else values
    return pl.DataFrame(columns, strict=False)


def _is(source: Any, module: str, *kinds: str) -> bool:
    """Without importing a library that the caller has not."""
    home = sys.modules.get(module)
    return home is not None and isinstance(source, tuple(getattr(home, kind) for kind in kinds))


def _of_matrix(matrix: Any) -> pl.DataFrame:
    """A row for each user and a column for each item, as in other libraries. Entries are counts."""
    entries = matrix.tocoo(copy=True)
    entries.sum_duplicates()
    entries.eliminate_zeros()
    users, items = entries.coords
    return pl.DataFrame({"user": users, "item": items, "count": entries.data.astype(float)})


def _of_pandas(name: str, cells: Any) -> pl.Series:
    import pyarrow as pa

    try:
        return _of_arrow(name, pa.array(cells, from_pandas=True))
    except (pa.ArrowException, TypeError, ValueError, OverflowError):  # mixed, or unknown to Arrow
        gaps = np.asarray(cells.isna())
        return _of_cells(name, [None if gap else v for v, gap in zip(cells, gaps, strict=True)])


def _of_arrow(name: str, cells: Any) -> pl.Series:
    if _FOREIGN.search(str(cells.type)):
        return _of_cells(name, cells.to_pylist())
    return pl.Series(name, cells)


def _of_values(name: str, values: Sequence[Any], flattens: bool) -> Iterator[pl.Series]:
    if not any(issubclass(kind, Mapping) for kind in set(map(type, values))):
        yield _of_cells(name, values)
    elif flattens and all(each is None or isinstance(each, Mapping) for each in values):
        for key in dict.fromkeys(key for each in values if each for key in each):
            yield from _of_values(f"{name}.{key}", [(v or {}).get(key) for v in values], flattens)
    else:
        raise TypeError(f"{name!r} holds an object; give a number, text or a list")


def _of_cells(name: str, values: Sequence[Any]) -> pl.Series:
    kinds = set(map(type, values)) - {type(None)}
    # Left alone, Polars would turn the single values of a column of lists into nulls.
    if any(issubclass(kind, list | tuple | set | np.ndarray) for kind in kinds):
        cells = (
            v if v is None or isinstance(v, list | tuple | set | np.ndarray) else [v]
            for v in values
        )
        lists = [None if cell is None else [str(each) for each in cell] for cell in cells]
        return pl.Series(name, lists, pl.List(pl.String))
    if len(kinds) > 1 or not kinds.issubset(_SINGLE_KINDS):
        values = [_simplest(each) for each in values]
        kinds = set(map(type, values)) - {type(None)}
    if int in kinds and not all(-(2**63) <= v < 2**63 for v in values if type(v) is int):
        kinds.add(str)
    if kinds == {int, float}:  # Long ids beside a NaN must not be rounded.
        if all(v != v or v is None or (v % 1 == 0 and type(v) is int) for v in values):
            values = [None if v != v else v for v in values]
    elif kinds - {*_SINGLE_KINDS} or (len(kinds) > 1 and kinds - {bool, int, float}):
        return pl.Series(name, [_text(each) for each in values], pl.String)
    return pl.Series(name, values, strict=False)


def _simplest(value: Any) -> Any:
    if isinstance(value, np.datetime64 | np.timedelta64):
        return value.astype(f"{value.dtype.char}8[us]").item()
    for kind in ("to_pytimedelta", "to_pydatetime"):  # pandas's own subclasses
        if hasattr(value, kind):
            return getattr(value, kind)()
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Decimal) and value.is_finite() and value == value.to_integral_value():
        return int(value)
    return value


def _text(value: Any) -> str | None:
    if isinstance(value, float):
        return None if value != value else str(value).removesuffix(".0")
    if isinstance(value, bool):
        return str(value).lower()
    return None if value is None else str(value)
