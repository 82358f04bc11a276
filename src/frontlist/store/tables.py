"""A stretch of the log as four tables: for archives, training and exports."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl

from frontlist.feedback.events import Visit
from frontlist.store.records import (
    Decided,
    Forgotten,
    Linked,
    Pool,
    Put,
    Record,
    Removed,
    Reported,
    decode,
)

_TEXT, _NUMBER, _WHOLE = pl.String(), pl.Float64(), pl.Int64()
_VISIT = dict.fromkeys(["user", "context", "module", "features", "user_features", "session"], _TEXT)
_DECISION = {
    "number": _WHOLE,
    "time": _NUMBER,
    **_VISIT,
    **dict.fromkeys(["token", "bucket", "model", "pool", "left_out"], _TEXT),
}
_SLOT = {"item": _TEXT, "position": _WHOLE, "probability": _NUMBER}
_RESPONSE = {"number": _WHOLE, "time": _NUMBER, **_VISIT, "item": _TEXT, "position": _WHOLE}
_RESPONSE |= dict.fromkeys(["response", "views", "weight"], _NUMBER) | {"facets": _TEXT}
SCHEMAS: dict[str, dict[str, pl.DataType]] = {
    "events": _DECISION | _SLOT | _RESPONSE,
    "outcomes": {"decision": _WHOLE, "item": _TEXT, "type": _TEXT, "value": _NUMBER},
    "changes": {"number": _WHOLE, "time": _NUMBER}
    | dict.fromkeys(["side", "id", "change", "row"], _TEXT),
    "pools": {"pool": _TEXT, "item": _TEXT},
}
PERSONAL = ["user", "user_features", "session"]
"""The columns of events that say who it was."""
BYTES_AT_ONCE = 2**22
Records = Sequence[tuple[int, Record]]


class Tables(NamedTuple):
    """Features, `facets`, `left_out` and `row` hold JSON. Imported rows have number 0."""

    events: pl.DataFrame
    """A row for each shown item, which has a `token`; and for each complete event, which is
    bare if it has no `response`."""
    outcomes: pl.DataFrame
    changes: pl.DataFrame
    """A row was `put`, or `described` in a request; an item was `listed` by a model file, `named`
    as a candidate, `viewed`, or `learned` from an event; a cookie was `linked`;
    or an id was `deleted`."""
    pools: pl.DataFrame

    @classmethod
    def of(cls, **frames: pl.DataFrame) -> "Tables":
        """Tables and columns that are not given are empty."""
        return cls(*(_conform(frames.get(name), SCHEMAS[name]) for name in cls._fields))

    @classmethod
    def joined(cls, parts: Sequence["Tables"]) -> "Tables":
        return cls(*map(pl.concat, zip(cls.of(), *parts, strict=True)))


def in_stretches(texts: Iterable[tuple[int, bytes]]) -> Iterator[list[tuple[int, bytes]]]:
    """Runs of the log that are small enough to decode at once."""
    stretch, size = [], 0
    for entry in texts:
        stretch.append(entry)
        if (size := size + len(entry[1])) > BYTES_AT_ONCE:
            yield stretch
            stretch, size = [], 0
    if stretch:
        yield stretch


def tabulate(texts: Iterable[tuple[int, bytes]]) -> Tables:
    records = [(number, decode(text)) for number, text in texts]
    pools = [(each.key, item) for _, each in records if type(each) is Pool for item in each.items]
    return Tables.of(
        events=_events_in(records),
        outcomes=outcomes_in(records),
        changes=changes_in(records),
        pools=_frame(pools, SCHEMAS["pools"]).unique(maintain_order=True),
    )


def _as_json(value: Any) -> str | None:
    return msgspec.json.encode(value).decode() if value else None


def _events_in(records: Records) -> pl.DataFrame:
    decisions, items, probabilities, responses = (list[Any]() for _ in range(4))
    for number, record in records:
        stamp = number, record.time
        if type(record) is Decided:
            shown = record.shown
            labels = shown.token, shown.bucket, record.model, record.pool
            decisions.append((*stamp, *_visit(shown.visit), *labels, _as_json(record.left_out)))
            items.append(shown.items)
            probabilities += record.probabilities
        elif type(record) is Reported:
            for each in record.responses:
                response = None if each.is_bare else each.response
                own = each.position, response, each.views, each.weight, _as_json(each.facets)
                responses.append((*stamp, *_visit(each.visit), each.item, *own))
    sizes = np.fromiter(map(len, items), np.int64)
    owners = np.arange(len(sizes)).repeat(sizes)
    positions = np.arange(1, len(owners) + 1) - (sizes.cumsum() - sizes)[owners]
    slots = pl.DataFrame(
        [list(chain.from_iterable(items)), positions, probabilities], _SLOT, orient="col"
    )
    events = [_frame(decisions, _DECISION)[owners].hstack(slots), _frame(responses, _RESPONSE)]
    return pl.concat(events, how="diagonal").sort("number", maintain_order=True)


def outcomes_in(records: Records) -> pl.DataFrame:
    outcomes = (
        each for _, record in records if type(record) is Reported for each in record.outcomes
    )
    return _frame(list(map(msgspec.structs.astuple, outcomes)), SCHEMAS["outcomes"])


def changes_in(records: Records) -> pl.DataFrame:
    changes: list[Any] = []
    named, viewed = set[str](), set[str]()

    def mention(items: Iterable[str], change: str) -> None:
        mentioned = viewed if change == "viewed" else named
        for item in sorted(set(items) - mentioned):
            mentioned.add(item)
            changes.append((*stamp, "item", item, change, None))

    for number, record in records:
        stamp = number, record.time
        match record:
            case Reported():
                mention((each.item for each in record.responses if not each.is_bare), "learned")
                mention((each.item for each in record.responses if each.is_bare), "viewed")
            case Pool():
                mention(record.items, "named")
            case Put(side=side):
                change = "described" if record.digests else "put"
                changes += [(*stamp, side, row[side], change, _as_json(row)) for row in record.rows]
            case Removed():
                changes.append((*stamp, "item", record.item, "deleted", None))
            case Linked():
                changes += [(*stamp, "user", a, "linked", b) for a, b in record.logins.items()]
            case Forgotten():
                changes += [(*stamp, "user", user, "deleted", None) for user in record.users]
    return _frame(changes, SCHEMAS["changes"])


def compacted(changes: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """All of them in order. Of a change that is only repeated, the first and the last are kept."""
    held, waiting = Tables.of().changes, list[pl.DataFrame]()

    def merged() -> pl.DataFrame:
        whole = pl.concat([held, *waiting]).sort("number", "time", maintain_order=True)
        kind = pl.col("change")
        mention = pl.when(kind.is_in(["named", "learned", "viewed"])).then(kind).alias("mention")
        order = whole.select("side", "id", mention, "change", "row").with_row_index()
        order = order.sort("side", "id", "mention", maintain_order=True)
        is_same = pl.all_horizontal(pl.exclude("index").eq_missing(pl.exclude("index").shift()))
        return whole[order.filter(~(is_same & is_same.shift(-1, fill_value=False)))["index"].sort()]

    count = 0
    for some in changes:
        waiting.append(some)
        if (count := count + len(some)) > max(len(held), 200_000):
            held, waiting, count = merged(), [], 0
    return merged()


def _visit(visit: Visit) -> tuple[str | None, ...]:
    described = _as_json(visit.features), _as_json(visit.user_features)
    return visit.user, visit.context, visit.module, *described, visit.session


def _frame(rows: list[Any], schema: dict[str, pl.DataType]) -> pl.DataFrame:
    columns = map(list, zip(*rows, strict=True)) if rows else [[]] * len(schema)
    return pl.DataFrame(
        [pl.Series(*each) for each in zip(schema, columns, schema.values(), strict=True)]
    )


def _conform(frame: pl.DataFrame | None, schema: dict[str, pl.DataType]) -> pl.DataFrame:
    if frame is None:
        return pl.DataFrame(schema=schema)
    absent = {name: None for name in schema if name not in frame.columns}
    return frame.with_columns(**absent).select(list(schema)).cast(schema)  # type: ignore[arg-type]
