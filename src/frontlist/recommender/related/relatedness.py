"""Choosing a measure of relatedness, and keeping it up to date."""

import copy
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from frontlist.data.files import load_table
from frontlist.data.ids import NOBODY
from frontlist.data.table import Table
from frontlist.errors import InputError
from frontlist.models.base import Learner
from frontlist.numerics.arrays import Bools, Floats, Ints
from frontlist.recommender.catalogue import Catalogue
from frontlist.recommender.related.content import Content, load_kernels
from frontlist.recommender.related.measures import Cooccurrence, Learned
from frontlist.recommender.related.settings import Related


class Relatedness:
    """Every measure. Each is built when it is first asked for, unless a twin has done that."""

    def __init__(self, learner: Learner, catalogue: Catalogue) -> None:
        self._learner, self._catalogue = learner, catalogue
        self._content, self._together = Content(learner.vocabulary), Cooccurrence()
        self._topics: dict[int, Content] = {}
        self._learned: dict[str, Learned] = {}
        self.patience = 1.0
        """How many times staler than usual a measure must be, for a question to rebuild it."""
        self._since_twin: list[tuple[Ints, Table]] | None = None

    def put(self, rows: Ints, features: Table) -> None:
        for content in self._contents():
            content.put(rows, features)
        if self._since_twin is not None:
            self._since_twin.append((rows, features))

    def is_stale(self, settings: Iterable[Related], patience: float) -> bool:
        """Whether a question under any of these settings could have to wait for a rebuild."""
        return (
            any(each.by == "topics" and each.topics not in self._topics for each in settings)
            or any(content.is_stale(patience) for content in self._contents())
            or self._together.is_stale(self._catalogue, patience)
        )

    @property
    def is_behind(self) -> bool:
        """Whether some items have yet to be encoded."""
        return any(content.is_behind for content in self._contents())

    def twin(self) -> "Relatedness":
        """A copy for another thread to `prepare`. Give it back to `adopt`."""
        twin = Relatedness(self._learner, self._catalogue.frozen())
        twin._content, twin._together = self._content.twin(), copy.copy(self._together)
        twin._topics = {count: each.twin() for count, each in self._topics.items()}
        twin._learned = {path: copy.copy(each) for path, each in self._learned.items()}
        self._since_twin = []
        return twin

    def prepare(self, settings: Iterable[Related]) -> None:
        """Do all the slow work that questions under these settings need."""
        self._together.refresh(self._catalogue, len(self._learner.users), 1)
        first = np.zeros(1, np.int32)
        self._together.between(0, first)
        for content in self._contents():
            content.refresh(1)
        for each in settings:
            with suppress(InputError):  # A request gets that error, with its cause.
                self._between(0, first, each)
        load_kernels()

    def adopt(self, twin: "Relatedness | None") -> None:
        """Take over what a twin built, or with `None` do without it."""
        missed, self._since_twin = self._since_twin or [], None
        if twin is not None:
            for rows, features in missed:
                twin.put(rows, features)
            self._content, self._together = twin._content, twin._together
            self._topics, self._learned = twin._topics, twin._learned

    def between(self, name: str, others: Ints, settings: Related) -> Floats:
        """The item itself and its near-duplicates get −∞, as do all if the item is unknown."""
        if (item := self._learner.items.row(name)) == NOBODY:
            return np.full(len(others), -np.inf)
        return self._between(item, others, settings)

    def duplicates(self, item: int, others: Ints, settings: Related) -> Bools:
        """Which of `others` are the item itself, or say nearly the same."""
        content = self._content
        content.refresh(self.patience)
        found: Bools = others == item
        if total := (telling := content.weights(item) * content.identifying).sum():
            found |= telling @ content.cosines(item, others) >= settings.duplicates * total
        return found

    def _between(self, item: int, others: Ints, settings: Related) -> Floats:
        content = self._content
        content.refresh(self.patience)
        cosines, weights = content.cosines(item, others), content.weights(item)
        related: Floats
        if settings.by == "topics":
            if (topics := self._topics.get(settings.topics)) is None:
                topics = self._topics[settings.topics] = content.in_topics(settings.topics)
            topics.refresh(self.patience)
            _require(topics, "topics", "text or tags")
            related = topics.weights(item) @ topics.cosines(item, others)
        elif settings.by == "cosine":
            _require(content, "cosine", "text, labels or vectors")
            related = weights @ cosines
        elif settings.by == "auto" and settings.examples is None and weights.any():
            related = weights @ cosines
        else:
            related = self._from_histories(item, others, settings.examples)

        related[self.duplicates(item, others, settings)] = -np.inf
        return related

    def _from_histories(self, item: int, others: Ints, examples: str | None) -> Floats:
        learner, together = self._learner, self._together
        together.refresh(self._catalogue, len(learner.users), self.patience)
        if examples is None:
            return together.between(item, others)
        if examples not in self._learned:
            self._learned[examples] = Learned(load_table(examples, "the examples"))
        return self._learned[examples].between(item, others, self._content, together, learner.items)

    def _contents(self) -> list[Content]:
        return [self._content, *self._topics.values()]


def _require(content: Content, measure: str, columns: str) -> None:
    if not content.matrices():
        raise InputError(
            f"relatedness by {measure} needs items with {columns}. Give an items table"
        )
