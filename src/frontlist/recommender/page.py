"""Several modules filled at once, with no item twice and not too much of a kind."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from frontlist.data.cells import id_text, id_texts
from frontlist.data.events import describe_rows
from frontlist.errors import InputError
from frontlist.numerics.arrays import Floats, Ints
from frontlist.objectives.goal import MOST_SLOTS, check_slots
from frontlist.objectives.page import EMPTY, arrange, likeness
from frontlist.objectives.policy import Planned
from frontlist.objectives.scores import Labels, groups_of
from frontlist.recommender.decision import Decision, Shown
from frontlist.recommender.knowledge import Candidate, Features, Id
from frontlist.recommender.lessons import with_roles
from frontlist.recommender.loop import Recommender
from frontlist.recommender.ranking import Question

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
        if rules.pins or rules.per_category:
            raise InputError("a page places every item itself, so it takes no pins or per_category")
        names, policy = recommender.learner.items.names, recommender.policy
        features = with_roles(features, recommender.learner.roster.layout)
        with recommender.held():
            now, dice = float(recommender.clock()), (recommender._seed, recommender.visits)
            showings = recommender._showings.of(name, now)
            for module in modules.values():
                described = describe_rows([features], [user_features], [module.context])
                given = module.candidates
                listed = None if given is None else recommender.register(given)
                question = Question(
                    name, described, len(weights), listed, excluded, False, rules, showings
                )
                (*_, items, scores), _ = recommender._ranker.offer(question, policy, now, *dice)
                worth = scores[0]
                if isinstance(policy, Planned):
                    visits = policy.visits(
                        question.users, described, np.array([0, len(items)]), items, names
                    )
                    worth = policy.worth(visits, scores)
                offers.append((items, scores, worth))
            recommender.visits += 1
        random = np.random.default_rng([*dice, 1])
        sizes = [len(module.slots) for module in modules.values()]
        page = self._arranged([(items, worth) for items, _, worth in offers], sizes, weights)

        decisions, lists = {}, np.split(page, np.cumsum(sizes)[:-1])
        for label, (items, scores, _), own in zip(modules, offers, lists, strict=True):
            best = own.copy()
            free = np.setdiff1d(items, np.setdiff1d(page, own))
            slots = np.flatnonzero(own != EMPTY)
            if random.random() < policy.epsilon:
                own[slots] = random.choice(free, len(slots), replace=False)  # This changes `page`.
            shown = []
            for position, slot in enumerate(slots, 1):
                mean, sd = scores[:2, (items == own[slot]).argmax()].tolist()
                is_planned = own[slot] == best[slot]
                chance = (1 - policy.epsilon) * is_planned + policy.epsilon / len(free)
                shown.append(Shown(names[own[slot]], position, mean, sd, min(float(chance), 1.0)))
            decisions[label] = Decision(shown)
        if name and rules.counts_showings:
            with recommender.held():
                recommender._showings.note(name, (names[row] for row in page[page != EMPTY]), now)
        return decisions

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
