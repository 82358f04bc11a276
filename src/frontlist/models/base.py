"""The contract that every model and its online learner keep."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import polars as pl
from scipy import sparse

from frontlist.data.dataset import EVENT_ROLES, PAIR_ROLES, Dataset, Names, read, split_names
from frontlist.data.entities import EntityTable
from frontlist.data.events import Descriptions, Events
from frontlist.data.files import Source, load_table
from frontlist.data.ids import IdColumn
from frontlist.data.roles import Columns
from frontlist.errors import InputError
from frontlist.models.file import write_model
from frontlist.models.roster import Roster
from frontlist.numerics.arrays import Floats, Ints

Progress = Callable[[int, int], None]
"""Called with the steps done and the steps in all."""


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
    """A model's online state. It starts from the fit and never changes the model it came from."""

    in_bulk = False
    """Lets `score` take a quicker way for many visits, whose last digits depend on the batch."""
    reads_time = False
    """Whether a prediction depends on the event's time."""
    context_is_item = False
    """Whether a visit's context is the item being viewed."""

    def __init__(self, roster: Roster, clicks: bool) -> None:
        self.roster, self.clicks = roster, clicks
        self.users, self.items = roster.user_index.copy(), roster.item_index.copy()

    def add_items(self, names: Sequence[str]) -> Ints:
        """Each item's row. A new item gets one, and the prior of an item without features."""
        return self.items.add(names)

    def put_items(self, table: EntityTable) -> Ints:
        """Set items' features, keeping what was learned about them. Returns their rows."""
        return self.add_items(table.ids.names)

    def put_users(self, table: EntityTable) -> None:
        """Set users' features, keeping what was learned about them."""
        self.users.add(table.ids.names)

    def put_contexts(self, table: EntityTable) -> None:  # noqa: B027
        """Set contexts' features, in a model whose contexts have priors."""

    def rename_user(self, old: str, new: str) -> None:
        """Hand all that is known of a user to a name that is new."""
        self.users.rename(old, new)

    def reset_user(self, name: str) -> None:  # noqa: B027
        """Drop a user's features and all that was learned about them."""

    def check(self, events: Events) -> None:
        """Raise now if learning these events would."""
        events.require_clicks()

    @abstractmethod
    def score(
        self, users: IdColumn, features: Descriptions, starts: Ints, candidates: Ints
    ) -> Floats:
        """Score the item rows `candidates[starts[v]:starts[v + 1]]` for each visit `v`.

        Returns four rows: the response's mean and sd in the first slot, and the centre and sd
        that a policy ranks by.
        """

    def score_at(
        self, now: float | Floats, users: IdColumn, features: Descriptions, *lists: Ints
    ) -> Floats:
        """`score`, for visits at one time or each at its own. It matters if `reads_time`."""
        return self.score(users, features, *lists)

    def rough_scores(self, user: IdColumn, features: Descriptions, candidates: Ints) -> Floats:
        """For one visit, the last two rows of `score`, or a quick guess that orders alike."""
        return self.score(user, features, np.array([0, len(candidates)]), candidates)[2:]

    @abstractmethod
    def follow(self, events: Events, now: float, *, predict: bool, learn: bool) -> Floats:
        """Take the events in order; return rows of the mean and sd before each was learned.

        `now` is the time of events that have none. If this raises, nothing was learned.
        """

    def predictions(self, events: Events, online: bool) -> dict[str, Floats]:
        """The columns that `Model.predict` adds."""
        mean, sd = self.follow(events, -np.inf, predict=True, learn=online)
        return {"mean": mean, "sd": sd}

    def stages(self, users: IdColumn, items: Ints) -> Floats:
        """Four rows of each pair's mean, as more is known. Their differences explain the last.

        First nothing is known, then both sides' features, then the item's responses, then the
        user's. This default suits a model that knows users by their features alone.
        """
        starts = np.arange(len(items) + 1)
        shared, own = (
            self.score(who, Descriptions(), starts, items)[0]
            for who in (IdColumn.anonymous(len(items)), users)
        )
        return np.array([shared, own, own, own])

    def separable(self, users: IdColumn, items: Ints) -> Separable | None:
        """The quick way to rank many items for many users, if there is one."""
        return None

    def blocks(self, users: Ints, items: Ints) -> tuple[Floats, Floats]:
        """These rows' current `[bias, factors]`, in a model that has them. `NOBODY` is allowed."""
        raise NotImplementedError

    def _check_responses(self, events: Events) -> None:
        if self.clicks:
            events.require_clicks()
        elif len(events.responses) and "views" in events.numbers:
            raise InputError(f"{events.source.name} counts views, but this model is of ratings")


class HasRoster(Protocol):
    @property
    def roster(self) -> Roster: ...


Fitted = TypeVar("Fitted", bound=HasRoster)


@dataclass
class Model(ABC, Generic[Fitted]):
    """Fields are the settings. What `fit` learns is kept apart, in `fitted`."""

    name: ClassVar[str]
    fitted_type: ClassVar[type[Any]]

    def __post_init__(self) -> None:
        self._fitted: Fitted | None = None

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
        self.fitted = self._fit(dataset_of(data), progress or no_progress)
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

        `users` and `items` add or replace features. With `online`, each row is learned after it
        is predicted. The model itself never changes.
        """
        layout, learner = self.fitted.roster.layout, self.learner()
        table = load_table(pairs, "the pairs", split_names(names) if names else None)
        if users is not None:
            learner.put_users(layout.entities(users, "user"))
        if items is not None:
            learner.put_items(layout.entities(items, "item"))
        roles = (*PAIR_ROLES, "time") if learner.reads_time else PAIR_ROLES
        events = layout.events(table, EVENT_ROLES if online else roles, columns)
        added = learner.predictions(events, online)
        # Unlike `with_columns`, this needs none of Polars's threads, which a fork leaves dead.
        kept = [column for column in table.frame if column.name not in added]
        return pl.DataFrame([*kept, *(pl.Series(*each) for each in added.items())])

    def save(self, path: str | os.PathLike[str]) -> None:
        write_model(path, self.name, self.settings(), self.fitted)  # type: ignore[arg-type]

    def settings(self) -> dict[str, Any]:
        """The fields, ready for JSON."""
        return asdict(self)

    def summary(self) -> dict[str, Any]:
        """What was fitted and how the columns were read, ready for JSON."""
        roster = self.fitted.roster
        return {
            "model": self.name,
            "events": roster.events,
            "users": len(roster.users),
            "items": len(roster.items),
            "roles": {role: name for role, name in roster.layout.columns.items() if name},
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
