"""Headlines that editors add to a story. Each is a copy of an item, and follows that item."""

import re
from hashlib import blake2b
from typing import Any

import msgspec

from frontlist.data.embeddings import is_embedding
from frontlist.data.ids import NOBODY
from frontlist.data.stories import VARIANT_OF
from frontlist.data.table import plain
from frontlist.errors import InputError
from frontlist.service import catalogue
from frontlist.service.messages import NotFound
from frontlist.service.state import State

MOST_VERSIONS = 20
_ADDED = re.compile(r"(.*)~[0-9a-f]{8}", re.DOTALL)

Row = dict[str, Any]


class Headline(msgspec.Struct):
    item: str
    title: str | None
    added: bool
    """Whether an editor added it, and so can withdraw it."""
    score: float
    sd: float
    chance_of_best: float


def original_of(item: str) -> str | None:
    """The item that this is an added headline of, if it is one."""
    return found[1] if (found := _ADDED.fullmatch(item)) else None


def standings(state: State, item: str, now: float) -> list[Headline]:
    pipeline = catalogue.pipeline_of(state)
    table = pipeline.versions.standings(_row_of(state, item), now)
    titles = catalogue.fields_of(state, table["item"].to_list(), ["title"])
    return [
        Headline(name, fields["title"], original_of(name) is not None, *numbers)
        for (name, *numbers), fields in zip(table.iter_rows(), titles, strict=True)
    ]


def new_row(state: State, item: str, title: str, now: float) -> Row:
    """The row that makes `title` a version of this item's story."""
    item, title = original_of(item) or item, " ".join(title.split())
    pipeline, row = catalogue.pipeline_of(state), _row_of(state, item)
    if absence := pipeline.catalogue.absence(row, max(now, pipeline.catalogue.starts[row]), False):
        raise InputError(f"{item!r} can take no headline. {absence[1].rstrip('.')}")
    live = standings(state, item, now)
    if not title or title in (each.title for each in live):
        raise InputError("the story has this headline already" if title else "the title is empty")
    if len(live) >= MOST_VERSIONS:
        raise InputError(f"a story can test {MOST_VERSIONS} headlines at once. Withdraw one")
    [given] = catalogue.with_lifetimes(
        state, [pipeline.filter.table.features_of(row) | {"item": item}]
    )
    return _copy(given, f"{item}~{blake2b(title.encode(), digest_size=4).hexdigest()}", title)


def added_to(state: State, item: str, now: float) -> list[str]:
    """Those that have not been withdrawn."""
    pipeline = catalogue.pipeline_of(state)
    names, stories = pipeline.learner.items.names, pipeline.versions.stories
    return [
        names[row]
        for row in stories.versions(pipeline.learner.items.row(item))
        if row != NOBODY
        and original_of(names[row]) == item
        and (pipeline.catalogue.absence(row, now, True) or ("",))[0] != "deleted"
    ]


def require_added(state: State, item: str, now: float) -> None:
    if (original := original_of(item)) is None or item not in added_to(state, original, now):
        raise NotFound(f"{item!r} is not a headline that an editor added")


def with_followers(state: State, rows: list[Row], now: float) -> list[Row]:
    """And their added headlines, so that a new link or end reaches every version."""
    if not catalogue.pipeline_of(state).versions.stories.shared:
        return rows
    pairs = [(row, name) for row in rows for name in added_to(state, row["item"], now)]
    titles = catalogue.fields_of(state, [name for _, name in pairs], ["title"])
    copies = (_copy(*pair, own["title"]) for pair, own in zip(pairs, titles, strict=True))
    given = {row["item"] for row in rows}
    return [*rows, *(each for each in copies if each["item"] not in given)]


def _copy(original: Row, name: str, title: str | None) -> Row:
    spelled = {plain(key): key for key in original}
    story = spelled.get(plain(VARIANT_OF), VARIANT_OF)
    kept = {key: cell for key, cell in original.items() if not is_embedding(key)}
    return {story: original["item"], **kept, "item": name, spelled.get("title", "title"): title}


def _row_of(state: State, item: str) -> int:
    if (row := catalogue.pipeline_of(state).learner.items.row(item)) == NOBODY:
        raise NotFound(f"no item has the id {item!r}. Letter case counts")
    return row
