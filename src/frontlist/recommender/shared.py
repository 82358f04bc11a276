"""A recommender that the service's buckets and modules share, each with a policy and rules."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from frontlist.data.embeddings import with_float_vectors
from frontlist.data.entities import EntityTable
from frontlist.data.events import FeatureTables
from frontlist.online.scores import PairScores
from frontlist.recommender.post_click import PostClickValues
from frontlist.recommender.query import Candidates, one_user
from frontlist.recommender.recommender import Recommender


class SharedRecommender(Recommender):
    """The service asks its `pipeline` directly. That changes nothing, so replicas stay alike."""

    post_click: PostClickValues | None = None
    """If any of its buckets has a goal."""

    def _embedded(self, table: EntityTable) -> EntityTable:
        """Vectors come in the service's log, so that every replica has the same."""
        return replace(table, features=with_float_vectors(table.features))

    def set_catalogue(self, table: pl.DataFrame) -> None:
        """Replace every `item`'s `status`, `starts`, `ends` and `birth`."""
        self.catalogue.replace(self.learner.items.add(table["item"].to_list()), table)

    def link_user(self, cookie: str, login: str) -> None:
        """A login that is new takes over all that was learned about the cookie."""
        self.learner.users.rename(cookie, login)
        self.pipeline.view_ranking.views.readers.rename(cookie, login)
        if self.post_click:
            self.post_click.link(cookie, login)

    def live_items(self) -> list[str]:
        names = self.learner.items.names
        return [names[row] for row in self.catalogue.pool(self.clock()).tolist()]

    def scores_of(self, items: Sequence[str]) -> PairScores:
        """For a new visitor."""
        with self.learner.items.borrowed(items) as rows:
            candidates = Candidates.of_one(rows)
            return self.pipeline.score(one_user(None), FeatureTables(), candidates, self.clock())
