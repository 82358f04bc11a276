"""The running experiment's lists and clicks, in a few numbers whatever the traffic."""

import zlib
from collections.abc import Sequence

import msgspec
import numpy as np

from frontlist.metrics.sequential import Lift, lift

GROUPS, RUNS_KEPT, ERROR_RATE = 256, 3, 0.05
LISTS, CLICKS = range(2)


def cell_of(run: str, unit: str) -> str:
    """`run` names the buckets' settings. All that one `unit` of assignment does is in one group."""
    return f"{run}:{zlib.crc32(unit.encode()) % GROUPS}"


class Run(msgspec.Struct):
    since: float
    buckets: dict[str, list[list[int]]] = {}
    """`LISTS` and `CLICKS`, in each group."""


class Arm(msgspec.Struct):
    bucket: str
    lists: int
    clicks: int
    lift: float | None = None
    """In clicks for each list, over the first bucket's. `low` and `high` bound it."""
    low: float | None = None
    high: float | None = None


class Result(msgspec.Struct):
    since: float | None
    buckets: list[Arm]
    winner: str | None
    """The bucket that has beaten every other."""


class Experiment(msgspec.Struct):
    runs: dict[str, Run] = {}
    through: int = 0
    """The last record that was counted. A rebuilt state is given some of them again."""

    def note(self, column: int, cells: Sequence[tuple[str, str]], number: int, time: float) -> None:
        """Count one for each `(bucket, cell)` of a record."""
        if number <= self.through:
            return
        self.through = number
        for bucket, cell in cells:
            name, _, group = cell.partition(":")
            if name not in self.runs and column == LISTS:
                self.runs = dict([*self.runs.items(), (name, Run(time))][-RUNS_KEPT:])
            if run := self.runs.get(name):
                if bucket not in run.buckets:
                    run.buckets[bucket] = [[0] * GROUPS, [0] * GROUPS]
                run.buckets[bucket][column][int(group)] += 1

    def result(self, name: str, buckets: Sequence[str]) -> Result:
        """The error rate is shared among all pairs of buckets."""
        run, pairs = self.runs.get(name), max(len(buckets) * (len(buckets) - 1) // 2, 1)
        counts = run.buckets if run else {}
        groups = {each: np.array(counts.get(each, [[0], [0]]), float).T for each in buckets}

        def over(arm: str, other: str) -> Lift | None:
            return None if arm == other else lift(groups[arm], groups[other], ERROR_RATE / pairs)

        def beats(arm: str, other: str) -> bool:
            return (found := over(arm, other)) is not None and found.low > 0

        arms = []
        for bucket in buckets:
            lists, clicks = map(int, groups[bucket].sum(axis=0))
            arms.append(Arm(bucket, lists, clicks, *(over(bucket, buckets[0]) or ())))
        winners = (a for a in buckets if 0 < sum(beats(a, b) for b in buckets) == len(buckets) - 1)
        return Result(run.since if run else None, arms, next(winners, None))
