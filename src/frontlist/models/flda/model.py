"""fLDA's settings and its public face."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import polars as pl

from frontlist.data.cells import id_texts
from frontlist.data.dataset import split_names
from frontlist.data.ids import IdColumn
from frontlist.features.topics import Topics
from frontlist.models.base import Learner
from frontlist.models.flda.meeting import TopicMeeting
from frontlist.models.flda.reading import TopicReader
from frontlist.models.rlfm import RLFM
from frontlist.models.rlfm.meeting import Meeting
from frontlist.models.scored.fitted import FittedScores
from frontlist.models.settings import require_numbers, require_whole
from frontlist.numerics.arrays import Ints
from frontlist.sampler.words import MOST_TOPICS


@dataclass
class FLDA(RLFM):
    """Factorisation through latent Dirichlet allocation (Agarwal and Chen 2016, chapter 9).

        s = b'x_n + α_i + β_j + u_i'v_j + s_i'z̄_j

    `z̄_j` is the share of item `j`'s words in each topic, and `s_i` is user `i`'s affinity for each.
    A word's topic is drawn given both the other words and the responses to its item.

    Args:
        rank: The number of ordinary factors `u'v` beside the topics. The default is 10, or for
            `implicit` up to 32. The book has 0.
        topics: The number of topics.
        columns: The item columns whose words count, as `"title,plot"`. The default is every column
            of text or of lists.
        slack: How far an item may seem to differ from its words, as the sd of a share. It bounds
            the say of an item's responses, however many there are. The book has 0.

    The other settings are `RLFM`'s.
    """

    name = "flda"
    method: ClassVar[str] = "gibbs"  # type: ignore[misc]
    regressor: ClassVar[None] = None  # type: ignore[misc]
    partitions: ClassVar[None] = None  # type: ignore[misc]
    partition_by: ClassVar[None] = None  # type: ignore[misc]
    runs: ClassVar[None] = None  # type: ignore[misc]

    topics: int = 25
    columns: str = ""
    slack: float = 0.3

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole(self, topics=(2, MOST_TOPICS))
        require_numbers(self, slack=(0, 10))
        self.columns = ",".join(split_names(self.columns or ()))

    def topic_words(self, most: int = 10) -> pl.DataFrame:
        """Each `topic`, its `share` of all words, and its most telling `words`."""
        return self._reader().topic_words(most)

    def user_topics(self, users: Iterable[str | int] | None = None) -> pl.DataFrame:
        """For each `user` and `topic`, the `affinity`: what an item wholly on that topic would
        score above an item of average topics. Each user's favourite topics come first.
        """
        learner = self.learner()
        names = learner.users.names if users is None else id_texts(users)
        return self._reader().user_topics(learner, names)

    def item_topics(self, items: Iterable[str | int] | None = None) -> pl.DataFrame:
        """For each `item` and `topic`, the `share` of its words. The largest come first."""
        learner = self.learner()
        names = learner.items.names if items is None else id_texts(items)
        return self._reader().item_topics(learner, names)

    def summary(self) -> dict[str, Any]:
        summary, reader = super().summary(), self._reader()
        return summary | {
            "rank": summary["rank"] - self.topics,
            "word_prior": reader.topics.word_prior,
            "topic_prior": reader.topics.item_prior,
            "smoothing": reader.topics.smoothing,
            "topics": {str(topic): words for topic, _, words in reader.topic_words(10).iter_rows()},
        }

    def exhibits(self) -> dict[str, pl.DataFrame]:
        return self._reader().exhibits(self.learner())

    def reasons(self, learner: Learner, users: IdColumn, items: Ints) -> dict[str, list[str]]:
        return {"topics": self._reader().reasons(learner, users, items)}

    def _meeting(self) -> Meeting:
        return TopicMeeting(self.topics, split_names(self.columns), self.slack)

    def _reader(self) -> TopicReader:
        fitted = self.fitted
        if isinstance(fitted, FittedScores):
            encoder, scale = fitted.encoders["item"], 1.0
        else:
            encoder, scale = fitted.items.prior.regression.encoder, fitted.scale
        topics = encoder.columns[-1]
        assert isinstance(topics, Topics)
        return TopicReader(topics, scale)


@dataclass
class UnsupervisedLDA(FLDA):
    """The book's unsup-LDA: plain LDA finds the topics, and then they are held fixed."""

    name = "unsup-lda"
    slack: ClassVar[None] = None  # type: ignore[misc, assignment]

    rank: int | None = 0
