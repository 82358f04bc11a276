"""Dividing a log into training and test rows (Agarwal and Chen 2016, 4.1.1)."""

from dataclasses import dataclass, replace

import numpy as np

from frontlist.data.dataset import Dataset
from frontlist.data.entities import EntityTable
from frontlist.data.events import Events
from frontlist.data.ids import NOBODY, IdColumn
from frontlist.errors import InputError
from frontlist.numerics.arrays import Bools, Ints

KINDS = ("time", "random", "users", "items")
_SPELLINGS = {"user": "users", "new-users": "users", "item": "items", "new-items": "items"}
MOST_FOLDS = 100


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
        return cls("time" if "time" in events.numbers else "random")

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
            places, count = np.argsort(events.in_time_order()), len(events)
        elif self.kind == "random":
            places, count = rng.permutation(len(events)), len(events)
        else:
            ids = events.users if self.kind == "users" else events.items
            if not ids.names:
                raise InputError(f"{events.source.name} has no users to split by")
            count = len(ids.names)
            places = ids.spread(rng.permutation(count))
            anonymous = ids.codes == NOBODY
            places[anonymous] = rng.integers(count, size=anonymous.sum())
        if self.size < 1:
            return [places >= int(self.size * count + 1e-9)]
        return [places % self.size == fold for fold in range(int(self.size))]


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
