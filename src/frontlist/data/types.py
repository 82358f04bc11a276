"""Arrow's many types as the few that a table holds: text, numbers, times and lists of those."""

from collections.abc import Iterator

import polars as pl

MOST_KEYS = 200
_PLAIN = (pl.String, pl.Int64, pl.Float64, pl.Boolean, pl.Int32, pl.Datetime, pl.Null)


def with_plain_types(frame: pl.DataFrame) -> pl.DataFrame:
    """A nested field becomes a column with a dotted name, and a duration a number of seconds."""
    if all(kind in _PLAIN for kind in frame.dtypes):
        return frame
    return pl.DataFrame([part for column in frame for part in _plain_columns(column)])


def _plain_columns(cells: pl.Series) -> Iterator[pl.Series]:
    kind, name = cells.dtype, cells.name
    if isinstance(kind, pl.BaseExtension):
        yield from _plain_columns(cells.ext.storage())
    elif isinstance(kind, pl.Struct):
        for field in kind.fields:
            yield from _plain_columns(cells.struct.field(field.name).alias(f"{name}.{field.name}"))
    elif isinstance(kind, pl.Map):
        yield from _by_key(cells.cast(pl.List(pl.Struct({"key": kind.key, "value": kind.value}))))
    elif isinstance(kind, pl.List | pl.Array):
        yield from _plain_lists(cells)
    elif kind == pl.Binary:
        yield _binary_as_text(cells)
    elif kind == pl.Duration:
        yield cells.dt.total_seconds(fractional=True)
    elif kind == pl.Object:
        yield pl.Series(name, [None if each is None else str(each) for each in cells], pl.String)
    else:
        yield cells.cast(pl.Float32) if kind == pl.Float16 else cells


def _plain_lists(cells: pl.Series) -> Iterator[pl.Series]:
    inner = cells.dtype.inner  # type: ignore[attr-defined]
    if isinstance(inner, pl.Struct) and [field.name for field in inner.fields] == ["key", "value"]:
        yield from _by_key(cells.cast(pl.List(inner)))
    elif inner in (pl.Struct, pl.Binary, pl.Duration) or isinstance(inner, pl.BaseExtension):
        rows, members = _members(cells.cast(pl.List(inner)))
        for part in _plain_columns(members):
            lists = pl.DataFrame([rows, part.alias("members")]).group_by("row").all()
            yield _in_rows(lists["members"], lists["row"], len(cells)).alias(part.name)
    else:
        yield cells


def _by_key(pairs: pl.Series) -> Iterator[pl.Series]:
    """A column for each key of a map, or of a list like GA4's `event_params`."""
    rows, members = _members(pairs)
    keys = next(_plain_columns(members.struct.field("key")), None)
    # GA4 keeps a value in whichever of several fields suits its type.
    fields = list(_plain_columns(members.struct.field("value")))
    if len(fields) > 1:
        fields = [each.cast(pl.String) for each in fields if not each.dtype.is_nested()]
    if keys is None or keys.dtype.is_nested() or not fields:
        return
    keys, values = keys.cast(pl.String), pl.select(pl.coalesce(fields)).to_series()
    counts = keys.alias("key").drop_nulls().value_counts()
    for key in counts.sort("count", "key", descending=[True, False])["key"].head(MOST_KEYS):
        found = keys == key
        column = _in_rows(values.filter(found), rows.filter(found), len(pairs))
        yield column.alias(f"{pairs.name}.{key}")


def _members(lists: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Each member's row, and the members."""
    frame = lists.to_frame("members").with_row_index("row").filter(lists.list.len() > 0)
    frame = frame.explode("members")
    return frame["row"], frame["members"].alias(lists.name)


def _in_rows(values: pl.Series, rows: pl.Series, count: int) -> pl.Series:
    places = pl.repeat(None, count, dtype=pl.UInt32, eager=True)
    return values.gather(places.scatter(rows, pl.int_range(len(rows), dtype=pl.UInt32, eager=True)))


def _binary_as_text(cells: pl.Series) -> pl.Series:
    """Text that was stored as bytes; or else hexadecimal, and 16 bytes as a UUID is written."""
    try:
        text = cells.cast(pl.String)
        if not text.str.contains(r"[\x00-\x08]").any():
            return text
    except pl.exceptions.ComputeError:
        pass
    return cells.bin.encode("hex").str.replace(
        r"^(.{8})(.{4})(.{4})(.{4})(.{12})$", "${1}-${2}-${3}-${4}-${5}"
    )
