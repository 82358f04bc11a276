"""The MovieLens tables of Agarwal and Chen (2016, chapter 8), beside frontlist's figures."""

import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from frontlist.data.dataset import EVENT_ROLES, read
from frontlist.data.files import load_table
from frontlist.data.movielens import HOME, MovieLens, movielens
from frontlist.display.numbers import Format
from frontlist.errors import InputError
from frontlist.evaluation.offline.evaluate import variants_of
from frontlist.evaluation.offline.predictors import REFERENCES, Fitted, Predictor
from frontlist.evaluation.offline.task import Task
from frontlist.evaluation.report import Findings, Section, figures, frame_of, recorded
from frontlist.metrics.accuracy import auc, rmse
from frontlist.models.base import Progress

Folds = list[tuple[pl.DataFrame, pl.DataFrame]]


class Case(NamedTuple):
    table: str
    data: str
    setting: str
    printed: dict[str, float]
    """The book's figure for each of its methods."""
    share: float = 0.75
    highest_positive: int | None = None
    """Ratings up to this become 1 and the rest 0, and the metric is AUC."""


def _row(*figures: float) -> dict[str, float]:
    methods = (
        "RLFM",
        "FactorOnly",
        "FeatureOnly",
        "FilterBot",
        "MostPopular",
        "Constant",
        "Dyn-RLFM",
    )
    return dict(zip(methods, figures, strict=False))


CASES = (
    Case("8.3", "ml-100k", "five folds", _row(0.8956, 0.9064, 1.0968)),
    Case("8.1", "ml-1m", "first 30%", _row(0.9742, 0.9862, 1.0923, 0.9821, 0.9831, 1.118), 0.3),
    Case("8.1", "ml-1m", "first 60%", _row(0.9528, 0.9614, 1.0914, 0.9648, 0.9744, 1.123), 0.6),
    Case("8.1", "ml-1m", "first 75%", _row(0.9363, 0.9422, 1.0906, 0.9517, 0.9726, 1.119, 0.9258)),
    Case("8.2", "ml-1m", "rating is 1", {"MCEM-ARS": 0.8195}, highest_positive=1),
    Case("8.2", "ml-1m", "rating up to 3", {"MCEM-ARS": 0.7563}, highest_positive=3),
)
OURS = {
    "RLFM": "rlfm",
    "Dyn-RLFM": "rlfm",
    "MCEM-ARS": "rlfm:method=ars",
    "FactorOnly": "factor-only",
    "FeatureOnly": "feature-only",
    "FilterBot": "filterbot",
    "MostPopular": "most-popular",
    "Constant": "constant",
}


@recorded
def book_tables(
    folder: str | os.PathLike[str] | None = None,
    data_sets: Sequence[str] = ("ml-100k", "ml-1m"),
    *,
    mirror: str = HOME,
    seed: int = 0,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Findings:
    """Fit each of the book's methods, at its defaults, on the book's splits."""
    if not data_sets:
        raise InputError("name at least one data set")
    loaded = {name: movielens(name, folder, mirror=mirror) for name in data_sets}
    cases = [case for case in CASES if case.data in loaded]
    rows: list[dict[str, Any]] = []
    for number, case in enumerate(cases):
        if progress:
            progress(number, len(cases))
        rows += _run(case, loaded[case.data], seed=seed, threads=threads)
    if progress:
        progress(len(cases), len(cases))
    results = frame_of(rows)
    sections = [
        Section(
            ("Section" if first["table"] == "8.3" else "Table")
            + " {table}: {data}, {metric}".format(**first),
            "Higher is better." if first["metric"] == "AUC" else "Lower is better.",
            part.select(
                Setting="setting",
                Method="method",
                Model="model",
                Book=figures(map(Format(4), part["book"])),
                frontlist=figures(map(Format(4), part["frontlist"])),
                Better="better",
            ),
            keys=2,
        )
        for part in results.partition_by("table")
        for first in [part.row(0, named=True)]
    ]
    verdict = f"frontlist beats {results['better'].sum()} of the book's {len(results)} figures"
    return Findings(
        "The book's tables",
        verdict,
        {"seed": seed},
        {"results": results},
        sections,
        data=f"MovieLens: {', '.join(loaded)}",
    )


def _run(case: Case, data: MovieLens, **settings: Any) -> Iterator[dict[str, Any]]:
    values: dict[str, list[float]] = {method: [] for method in case.printed}
    is_auc = case.highest_positive is not None
    for train, test in _folds(case, data.log):
        described, fitted = read(train, data.users, data.items), dict[str, Predictor]()
        events = described.layout.events(load_table(test, "the test rows"), EVENT_ROLES)
        for method in case.printed:
            if (name := OURS[method]) in REFERENCES:
                fitted[name] = REFERENCES[name](
                    described, Task.of(described.events, 10, None, None)
                )
            elif name not in fitted:
                [model] = variants_of(name, **settings).values()
                fitted[name] = Fitted(model.fit(described))
            predictions = fitted[name].predict(events, online=method == "Dyn-RLFM")
            values[method].append((auc if is_auc else rmse)(events.responses, predictions))
    for method, printed in case.printed.items():
        ours = float(np.mean(values[method]))
        place = {"table": case.table, "data": case.data, "setting": case.setting, "method": method}
        better = (ours > printed) == is_auc
        found = {"model": OURS[method], "book": printed, "frontlist": ours, "better": better}
        yield place | {"metric": "AUC" if is_auc else "RMSE"} | found


def _folds(case: Case, log: pl.DataFrame) -> Folds:
    if case.data == "ml-100k":
        # The published folds are consecutive fifths of the file.
        fifth = pl.int_range(pl.len()) * 5 // pl.len()
        return [(log.filter(fifth != fold), log.filter(fifth == fold)) for fold in range(5)]
    if case.highest_positive is not None:
        log = log.with_columns((pl.col("response") <= case.highest_positive).cast(pl.Float64))
    log = log.sort("time", maintain_order=True)
    return [(log[: int(case.share * len(log))], log[int(0.75 * len(log)) :])]
