"""Placing workers on a cluster's nodes, and hearing from them until they end."""

import os
import pickle
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from frontlist.cluster.rendezvous import Rendezvous
from frontlist.errors import InputError

SECONDS_TO_START = 180


class Worker:
    """One worker process."""

    def start(self, threads: int) -> str:
        os.environ["POLARS_MAX_THREADS"] = str(threads)  # read once, when Polars is imported
        return version("frontlist")

    def run(self, call: bytes, *arguments: Any) -> Any:
        return pickle.loads(call)(*arguments)


def node_cores() -> dict[str, float]:
    cores = {
        node["NodeID"]: node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]
    }
    if not any(cores.values()):
        raise InputError("the cluster has no node with a CPU")
    return {node: count for node, count in cores.items() if count}


@contextmanager
def actors(size: int) -> Iterator[list[tuple[Any, int]]]:
    """`size` workers, each with its number of threads. Nodes get them by their share of cores."""
    cores, load = node_cores(), Counter[str]()
    for _ in range(size):
        load[max(cores, key=lambda node: cores[node] / (load[node] + 1))] += 1
    placed = []
    try:
        for node in load.elements():
            share = cores[node] // load[node] or cores[node] * 1000 // load[node] / 1000
            on_node = NodeAffinitySchedulingStrategy(node, soft=False)
            hand = ray.remote(Worker).options(num_cpus=share, scheduling_strategy=on_node).remote()
            placed.append((hand, max(int(share), 1)))
        _await_start([hand.start.remote(threads) for hand, threads in placed])
        yield placed
    finally:
        for hand, _ in placed:
            ray.kill(hand)


@contextmanager
def rendezvous_for(size: int) -> Iterator[Any]:
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
    rendezvous = ray.remote(Rendezvous).options(num_cpus=0, scheduling_strategy=here).remote(size)
    try:
        yield rendezvous
    finally:
        ray.kill(rendezvous)


def messages(rendezvous: Any, running: Sequence[Any]) -> Iterator[Any]:
    """What the workers post, for as long as it is wanted. A worker's failure is raised at once."""
    waiting = list(running)
    while True:
        message = rendezvous.take.remote()
        while (ready := ray.wait([message, *waiting])[0][0]) != message:
            waiting.remove(ready)
            ray.get(ready)
        yield ray.get(message)


def _await_start(answers: list[Any]) -> None:
    try:
        versions = set(ray.get(answers, timeout=SECONDS_TO_START))
    except ray.exceptions.GetTimeoutError as error:
        message = f"the cluster did not start its workers in {SECONDS_TO_START} s. Is it busy?"
        raise InputError(message) from error
    if versions != {version("frontlist")}:
        raise InputError(
            f"the cluster has frontlist {', '.join(sorted(versions))}, and this machine has "
            f"{version('frontlist')}. Install the same version everywhere"
        )
