"""Each item's latest features: the model's own, and then those that were given since."""

import copy

import polars as pl

from frontlist.data.table import plain
from frontlist.models.roster import ROW, Roster
from frontlist.numerics.arrays import Ints

MOST_WAITING = 256


class ItemTable:
    """It keeps tables as they come, and gives all as text, since their types may differ."""

    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._frames: list[pl.DataFrame] = []

    def put(self, rows: Ints, features: pl.DataFrame) -> None:
        if len(self._frames) > MOST_WAITING:
            self.since_fit()
        self._frames.append(pl.DataFrame([*features, pl.Series(ROW, rows, pl.Int32)]))

    def copy(self) -> "ItemTable":
        twin = copy.copy(self)
        twin._frames = self._frames.copy()
        return twin

    def since_fit(self) -> pl.DataFrame:
        """`ROW` and the features of the items that were put, with the latest last."""
        self._frames = [_latest(self._frames or [Roster.empty().item_frame()])]
        return self._frames[0]

    def whole(self) -> pl.DataFrame:
        return _latest([self._roster.item_frame(), self.since_fit()])

    def cells(self, name: str) -> dict[int, str | None]:
        """By item row, the feature with this plain name."""
        return _cells([self._roster.item_frame(), *self._frames], name)

    def last_put(self, name: str) -> dict[int, str | None]:
        return _cells(self._frames[-1:], name)


def _cells(frames: list[pl.DataFrame], name: str) -> dict[int, str | None]:
    frame = _latest(
        [each[[ROW, *(c for c in each.columns if plain(c) == name)]] for each in frames]
    )
    cells = frame.with_columns(pl.coalesce(*frame.columns[1:], None).alias(name))[name]
    return dict(zip(frame[ROW].to_list(), cells.to_list(), strict=True))


def _latest(frames: list[pl.DataFrame]) -> pl.DataFrame:
    def as_text(cells: pl.Series) -> pl.Series:
        if cells.name == ROW:
            return cells
        if isinstance(cells.dtype, pl.List | pl.Array):
            return cells.cast(pl.List(pl.String)).list.join("|")
        if cells.dtype.is_float():
            return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        return cells.cast(pl.String)

    def is_flat(cells: pl.Series) -> bool:
        kind = cells.dtype.inner if isinstance(cells.dtype, pl.List | pl.Array) else cells.dtype
        return not kind.is_nested() and kind not in (pl.Object, pl.Binary, pl.Duration)

    texts = [pl.DataFrame(list(map(as_text, filter(is_flat, frame)))) for frame in frames]
    return pl.concat(texts, how="diagonal").unique(ROW, keep="last", maintain_order=True)
