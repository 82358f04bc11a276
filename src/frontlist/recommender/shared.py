"""A recommender that several buckets and modules share, each with a policy and rules of its own."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import polars as pl

from frontlist.data.events import Descriptions, Events
from frontlist.data.files import load_table
from frontlist.data.ids import IdColumn
from frontlist.data.table import Table
from frontlist.explore.policies import Policy
from frontlist.numerics.arrays import Floats
from frontlist.objectives.policy import Planned
from frontlist.recommender import scoring
from frontlist.recommender.earnings import Earnings
from frontlist.recommender.knowledge import Features
from frontlist.recommender.loop import Recommender
from frontlist.recommender.planner import Planner, suited
from frontlist.recommender.ranking import Choice, Question
from frontlist.recommender.related.relatedness import Relatedness
from frontlist.recommender.rules import Rules


class SharedRecommender(Recommender):
    """Choosing changes nothing that a later choice depends on, so replicas stay alike."""

    earnings: Earnings | None = None
    """If any of its buckets has a goal."""

    @cached_property
    def _planners(self) -> dict[Policy, Planner]:
        return {self.policy: self.planner}

    def choose(self, question: Question, policy: Policy | None, seed: int, visit: int) -> Choice:
        """`visit` and `seed` fix the randomness. Without a policy, it uses its own."""
        with self._lock:
            is_own = policy is None or isinstance(policy, Planned)
            planner = self.planner if is_own else self.planner_of(policy)
            now = float(self.clock())
            return self._ranker.choose(question, policy or self.policy, planner, now, seed, visit)

    def reasons(
        self, question: Question, choice: Choice, items: Iterable[str]
    ) -> list[tuple[str, str, str]]:
        """Each item, with a code and a sentence for why it was not shown."""
        return [(i, *self._ranker.reason(question, choice, i, self.clock())) for i in items]

    def planner_of(self, policy: Policy | None) -> Planner:
        """A planner knows only the traffic that was learned after it was first asked for."""
        policy = policy or self.policy
        if (planner := self._planners.get(policy)) is None:
            suited(policy, self.learner)
            planner = self._planners[policy] = Planner(self.learner, self._catalogue)
        return planner

    def describe_items(self, rows: Sequence[Features]) -> None:
        """Set items' features, without adding them to the pool."""
        with self._lock:
            self._describe(self._layout.entities(load_table(rows, "the candidates"), "item"))

    def note_features(self, items: Sequence[str], features: Table) -> None:
        """Give items features for rules and related lists to read, and not the model."""
        with self._lock:
            self._ranker.put(self._item_rows(list(items)), features)

    def set_catalogue(self, table: pl.DataFrame) -> None:
        """Replace every `item`'s `status`, `starts`, `ends` and `birth`."""
        with self._lock:
            self._catalogue.replace(self._item_rows(table["item"].to_list()), table)

    def link_user(self, cookie: str, login: str) -> None:
        """A login that is new takes over all that was learned about the cookie."""
        with self._lock:
            self.learner.rename_user(cookie, login)
            if self.earnings:
                self.earnings.link(cookie, login)

    def live_items(self) -> list[str]:
        names = self.learner.items.names
        return [names[row] for row in self._catalogue.pool(self.clock()).tolist()]

    def scores_of(self, items: Sequence[str]) -> Floats:
        """Rows of means and sds, for a new visitor."""
        rows, starts = self._item_rows(list(items)), np.array([0, len(items)])
        visitor = IdColumn.anonymous(1), Descriptions()
        now = self.clock()
        return scoring.score(self.learner, self._catalogue, *visitor, starts, rows, now)[:2]

    def prepare(self, rules: Rules) -> None:
        """Sort the catalogue by these rules now, and not in a request."""
        self._ranker.facts.sorted_by(rules, len(self.learner.items))

    @property
    def relatedness(self) -> Relatedness:
        return self._ranker.relatedness

    def _plan(self, events: Events, now: float) -> None:
        for policy, planner in self._planners.items():
            planner.learn(policy, events, now)
