"""Embedding text in a thread, before its row is logged, so that every replica has one vector."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

from frontlist.data.embeddings import is_embedding
from frontlist.data.files import load_table
from frontlist.errors import InputError
from frontlist.service.journal import Journal
from frontlist.service.rows import decoded, documents, members_of
from frontlist.store import records

log = logging.getLogger("frontlist")
MOST_WAITING, AT_ONCE = 10_000, 64

Rows = list[dict[str, Any]]


class Embedding:
    def __init__(self, journal: Journal, clock: Callable[[], float]) -> None:
        self._journal, self._clock = journal, clock
        self._waiting: dict[str, tuple[dict[str, Any], str]] = {}
        """Candidates that were served without vectors: each one's row and digest."""
        self._task: asyncio.Task[None] | None = None
        self.failure: str | None = None

    @property
    def is_needed(self) -> bool:
        layouts = (each.learner.vocabulary.layout for each in self._journal.state.recommenders())
        return any(how.model for layout in layouts for how in layout.encodings.values())

    async def added(self, side: records.Side, rows: Rows) -> Rows:
        """Checked rows, with the vectors that any model reads."""
        if not (rows and self.is_needed):
            return rows
        # A vector that came with a row may be that of an earlier text.
        rows = [{name: row[name] for name in row if not is_embedding(name)} for row in rows]
        models = [
            (each.learner.vocabulary, each.pipeline.filter.table.frames())
            for each in self._journal.state.recommenders()
        ]

        def embed() -> Rows:
            table = models[0][0].layout.entities(load_table(rows, f"the {side}s"), side)
            for vocabulary, known in models:
                table = vocabulary.embedded(table, known)
            vectors = table.features.select(filter(is_embedding, table.features.frame.columns))
            found = decoded(documents(members_of(vectors), len(table.ids.names)).fill_null("{}"))
            by_id = dict(zip(table.ids.texts(), found, strict=True))
            return [row | by_id[row[side]] for row in rows]

        return await asyncio.to_thread(embed)

    def later(self, rows: Rows, digests: dict[str, str]) -> None:
        """A request's own candidates do not make it wait. They get their vectors soon after."""
        if self.is_needed and len(self._waiting) < MOST_WAITING:
            self._waiting.update({row["item"]: (row, digests[row["item"]]) for row in rows})
            if self._task is None or self._task.done():
                self._task = asyncio.create_task(self._catch_up())

    async def _catch_up(self) -> None:
        while self._waiting:
            some = {item: self._waiting.pop(item) for item in list(self._waiting)[:AT_ONCE]}
            try:
                rows = await self.added("item", [row for row, _ in some.values()])
                current = self._journal.state.descriptions
                digests = {item: own for item, (_, own) in some.items() if current.get(item) == own}
                if rows := [row for row in rows if row["item"] in digests]:
                    await self._journal.commit(records.Put(self._clock(), "item", rows, digests))
                self.failure = None
            except InputError as error:
                self.failure = f"Candidates are ranked without their embeddings: {error}."
            except Exception:
                log.exception("embedding the candidates failed")
