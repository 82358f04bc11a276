"""The contract that every model and its online learner keep."""

import copy
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import polars as pl
from scipy import sparse

from frontlist.data.cells import id_texts
from frontlist.data.dataset import (
    EVENT_ROLES,
    PAIR_ROLES,
    Dataset,
    Names,
    read,
    split_names,
    with_credible_times,
)
from frontlist.data.entities import EntityTable
from frontlist.data.events import Events, FeatureTables
from frontlist.data.files import Source, load_table
from frontlist.data.ids import NOBODY, IdColumn
from frontlist.data.roles import Columns
from frontlist.errors import InputError, InputWarning
from frontlist.models.entities import Assignment, EntityState
from frontlist.models.file import write_model
from frontlist.models.vocabulary import Vocabulary
from frontlist.models.weighting import Stream, weighed
from frontlist.numerics.arrays import Bools, Floats, Ints
from frontlist.online.scores import PairScores

if TYPE_CHECKING:
    from frontlist.recommender.recommender import Recommender

FEW_STRANGERS = 5

Progress = Callable[[int, int], None]
"""Called with the steps done and the steps in all."""
Times = float | Floats
"""One time for all visits, or a time for each."""


class Separable(NamedTuple):
    """Scores that rank as `users @ items.T` does, so that one product ranks a whole catalogue."""

    users: np.ndarray
    items: np.ndarray
    words: tuple[sparse.csr_array, sparse.csr_array] | None = None
    """A second pair of matrices, whose product is added."""
    variances: tuple[Floats, Floats] | None = None
    """If given, scores are log-odds with this pair's product as variance, and rank by `E[σ(s)]`."""

    @classmethod
    def of_blocks(cls, users: Floats, items: Floats) -> "Separable":
        """From rows `[α, u]` and `[β, v]`."""
        left, right = np.insert(users, 1, 1, axis=1), np.insert(items, 0, 1, axis=1)
        return cls(left, right)

    @classmethod
    def sum(cls, terms: Sequence["Separable"]) -> "Separable":
        dense = (np.hstack([each[side] for each in terms], dtype=np.float32) for side in (0, 1))  # type: ignore[misc]
        pairs = [each.words for each in terms if each.words is not None]
        words = tuple(sparse.hstack(side, format="csr") for side in zip(*pairs, strict=True))
        return cls(next(dense), next(dense), words or None)

    def scaled(self, weight: float) -> "Separable":
        words = self.words and (weight * self.words[0], self.words[1])
        return self._replace(users=weight * self.users, words=words)


class Learner(ABC):
    """A model's online state. It starts from the fit and never changes the model it came from.

    Only `update`, `predict` with `online` and the `put_` methods change it.
    """

    in_bulk = False
    """Lets `score` take a quicker way for many visits, whose last digits depend on the batch."""
    reads_time = False
    """Whether a prediction depends on the event's time."""
    learns_views = False
    """Whether it learns from events that have no response. Its means are then not chances."""
    corrects_odds = False
    """Whether it reads `KEPT_SHARE`, in place of heavy weights on the non-clicks."""
    half_life = np.inf
    """Seconds in which what is learned about an item fades by half."""
    context_is_item = False
    """Whether a visit's context is the item being viewed."""

    def __init__(self, vocabulary: Vocabulary, clicks: bool) -> None:
        self.vocabulary, self.clicks = vocabulary, clicks
        self._stream = Stream()
        self._after_call: list[Assignment] = []
        self.users = EntityState("user", vocabulary.user_index, [self], self._after_call)
        self.items = EntityState("item", vocabulary.item_index, [self], self._after_call)

    @property
    def gives_chances(self) -> bool:
        return self.clicks and not self.learns_views

    @abstractmethod
    def start_rows(self, side: str, rows: Ints) -> None:
        """See `RowOwner`."""

    @abstractmethod
    def reset_rows(self, side: str, rows: Ints) -> None:
        """See `RowOwner`."""

    def put_items(self, table: EntityTable) -> Ints:
        """Set items' features, keeping what was learned about them. Returns their rows."""
        return self.items.add(table.ids.names)

    def put_users(self, table: EntityTable) -> None:
        """Set users' features, keeping what was learned about them."""
        self.users.add(table.ids.names)

    def put_contexts(self, table: EntityTable) -> None:  # noqa: B027
        """Set contexts' features, in a model whose contexts have priors."""

    def check(self, events: Events) -> None:
        """Raise now if learning these events would."""
        self._check_responses(events)

    def score(
        self,
        users: IdColumn,
        features: FeatureTables,
        starts: Ints,
        items: Ints,
        now: Times = -np.inf,
    ) -> PairScores:
        """Score the item rows `items[starts[v]:starts[v + 1]]` for each visit `v`.

        `now` is the time of all the visits, or of each. It matters if `reads_time`.
        """
        try:
            table = self._score(users, features, starts, items, now)
        finally:
            self._end_call()
        return PairScores(table[0], table[1], table[2], table[3])

    def approximate_utilities(self, user: IdColumn, features: FeatureTables, items: Ints) -> Floats:
        """For one visit, rows of `utility` and `utility_sd`, or a quick guess that orders alike."""
        try:
            return self._approximate_utilities(user, features, items)
        finally:
            self._end_call()

    def predict(self, events: Events, online: bool = False) -> dict[str, Floats]:
        """Each event's `mean` and `sd`, and any further columns that the model has.

        With `online`, each event is learned after it is predicted.
        """
        stream, events = self._weigh(events) if online else (self._stream, events)
        try:
            predicted, self._stream = self._predict(events, online), stream
            return predicted
        finally:
            self._end_call()

    def update(self, events: Events, now: float = -np.inf) -> None:
        """Learn events in order. Those without a time are at `now`. If this raises, none was."""
        stream, events = self._weigh(events)
        try:
            self._process(events, now, predict=False, learn=True)
            self._stream = stream
        finally:
            self._end_call()

    def stages(self, users: IdColumn, items: Ints) -> Floats:
        """Four rows of each pair's mean, as more is known. Their differences explain the last.

        First nothing is known, then both sides' features, then the item's responses, then the
        user's. This default suits a model that knows users by their features alone.
        """
        starts = np.arange(len(items) + 1)
        shared, own = (
            self.score(who, FeatureTables(), starts, items).mean
            for who in (IdColumn.anonymous(len(items)), users)
        )
        return np.array([shared, own, own, own])

    def separable(self, users: IdColumn, items: Ints) -> Separable | None:
        """The quick way to rank many items for many users, if there is one."""
        return None

    def blocks(self, users: Ints, items: Ints) -> tuple[Floats, Floats]:
        """These rows' current `[bias, factors]`, in a model that has them. `NOBODY` is allowed."""
        raise NotImplementedError

    @abstractmethod
    def _score(
        self, users: IdColumn, features: FeatureTables, starts: Ints, items: Ints, now: Times
    ) -> Floats:
        """A table with a row for each field of `PairScores`."""

    @abstractmethod
    def _process(self, events: Events, now: float, predict: bool, learn: bool) -> Floats:
        """Take the events in order; return rows of the mean and sd before each was learned."""

    def _approximate_utilities(
        self, user: IdColumn, features: FeatureTables, items: Ints
    ) -> Floats:
        scores = self.score(user, features, np.array([0, len(items)]), items)
        return np.array([scores.utility, scores.utility_sd])

    def _predict(self, events: Events, online: bool) -> dict[str, Floats]:
        mean, sd = self._process(events, -np.inf, predict=True, learn=online)
        return {"mean": mean, "sd": sd}

    def _weigh(self, events: Events) -> tuple[Stream, Events]:
        if self.learns_views or "response" not in events.numbers:
            return self._stream, events
        return self._stream.weigh(events, self.clicks, self.corrects_odds, self.half_life)

    def _end_call(self) -> None:
        while self._after_call:
            array, rows, values = self._after_call.pop()
            array[rows] = values

    def _check_responses(self, events: Events) -> None:
        if self.clicks:
            events.require_clicks()
        elif len(events.responses) and "views" in events.numbers:
            raise InputError(f"{events.source.name} counts views, but this model is of ratings")


class FittedState(Protocol):
    """What a fit keeps, and a model file holds."""

    @property
    def vocabulary(self) -> Vocabulary: ...

    def keeping_users(self, kept: Bools) -> Self:
        """A copy with no trace of the users whose rows are not `kept`."""


Fitted = TypeVar("Fitted", bound=FittedState)


@dataclass
class Model(ABC, Generic[Fitted]):
    """Fields are the settings. What `fit` learns is kept apart, in `fitted`."""

    name: ClassVar[str]
    fitted_type: ClassVar[type[Any]]

    def __post_init__(self) -> None:
        self._fitted: Fitted | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "__repr__" not in vars(cls):  # or `dataclass` would write one that lists every default
            cls.__repr__ = Model.__repr__  # type: ignore[method-assign]

    def __repr__(self) -> str:
        values = ((each, getattr(self, each.name)) for each in fields(self))
        chosen = (f"{each.name}={value!r}" for each, value in values if value != each.default)
        text, fitted = f"{type(self).__name__}({', '.join(chosen)})", getattr(self, "_fitted", None)
        if fitted is None or not (known := fitted.vocabulary).events:
            return text
        counts = f"{known.events:,} events, {len(known.users):,} users, {len(known.items):,} items"
        return f"<{text} fitted on {counts}>"

    @property
    def fitted(self) -> Fitted:
        if self._fitted is None:
            raise InputError(f"this {self.name} model has not been fitted. Call fit first")
        return self._fitted

    @fitted.setter
    def fitted(self, fitted: Fitted) -> None:
        self._fitted = fitted

    def fit(self, data: Dataset | Source, progress: Progress | None = None) -> Self:
        """Fit afresh on what `frontlist.read` returned, or on a log that needs no options."""
        self.fitted = self._fit(weighed(dataset_of(data)), progress or no_progress)
        return self

    def predict(
        self,
        pairs: Source,
        *,
        users: Source = None,
        items: Source = None,
        online: bool = False,
        columns: Columns | None = None,
        names: Names | None = None,
    ) -> pl.DataFrame:
        """`pairs` in order, plus the posterior `mean` of the response and that mean's `sd`.

        `users` and `items` add or replace features. With `online`, the rows are taken oldest first,
        and each is learned after it is predicted. The model itself never changes.
        """
        layout, learner = self.fitted.vocabulary.layout, self.learner()
        table = load_table(pairs, "the pairs", split_names(names) if names else None)
        if users is not None:
            learner.put_users(learner.vocabulary.entities(users, "user"))
        if items is not None:
            learner.put_items(learner.vocabulary.entities(items, "item"))
        roles = (*PAIR_ROLES, "time") if learner.reads_time else PAIR_ROLES
        events = layout.events(table, EVENT_ROLES if online else roles, columns)
        if message := unknown_ids(learner.users, learner.items, events, table.name):
            warnings.warn(message, InputWarning, stacklevel=2)
        if online and "time" in events.numbers:
            events = with_credible_times(Dataset(events, layout)).events
            order = events.in_time_order()
            predicted, places = learner.predict(events.take(order), online), np.argsort(order)
            added = {name: values[places] for name, values in predicted.items()}
        else:
            added = learner.predict(events, online)
        if (rows := events.rows_in(table)) is not table:  # Its cells were lists, or event types.
            table = replace(
                rows,
                frame=rows.frame.with_columns(events.items.texts().alias(events.columns["item"])),
            )
        # Unlike `with_columns`, this needs none of Polars's threads, which a fork leaves dead.
        kept = [column for column in table.frame if column.name not in added]
        return pl.DataFrame([*kept, *(pl.Series(*each) for each in added.items())])

    def recommend(self, users: Any = None, k: int = 10, **options: Any) -> pl.DataFrame:
        """The best `k` items for a user, a list of users, or by default every known user.

        Nothing is explored. The options and the table are those of `Recommender.recommend_many`.
        """
        recommender = self._recommender()
        if users is None:
            users = recommender.as_given("user", self.fitted.vocabulary.users or [None])
        is_one = isinstance(users, str | int | np.integer)
        lists = recommender.recommend_many([users] if is_one else users, k, **options)
        if lists.is_empty() and is_one and "candidate_lists" not in options:
            reason = recommender.recommend(users, k, **options).reason
            warnings.warn(str(reason), InputWarning, stacklevel=2)
        return lists.drop("visit", "probability")

    def similar_items(self, item: str | int, k: int = 10, by: str = "auto") -> pl.DataFrame:
        """See `Recommender.similar_items`."""
        return self._recommender().similar_items(item, k, by)

    def user_vectors(self) -> pl.DataFrame:
        """See `Recommender.user_vectors`."""
        return self._recommender().user_vectors()

    def item_vectors(self) -> pl.DataFrame:
        """See `Recommender.item_vectors`."""
        return self._recommender().item_vectors()

    def _recommender(self) -> "Recommender":
        from frontlist.explore.policies import Greedy
        from frontlist.recommender.recommender import Recommender

        return Recommender(self, Greedy(), seed=0)

    def without_users(self, users: Iterable[str | int]) -> Self:
        """A copy without these users' ids, features, histories and own parameters.

        What they taught about items and about users in general stays, until the next fit.
        """
        vocabulary, erased = self.fitted.vocabulary, copy.copy(self)
        rows = vocabulary.user_index.find(id_texts(users))
        erased.fitted = self.fitted.keeping_users(~np.isin(np.arange(len(vocabulary.users)), rows))
        return erased

    def save(self, path: str | os.PathLike[str]) -> None:
        write_model(path, self.name, self.settings(), self.fitted)  # type: ignore[arg-type]

    def settings(self) -> dict[str, Any]:
        """The fields, ready for JSON."""
        return asdict(self)

    def summary(self) -> dict[str, Any]:
        """What was fitted and how the columns were read, ready for JSON."""
        vocabulary = self.fitted.vocabulary
        return {
            "model": self.name,
            "events": vocabulary.events,
            "users": len(vocabulary.users),
            "items": len(vocabulary.items),
            "roles": {role: name for role, name in vocabulary.layout.columns.items() if name},
        }

    def exhibits(self) -> dict[str, pl.DataFrame]:
        """Tables of what was found, by title, for a report."""
        return {}

    def reasons(self, learner: Learner, users: IdColumn, items: Ints) -> dict[str, list[str]]:
        """Columns that say in words why each pair scores as it does."""
        return {}

    @abstractmethod
    def learner(self) -> Learner:
        """A fresh online state."""

    @abstractmethod
    def _fit(self, data: Dataset, progress: Progress) -> Fitted: ...


def unknown_ids(users: Any, items: Any, events: Events, name: str) -> str | None:
    """A warning, if a table shares no item or no user with the ids that these indexes know.

    A few strangers are usual. But where all are, the ids are more likely written in another way.
    """
    strange = {
        side: f"it has {side}s such as {ids.names[0]!r} and the model {known.names[0]!r}"
        for side, known, ids in (("user", users, events.users), ("item", items, events.items))
        if not getattr(events.features, side).frame.width  # Then newcomers are expected.
        and ids.names
        and len(known)
        and (known.find(ids.names) == NOBODY).all()
    }
    sides = 1 + bool(events.users.names and len(users))
    counts = {"user": len(events.users.names), "item": len(events.items.names)}
    if len(strange) < sides and all(counts[side] < FEW_STRANGERS for side in strange):
        return None
    return f"no {' or '.join(strange)} id in {name} is known: {'; '.join(strange.values())}"


def no_progress(done: int, total: int) -> None:
    pass


def dataset_of(data: Dataset | Source) -> Dataset:
    data = data if isinstance(data, Dataset) else read(data)
    if not len(data):
        raise InputError("there are no events to fit on")
    return data


def weighted_counts(events: Events) -> tuple[Floats, Floats]:
    """Each row's response and views, both multiplied by its weight."""
    responses, views = events.column("response", 0), events.column("views", 1)
    if (weights := events.numbers.get("weight")) is not None:
        responses *= weights
        views *= weights
    return responses, views
