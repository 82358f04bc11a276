"""Several modules filled at once, with no item twice and not too much of a kind."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from frontlist.data.cells import id_text, id_texts
from frontlist.errors import InputError
from frontlist.explore.policies import EpsilonGreedy
from frontlist.explore.slates import ChoiceSets
from frontlist.numerics.arrays import Floats, Ints
from frontlist.objectives.goal import MOST_SLOTS, check_slots
from frontlist.objectives.page import EMPTY, arrange, likeness
from frontlist.objectives.scores import Labels, groups_of
from frontlist.recommender.decision import Decision, Shown
from frontlist.recommender.query import Candidates, Scored, one_user
from frontlist.recommender.recommender import Candidate, Features, Id, Recommender

SHORTLIST = 200


@dataclass(frozen=True)
class Module:
    slots: Sequence[float]
    """Each slot's weight, on one scale for the whole page."""
    candidates: Sequence[Candidate] | None = None
    """By default, every live item that the user has not rated or clicked."""
    context: Id | None = None

    def __post_init__(self) -> None:
        check_slots(self.slots)


class Page:
    """Arranges a recommender's items by their scores, or by their worth under its plan.

    Args:
        groups: Each item's groups, such as its section or its tags.
        discount: What is left of an item's value for each of its kind in a weightier slot.

    >>> recommender = Recommender(seed=0)
    >>> recommender.learn({"item": list("abc"), "clicks": [90, 80, 70], "views": [1000] * 3})
    >>> page = Page(recommender, {"a": "sport", "b": "sport", "c": "arts"})
    >>> modules = page.recommend({"top": Module([1]), "side": Module([0.5, 0.4])})
    >>> [[shown.item for shown in decision.items] for decision in modules.values()]
    [['a'], ['c', 'b']]
    """

    def __init__(
        self, recommender: Recommender, groups: Labels | None = None, discount: float = 0.7
    ) -> None:
        if not 0 < discount <= 1:
            raise InputError(f"discount must be above 0 and at most 1, not {discount}")
        self.recommender, self.discount = recommender, float(discount)
        self.groups = {} if groups is None else groups

    def recommend(
        self,
        modules: Mapping[str, Module],
        user: Id | None = None,
        *,
        exclude: Iterable[Id] = (),
        user_features: Features | None = None,
        features: Features | None = None,
    ) -> dict[str, Decision]:
        """With the policy's `epsilon`, a module draws at random from what no other one holds.

        Each probability is exact, given the modules before it.
        """
        weights = [weight for module in modules.values() for weight in module.slots]
        if not 0 < len(weights) <= MOST_SLOTS:
            raise InputError(f"a page has from 1 to {MOST_SLOTS} slots, not {len(weights)}")
        recommender, excluded, offers = self.recommender, id_texts(exclude), []
        name, rules = None if user in (None, "") else id_text(user), recommender.rules
        pipeline, policy, visitor = recommender.pipeline, recommender.policy, one_user(name)
        versions = pipeline.versions
        with recommender.lock:
            seed, visit, worths = recommender.seed, recommender.visits, []
            for label, module in modules.items():
                described = recommender.visit_features(features, user_features, module.context)
                query = recommender.queries(
                    visitor, described, len(weights), module.candidates, excluded
                )._replace(module=label)
                if rules.pins or query.in_force.pins or rules.per_category:
                    raise InputError(
                        "a page places every item itself, so it takes no pins or per_category"
                    )
                query = recommender.with_impressions(query)
                whole = pipeline.prepare(query, policy, seed, visit)
                scored = versions.by_story(whole, policy)
                worth = policy.worth(pipeline.choice_sets(query, policy, scored))
                stories = versions.stories.firsts(scored.candidates.items)
                offers.append(
                    (query, whole, scored._replace(candidates=Candidates.of_one(stories)))
                )
                worths.append((stories, worth))
            sizes = [len(module.slots) for module in modules.values()]
            page, names = self._arranged(worths, sizes, weights), recommender.learner.items.names
            decisions, explorer = {}, EpsilonGreedy(epsilon=policy.epsilon)
            lists = np.split(page, np.cumsum(sizes)[:-1])
            for label, (query, whole, scored), own in zip(modules, offers, lists, strict=True):
                choices = _following(scored, own[own != EMPTY], np.setdiff1d(page, own))
                listed = explorer.choose(choices, seed, recommender.visits)
                own[own != EMPTY] = listed.items[0]  # This changes `page`.
                rows, values = versions.choose(
                    query, policy, whole, listed, seed, recommender.visits
                )
                slots = enumerate(zip(rows[0].tolist(), values[0].tolist(), strict=True), 1)
                decisions[label] = Decision(
                    [Shown(names[row], n, *each) for n, (row, each) in slots]
                )
                recommender.note_shown(query, [each.item for each in decisions[label].items])
                recommender.visits += 1
        return {
            label: Decision(recommender.shown_as_given(each.items))
            for label, each in decisions.items()
        }

    def _arranged(
        self, offers: list[tuple[Ints, Floats]], sizes: list[int], weights: list[float]
    ) -> Ints:
        """Each slot's item row, or `EMPTY`."""
        tops = [np.argsort(-worth, kind="stable")[:SHORTLIST] for _, worth in offers]
        rows = np.unique(
            np.concatenate([items[top] for (items, _), top in zip(offers, tops, strict=True)])
        )
        values = np.full((len(offers), len(rows)), np.nan)
        for own, (items, worth), top in zip(values, offers, tops, strict=True):
            own[rows.searchsorted(items[top])] = worth[top]
        names = [self.recommender.learner.items.names[row] for row in rows.tolist()]
        alike = likeness(groups_of(self.groups, names), len(names))
        return np.append(rows, EMPTY)[
            arrange(values.repeat(sizes, 0), weights, alike, self.discount)
        ]


def _following(scored: Scored, arranged: Ints, taken: Ints) -> ChoiceSets:
    """A module's choice among the items not `taken`, of which the best list is `arranged`."""
    is_free = ~np.isin(scored.candidates.items, taken)
    starts, items = Candidates.of_one(scored.candidates.items[is_free])
    ranks = (items[:, None] == arranged) @ np.arange(len(arranged), 0, -1.0)
    return ChoiceSets(
        starts, items, scored.scores.take(is_free)._replace(utility=ranks), len(arranged)
    )
