"""Compiling before the first request."""

from frontlist.data.events import Descriptions
from frontlist.data.ids import IdColumn
from frontlist.objectives.goal import CLICKS, Floor, Goal
from frontlist.objectives.policy import Planned
from frontlist.recommender.ranking import Question
from frontlist.recommender.shared import SharedRecommender
from frontlist.service.state import State


def warm_up(state: State) -> None:
    """Load or compile every kernel that a request can need, so that no visitor waits for one."""
    settings = state.settings
    every_rules = settings.rules, *settings.modules.values()
    for bucket in settings.buckets:
        recommender = state.models[bucket.model].recommender
        for rules in every_rules:
            recommender.prepare(rules)
        spare = SharedRecommender(recommender.model, bucket.chosen_policy)
        spare.learn(user="user", item="item", response=1)
        rows = spare.register(["item", "another"])
        for rules in every_rules:
            question = Question("user", Descriptions(), 1, rows, [], False, rules, {})
            spare.choose(question, None, 0, 0)
        if bucket.goal:
            spare.choose(question, planned := Planned(Goal(CLICKS, [Floor(CLICKS, 0.5)])), 0, 0)
            planned.replan()
        spare.learner.rough_scores(IdColumn.anonymous(1), Descriptions(), rows)
