"""Versions of one story: the list is drawn from stories, and then a version of each.

The two draws are independent, so `P(version in slot) = P(story in slot)·P(version)` exactly. The
policy makes both. A reader who was shown a version gets it again, with `P(version) = 1`.
"""

from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np
import polars as pl

from frontlist.data.events import FeatureTables
from frontlist.data.ids import NOBODY
from frontlist.data.stories import Stories
from frontlist.data.table import Table
from frontlist.explore.controls import Control
from frontlist.explore.policies import Policy, Thompson
from frontlist.explore.slates import NO_SHARES, ChoiceSets, Slates
from frontlist.models.base import Learner
from frontlist.models.popular.learner import PopularLearner
from frontlist.models.popular.versions import DRAWS, draw_rates
from frontlist.numerics.arrays import Floats, Ints
from frontlist.online.gamma import VERSION_HEDGE, VERSION_SHAPE
from frontlist.online.scores import PairScores
from frontlist.recommender import age
from frontlist.recommender.catalogue import Catalogue, ImpressionCounts
from frontlist.recommender.planner import Planner
from frontlist.recommender.query import Candidates, Queries, Scored, one_user

OWN_VARIANCE = VERSION_HEDGE / VERSION_SHAPE


class Versions:
    def __init__(self, learner: Learner, catalogue: Catalogue, planner: Planner) -> None:
        self._learner, self._catalogue, self._planner = learner, catalogue, planner
        if isinstance(learner, PopularLearner):  # It also knows those that only its log names.
            self.stories = Stories(learner.items, learner.versions.stories.labels)
        else:
            self.stories = Stories(learner.items, learner.vocabulary.story_labels)

    def put(self, rows: Ints, features: Table) -> None:
        """A new headline does not make its story new."""
        births, starts = self._catalogue.births, self._catalogue.starts
        for versions in self.stories.put(rows, features):
            undated = [row for row in versions if starts[row] == -np.inf]
            births[undated] = births[versions].min()

    def among(self, items: Sequence[str]) -> list[str]:
        """Those that are versions, which a reader must be remembered to have been shown."""
        rows = self._learner.items.find(items)
        return list(compress(items, (rows != NOBODY) & self.stories.are_versions(rows)))

    def remember(
        self,
        impressions: ImpressionCounts,
        user: str | None,
        session: str | None,
        items: Sequence[str],
        counts_all: bool,
        now: float,
    ) -> bool:
        """Count the versions in a reader's list, or all of a user's. Returns whether any was."""
        if (reader := _reader_of(user, session)) is None:
            return False
        if not (counts_all and user):
            items = self.among(items) if self.stories.shared else ()
        if items:
            impressions.note(reader, items, now)
        return bool(items)

    def recall(self, impressions: ImpressionCounts, query: Queries) -> Queries:
        if not (self.stories.shared and (reader := _reader_of(query.user, query.session))):
            return query
        return query._replace(versions_shown=impressions.of(reader, query.now))

    def pooled(self, items: Ints, scores: PairScores) -> PairScores:
        """Pull one visit's versions toward their story's level, unless the model has done that."""
        if not self.stories.shared or isinstance(self._learner, PopularLearner):
            return scores
        places = np.flatnonzero(self.stories.are_versions(items))
        stories = np.unique(self.stories.firsts(items[places]), return_inverse=True)[1]
        utilities, variances = scores.utility[places], scores.utility_sd[places] ** 2
        weights = 1 / (variances + OWN_VARIANCE)
        totals, pulls = np.bincount(stories, weights)[stories], variances * weights
        levels = np.bincount(stories, weights * utilities)[stories] / totals
        shifts, sds = np.zeros(len(items)), scores.utility_sd.copy()
        shifts[places] = pulls * (levels - utilities)
        sds[places] = np.sqrt(pulls * OWN_VARIANCE + pulls**2 / totals)
        return scores.shifted(shifts, self._learner.gives_chances)._replace(utility_sd=sds)

    def by_story(self, scored: Scored, policy: Policy) -> Scored:
        """With each story's best version alone, to stand for the story in one visit's draw."""
        items, stories = scored.candidates.items, self.stories
        if not (stories.shared and (places := np.flatnonzero(stories.are_versions(items))).size):
            return scored
        ranks = places if isinstance(policy, Control) else -scored.scores.utility[places]
        order = np.lexsort((ranks, firsts := stories.firsts(items[places])))
        leads = order[np.diff(firsts[order], prepend=NOBODY) != 0]
        kept = np.ones(len(items), bool)
        kept[places], kept[places[leads]] = False, True
        items = items[kept]
        pins = {
            position: int(items[stories.firsts(items) == stories.versions(row)[0]][0])
            for position, row in scored.pins.items()
        }
        return Scored(
            scored.pool, Candidates.of_one(items), scored.scores.take(kept), scored.eligible, pins
        )

    def choose(
        self, query: Queries, policy: Policy, scored: Scored, listed: Slates, seed: int, visit: int
    ) -> Slates:
        """One visit's list of stories, with a version of each from among `scored`."""
        if not len(slots := np.flatnonzero(self.stories.are_versions(listed.items[0]))):
            return listed
        drawn, _ = self._draw(query, policy, scored, listed.items[0, slots], seed, visit)
        items, values = listed.items.copy(), listed.values.copy()
        items[0, slots] = drawn.items[:, 0]
        places = (scored.candidates.items == drawn.items).argmax(axis=1)
        values[0, slots, 0], values[0, slots, 1] = (
            scored.scores.mean[places],
            scored.scores.sd[places],
        )
        values[0, slots, 2] *= drawn.values[:, 0, 2]
        return Slates(items, values)

    def spread(
        self,
        query: Queries,
        policy: Policy,
        scored: Scored,
        leaders: Ints,
        shares: Floats,
        seed: int,
        visit: int,
    ) -> Floats:
        """From each slot's chances of `leaders`, its chances of every candidate."""
        items, stories = scored.candidates.items, self.stories
        tested = leaders[stories.are_versions(leaders)]
        chances = np.ones(len(self._learner.items))
        chances[items[stories.are_versions(items)]] = 0
        _, (versions, own) = self._draw(
            query, policy, scored, tested, seed, visit, with_shares=True
        )
        chances[versions] = own
        places = np.zeros(len(chances), np.int64)
        places[stories.firsts(leaders)] = np.arange(len(leaders))
        return shares[:, places[stories.firsts(items)]] * chances[items]

    def _draw(
        self,
        query: Queries,
        policy: Policy,
        scored: Scored,
        listed: Ints,
        seed: int,
        visit: int,
        with_shares: bool = False,
    ) -> tuple[Slates, tuple[Ints, Floats]]:
        """A list of one for the story of each of `listed`; and the versions with their chances."""
        names, known = self._learner.items.names, query.versions_shown
        offered = scored.candidates.items[self.stories.are_versions(scored.candidates.items)]
        firsts = self.stories.firsts(offered)
        runs = [offered[firsts == first] for first in self.stories.firsts(listed).tolist()]
        scores = self._scores(query, items := np.concatenate(runs))
        if known:
            runs = [_kept_to(run, lambda row: known.get(names[row], 0)) for run in runs]
            kept = np.isin(items, np.concatenate(runs))
            items, scores = items[kept], scores.take(kept)
        if policy.reads_users:  # A goal's plan is for whole lists.
            policy = Thompson(epsilon=policy.epsilon)
        outlook = self._planner.outlook(policy, items, query.now) if policy.rescores else None
        choices = ChoiceSets(np.cumsum([0, *map(len, runs)]), items, scores, 1, outlook)
        shares = np.zeros((1, len(items))) if with_shares else NO_SHARES
        stream = hash((seed, visit)) % 2**63
        return policy.choose(choices, stream, 0, shares), (items, shares.ravel())

    def standings(self, row: int, now: float) -> pl.DataFrame:
        """The live versions of this item's story, as a new visitor would respond to them."""
        learner, catalogue, rng = self._learner, self._catalogue, np.random.default_rng(0)
        live = [
            each for each in self.stories.versions(row) if not catalogue.absence(each, now, True)
        ]
        rows, chances = np.array(live, np.int32), np.zeros(0)
        scores = self._scores(Queries(one_user(None), FeatureTables(), 1, now), rows)
        if len(live) > 1 and isinstance(learner, PopularLearner):
            draws = draw_rates(learner.rates, rows, rng)
        else:
            draws = rng.normal(scores.utility, scores.utility_sd, (DRAWS, len(live)))
        if live:
            chances = np.bincount(draws.argmax(axis=1), minlength=len(live)) / DRAWS
        names = pl.Series([learner.items.names[each] for each in live], dtype=pl.String)
        return pl.DataFrame(
            {"item": names, "score": scores.mean, "sd": scores.sd, "chance_of_best": chances}
        )

    def _scores(self, query: Queries, items: Ints) -> PairScores:
        """By responses alone: page views follow from which version was shown, not its merit."""
        visit = query.users, query.features, Candidates.of_one(items), query.now
        return self.pooled(items, age.score(self._learner, self._catalogue.births, *visit))


def _kept_to(versions: Ints, times_shown: Callable[[int], int]) -> Ints:
    """The version that the reader knows, or else all."""
    counts = list(map(times_shown, versions.tolist()))
    return versions[[counts.index(most)]] if (most := max(counts)) else versions


def _reader_of(user: str | None, session: str | None) -> str | None:
    """The name under which a reader's versions are remembered. No user's id starts like this."""
    return user or (f"\0{session}" if session else None)
