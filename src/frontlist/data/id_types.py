"""Ids are text inside, and go back to a caller in the type that they came in."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl

from frontlist.data.table import Table

TEXT = "String"


def type_of_column(table: Table, column: str) -> str:
    """The name of a Polars type. A text file's ids are text, whatever they look like."""
    kind: Any = table.frame[column].dtype
    kind = kind.inner if isinstance(kind, pl.List | pl.Array) else kind
    is_kept = kind.is_integer() or kind.is_float() or kind == pl.Categorical
    return kind.base_type().__name__ if is_kept and not table.is_text else TEXT


def types_of(table: Table, roles: Mapping[str, str]) -> dict[str, str]:
    return {role: type_of_column(table, roles[role]) for role in ("user", "item") if role in roles}


def type_of_value(value: Any) -> str:
    return "Int64" if isinstance(value, int | np.integer) else TEXT


def as_given(ids: pl.Series, kind: str | None) -> pl.Series:
    """They stay text if any of them cannot be of that type."""
    if kind in (None, TEXT):
        return ids
    typed = ids.cast(getattr(pl, kind or TEXT), strict=False)
    written = typed.cast(pl.String).str.strip_suffix(".0")
    return typed if written.eq_missing(ids).all() else ids


@lru_cache(4096)
def one_as_given(name: str, kind: str | None) -> Any:
    is_whole = name.isascii() and name.removeprefix("-").isdigit() and len(name) < 40
    is_number = kind not in (None, TEXT, "Categorical") and is_whole and str(int(name)) == name
    return int(name) if is_number else name
