"""Why an item is, or is not, on one visit's list."""

from frontlist.data.ids import NOBODY
from frontlist.recommender.pipeline import Pipeline
from frontlist.recommender.query import Queries, Ranking


def reason(pipeline: Pipeline, query: Queries, ranking: Ranking, item: str) -> tuple[str, str]:
    """A code and a sentence. The first rule that stops the item is the one given."""
    rules, now, rows = query.rules, query.now, pipeline.learner.items.find([item])
    row, shown = int(rows[0]), ranking.slates.items[0].tolist()
    items, means = ranking.scored.candidates.items, ranking.scored.scores.mean
    if row in shown:
        return "shown", f"It is in position {shown.index(row) + 1}."
    if query.candidates is not None and row not in query.candidates:
        return "not_a_candidate", "The request's candidates do not include it."
    if row == NOBODY:
        return "unknown", "No item has this id."
    if absence := pipeline.catalogue.absence(row, now, query.candidates is not None):
        return absence
    if item in query.exclude:
        return "excluded", "The request excludes it."
    if feature := pipeline.filter.failed_filter(rules, row):
        return "filtered", f"Its {feature} is missing, or does not pass the filter."
    if not pipeline.passes(rows, rules, now)[0]:
        return "too_old", f"It is older than {rules.max_age:g} seconds."
    if rules.frequency_cap and query.impressions.get(item, 0) >= rules.frequency_cap:
        return "frequency_cap", f"The user was shown it {query.impressions[item]} times."
    if not len(pipeline.eligible(query, rows, pipeline.visits(query)).items):
        return "already_seen", "The user has read, clicked or rated it."
    if row not in items and query.related_to is not None:
        return "not_related", "It is too far from the item being viewed, or too like it."
    if row not in items:
        return "not_shortlisted", "Its score was too low for the shortlist."
    if rules.per_category is not None:
        [category], room = pipeline.quotas(rules, rows, shown)
        if not room[category]:
            return "category_full", f"The list has all that its {rules.category} may have."
    mean = means[items == row][0]
    rank = (means > mean).sum() + 1
    return "outranked", f"Its score, {mean:.4g}, is number {rank:,} of {len(means):,}."
