"""`evaluate`: fit models on some rows, and measure them on others."""

import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from frontlist.data.dataset import EVENT_ROLES, Dataset, Names, read, split_names
from frontlist.data.events import Events
from frontlist.data.files import Source
from frontlist.data.ids import NOBODY, Index
from frontlist.data.splits import Split, repeats, single_copy
from frontlist.display.numbers import counted
from frontlist.errors import InputError
from frontlist.evaluation.columns import groups_by, load_rows
from frontlist.evaluation.naming import labelled, parse_named
from frontlist.evaluation.offline import simple_lists
from frontlist.evaluation.offline.fold import Fold, Marks
from frontlist.evaluation.offline.predictors import REFERENCES, Predictor
from frontlist.evaluation.offline.suitability import naming_model, require_suitable
from frontlist.evaluation.offline.summary import ONLINE, summarise
from frontlist.evaluation.offline.task import POSITIVE_ONLY, Task
from frontlist.evaluation.report import Findings, Section, recorded
from frontlist.evaluation.report.findings import describe_data
from frontlist.metrics.estimate import Units
from frontlist.models.base import Model, Progress, unknown_ids
from frontlist.models.registry import create
from frontlist.numerics.arrays import Ints

MOST_VARIANTS = 200

ModelSource = str | Model[Any]
"""A model, whose settings are used and whose fit is not; or text such as `rlfm:rank=5/10`."""


def label_of(source: ModelSource) -> str:
    if not isinstance(source, Model):
        return str(source)
    settings = ((field, getattr(source, field.name)) for field in dataclasses.fields(source))
    changed = [f"{field.name}={value}" for field, value in settings if value != field.default]
    return source.name + (":" + ",".join(changed) if changed else "")


def variants_of(source: ModelSource, **if_it_has: Any) -> dict[str, Model[Any]]:
    """An unfitted model for each way to choose among values that `/` separates.

    >>> list(variants_of("rlfm:rank=2/5,sweeps=60"))
    ['rank=2', 'rank=5']
    """
    if isinstance(source, Model):
        return {"": source}
    name, given = parse_named(str(source), "a model like rlfm:rank=20,sweeps=60")
    choices = {key: [each.strip() for each in values.split("/")] for key, values in given.items()}
    if (count := math.prod(map(len, choices.values()))) > MOST_VARIANTS:
        raise InputError(f"{source!r} makes {count:,} fits, and the limit is {MOST_VARIANTS}")
    variants = {}
    for picked in itertools.product(*choices.values()):
        settings = dict(zip(choices, picked, strict=True))
        label = ",".join(f"{key}={value}" for key, value in settings.items() if choices[key][1:])
        variants[label] = create(name, settings, **if_it_has)
    return variants


@recorded
def evaluate(
    log: Dataset | Source,
    models: ModelSource | Sequence[ModelSource] | Mapping[str, ModelSource] = "rlfm",
    *,
    split: str | None = None,
    test: Source = None,
    k: int = 10,
    threshold: float | None = None,
    lp: float | None = None,
    by: Names = (),
    online: bool = False,
    catalogue_users: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: Progress | None = None,
    **reading: Any,
) -> Findings:
    """Compare models with each other, and with what a site could show without one.

    Page views with times are streamed: a list is made before a view, which is then learned.

    Args:
        log: A log, or what `frontlist.read` returned.
        models: Models, or text such as `rlfm:sweeps=60`. `rank=5/10` is chosen on training rows.
        split: Such as `time:0.75`, `random`, `users`, `items` or `kfold:5`.
        test: Rows to test on. Then all of `log` trains.
        k: The length of a list.
        threshold: The lowest rating that counts as positive.
        lp: A power for one more error norm.
        by: Columns of the log, the users or the items to break the main metric down by.
        online: Also predict each test row and then learn it, in time order.
        catalogue_users: How many users, or streamed views, to rank the whole catalogue for.
        reading: As for `frontlist.read`, with `users`, `items` and `contexts`.
    """
    if split is not None and test is not None:
        raise InputError("give either --split or --test")
    if catalogue_users is not None and catalogue_users < 1:
        raise InputError("catalogue_users must be 1 or more")
    named = labelled(models, label_of, "model")
    entrants = {name: variants_of(each, seed=seed, threads=threads) for name, each in named.items()}
    chosen_split = None if split is None else Split.parse(split)
    header = reading.pop("names", None)
    if isinstance(log, Dataset):
        if reading:
            raise InputError(f"the log has been read already, so give {min(reading)} to read")
        data, table = log, None
    else:
        table = load_rows(log, "the log", header)
        data = read(table, **reading)
        table = data.events.rows_in(table)
    notes = []
    if (kept := single_copy(data.events)) is not None:
        notes.append(
            f"Every row of the log is there {len(data) // len(kept)} times, so one copy is used. "
            "Remove the others before you fit a model, as they would make it too sure."
        )
        data, table = data.take(kept), None if table is None else table.take(kept)

    chosen_split, events = chosen_split or Split.default(data.events), data.events
    if test is None:
        parts = chosen_split.folds(events, seed)
    else:
        if not len(table := load_rows(test, "the test table", header)):
            raise InputError(f"{table.name} has no rows to test on")
        events = data.layout.events(table, EVENT_ROLES)
        table = events.rows_in(table)
        if data.events.users.names and not events.users.names:
            raise InputError(f"{table.name} has no users, though the log has")
        parts = [(np.arange(len(data)), np.arange(len(events)))]
    task = Task.of(data.events.take(parts[0][0]), k, threshold, lp)
    if task.kind == POSITIVE_ONLY:
        is_timed = "time" in events.numbers and "time" in data.events.numbers
        task = replace(task, streams=is_timed and (test is not None or chosen_split.kind == "time"))
        if online and not task.streams:
            raise InputError("online needs a positive-only log to have times, and a split by time")
        online = False
    tables = [*events.features] if table is None else [table]
    sides = (events.users, data.users), (events.items, data.items)
    columns = {name: groups_by(name, tables, sides) for name in split_names(by)}

    units = _tested_units(events, np.concatenate([rows for _, rows in parts]))
    marks: dict[str, list[Marks]] = defaultdict(list)
    counts: dict[str, int] = defaultdict(int)
    sizes: dict[tuple[str, str], int] = defaultdict(int)
    tuning: list[dict[str, Any]] = []
    exhibits: list[Section] = []
    fits = sum(len(variants) + (len(variants) > 1) for variants in entrants.values())
    meter = _Meter(len(parts) * fits, progress)
    for number, (train, rows) in enumerate(parts, 1):
        fold = Fold(data.take(train), events, rows, units, task, catalogue_users, seed)
        fold.break_down(columns, online)
        if number == 1:
            require_suitable(entrants, fold.train, task)
        for name in entrants | ({} if task.streams else REFERENCES):
            if name in entrants:
                model, trials = _choose(name, entrants[name], fold, chosen_split, meter)
                tuning += [{"model": name, "fold": number, **trial} for trial in trials]
                with naming_model(name, task):
                    fitted = fold.fit(model, meter.next_fit())
                predictor: Predictor = fitted
                for title, found in fitted.model.exhibits().items() if number == 1 else ():
                    exhibits.append(Section(f"{title}: {name}", table=found, is_detail=True))
            else:
                predictor = REFERENCES[name](fold.train, task)
            marks[name].append(fold.mark(predictor))
            if online and name != "constant":
                marks[name + ONLINE].append(fold.mark_online(predictor))
        for name in simple_lists.NAMES if task.streams else ():
            marks[name].append(fold.mark_lists(fold.stream.simple.ranks(name)))
        for key, group in fold.groups.items():
            sizes[key] += len(group.rows)
        counts["test_rows"] += len(rows)
        counts["users_skipped"] += fold.answers.users_without_positives()
        ranked, rankable = fold.catalogue.ranked, fold.catalogue.rankable
        if task.streams:
            ranked, rankable = len(fold.stream.asked), fold.stream.askable
        counts["catalogue_users"] += ranked
        counts["catalogue_users_left_out"] += rankable - ranked
    facts = {
        "response": task.kind,
        "split": str(chosen_split) if test is None else "given",
        "main_metric": task.main,
        "positive_from": task.threshold,
        "train_rows": len(parts[0][0]),
        "catalogue_items": len(fold.catalogue.index),
    }
    if task.streams:
        facts["trending_half_life_seconds"] = fold.stream.simple.half_life
    findings = summarise(task, marks, sizes, tuning, facts | counts)
    origin = describe_data(data.events.source.name, len(data), data.events.numbers.get("time"))
    if test is not None:
        origin += "; tested on " + describe_data(
            events.source.name, len(events), events.numbers.get("time")
        )
    notes += [*findings.notes, *_repeat_notes(data.events, None if test is None else events)]
    known = Index(data.events.users.names), Index(data.events.items.names)
    if test is not None and (strange := unknown_ids(*known, events, events.source.name)):
        notes.insert(0, f"N{strange[1:]}.")
    return replace(findings, sections=[*findings.sections, *exhibits], notes=notes, data=origin)


def _repeat_notes(log: Events, test: Events | None) -> list[str]:
    def rows_of(events: Events) -> pl.DataFrame:
        numbers = {role: events.numbers[role] for role in sorted(roles)}
        ids = {"user": events.users.texts(), "item": events.items.texts()}
        return pl.DataFrame(ids | numbers).drop_nulls("user")

    if test is None:
        frame = pl.DataFrame({"user": log.users.codes, "item": log.items.codes, **log.numbers})
        named = frame.filter(pl.col("user") != NOBODY)
        copies = len(named) - named.n_unique()
        text = (
            "like an earlier one in user, item and every number. A split keeps such rows together."
        )
    else:
        roles = log.numbers.keys() & test.numbers.keys()
        asked = rows_of(test)
        copies = len(asked.join(rows_of(log), asked.columns, how="semi"))
        text = "in both the log and the test table. If they are copies, they flatter the models."
    return [f"{counted(copies, 'row')} {'is' if copies == 1 else 'are'} {text}"] * bool(copies)


def _tested_units(events: Events, tested: Ints) -> Units:
    """Every estimate keeps a number for each unit, so those that only train get none."""
    users = events.users.codes
    visits = repeats(events)[tested] if (users == NOBODY).any() else None
    (units, _), codes = Units.of(users[tested], visits).compact(), np.zeros(len(users), np.int64)
    codes[tested] = units.codes
    return Units(codes, units.count)


class _Meter:
    """Many fits as one bar."""

    def __init__(self, fits: int, progress: Progress | None) -> None:
        self._fits, self._done, self._progress = fits, -1, progress

    def next_fit(self) -> Progress | None:
        self._done += 1
        return self._advance if self._progress else None

    def _advance(self, done: int, total: int) -> None:
        if self._progress:
            self._progress(1000 * self._done + 1000 * done // total, 1000 * self._fits)


def _choose(
    name: str, variants: dict[str, Model[Any]], fold: Fold, split: Split, meter: _Meter
) -> tuple[Model[Any], list[dict[str, Any]]]:
    """The variant that does best within the training rows, and how each did."""
    if len(variants) == 1:
        return next(iter(variants.values())), []
    inner = fold.for_tuning(split)
    with naming_model(name, fold.task):
        values = {
            label: inner.main_metric(inner.fit(model, meter.next_fit()))
            for label, model in variants.items()
        }
    best = max(values, key=lambda label: fold.task.sign * values[label])
    trials = [{"settings": each, "value": values[each], "chosen": each == best} for each in values]
    return variants[best], trials
