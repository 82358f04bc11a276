"""The bodies of requests and answers. The client uses them too, so they import nothing heavy."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from frontlist.recommender.decision import Shown

MOST_ROWS, MOST_SHOWN, MOST_BYTES = 10_000, 1000, 10_000_000
LONGEST_ID, MOST_NAMES, MOST_EMPTY_CELLS = 1000, 1000, 250_000
Text = Annotated[str, Meta(min_length=1, max_length=LONGEST_ID)]
Name = Annotated[str, Meta(min_length=1, max_length=200)]
Id = Text | int
Number = Annotated[float, Meta(gt=-1e15, lt=1e15)]
Count = Annotated[float, Meta(ge=0, lt=1e15)]
Whole = Annotated[int, Meta(ge=-(2**63) + 1, le=2**63 - 1)]
Cell = str | Whole | float | bool | None
Features = Annotated[dict[Name, Cell | list[Cell]], Meta(max_length=500)]
Ids = Annotated[list[Id], Meta(max_length=MOST_ROWS)]


class _Request(
    msgspec.Struct, forbid_unknown_fields=True, kw_only=True, omit_defaults=True, gc=False
):
    """A misspelt field is refused, since ignoring it would change the answer silently."""


class FromVisit(_Request, kw_only=True):
    user: Id | None = None
    user_features: Features | None = None
    features: Features | None = None
    context: Id | None = None
    module: Name | None = None
    session: Id | None = None
    """Ties together the views of a reader who has no id."""


class DescribedCandidate(_Request, kw_only=True):
    item: Id
    features: Features | None = None


class RecommendRequest(FromVisit, kw_only=True):
    k: Annotated[int, Meta(ge=1, le=MOST_SHOWN)] = 10
    candidates: Annotated[list[Id | DescribedCandidate], Meta(max_length=MOST_ROWS)] | None = None
    exclude: Ids | None = None
    include_seen: bool = False
    """Also show what the user has clicked or rated."""
    related_to: Id | None = None
    """The item being viewed. Only items related to it are shown."""
    recent: Annotated[list[Id], Meta(max_length=100)] | None = None
    """What the reader has just read, oldest first."""
    dry_run: bool = False
    """No decision is logged."""
    explain: Ids | None = None
    """Items to give reasons for. This makes the request a dry run."""


class Explanation(msgspec.Struct):
    item: str
    reason: str
    detail: str


class Recommendation(msgspec.Struct, omit_defaults=True):
    decision: str | None
    """`None` for a dry run, and for a client's fallback list."""
    model: str
    bucket: str
    items: list[Shown]
    explanations: list[Explanation] | None = None


class Feedback(FromVisit, kw_only=True):
    """An outcome, which names its `decision`; or a complete event, which has a `response`.

    An event with neither is a page view.
    """

    item: Id
    id: Id | None = None
    decision: Text | None = None
    type: Name = "click"
    value: Number | None = None
    response: Number | bool | None = None
    position: Annotated[int, Meta(ge=1, le=10**6)] = 1
    views: Count | None = None
    weight: Count = 1.0
    facets: Annotated[dict[Name, Number | bool | None], Meta(max_length=100)] | None = None
    """A complete event's other outcomes. One that is absent was not observed."""

    def __post_init__(self) -> None:
        if self.decision is not None and self.response is not None:
            raise ValueError("give a decision, for an outcome, or a response, but not both")
        if self.response is None and self.facets:
            raise ValueError("facets go with a response. Report a decision's outcomes by type")


class Refusal(msgspec.Struct):
    index: int
    reason: Literal["unknown_decision", "not_shown", "expired"]


class FeedbackReceipt(msgspec.Struct):
    accepted: int = 0
    late: int = 0
    """Of those accepted, how many were stored but came too late to be learned online."""
    duplicate: int = 0
    refused: list[Refusal] = []


class Link(_Request, kw_only=True):
    cookie: Id
    user: Id


class RetrainRequest(_Request, kw_only=True):
    model: Name | None = None
    """The default is every model that retrains."""
    force: bool = False


class RollbackRequest(_Request, kw_only=True):
    model: Name | None = None
    version: Name | None = None
    """The default is the one before the version in use."""


class Accepted(msgspec.Struct):
    accepted: int


Row = dict[str, Any]


def width_fault(rows: Sequence[Mapping[str, Any] | None]) -> str | None:
    """A table has a cell for every row and name, however few of the names each row uses."""
    given = list(filter(None, rows))
    names, cells = len(set(chain.from_iterable(given))), sum(map(len, given))
    if names > MOST_NAMES:
        return f"a request can name {MOST_NAMES:,} features, and this names {names:,}"
    if (empty := names * len(rows) - cells) > MOST_EMPTY_CELLS:
        return (
            f"a request can leave {MOST_EMPTY_CELLS:,} cells empty, and this leaves {empty:,} "
            f"under its {names:,} features"
        )
    return None
