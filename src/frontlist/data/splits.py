"""Dividing a log into training and test rows (Agarwal and Chen 2016, 4.1.1)."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from frontlist.data.dataset import Dataset
from frontlist.data.entities import EntityTable
from frontlist.data.events import Events
from frontlist.data.ids import NOBODY, IdColumn
from frontlist.errors import InputError
from frontlist.numerics.arrays import Bools, Ints

KINDS = ("time", "random", "users", "items")
_SPELLINGS = {"user": "users", "new-users": "users", "item": "items", "new-items": "items"}
MOST_FOLDS = 100
# More anonymous rows than this with one item and time are many readers, and a coarse clock.
MOST_COPIES = 4
# It takes this many kinds of row for all their counts to share a factor by design, not by chance.
FEWEST_KINDS = 20


@dataclass(frozen=True)
class Split:
    """`size` is the share that trains or, from 2 up, a number of folds."""

    kind: str
    size: float = 0.75

    @classmethod
    def parse(cls, text: str) -> "Split":
        """
        >>> Split.parse("time:0.9"), Split.parse("kfold")
        (Split(kind='time', size=0.9), Split(kind='random', size=5.0))
        """
        name, _, number = text.strip().lower().replace("_", "-").partition(":")
        is_folded = name in ("kfold", "k-fold")
        kind = "random" if is_folded else _SPELLINGS.get(name, name)
        try:
            size = float(number or (5 if is_folded else 0.75))
        except ValueError:
            size = 0.0
        is_share = 0 < size < 1 and not is_folded
        is_count = size in range(2, MOST_FOLDS + 1) and kind != "time"
        if kind not in KINDS or not (is_share or is_count):
            raise InputError(
                f"{text!r} is not a split. Give time, random, users or items with the share to "
                f"train on, as in time:0.75; or 2 to {MOST_FOLDS} folds, as in kfold:5 or users:5"
            )
        return cls(kind, size)

    @classmethod
    def default(cls, events: Events) -> "Split":
        times = events.numbers.get("time")
        return cls("time" if times is not None and len(times) and np.ptp(times) else "random")

    def __str__(self) -> str:
        return f"{self.kind}:{self.size:g}"

    def folds(self, events: Events, seed: int = 0) -> list[tuple[Ints, Ints]]:
        """The training rows and the test rows of each fold, both in the log's order."""
        tests = self._tests(events, np.random.default_rng(seed))
        for is_test in tests:
            if is_test.all() or not is_test.any():
                raise InputError(
                    f"the split {self} leaves no {'training' if is_test.all() else 'test'} rows "
                    f"among the {len(events):,} of {events.source.name}. Choose another --split"
                )
        return [(np.flatnonzero(~is_test), np.flatnonzero(is_test)) for is_test in tests]

    def _tests(self, events: Events, rng: np.random.Generator) -> list[Bools]:
        places: Ints
        if self.kind == "time":
            if "time" not in events.numbers:
                raise InputError(
                    f"{events.source.name} has no time to split by. "
                    "Name it with --column time=NAME, or use --split random"
                )
            return [_latest(events, self.size)]
        if self.kind == "random":
            groups = repeats(events)
            count = int(groups.max(initial=-1)) + 1
            places = rng.permutation(count)[groups]
        else:
            ids = events.users if self.kind == "users" else events.items
            if not ids.names:
                raise InputError(f"{events.source.name} has no users to split by")
            count = len(ids.names)
            places = ids.spread(rng.permutation(count))
            if (anonymous := ids.codes == NOBODY).any():
                groups = np.unique(repeats(events)[anonymous], return_inverse=True)[1]
                places[anonymous] = rng.integers(count, size=groups.max() + 1)[groups]
        if self.size < 1:
            return [places >= int(self.size * count + 1e-9)]
        return [places % self.size == fold for fold in range(int(self.size))]


def _latest(events: Events, share: float) -> Bools:
    """The cut falls between two times, as the order of rows with one time may follow anything."""
    times = events.numbers["time"]
    distinct, counts = np.unique(times, return_counts=True)
    if len(distinct) < 2:
        raise InputError(f"every row of {events.source.name} has the same time. Use --split random")
    nearest = np.abs(counts.cumsum()[:-1] - int(share * len(times) + 1e-9)).argmin()
    return times > distinct[nearest]


def repeats(events: Events) -> Ints:
    """A number for each row, shared by rows that may be copies, so that they can stay together.

    Those are the rows of one user and item. Without a user, they are a few rows of one item and
    time, or like rows in a log that holds everything several times over.
    """
    users, times = events.users.codes, events.numbers.get("time")
    frame = pl.DataFrame({"user": users, "item": events.items.codes}).with_row_index("row")
    firsts = frame.select(pl.col("row").first().over("user", "item")).to_series().to_numpy().copy()
    if len(rows := np.flatnonzero(users == NOBODY)):
        numbers = {role: np.nan_to_num(each[rows]) for role, each in events.numbers.items()}
        frame, row = frame[rows].with_columns(**numbers), pl.col("row")
        alike = ["item", *numbers]
        counts = frame.group_by(alike).len()["len"].to_numpy()
        first = row
        if len(counts) >= FEWEST_KINDS and (copies := int(np.gcd.reduce(counts))) > 1:
            first = row.gather(pl.int_range(pl.len()) // copies * copies).over(alike)
        elif times is not None:
            few = pl.len().over("item", "time") <= MOST_COPIES
            first = pl.when(few).then(row.first().over("item", "time")).otherwise(row)
        firsts[rows] = frame.select(first).to_series().to_numpy()
    return (np.cumsum(firsts == np.arange(len(firsts))) - 1)[firsts]


def single_copy(events: Events) -> Ints | None:
    """The rows to keep of a log with users that holds every row several times, or `None`."""
    if not events.users.names or np.gcd.reduce(np.bincount(events.items.codes)) < 2:
        return None
    features = (column for table in events.features for column in table.frame)
    frame = pl.DataFrame({"user": events.users.codes, "item": events.items.codes, **events.numbers})
    frame = frame.with_columns(each.alias(str(n)) for n, each in enumerate(features))
    counts = frame.group_by(frame.columns).len()["len"].to_numpy()
    if len(counts) < FEWEST_KINDS or (copies := int(np.gcd.reduce(counts))) < 2:
        return None
    places = frame.select(pl.int_range(pl.len()).over(frame.columns)).to_series().to_numpy()
    return np.flatnonzero(places % copies == 0)


def known_at(data: Dataset, time: float) -> Dataset:
    """`data` without the later versions of its users and items, which could tell the future.

    An entity that appears after `time` keeps its first version.
    """

    def trimmed(table: EntityTable | None) -> EntityTable | None:
        if table is None or len(table.ids.codes) == len(table.ids.names):
            return table
        firsts = np.full(len(table.ids.names), np.inf)
        np.minimum.at(firsts, table.ids.codes, table.valid_from)
        rows = np.flatnonzero(table.valid_from <= np.maximum(firsts, time)[table.ids.codes])
        ids = IdColumn.of(table.ids.texts().gather(rows))
        times = table.starts[rows], table.ends[rows], table.valid_from[rows]
        return EntityTable(ids, table.features.take(rows), *times, table.ignored)

    tables = {name: trimmed(getattr(data, name)) for name in ("users", "items", "contexts")}
    return replace(data, **tables)  # type: ignore[arg-type]
