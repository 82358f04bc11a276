"""Remembering what came of a request's few rows, as encoding them costs more than ranking."""

from collections.abc import Callable
from typing import Any, TypeVar

from frontlist.data.table import Table

MOST_CELLS, MOST_TABLES, LONGEST_KEY = 100, 4096, 2000
Result = TypeVar("Result")


class Memo:
    def __init__(self) -> None:
        self._results: dict[str, Any] = {}

    def get(self, table: Table, compute: Callable[[], Result]) -> Result:
        """`compute()`, or its result for an earlier table with the same cells."""
        height, width = table.frame.shape
        if height * width > MOST_CELLS or table.separator != ",":
            return compute()
        key = repr(table.frame.to_dict(as_series=False))
        if len(key) > LONGEST_KEY:
            return compute()
        if key not in self._results:
            if len(self._results) >= MOST_TABLES:
                self._results.clear()
            self._results[key] = compute()
        return self._results[key]
