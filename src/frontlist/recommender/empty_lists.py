"""Why a list has no items."""

from collections import Counter

from frontlist.recommender.pipeline import Pipeline
from frontlist.recommender.query import Queries, Ranking
from frontlist.recommender.reasons import reason

LOOKED_AT = 20


def why_empty(pipeline: Pipeline, query: Queries, ranking: Ranking) -> str:
    """The commonest reason among some of the items, with one of them as the example."""
    known = pipeline.learner.items.names
    if not query.k:
        return "k is 0."
    if query.candidates is not None and not len(query.candidates):
        return "There are no candidates."
    rows = range(len(known)) if query.candidates is None else query.candidates
    names = list(filter(None, (known[row] for row in rows[:: len(rows) // LOOKED_AT + 1])))
    if not names:
        return (
            "There are no items yet. Give add_items a table, learn some events, or name candidates."
        )
    reasons = {name: reason(pipeline, query, ranking, name) for name in names}
    [(commonest, _)] = Counter(code for code, _ in reasons.values()).most_common(1)
    example = next(name for name, (code, _) in reasons.items() if code == commonest)
    return f"No item is eligible. Take {example!r}: {reasons[example][1]}"
