"""Versions of one story: the list is drawn from stories, and then a version of each.

The two draws are independent, so `P(version in slot) = P(story in slot)·P(version)` exactly. The
policy makes both. A reader who was shown a version gets it again, with `P(version) = 1`.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from frontlist.data.events import FeatureTables
from frontlist.data.stories import Stories
from frontlist.explore.policies import Policy, Thompson
from frontlist.explore.slates import NO_SHARES, ChoiceSets, Slates
from frontlist.models.base import Learner
from frontlist.models.popular.learner import PopularLearner
from frontlist.models.popular.versions import DRAWS, draw_rates
from frontlist.numerics.arrays import Floats, Ints
from frontlist.online.gamma import VERSION_SHAPE
from frontlist.online.scores import PairScores
from frontlist.recommender import age
from frontlist.recommender.catalogue import Catalogue
from frontlist.recommender.planner import Planner
from frontlist.recommender.query import Candidates, Queries, Scored, one_user

_OWN_STREAM = 0x5EED_0F_7E57


class Versions:
    def __init__(self, learner: Learner, catalogue: Catalogue, planner: Planner) -> None:
        self._learner, self._catalogue, self._planner = learner, catalogue, planner

    @property
    def stories(self) -> Stories:
        return self._catalogue.stories

    def pooled(self, items: Ints, scores: PairScores) -> PairScores:
        """Pull one visit's versions toward their story's level, unless the model has done that."""
        if isinstance(self._learner, PopularLearner):
            return scores
        places = np.flatnonzero(self.stories.are_versions(items))
        stories = np.unique(self.stories.firsts(items[places]), return_inverse=True)[1]
        utilities, variances = scores.utility[places], scores.utility_sd[places] ** 2
        weights = 1 / (variances + 1 / VERSION_SHAPE)
        totals, pulls = np.bincount(stories, weights)[stories], variances * weights
        levels = np.bincount(stories, weights * utilities)[stories] / totals
        shifts, sds = np.zeros(len(items)), scores.utility_sd.copy()
        shifts[places] = pulls * (levels - utilities)
        sds[places] = np.sqrt(pulls / VERSION_SHAPE + pulls**2 / totals)
        return scores.shifted(shifts, self._learner.gives_chances)._replace(utility_sd=sds)

    def by_story(self, query: Queries, scored: Scored) -> Scored:
        """With one candidate for each story, which has the scores of its best version."""
        items, stories = scored.candidates.items, self.stories
        if not (places := np.flatnonzero(stories.are_versions(items))).size:
            return scored
        scores, firsts = self.pooled(items, scored.scores), stories.firsts(items[places])
        order = np.lexsort((-scores.utility[places], firsts))
        leads = order[np.r_[True, np.diff(firsts[order]) != 0]]
        kept = np.ones(len(items), bool)
        kept[places], kept[places[leads]] = False, True
        leader_of = dict(zip(firsts[leads].tolist(), items[places[leads]].tolist(), strict=True))
        pinned = stories.firsts(np.array(list(scored.pins.values()), np.int32)).tolist()
        pins = {
            position: leader_of.get(first, row)
            for (position, row), first in zip(scored.pins.items(), pinned, strict=True)
        }
        return scored._replace(
            candidates=Candidates.of_one(items[kept]), scores=scores.take(kept), pins=pins
        )

    def choose(
        self,
        query: Queries,
        policy: Policy,
        offered: Ints,
        listed: Ints,
        seed: int,
        visit: int,
        with_shares: bool,
    ) -> tuple[ChoiceSets, Slates, Floats]:
        """For the story of each of `listed`, one of its versions among `offered`."""
        names, known = self._learner.items.names, query.impressions
        offered = offered[self.stories.are_versions(offered)]
        firsts = self.stories.firsts(offered)
        runs = [offered[firsts == first] for first in self.stories.firsts(listed).tolist()]
        scores = self._scores(query, np.concatenate(runs))
        open_to_reader = [_kept_to(run, lambda row: known.get(names[row], 0)) for run in runs]
        items = np.concatenate(open_to_reader)
        scores = scores.take(np.isin(np.concatenate(runs), items))
        if policy.reads_users:  # A goal's plan is for whole lists.
            policy = Thompson(epsilon=policy.epsilon)
        outlook = self._planner.outlook(policy, items, query.now) if policy.rescores else None
        starts = np.cumsum([0, *map(len, open_to_reader)])
        choices = ChoiceSets(starts, items, scores, 1, outlook)
        shares = np.zeros((1, len(items))) if with_shares else NO_SHARES
        stream = hash((seed, visit, _OWN_STREAM)) % 2**63
        return choices, policy.choose(choices, stream, 0, shares), shares

    def chances_of_best(self, versions: Ints, now: float) -> Floats:
        """For some versions of one story, and a new visitor."""
        learner, rng = self._learner, np.random.default_rng(0)
        if isinstance(learner, PopularLearner):
            draws = draw_rates(learner.rates, versions, rng)
        else:
            scores = self._scores(Queries(one_user(None), FeatureTables(), 1, now), versions)
            draws = rng.normal(scores.utility, scores.utility_sd, (DRAWS, len(versions)))
        return np.bincount(draws.argmax(axis=1), minlength=len(versions)) / DRAWS

    def _scores(self, query: Queries, items: Ints) -> PairScores:
        """By responses alone: page views follow from which version was shown, not from its merit."""
        visit = query.users, query.features, Candidates.of_one(items), query.now
        return self.pooled(items, age.score(self._learner, self._catalogue.births, *visit))


def _kept_to(versions: Ints, times_shown: Callable[[int], int]) -> Ints:
    """The version that the reader knows, or else all."""
    counts = list(map(times_shown, versions.tolist()))
    return versions[[counts.index(most)]] if (most := max(counts)) else versions
