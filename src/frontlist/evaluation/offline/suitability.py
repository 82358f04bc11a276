"""Finding out that a model does not suit a log before time is spent on the others."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from frontlist.data.dataset import Dataset
from frontlist.errors import InputError
from frontlist.evaluation.offline.task import POSITIVE_ONLY, Task
from frontlist.models.base import Model

SAMPLE = 500


class _Started(Exception):
    """A fit that reports progress has passed its checks."""


@contextmanager
def naming_model(name: str, task: Task) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        kind = "positive-only log" if task.kind == POSITIVE_ONLY else f"log of {task.kind}"
        raise InputError(
            f"the model {name} does not suit this {kind}. Leave it out, or give it what it "
            f"needs: {error}"
        ) from error


def require_suitable(
    entrants: Mapping[str, Mapping[str, Model[Any]]], train: Dataset, task: Task
) -> None:
    """Start each fit on a sample. The first is left out, as it is about to start in earnest."""
    fits = [(name, model) for name, variants in entrants.items() for model in variants.values()]
    sample = train.take(np.arange(0, len(train), -(-len(train) // SAMPLE)))
    for name, model in fits[1:]:
        try:
            _start(model, sample)
        except InputError:  # The sample alone may be at fault.
            with naming_model(name, task):
                _start(model, train)


def _start(model: Model[Any], data: Dataset) -> None:
    def stop(done: int, total: int) -> None:
        raise _Started

    with suppress(_Started), warnings.catch_warnings(action="ignore"):
        replace(model).fit(data, stop)
