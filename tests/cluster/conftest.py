import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from frontlist.numerics.team import Team


class ThreadTeam(Team):
    """Members are threads, and share nothing but what they send."""

    def __init__(self, rank, post, barrier):
        self.rank, self.size, self._post, self._barrier = rank, len(post), post, barrier

    def exchange(self, parcels):
        self._post[self.rank] = [pickle.dumps(each) for each in parcels]
        self._barrier.wait()
        received = [pickle.loads(each[self.rank]) for each in self._post]
        self._barrier.wait()
        return received


@pytest.fixture(scope="session")
def together():
    """Runs `function(team)` in every member of a team, and returns their results."""

    def run(size, function):
        post, barrier = [None] * size, threading.Barrier(size, timeout=120)

        def member(rank):
            try:
                return function(ThreadTeam(rank, post, barrier))
            except Exception:
                barrier.abort()
                raise

        with ThreadPoolExecutor(size) as pool:
            futures = [pool.submit(member, rank) for rank in range(size)]
        for future in futures:
            if not isinstance(future.exception(), threading.BrokenBarrierError):
                future.result()
        return [future.result() for future in futures]

    return run


@pytest.fixture
def in_files(tmp_path):
    """Writes a log as several Parquet files, with every user in all of them."""

    def write(log, files=3):
        folder = tmp_path / "log"
        folder.mkdir()
        for number, rows in enumerate(np.array_split(np.arange(len(log)), files)):
            log[rows].write_parquet(folder / f"part-{number}.parquet")
        return folder

    return write
