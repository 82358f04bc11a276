"""A log as decisions in time order, each with the pool of items that it chose from."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from frontlist.data.cells import as_text
from frontlist.data.dataset import Dataset
from frontlist.data.files import Source, load_table
from frontlist.data.ids import NOBODY, IdColumn, Index
from frontlist.data.splits import known_at
from frontlist.data.table import Table
from frontlist.errors import InputError
from frontlist.evaluation.columns import decisions_of, outcomes
from frontlist.evaluation.lists import all_items, find_in_lists, lifetimes
from frontlist.metrics.estimate import Units
from frontlist.numerics.arrays import Floats, Ints, group_by
from frontlist.recommender.age import AGE

ROUNDING = 0.011  # so that a logged 0.33 still counts as a third
MOST_POOLED = 200_000_000
NOT_ELIGIBLE = "was shown, but is not in its decision's pool. Check --pools, or its starts and ends"
# Files beside any other log are not known to belong to it, whatever they are called.
EXPORTED_COLUMNS = {"decision", "probability", "bucket", "model", AGE}


@dataclass(frozen=True)
class Pools:
    """Decision `d` could show `items[starts[p]:starts[p + 1]]`, where `p = chosen[d]`."""

    chosen: Ints
    starts: Ints
    items: Ints

    @cached_property
    def sizes(self) -> Ints:
        return np.diff(self.starts)[self.chosen]

    def offered(self, decisions: Ints) -> tuple[Ints, Ints]:
        """These decisions' pools end to end, and where each starts."""
        sizes, chosen = self.sizes[decisions], self.chosen[decisions]
        starts = np.concatenate([[0], sizes.cumsum()])
        if (chosen == chosen[0]).all():
            return starts, np.tile(self.items[self.starts[chosen[0]] :][: sizes[0]], len(chosen))
        shifts = np.repeat(self.starts[chosen] - starts[:-1], sizes)
        return starts, self.items[shifts + np.arange(starts[-1])]


@dataclass(frozen=True)
class ReplayLog:
    """Rows are in the order of their decisions, and `starts` gives each decision's first."""

    data: Dataset
    table: Table
    starts: Ints
    decisions: Ints
    names: list[str]
    """Of the items, for both `items` and `pools`."""
    items: Ints
    pools: Pools
    slots: Ints
    probabilities: Floats
    rewards: Floats
    """For one view."""
    views: Floats
    """How many each row stands for."""
    units: Units

    def __len__(self) -> int:
        return len(self.items)

    @cached_property
    def length(self) -> int:
        """Of the longest list."""
        return int(self.slots.max()) + 1

    @cached_property
    def places(self) -> Ints:
        """Each row's item's place in its pool."""
        pools, chosen = self.pools, self.pools.chosen[self.decisions]
        found = find_in_lists(pools.starts, pools.items, chosen, self.items)
        self.table.refuse(found == NOBODY, self.data.events.columns["item"], NOT_ELIGIBLE)
        return found - pools.starts[chosen]

    @cached_property
    def is_uniform(self) -> bool:
        relative = self.probabilities * self.pools.sizes[self.decisions]
        return bool(np.abs(relative - 1).max() < ROUNDING)

    @cached_property
    def typical_extremes(self) -> tuple[float, float]:
        """A low reward and a high one, weighted by the variance they cause. For clicks, 0 and 1."""
        mean = float(self.rewards.mean())
        if not self.rewards.min() < mean < self.rewards.max():
            return min(mean, 0.0), max(mean, 1.0)
        sides = (self.rewards[side] for side in (self.rewards < mean, self.rewards > mean))
        low, high = (np.average(side, weights=(side - mean) ** 2) for side in sides)
        return float(low), float(high)

    @classmethod
    def of(
        cls,
        table: Table,
        data: Dataset,
        pools: Source,
        reward: str | None,
        missing: float | None,
        uniform: bool,
    ) -> "ReplayLog":
        if "probability" not in data.events.numbers and not uniform:
            raise InputError(
                f"{table.name} has no probability column, so replay would be biased toward what "
                "was shown most. Name it with --column probability=NAME, or give --uniform if "
                "items were chosen uniformly at random. If neither can be done, serve for a while "
                "and replay the log that `frontlist export` writes"
            )
        rewards = data.events.responses if reward is None else outcomes(table, reward, missing)
        ids, order = decisions_of(table), data.events.in_time_order()
        by_time = order[np.sort(np.unique(ids.codes[order], return_index=True)[1])]
        numbers = np.empty(len(by_time), np.int32)
        numbers[ids.codes[by_time]] = np.arange(len(by_time))
        order, starts = group_by(numbers[ids.codes], len(by_time))
        decisions = numbers[ids.codes][order]
        if (order[1:] < order[:-1]).any():
            table, data, rewards = table.take(order), data.take(order), rewards[order]
        events = data.events
        times = events.column("time", -np.inf)
        data = known_at(data, times[0])

        if pools is not None:
            index, offered = _listed_pools(load_table(pools, "the pools"), data, ids, numbers)
        else:
            index, offered = _live_pools(data, times[starts[:-1]])
        sizes, positions = offered.sizes[decisions], events.column("position", 1)
        if (sizes == 0).any():
            table.refuse(sizes == 0, events.columns["item"], NOT_ELIGIBLE)
        if "position" in events.numbers:
            table.refuse(positions > sizes, events.columns["position"], "is past the pool's end")
        slots = positions.astype(np.int32) - 1
        if ids.names:
            keys = pl.Series(decisions.astype(np.int64) * (slots.max() + 1) + slots)
            column = events.columns.get("position", events.columns["item"])
            problem = "shares its decision and position with an earlier row"
            table.refuse(~keys.is_first_distinct(), column, problem)
        views = events.column("views", 1)
        if not (weighted := views * events.column("weight", 1)).any():
            raise InputError(f"every row of {table.name} has 0 views or a weight of 0")
        return cls(
            data, table, starts, decisions,
            index.names, events.items.spread(index.find(events.items.names)), offered, slots,
            events.numbers.get("probability", 1 / sizes), rewards / np.where(views, views, 1),
            weighted, Units.of(events.users.codes, decisions),
        )  # fmt: skip


def _live_pools(data: Dataset, times: Floats) -> tuple[Index, Pools]:
    """Every item of the log and the items table, while it is live."""
    # Sorted, as ties go to the earlier candidate, which must not be the one that was shown first.
    index = Index(all_items(data))
    starts, ends = lifetimes(index, data.items)
    changes = np.unique(np.concatenate([starts, ends]))
    if np.isfinite(changes).any() and "time" not in data.events.numbers:
        raise InputError(
            f"items start and end, but {data.events.source.name} has no time. "
            "Name it with --column time=NAME"
        )
    spans = changes.searchsorted(times, "right")
    _, firsts, chosen = np.unique(spans, return_index=True, return_inverse=True)
    # An item is in a run of consecutive pools.
    joins = times[firsts].searchsorted(starts)
    runs = np.maximum(times[firsts].searchsorted(ends) - joins, 0)
    if (pooled := int(runs.sum())) > MOST_POOLED:
        raise InputError(
            f"the {len(firsts):,} different pools hold {pooled:,} items in all, and the limit is "
            f"{MOST_POOLED:,}. Replay a shorter period, or round the items' starts and ends"
        )
    pools = np.repeat(joins - runs.cumsum() + runs, runs) + np.arange(pooled)
    order, bounds = group_by(pools.astype(np.int32), len(firsts))
    return index, Pools(chosen, bounds, np.arange(len(index), dtype=np.int32).repeat(runs)[order])


def _listed_pools(
    table: Table, data: Dataset, decisions: IdColumn, numbers: Ints
) -> tuple[Index, Pools]:
    """A row for each decision and eligible item. Equal pools are kept once."""
    listed = decisions_of(table)
    for name, ids in (data.events.source.name, decisions), (table.name, listed):
        if not ids.names:
            raise InputError(f"{name} has no decision column to join the log and its pools by")
    column = data.layout.roles(table, ["item"]).get("item") or table.require("item")
    items = IdColumn.of(as_text(table, column))
    table.refuse(items.codes == NOBODY, column, "is not an item id")
    found = Index(decisions.names).find(listed.names)
    pairs = pl.DataFrame({"decision": listed.spread(found), "item": items.codes})
    lists = (
        pairs.filter(pl.col("decision") != NOBODY)
        .group_by("decision", maintain_order=True)
        .agg(pl.col("item").unique(maintain_order=True))
    )
    if len(lists) < len(numbers):
        absent = np.setdiff1d(np.arange(len(numbers)), lists["decision"].to_numpy())[0]
        raise InputError(f"{table.name} has no pool for the decision {decisions.names[absent]!r}")
    pools = lists.group_by("item", maintain_order=True).agg("decision")
    sharing = pools.with_row_index("pool").select("pool", "decision").explode("decision")
    chosen = np.empty(len(numbers), np.int64)
    chosen[numbers[sharing["decision"].to_numpy()]] = sharing["pool"].to_numpy()
    starts = np.concatenate([[0], pools["item"].list.len().to_numpy().cumsum()]).astype(np.int64)
    index = Index(items.names)
    index.add(data.events.items.names)
    return index, Pools(chosen, starts, pools["item"].explode().to_numpy(writable=True))


def with_exported(
    source: Source, log: Table, **given: Source
) -> tuple[dict[str, Source], list[str]]:
    """`users`, `items`, `contexts` and `pools` as given or else as exported, and a note of that."""
    if not isinstance(source, str | os.PathLike) or not all(map(log.find, EXPORTED_COLUMNS)):
        return given, []
    path, taken = Path(source), []
    for name in [name for name, table in given.items() if table is None]:
        beside = path.with_name(f"{path.stem}.{name}{path.suffix}")
        if beside.is_file():
            is_whole = name in ("items", "pools")
            given[name] = beside if is_whole else _described(beside, log, name.removesuffix("s"))
            taken += [f"--{name} {beside}"] * (given[name] is not None)
    return given, [f"Took from beside the export: {', '.join(taken)}."] * bool(taken)


def _described(path: Path, log: Table, role: str) -> Table | None:
    """Rows with features, if the log needs any. A bare id would blank those that a model has."""
    table = load_table(path, f"the {role}s table", role=role)
    features = table.frame.drop(column := table.require(role), "valid_from", strict=False)
    if not features.width or not (logged := log.find(role)):
        return None
    has_any = features.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    table = table.take(has_any.arg_true().cast(pl.Int64).to_numpy())
    return table if as_text(table, column).is_in(as_text(log, logged).implode()).any() else None
