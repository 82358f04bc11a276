"""Threads, and a division of work that does not depend on how many there are."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from frontlist.numerics.arrays import Ints
from frontlist.numerics.team import ALONE, Team

Result = TypeVar("Result")
Task = Callable[[], Any]

# In events. Smaller parts cost more in Python than they save; larger ones fall out of the cache.
SMALLEST_PART = 12_000
LARGEST_PART = 150_000


@dataclass(frozen=True)
class RowRange:
    """A range of rows with its own random stream, so any thread draws the same numbers for it."""

    changing = ("rng",)

    rows: slice
    rng: np.random.Generator


def cuts(work: int) -> Ints:
    """Where to divide `work`. Parts shrink toward the end, so that threads finish together."""
    ends = [0]
    while ends[-1] < work:
        size = min(max((work - ends[-1]) // 4, SMALLEST_PART), LARGEST_PART)
        ends.append(min(ends[-1] + size, work))
    return np.array(ends)


def divide(bounds: Ints, rng: np.random.Generator) -> list[RowRange]:
    edges = np.unique(bounds).tolist()
    streams = rng.spawn(len(edges) - 1)
    return [
        RowRange(slice(*ends), each) for ends, each in zip(pairwise(edges), streams, strict=True)
    ]


def divide_evenly(rows: int, rng: np.random.Generator) -> list[RowRange]:
    return divide(cuts(rows), rng)


class Workers:
    """Runs tasks on the calling thread and on any helpers."""

    def __init__(self, pool: ThreadPoolExecutor, helpers: int, team: Team = ALONE) -> None:
        self._pool, self._helpers, self.team = pool, helpers, team

    def alone(self) -> "Workers":
        """The same threads, for work that the rest of the team has no part in."""
        return Workers(self._pool, self._helpers)

    def run(self, tasks: Sequence[Task]) -> list[Any]:
        """The tasks' results, in the order of the tasks."""
        results: list[Any] = [None] * len(tasks)
        queue = iter(range(len(tasks)))

        def drain() -> None:
            for index in queue:
                results[index] = tasks[index]()

        helpers = [self._pool.submit(drain) for _ in range(min(self._helpers, len(tasks) - 1))]
        drain()
        for helper in helpers:
            helper.result()
        return results

    def map(
        self,
        function: Callable[[RowRange], Result],
        parts: Sequence[RowRange],
        meanwhile: Sequence[Task] = (),
    ) -> list[Result]:
        """`meanwhile` is independent serial work to overlap with the parts."""
        if self.team.size > 1:  # It may ask the team for sums, which have to come in one order.
            meanwhile = [partial(_in_turn, meanwhile)]
        tasks: list[Task] = [*meanwhile, *(partial(function, part) for part in parts)]
        return self.run(tasks)[len(meanwhile) :]


def _in_turn(tasks: Sequence[Task]) -> None:
    for task in tasks:
        task()


@contextmanager
def start_workers(threads: int | None, team: Team = ALONE) -> Iterator[Workers]:
    """Use `threads` threads, or every core. BLAS gets one, so its sums have a fixed order."""
    if threads is None:
        affinity = getattr(os, "sched_getaffinity", None)
        threads = len(affinity(0)) if affinity else os.cpu_count() or 1
    with threadpool_limits(1, user_api="blas"), ThreadPoolExecutor(threads) as pool:
        yield Workers(pool, threads - 1, team)
