"""A stretch of the log as four tables: for archives, training and exports."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import msgspec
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
)

_TEXT, _NUMBER, _WHOLE = pl.String(), pl.Float64(), pl.Int64()
_VISIT = dict.fromkeys(["user", "context", "module", "features", "user_features"], _TEXT)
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
RECORDS_AT_ONCE = 20_000


class Tables(NamedTuple):
    """Features, `facets`, `left_out` and `row` hold JSON. Imported rows have number 0."""

    events: pl.DataFrame
    """A row for each shown item, which has a `token`; and for each complete event, which is
    bare if it has no `response`."""
    outcomes: pl.DataFrame
    changes: pl.DataFrame
    """A row was `put`, or `described` in a request; an item was `listed` by a model file, `named`
    as a candidate or `learned` from an event; a cookie was `linked`; or an id was `deleted`."""
    pools: pl.DataFrame

    @classmethod
    def of(cls, **frames: pl.DataFrame) -> "Tables":
        """Tables and columns that are not given are empty."""
        return cls(*(_conform(frames.get(name), SCHEMAS[name]) for name in cls._fields))

    @classmethod
    def joined(cls, parts: Sequence["Tables"]) -> "Tables":
        return cls(*map(pl.concat, zip(cls.of(), *parts, strict=True)))


def tabulate(records: Iterable[tuple[int, Record]]) -> Tables:
    records, parts = iter(records), []
    while some := list(islice(records, RECORDS_AT_ONCE)):
        parts.append(_tabulate(some))
    tables = Tables.joined(parts)
    return tables._replace(pools=tables.pools.unique(maintain_order=True))


def _as_json(value: Any) -> str | None:
    return msgspec.json.encode(value).decode() if value else None


def _tabulate(records: list[tuple[int, Record]]) -> Tables:
    decisions, slots, owners, responses, outcomes, changes, pools = (list[Any]() for _ in range(7))
    mentioned: set[str] = set()

    def mention(items: Iterable[str], change: str) -> None:
        for item in sorted(set(items) - mentioned):
            mentioned.add(item)
            changes.append((*stamp, "item", item, change, None))

    for number, record in records:
        stamp = number, record.time
        match record:
            case Decided(shown=shown):
                owners += [len(decisions)] * len(shown.items)
                labels = shown.token, shown.bucket, record.model, record.pool
                decisions.append((*stamp, *_visit(shown.visit), *labels, _as_json(record.left_out)))
                positions = range(1, len(shown.items) + 1)
                slots += zip(shown.items, positions, record.probabilities, strict=True)
            case Reported():
                outcomes += map(msgspec.structs.astuple, record.outcomes)
                for each in record.responses:
                    response = None if each.is_bare else each.response
                    own = each.position, response, each.views, each.weight, _as_json(each.facets)
                    responses.append((*stamp, *_visit(each.visit), each.item, *own))
                mention((each.item for each in record.responses), "learned")
            case Pool():
                pools += [(record.key, item) for item in record.items]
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

    shown_rows = _frame(decisions, _DECISION)[pl.Series(owners, dtype=pl.UInt32)]
    events = [shown_rows.hstack(_frame(slots, _SLOT)), _frame(responses, _RESPONSE)]
    return Tables.of(
        events=pl.concat(events, how="diagonal").sort("number", maintain_order=True),
        outcomes=_frame(outcomes, SCHEMAS["outcomes"]),
        changes=_frame(changes, SCHEMAS["changes"]),
        pools=_frame(pools, SCHEMAS["pools"]),
    )


def _visit(visit: Visit) -> tuple[str | None, ...]:
    described = _as_json(visit.features), _as_json(visit.user_features)
    return visit.user, visit.context, visit.module, *described


def _frame(rows: list[Any], schema: dict[str, pl.DataType]) -> pl.DataFrame:
    return pl.DataFrame(rows, schema, orient="row")


def _conform(frame: pl.DataFrame | None, schema: dict[str, pl.DataType]) -> pl.DataFrame:
    if frame is None:
        return pl.DataFrame(schema=schema)
    absent = {name: None for name in schema if name not in frame.columns}
    return frame.with_columns(**absent).select(list(schema)).cast(schema)  # type: ignore[arg-type]
