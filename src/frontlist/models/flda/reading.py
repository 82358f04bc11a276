"""Topics for people to read: their words, users' profiles, and the reasons for a recommendation."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import polars as pl

from frontlist.data.ids import NOBODY, IdColumn, Index
from frontlist.errors import InputError
from frontlist.features.reduced import Topics
from frontlist.models.base import Learner
from frontlist.numerics.arrays import Floats, Ints

LABEL_WORDS, NAMED_TOPICS, EXHIBITED_USERS = 3, 3, 30
LEAST_PART = 0.2  # of the strongest reason, for another to be worth naming
SAMPLED_ITEMS, RIDGE = 20_000, 0.1
NOTHING = np.zeros(0, np.int32)


class TopicReader:
    """Topics are numbered from 1. `scale` takes a score to the response's units."""

    def __init__(self, topics: Topics, scale: float) -> None:
        self.topics, self._scale = topics, scale

    @cached_property
    def labels(self) -> list[str]:
        return [", ".join(words) for words in self.topics.words(LABEL_WORDS)]

    def topic_words(self, most: int) -> pl.DataFrame:
        words = pl.Series(self.topics.words(most), dtype=pl.List(pl.String))
        numbers = np.arange(self.topics.size) + 1
        return pl.DataFrame({"topic": numbers, "share": self.topics.average, "words": words})

    def user_topics(self, learner: Learner, names: Sequence[str]) -> pl.DataFrame:
        affinities = self._affinities(learner, _rows(learner.users, names, "user"))
        return self._ranked("user", names, "affinity", affinities)

    def item_topics(self, learner: Learner, names: Sequence[str]) -> pl.DataFrame:
        shares = self._shares(learner, _rows(learner.items, names, "item"))
        return self._ranked("item", names, "share", shares)

    def reasons(self, learner: Learner, users: IdColumn, items: Ints) -> list[str]:
        """The topics that add most to each pair's score, if any adds to it."""
        rows = users.spread(learner.users.find(users.names))
        return self._name(self._affinities(learner, rows) * self._shares(learner, items))

    def exhibits(self, learner: Learner) -> dict[str, pl.DataFrame]:
        activity = np.diff(learner.vocabulary.seen_starts)
        rows = np.argsort(-activity, kind="stable")[:EXHIBITED_USERS]
        affinities = self._affinities(learner, rows)
        profiles = {
            "user": [learner.users.names[row] for row in rows],
            "likes": self._name(affinities, 2),
            "dislikes": self._name(affinities, 2, sign=-1),
        }
        return {
            "Topics": self.topic_words(12).with_columns(pl.col("words").list.join(", ")),
            "Topic profiles of the most active users": pl.DataFrame(profiles),
        }

    def _affinities(self, learner: Learner, rows: Ints) -> Floats:
        """`s_i`, plus what `u_i` makes of the ordinary factors that go with each topic.

        Only differences between topics can be told from the user's bias.
        """
        size, known = self.topics.size, len(learner.vocabulary.items)
        users, items = learner.blocks(rows, np.arange(0, known, known // SAMPLED_ITEMS + 1))
        items = items - items.mean(axis=0, dtype=np.float64)
        shares, factors = items[:, -size:], items[:, 1:-size]
        typical = np.linalg.solve(shares.T @ shares + RIDGE * np.eye(size), shares.T @ factors)
        affinities = users[:, -size:] + users[:, 1:-size] @ typical.T
        return self._scale * (affinities - affinities @ self.topics.average[:, None])

    def _shares(self, learner: Learner, rows: Ints) -> Floats:
        """Learning online can carry a share a little below 0."""
        shares = np.maximum(learner.blocks(NOTHING, rows)[1][:, -self.topics.size :], 1e-12)
        return shares / shares.sum(axis=1, keepdims=True)

    def _ranked(
        self, role: str, names: Sequence[str], measure: str, values: Floats
    ) -> pl.DataFrame:
        order = np.argsort(-values, axis=1, kind="stable")
        whose = np.repeat(np.arange(len(names)), self.topics.size)
        columns = {
            role: pl.Series(names, dtype=pl.String).gather(whose),
            "topic": order.ravel() + 1,
            "words": pl.Series(self.labels).gather(order.ravel()),
            measure: np.take_along_axis(values, order, axis=1).ravel(),
        }
        return pl.DataFrame(columns)

    def _name(self, parts: Floats, most: int = NAMED_TOPICS, sign: int = 1) -> list[str]:
        order = np.argsort(-sign * parts, axis=1, kind="stable")[:, :most]
        return [
            "; ".join(
                f"{topic + 1} ({self.labels[topic]}) {part:+.2g}"
                for topic, part in zip(topics, row, strict=True)
                if sign * part > max(LEAST_PART * sign * row[0], 0)
            )
            for topics, row in zip(
                order.tolist(), np.take_along_axis(parts, order, axis=1).tolist(), strict=True
            )
        ]


def _rows(index: Index, names: Sequence[str], role: str) -> Ints:
    rows = index.find(names)
    if (rows == NOBODY).any():
        raise InputError(f"the model knows no {role} {names[int(rows.argmin())]!r}")
    return rows
