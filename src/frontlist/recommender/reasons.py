"""Why an item is, or is not, on one visit's list."""

import numpy as np

from frontlist.data.ids import NOBODY
from frontlist.display.numbers import counted, duration, number, percent
from frontlist.explore.controls import AsGiven, Control
from frontlist.recommender.pipeline import Pipeline
from frontlist.recommender.query import Queries, Ranking
from frontlist.recommender.rules import Rules

Reason = tuple[str, str]
"""A code and a sentence."""


def reason(pipeline: Pipeline, query: Queries, ranking: Ranking, item: str) -> Reason:
    """The first rule that stops the item is the one given."""
    rules, now, rows = query.rules, query.now, pipeline.learner.items.find([item])
    row, shown = int(rows[0]), ranking.slates.items[0].tolist()
    if row in shown:
        why = _why_shown(pipeline, query, ranking, row)
        return "shown", f"It is in position {shown.index(row) + 1}. {why}"
    if query.candidates is not None and row not in query.candidates:
        return "not_a_candidate", "The request's candidates do not include it."
    if row == NOBODY:
        return "unknown", "No item has this id."
    if absence := pipeline.catalogue.absence(row, now, query.candidates is not None):
        return absence
    story = [pipeline.learner.items.names[each] for each in pipeline.versions.stories.versions(row)]
    if not set(shown).isdisjoint(pipeline.versions.stories.versions(row)):
        return "other_version", "The list has another version of its story."
    if any(each in query.in_force.bans for each in story):
        return "banned", "An editor banned it."
    if any(each in query.exclude or each == query.related_to for each in story):
        return "excluded", "The request excludes it."
    if broken := broken_rule(pipeline, rules, row, now):
        return broken
    if rules.frequency_cap and query.impressions.get(item, 0) >= rules.frequency_cap:
        return "frequency_cap", f"The user was shown it {counted(query.impressions[item], 'time')}."
    if not len(pipeline.eligible(query, rows, pipeline.visits(query)).items):
        return "already_seen", "The user has read, clicked or rated it."
    if isinstance(ranking.policy, Control) and rules.per_category is None:
        return "outranked", f"It is too far down. {_order_of(ranking.policy)}"
    if row not in ranking.scored.candidates.items:
        if query.related_to is not None:
            return "not_related", "It is too far from the item being viewed, or too like it."
        return "not_shortlisted", "Its score was too low for the shortlist."
    if rules.per_category is not None:
        [category], room = pipeline.quotas(rules, rows, shown)
        if not room[category]:
            return "category_full", f"The list has all that its {rules.category} may have."
    return _why_passed_over(pipeline, ranking, row)


def broken_rule(pipeline: Pipeline, rules: Rules, row: int, now: float) -> Reason | None:
    """Of the rules that are the same for every visitor."""
    if feature := pipeline.filter.failed_filter(rules, row):
        return "filtered", f"Its {feature} is missing, or does not pass the filter."
    if rules.max_age is not None and not pipeline.passes(np.array([row]), rules, now)[0]:
        return "too_old", f"It is older than {duration(rules.max_age)}."
    return None


def _why_shown(pipeline: Pipeline, query: Queries, ranking: Ranking, row: int) -> str:
    if not set(ranking.scored.pins.values()).isdisjoint(pipeline.versions.stories.versions(row)):
        return "It is pinned."
    if _is_random(ranking):
        return f"It was drawn at random, as {percent(ranking.policy.epsilon)} of lists are."
    if isinstance(ranking.policy, Control):
        return _order_of(ranking.policy)
    rank, sentence = _standing(pipeline, ranking, row)
    if factor := query.in_force.boosts.get(pipeline.learner.items.names[row]):
        sentence += f" That includes an editor's factor of {number(factor)}."
    is_trial = rank > ranking.choices.k and ranking.choices.quotas is None
    return sentence + " It is being tried, to learn how well it does." * is_trial


def _why_passed_over(pipeline: Pipeline, ranking: Ranking, row: int) -> Reason:
    if isinstance(ranking.policy, Control):
        return "outranked", f"It is too far down. {_order_of(ranking.policy)}"
    rank, sentence = _standing(pipeline, ranking, row)
    if rank > ranking.choices.k:
        return "outranked", sentence
    if _is_random(ranking):
        share = percent(ranking.policy.epsilon)
        return "random_draw", f"This list was drawn at random, as {share} are. {sentence}"
    return "exploring", f"Its place went to an item that is being tried. {sentence}"


def _standing(pipeline: Pipeline, ranking: Ranking, row: int) -> tuple[int, str]:
    """Ties go to the items that were shown."""
    items, means = ranking.choices.items, ranking.choices.scores.mean
    mean = means[np.isin(items, pipeline.versions.stories.versions(row))][0]
    shown = ranking.slates.items[0]
    ties = 0 if row in shown else (np.isin(items, shown) & (means == mean)).sum()
    rank = int((means > mean).sum() + ties + 1)
    score = f"expected click rate, {percent(mean)}"
    if not pipeline.learner.clicks:
        score = f"score, {number(mean)}"
    return rank, f"Its {score}, is number {rank:,} of {len(means):,}."


def _is_random(ranking: Ranking) -> bool:
    """Whether some item is in a slot that only a random list could have given it."""
    chance = ranking.policy.epsilon / max(len(ranking.choices.items), 1)
    return bool((ranking.slates.values[0, :, 2] <= chance * (1 + 1e-9)).any())


def _order_of(policy: Control) -> str:
    order = "the site's own order" if isinstance(policy, AsGiven) else "order of time, newest first"
    return f"This list is in {order}."
