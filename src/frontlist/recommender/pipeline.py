"""The one way that a list is made: eligible, retrieve, score, choose. It changes no state.

Every filter comes before the draw, and what remains is logged as the pool, so the probabilities
are those of the list that was really served.
"""

from collections.abc import Iterator

import numpy as np

from frontlist.data.events import NO_COLUMNS, FeatureTables
from frontlist.data.ids import NOBODY, IdColumn
from frontlist.data.table import Table
from frontlist.explore.controls import Control
from frontlist.explore.policies import Policy
from frontlist.explore.slates import NO_SHARES, ChoiceSets, Quotas, Slates
from frontlist.feedback.tables import in_context
from frontlist.models.base import Learner, Times
from frontlist.models.entities import NO_ROWS
from frontlist.models.views.learner import Visitors
from frontlist.numerics.arrays import Bools, Floats, Ints
from frontlist.online.scores import PairScores
from frontlist.online.views.choice import Visits
from frontlist.online.views.signals import SHORTLIST
from frontlist.recommender import age, retrieval
from frontlist.recommender.catalogue import Catalogue
from frontlist.recommender.filters import ItemFilter
from frontlist.recommender.planner import Planner
from frontlist.recommender.query import Candidates, Queries, Ranking, Scored
from frontlist.recommender.related.relatedness import Relatedness
from frontlist.recommender.related.settings import combine, related_enough
from frontlist.recommender.rules import Rules
from frontlist.recommender.versions import Versions
from frontlist.recommender.views import ViewRanking

PAIRS_AT_ONCE = 500_000


class Pipeline:
    def __init__(self, learner: Learner, catalogue: Catalogue) -> None:
        self.learner, self.catalogue = learner, catalogue
        self.filter, self.planner = ItemFilter(learner.vocabulary), Planner(learner, catalogue)
        self.relatedness = Relatedness(learner, catalogue)
        self.view_ranking = ViewRanking(learner, catalogue, self.filter.table)
        self.versions = Versions(learner, catalogue, self.planner)
        learner.items.owners.append(self)

    def put(self, rows: Ints, features: Table) -> None:
        """Set the features that rules, related lists and page-view signals read."""
        self.filter.put(rows, features.frame)
        self.versions.put(rows, features)
        self.relatedness.put(rows, features)
        self.view_ranking.views.put(rows, features.frame)

    def start_rows(self, side: str, rows: Ints) -> None:
        pass

    def reset_rows(self, side: str, rows: Ints) -> None:
        self.put(rows, NO_COLUMNS)
        self.versions.stories.drop(rows)
        self.planner.reset_items(rows)
        self.view_ranking.reset_items(rows)

    def batches(self, queries: Queries, policy: Policy) -> Iterator[tuple[Ints, Queries]]:
        """Visits' numbers and their queries, in runs that `rank` can take at once."""
        if not (visits := queries.visits):
            return
        if self._go_singly(queries, policy):
            runs = np.arange(visits)
        elif self._products_apply(queries, policy):
            runs = np.arange(visits) // retrieval.visits_at_once(queries.k)
        else:
            shared = len(self._offered(queries))
            sizes = (
                np.full(visits, shared) if queries.bounds is None else np.diff(queries.bounds)[:, 0]
            )
            runs = np.cumsum(sizes + min(queries.k, shared)) // PAIRS_AT_ONCE
        for run in np.split(np.arange(visits), np.flatnonzero(np.diff(runs)) + 1):
            yield run, queries.take(run)

    def rank(
        self, queries: Queries, policy: Policy, seed: int, visit: int, with_shares: bool = False
    ) -> Ranking:
        """`seed` and the number of the first `visit` fix the randomness."""
        queries = self._in_context(queries)
        whole = self.prepare(queries, policy, seed, visit)
        scored = self.versions.by_story(whole, policy)
        choices = self.choice_sets(queries, policy, scored)
        shares: Floats = np.zeros((choices.k, len(choices.items))) if with_shares else NO_SHARES
        slates = policy.choose(choices, seed, visit, shares)
        if scored.pins:
            slates, shares = _with_pins(scored, slates, shares, with_shares)
        if scored is not whole:
            slates = self.versions.choose(queries, policy, whole, slates, seed, visit)
            if with_shares:
                leaders = scored.candidates.items
                shares = self.versions.spread(queries, policy, whole, leaders, shares, seed, visit)
        return Ranking(whole, choices, slates, shares, policy)

    def prepare(self, queries: Queries, policy: Policy, seed: int, visit: int) -> Scored:
        """Every stage before the choice."""
        rules, k, pool = queries.rules, queries.k, self._offered(queries)
        if rules.restricts_items and queries.bounds is None:
            pool = pool[self.passes(pool, rules, queries.now)]
        if bans := queries.in_force.bans:
            pool = pool[~self._among(pool, self.learner.items.find(list(bans)))]
        visits = self.visits(queries)
        if queries.visits > 1 and self._products_apply(queries, policy):
            candidates = retrieval.by_products(self.learner, self.catalogue, queries, pool)
        else:
            candidates = self.eligible(queries, pool, visits)
        eligible = items = candidates.items
        if not self._go_singly(queries, policy):
            return Scored(pool, candidates, self._scores(queries, visits, candidates), eligible, {})

        pins, pinned = self._pins(queries, pool)
        if pins:
            eligible = items = np.append(items, pinned[~np.isin(pinned, items)])
        if isinstance(policy, Control):
            ordered = Candidates.of_one(self._in_order(queries, policy, items, pinned))
            scores = self._scores(queries, visits, ordered)
            return Scored(ordered.items, ordered, scores, ordered.items, pins)
        by_views = visits is not None and self.view_ranking.leads and policy.epsilon < 1
        by_relatedness = queries.related_to is not None and not (
            by_views and rules.related.is_default
        )
        if queries.related_to is not None and by_relatedness:
            related = self.relatedness.between(queries.related_to, items, rules.related)
            near = related_enough(related, rules.related, k) | np.isin(items, pinned)
            pool = eligible = items = items[near]
        favoured = self._favoured(queries, items, pinned)
        size, wide = max(rules.shortlist or 0, 3 * k), items
        if visits is not None and by_views and queries.ranks_by_response:
            items = self._by_views(
                queries, visits, items, max(3 * k, SHORTLIST), not by_relatedness
            )
            items = np.union1d(items, favoured) if len(favoured) else items
            items = self._whole_stories(items, wide)
        elif rules.shortlist and len(items) > 3 * size and queries.ranks_by_response:
            rng = np.random.default_rng([seed, visit])
            kept = self._shortlist(queries, items, size, policy, rng)
            pool = eligible = items = self._whole_stories(np.union1d(kept, favoured), wide)
        scores = self._scores(queries, visits, Candidates.of_one(items))
        if not queries.ranks_by_response:
            scores, remain = combine(scores, related[near], rules.related, k)
            remain |= np.isin(items, pinned)
            pool = eligible = items = items[remain]
            scores = scores.take(remain)
        return Scored(pool, Candidates.of_one(items), scores, eligible, pins)

    def eligible(self, queries: Queries, offered: Ints, visits: Visits | None = None) -> Candidates:
        """Each live item once, less those that are excluded, capped or already seen."""
        learner, rules, barred = self.learner, queries.rules, queries.exclude
        if cap := rules.frequency_cap:
            barred = [*barred, *(item for item, n in queries.impressions.items() if n >= cap)]
        if queries.visitors.recent and queries.hides_seen:
            barred = [*barred, *queries.visitors.recent]
        if self.versions.stories.shared and queries.related_to is not None:
            barred = [*barred, *self.versions.among([queries.related_to])]
        excluded = learner.items.find(barred) if barred else NO_ROWS
        if visits is not None and queries.hides_seen:
            excluded = np.append(excluded, self.view_ranking.views.history(visits))
        if (count := queries.visits) == 1:
            name = queries.user if queries.hides_seen else None
            user = learner.users.row(name) if name else NOBODY
            if queries.candidates is None and not (
                len(excluded) or self.catalogue.has_seen_any(user)
            ):
                return Candidates.of_one(offered)  # The pool holds each live item once.
            histories: Ints = np.array([user], np.int32)
        elif queries.hides_seen:
            histories = queries.users.spread(learner.users.find(queries.users.names))
        else:
            histories = np.full(count, NOBODY, np.int32)
        if (bounds := queries.bounds) is None:
            bounds = Candidates.of_one(offered).starts[None]
            bounds = bounds if count == 1 else bounds.repeat(count, axis=0)
        now = queries.now if queries.times is None else None
        to_first = self.versions.stories.to_first
        found = Candidates(
            *self.catalogue.eligible(histories, bounds, offered, excluded, now, to_first)
        )
        if rules.restricts_items and queries.bounds is not None:
            when = queries.now if queries.times is None else found.for_pairs(queries.times)
            return found.keeping(self.passes(found.items, rules, when))
        return found

    def passes(self, items: Ints, rules: Rules, now: Times) -> Bools:
        """Which items meet the rules that are the same for every visitor."""
        passed = np.ones(len(items), bool)
        if rules.has_filters:
            passed &= self.filter.mask_for(rules, len(self.learner.items)).allowed[items]
        if rules.max_age is not None:
            passed &= self.catalogue.births[items] >= now - rules.max_age
        return passed

    def score(
        self,
        users: IdColumn,
        features: FeatureTables,
        candidates: Candidates,
        now: Times,
        visits: Visits | None = None,
    ) -> PairScores:
        """The model's scores, with all that is known of each pair at the time."""
        scores = age.score(self.learner, self.catalogue.births, users, features, candidates, now)
        if not self.view_ranking.applies:
            return scores
        visits = visits or self.view_ranking.visits(users, features, Visitors(), now)
        return self.view_ranking.adjust(scores, visits, candidates, now)

    def choice_sets(self, queries: Queries, policy: Policy, scored: Scored) -> ChoiceSets:
        _, (starts, items), scores, _, pins = scored
        if pins:
            free = ~np.isin(items, list(pins.values()))
            (starts, items), scores = Candidates.of_one(items[free]), scores.take(free)
        outlook = quotas = None
        if policy.rescores and len(items) and queries.ranks_by_response:
            outlook = self.planner.outlook(policy, items, queries.now)
        if queries.rules.per_category is not None:
            quotas = self.quotas(queries.rules, items, list(pins.values()))
        return ChoiceSets(
            starts, items, scores, queries.k - len(pins), outlook, quotas,
            queries.users, queries.features, self.learner.items.names, queries.segment,
        )  # fmt: skip

    def quotas(self, rules: Rules, items: Ints, placed: list[int]) -> Quotas:
        """How many of each of these items' categories a list can take, beside those `placed`."""
        categories = self.filter.mask_for(rules, len(self.learner.items)).categories
        present, places = np.unique(categories[items], return_inverse=True)
        used = (present[:, None] == categories[placed]).sum(axis=1)
        room = np.maximum((rules.per_category or 0) - used, 0)
        return Quotas(places, np.where(present == 0, len(items), room))

    def _go_singly(self, queries: Queries, policy: Policy) -> bool:
        """Whether each visit has to pass through the stages by itself."""
        varies = queries.related_to is not None or queries.rules.vary_by_visit
        varies |= bool(queries.overrides.all) or isinstance(policy, Control)
        varies |= self.versions.stories.shared > 0
        return varies or self.view_ranking.is_active

    def _products_apply(self, queries: Queries, policy: Policy) -> bool:
        is_plain = not (self._go_singly(queries, policy) or self.view_ranking.applies)
        return is_plain and retrieval.products_apply(self.learner, queries, policy)

    def visits(self, queries: Queries) -> Visits | None:
        if not self.view_ranking.is_active:
            return None
        visitors, now = queries.visitors, queries.now if queries.times is None else queries.times
        if (viewed := queries.related_to) is not None:
            visitors = visitors._replace(recent=list(dict.fromkeys([viewed, *visitors.recent])))
        return self.view_ranking.visits(queries.users, queries.features, visitors, now)

    def _by_views(
        self, query: Queries, visits: Visits, items: Ints, size: int, drops_alike: bool
    ) -> Ints:
        """The items that page views make worth a score, less any copy of the one being viewed."""
        views, births, rules = self.view_ranking.views, self.catalogue.births, query.rules
        kept = views.shortlist(visits, births, items, size)
        while rules.per_category is not None and len(kept) < len(items):
            categories, room = self.quotas(rules, kept, [])
            if np.minimum(np.bincount(categories), room).sum() >= query.k:
                break
            kept = views.shortlist(visits, births, items, 4 * len(kept))
        viewed = self.learner.items.row(query.related_to or "")
        if viewed != NOBODY and drops_alike and len(kept):
            kept = kept[~self.relatedness.duplicates(viewed, kept, rules.related)]
        return kept

    def _offered(self, queries: Queries) -> Ints:
        given = queries.candidates
        return self.catalogue.pool(queries.now) if given is None else given

    def _in_context(self, queries: Queries) -> Queries:
        if queries.related_to is None or not self.learner.context_is_item:
            return queries
        return queries._replace(features=in_context(queries.features, queries.related_to))

    def _among(self, items: Ints, rows: Ints) -> Bools:
        """Which of `items` are one of `rows`, or another version of it."""
        marks = np.zeros(len(self.learner.items) + 1, bool)  # `NOBODY` marks the spare last one.
        marks[self.versions.stories.firsts(rows)] = True
        return marks[self.versions.stories.firsts(items)]

    def _whole_stories(self, kept: Ints, items: Ints) -> Ints:
        """A shortlist keeps a story's versions together, or a new headline would never be tried."""
        return items[self._among(items, kept)] if self.versions.stories.shared else kept

    def _pins(self, query: Queries, pool: Ints) -> tuple[dict[int, int], Ints]:
        """A row for each pinned position, and every version of those.

        A pin holds for those who have read the item. One whose place is taken moves down.
        """
        if not (query.in_force.pins or query.rules.pins):
            return {}, NO_ROWS
        wanted = {**query.in_force.pins, **query.rules.pins, **query.in_force.pins}
        wanted.pop(query.related_to or "", None)
        rows, pins = self.learner.items.find(list(wanted)), dict[int, int]()
        offered = pool[self._among(pool, rows)]
        allowed = self.eligible(query._replace(candidates=offered), offered).items
        for row, position in zip(rows.tolist(), wanted.values(), strict=True):
            while position in pins:
                position += 1
            versions = allowed[self._among(allowed, np.array([row]))].tolist()
            if position <= query.k and versions and versions[0] not in pins.values():
                pins[position] = versions[0]
        return pins, allowed[self._among(allowed, np.array(list(pins.values()), np.int32))]

    def _favoured(self, query: Queries, items: Ints, pinned: Ints) -> Ints:
        """The items that no shortlist may drop."""
        if not (boosted := [item for item, factor in query.in_force.boosts.items() if factor > 1]):
            return pinned
        return np.append(pinned, items[self._among(items, self.learner.items.find(boosted))])

    def _in_order(self, query: Queries, policy: Control, items: Ints, pinned: Ints) -> Ints:
        """As many as the list can reach, and the pinned ones."""
        items = items[items != self.learner.items.row(query.related_to or "")]
        items = items[policy.order(self.catalogue.births[items])]
        if query.rules.per_category is not None:
            return items
        reach = max(query.rules.shortlist or len(items), 3 * query.k)
        return np.append(items[:reach], np.intersect1d(items[reach:], pinned))

    def _scores(
        self, queries: Queries, visits: Visits | None, candidates: Candidates
    ) -> PairScores:
        now = queries.now if queries.times is None else queries.times
        scores = self.score(queries.users, queries.features, candidates, now, visits)
        scores = self.versions.pooled(candidates.items, scores)
        boosts, discount = queries.in_force.boosts, queries.rules.repeat_discount
        repeats = queries.impressions if discount < 1 else {}
        if not (boosts or repeats):
            return scores
        shifts, firsts = np.zeros(len(self.learner.items) + 1), self.versions.stories.firsts
        boosted, repeated = (firsts(self.learner.items.find(list(of))) for of in (boosts, repeats))
        shifts[boosted] = np.log(list(boosts.values()))
        shifts[repeated] += np.log(discount) * np.array(list(repeats.values()))
        return scores.shifted(shifts[firsts(candidates.items)], self.learner.clicks)

    def _shortlist(
        self, queries: Queries, items: Ints, size: int, policy: Policy, rng: np.random.Generator
    ) -> Ints:
        """The best, the most promising, and some at random, so that every item has a chance."""
        if policy.epsilon == 1:
            return rng.choice(items, size, replace=False)
        kept, rules = rng.choice(items, size // 6, replace=False), queries.rules
        visits = self.visits(queries)

        def shifts(items: Ints) -> Floats:
            return self.view_ranking.shifts(visits, Candidates.of_one(items), queries.now)

        while True:
            some = retrieval.first_pass(self.learner, self.catalogue, queries, items, size, shifts)
            scores = self._scores(queries, visits, Candidates.of_one(some))
            best = some[retrieval.leaders(scores.utility, scores.utility_sd, size // 3, size // 2)]
            kept = np.union1d(kept, best)
            if rules.per_category is None:
                return kept
            # One category can fill a shortlist, so look again among those that it did not fill.
            categories = self.filter.mask_for(rules, len(self.learner.items)).categories
            counts = np.bincount(categories[best], minlength=categories.max() + 1)
            full = counts >= rules.per_category
            full[0] = False
            if np.where(full, rules.per_category, counts).sum() >= queries.k:
                return kept
            rest = items[~full[categories[items]]]
            if len(rest) in (0, len(items)):
                return kept
            items = rest


def _with_pins(
    scored: Scored, drawn: Slates, shares: Floats, with_shares: bool
) -> tuple[Slates, Floats]:
    """Put each pinned item in its slot, with probability 1. A short list closes up."""
    items, scores, pins = scored.candidates.items, scored.scores, sorted(scored.pins.items())
    rows, values = drawn.items[0].tolist(), drawn.values[0].tolist()
    whole = np.zeros((len(shares) + len(pins), len(items))) if with_shares else NO_SHARES
    slots: list[int] = []
    for position, row in pins:
        place, slot = int((items == row).argmax()), min(position - 1, len(rows))
        rows.insert(slot, row)
        values.insert(slot, [scores.mean[place], scores.sd[place], 1.0])
        slots.append(slot)
        whole[slot : slot + 1, place : place + 1] = 1
    if with_shares:
        free = np.flatnonzero(~np.isin(items, [row for _, row in pins]))
        whole[np.ix_(np.delete(np.arange(len(whole)), slots), free)] = shares
    return Slates(np.array([rows]), np.array([values])), whole
