"""One visit under rules: what is eligible, the list, and why an item is not on it.

Every filter comes before the draw, and the shortlist is logged as the pool, so that the
probabilities are those of the list that was really served.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from frontlist.data.events import Descriptions
from frontlist.data.ids import NOBODY, IdColumn
from frontlist.data.table import Table
from frontlist.explore.capped import choose_capped
from frontlist.explore.lists import choose_lists
from frontlist.explore.policies import Policy
from frontlist.models.base import Learner
from frontlist.numerics.arrays import Floats, Ints
from frontlist.objectives.policy import Planned
from frontlist.recommender import scoring
from frontlist.recommender.catalogue import NO_ROWS, Catalogue
from frontlist.recommender.decision import Shown
from frontlist.recommender.facts import ItemFacts
from frontlist.recommender.lessons import in_context
from frontlist.recommender.planner import Planner
from frontlist.recommender.related.combining import combine, related_enough
from frontlist.recommender.related.relatedness import Relatedness
from frontlist.recommender.rules import Rules, require_no_quota

_ANONYMOUS, _FIRST = IdColumn.anonymous(1), np.zeros(1, np.int32)


@lru_cache(4096)
def _span(count: int) -> Ints:
    """The `starts` of one visit."""
    return np.array([0, count])


class Question(NamedTuple):
    user: str | None
    described: Descriptions
    k: int
    candidates: Ints | None
    """Item rows."""
    exclude: Sequence[str]
    include_seen: bool
    rules: Rules
    showings: Mapping[str, int]
    """How often the user was shown each item."""
    segment: str | None = None
    is_dry: bool = False
    """A dry run does not count toward the next plan of a goal."""
    related_to: str | None = None

    @property
    def ranks_by_response(self) -> bool:
        return self.related_to is None or self.rules.related.rank_by == "response"

    @property
    def users(self) -> IdColumn:
        return _ANONYMOUS if self.user is None else IdColumn([self.user], _FIRST)


class Choice(NamedTuple):
    shown: list[Shown]
    offered: Ints
    """Item rows that many visits may share, and that include `eligible`."""
    eligible: Ints
    scores: Floats
    """Of `eligible`."""


class Ranker:
    def __init__(self, learner: Learner, catalogue: Catalogue) -> None:
        self._learner, self._catalogue, self.facts = learner, catalogue, ItemFacts(learner.roster)
        self.relatedness = Relatedness(learner, catalogue)

    def put(self, rows: Ints, features: Table) -> None:
        self.facts.put(rows, features.frame)
        self.relatedness.put(rows, features)

    def offer(
        self, question: Question, policy: Policy, now: float, seed: int, visit: int
    ) -> tuple[Choice, dict[int, int]]:
        """All of a choice but its list, and the item row that is pinned to each position."""
        rules = question.rules
        offered = self._catalogue.pool(now) if question.candidates is None else question.candidates
        user = question.users
        offered = self.allowed(offered, rules, now)
        eligible = self._for_visit(question, offered, now)
        if (viewed := question.related_to) is not None:
            related = self.relatedness.between(viewed, eligible, rules.related)
            near = related_enough(related, rules.related, question.k)
            offered = eligible = eligible[near]
            if self._learner.context_is_item:
                question = question._replace(described=in_context(question.described, viewed))
        pins = self._pins(rules, eligible, question.k) if rules.pins else {}
        size = max(rules.shortlist or 0, 3 * question.k)
        if rules.shortlist and len(eligible) > 3 * size and question.ranks_by_response:
            rng = np.random.default_rng([seed, visit])
            kept = self._shortlist(question, user, eligible, size, policy, rng, now)
            offered = eligible = np.union1d(kept, np.array(list(pins.values()), np.int32))
        scores = self._scores(question, user, eligible, now)
        if not question.ranks_by_response:
            remain = combine(scores, related[near], rules.related, question.k)
            remain |= np.isin(eligible, list(pins.values()))
            offered = eligible = eligible[remain]
            scores = np.ascontiguousarray(scores[:, remain])
        return Choice([], offered, eligible, scores), pins

    def choose(
        self,
        question: Question,
        policy: Policy,
        planner: Planner,
        now: float,
        seed: int,
        visit: int,
    ) -> Choice:
        rules, names = question.rules, self._learner.items.names
        (_, offered, eligible, scores), pins = self.offer(question, policy, now, seed, visit)
        items, ranked, k = eligible, scores, question.k - len(pins)
        if pins:
            free = ~np.isin(eligible, list(pins.values()))
            items, ranked = eligible[free], np.ascontiguousarray(scores[:, free])
        starts = _span(len(items))
        if question.ranks_by_response:
            planner.rescore(policy, ranked, starts, items, k, now)
        if isinstance(policy, Planned):
            require_no_quota(rules)
            who = question.users, question.described
            visits = policy.visits(*who, starts, items, names, question.segment)
            rows, values = policy.choose(
                visits, ranked, k, seed, visit, counted=not question.is_dry
            )
            drawn = list(zip(rows[0].tolist(), values[0].tolist(), strict=True))
        elif rules.per_category is None:
            rows, values = choose_lists(policy, ranked, starts, items, k, seed, visit)
            drawn = list(zip(rows[0].tolist(), values[0].tolist(), strict=True))
        else:
            quotas = self._quotas(rules, items, list(pins.values()))
            places, chances = choose_capped(policy, ranked, *quotas, k, seed, visit)
            values = np.column_stack([*ranked[:2, places], chances])
            drawn = list(zip(items[places].tolist(), values.tolist(), strict=True))
        for position, row in sorted(pins.items()):
            mean, sd = scores[:2, int((eligible == row).argmax())].tolist()
            drawn.insert(position - 1, (row, [mean, sd, 1.0]))
        shown = [
            Shown(names[row], slot, mean, sd, chance)
            for slot, (row, (mean, sd, chance)) in enumerate(drawn, 1)
        ]
        return Choice(shown, offered, eligible, scores)

    def allowed(self, items: Ints, rules: Rules, now: float) -> Ints:
        """The rules that are the same for every visitor."""
        if rules.has_filters:
            items = items[self.facts.sorted_by(rules, len(self._learner.items)).allowed[items]]
        if rules.max_age is not None:
            items = items[self._catalogue.births[items] >= now - rules.max_age]
        return items

    def reason(self, question: Question, choice: Choice, item: str, now: float) -> tuple[str, str]:
        """A code and a sentence. The first rule that stops the item is the one given."""
        rules, catalogue = question.rules, self._catalogue
        row = self._learner.items.find([item])
        if position := next((each.position for each in choice.shown if each.item == item), None):
            return "shown", f"It is in position {position}."
        if question.candidates is not None and row[0] not in question.candidates:
            return "not_a_candidate", "The request's candidates do not include it."
        if row[0] == NOBODY:
            return "unknown", "No item has this id."
        if absence := catalogue.absence(int(row[0]), now, question.candidates is not None):
            return absence
        if item in question.exclude:
            return "excluded", "The request excludes it."
        if feature := self.facts.failed_filter(rules, int(row[0])):
            return "filtered", f"Its {feature} is missing, or does not pass the filter."
        if not len(self.allowed(row, rules, now)):
            return "too_old", f"It is older than {rules.max_age:g} seconds."
        if rules.frequency_cap and question.showings.get(item, 0) >= rules.frequency_cap:
            return "frequency_cap", f"The user was shown it {question.showings[item]} times."
        if not len(self._for_visit(question, row, now)):
            return "already_seen", "The user has clicked or rated it."
        if row[0] not in choice.eligible and question.related_to is not None:
            return "not_related", "It is too far from the item being viewed, or too like it."
        if row[0] not in choice.eligible:
            return "not_shortlisted", "Its score was too low for the shortlist."
        if rules.per_category is not None:
            shown = self._learner.items.find([each.item for each in choice.shown]).tolist()
            [category], quotas = self._quotas(rules, row, shown)
            if not quotas[category]:
                return "category_full", f"The list has all that its {rules.category} may have."
        means = choice.scores[0]
        mean = means[choice.eligible == row[0]][0]
        rank = (means > mean).sum() + 1
        return "outranked", f"Its score, {mean:.4g}, is number {rank:,} of {len(means):,}."

    def _for_visit(self, question: Question, offered: Ints, now: float) -> Ints:
        learner, rules, barred = self._learner, question.rules, question.exclude
        if cap := rules.frequency_cap:
            barred = [*barred, *(item for item, n in question.showings.items() if n >= cap)]
        user = NOBODY
        keeps_seen = question.include_seen or rules.include_seen or question.candidates is not None
        if question.user and not keeps_seen:
            user = learner.users.row(question.user)
        if question.candidates is None and not (barred or self._catalogue.has_seen_any(user)):
            return offered  # The pool holds each live item once.
        excluded = learner.items.find(barred) if barred else NO_ROWS
        history, bounds = np.array([user], np.int32), _span(len(offered))[None]
        return self._catalogue.eligible(history, bounds, offered, excluded, now)[1]

    def _pins(self, rules: Rules, eligible: Ints, k: int) -> dict[int, int]:
        rows = self._learner.items.find(list(rules.pins)).tolist()
        pairs = zip(rules.pins.values(), rows, strict=True)
        return {position: row for position, row in pairs if position <= k and row in eligible}

    def _scores(self, question: Question, user: IdColumn, items: Ints, now: float) -> Floats:
        learner, starts = self._learner, _span(len(items))
        scores = scoring.score(
            learner, self._catalogue, user, question.described, starts, items, now
        )
        if question.showings and question.rules.repeat_discount < 1:
            rows = learner.items.find(list(question.showings)).tolist()
            counts = dict(zip(rows, question.showings.values(), strict=True))
            times = np.array([counts.get(row, 0) for row in items.tolist()])
            shifts = times * np.log(question.rules.repeat_discount)
            scores[2] += shifts
            if learner.clicks:
                factors = np.exp(np.maximum(shifts, -50))
                scores[:2] *= factors / (1 + scores[0] * (factors - 1) + 1e-300)
        return scores

    def _shortlist(
        self,
        question: Question,
        user: IdColumn,
        items: Ints,
        size: int,
        policy: Policy,
        rng: np.random.Generator,
        now: float,
    ) -> Ints:
        """The best, the most promising, and some at random, so that every item has a chance."""
        if policy.epsilon == 1:
            return rng.choice(items, size, replace=False)
        kept, rules = rng.choice(items, size // 6, replace=False), question.rules
        while True:
            some = scoring.first_pass(
                self._learner, self._catalogue, user, question.described, items, size, now
            )
            ranking = self._scores(question, user, some, now)[2:]
            kept = np.union1d(kept, best := some[scoring.leaders(ranking, size // 3, size // 2)])
            if rules.per_category is None:
                return kept
            # One category can fill a shortlist, so look again among those that it did not fill.
            categories = self.facts.sorted_by(rules, len(self._learner.items)).categories
            counts = np.bincount(categories[best], minlength=categories.max() + 1)
            full = counts >= rules.per_category
            full[0] = False
            if np.where(full, rules.per_category, counts).sum() >= question.k:
                return kept
            rest = items[~full[categories[items]]]
            if len(rest) in (0, len(items)):
                return kept
            items = rest

    def _quotas(self, rules: Rules, items: Ints, placed: list[int]) -> tuple[Ints, Ints]:
        """The items' categories, numbered afresh, and how many of each a list can still take."""
        categories = self.facts.sorted_by(rules, len(self._learner.items)).categories
        present, places = np.unique(categories[items], return_inverse=True)
        used = (present[:, None] == categories[placed]).sum(axis=1)
        quotas = np.maximum((rules.per_category or 0) - used, 0)
        return places, np.where(present == 0, len(items), quotas)
