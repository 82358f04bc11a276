"""From the log's visits and responses to the tables and events that models take."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
import polars as pl

from frontlist.data.dataset import CONTEXT_ROLES, Layout
from frontlist.data.events import FACET, Events, FeatureTables, describe_rows
from frontlist.data.ids import IdColumn
from frontlist.data.table import plain
from frontlist.feedback.events import TrainingEvent, Visit
from frontlist.models.base import Learner, Model
from frontlist.models.vocabulary import Vocabulary

_UNDESCRIBED = FeatureTables()


def takes_clicks(learner: Learner) -> bool:
    """A click that was fitted as a number, beside other outcomes, is still reported as a click."""
    facets = learner.vocabulary.facets
    return learner.clicks or (bool(facets) and facets[0].is_binary)


def is_positive_only(model: Model[Any]) -> bool:
    return getattr(model.fitted, "family", None) == "implicit"


def events_of(examples: Sequence[TrainingEvent], vocabulary: Vocabulary) -> Events:
    """With the features and facets that this model reads. Bare events must come by themselves."""
    responses = [each.event for each in examples]
    visits = [each.visit for each in responses]
    numbers = {
        "time": np.array([each.time for each in examples], float),
        "response": np.array([each.response for each in responses], float),
        "position": np.array([each.position for each in responses], float),
        "weight": np.array([each.weight for each in responses], float),
    }
    if any(each.views is not None for each in responses):
        numbers["views"] = np.array([1 if e.views is None else e.views for e in responses], float)
    if vocabulary.facets:
        is_shown = np.array([each.bucket is not None for each in examples])
        given = [{plain(k): v for k, v in (each.facets or {}).items()} for each in responses]
        for facet in vocabulary.facets[1:]:
            reported = np.array([each.get(facet.key) for each in given], float)
            numbers[FACET + facet.name] = facet.observed(reported, numbers["response"], is_shown)
    if responses and responses[0].is_bare:
        del numbers["response"]
    described = _UNDESCRIBED
    if any(each.features or each.user_features or each.context or each.module for each in visits):
        described = describe_rows(
            [_features_of(visit, vocabulary.layout) for visit in visits],
            [visit.user_features for visit in visits],
            [visit.context for visit in visits],
        )
    users = IdColumn.of_names([visit.user for visit in visits])
    sessions = [visit.session for visit in visits]
    items = IdColumn.of_names([each.item for each in responses])
    return Events(
        users,
        items,
        numbers,
        described,
        sessions=IdColumn.of_names(sessions) if any(sessions) else None,
    )


def describe(visit: Visit, layout: Layout) -> FeatureTables:
    """One visit's features as tables. Visits are much alike, and a table is slow to make."""
    given = _features_of(visit, layout), visit.user_features, visit.context
    if not any(given):
        return _UNDESCRIBED
    text = msgspec.json.encode(given)
    return (_described if len(text) < 1000 else _described.__wrapped__)(text)


@lru_cache(2048)
def _described(text: bytes) -> FeatureTables:
    return describe_rows(*([each] for each in msgspec.json.decode(text)))


def in_context(described: FeatureTables, context: str) -> FeatureTables:
    """One visit, with this as its context."""
    event = described.event
    own = event.find("context")
    if own and event.frame[own][0] == context:
        return described
    table = describe(Visit(context=context), Layout()).event
    if others := [column for column in event.frame if column.name != own]:
        table = replace(event, frame=pl.DataFrame([*others, *table.frame]))
    return described._replace(event=table)


def context_roles(layout: Layout) -> dict[str, str]:
    """The role of each of the log's context columns, by the column's plain name."""
    columns = layout.columns
    return {plain(name): role for role in CONTEXT_ROLES if (name := columns.get(role))}


def with_roles(features: Mapping[str, Any] | None, layout: Layout) -> Mapping[str, Any] | None:
    """A context may be given under the name that its column had in the log."""
    if not features or not (roles := context_roles(layout)):
        return features
    given = {roles[plain(name)]: cell for name, cell in features.items() if plain(name) in roles}
    return {**given, **features}


def _features_of(visit: Visit, layout: Layout) -> Mapping[str, Any] | None:
    """The visit's event features, among which its module is one."""
    if not layout.features:  # With no log to go by, any of them may be a segment of page views.
        return None if layout.columns else visit.features
    features = with_roles(visit.features, layout)
    if visit.module is None or "module" not in layout.features:
        return features
    return {**(features or {}), "module": visit.module}
