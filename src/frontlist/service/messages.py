"""The bodies of requests and answers. The client uses them too, so they import nothing heavy."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from frontlist.errors import InputError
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
Recent = Annotated[list[Id], Meta(max_length=100)]
Fields = Annotated[list[Name], Meta(max_length=20)]


class NotFound(InputError):
    """The thing that a request names does not exist."""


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


Candidates = Annotated[list[Id | DescribedCandidate], Meta(max_length=MOST_ROWS)]


class RecommendRequest(FromVisit, kw_only=True):
    k: Annotated[int, Meta(ge=1, le=MOST_SHOWN)] = 10
    candidates: Candidates | None = None
    given: Ids | None = None
    """The site's own list. Only an `as-given` bucket reads it, in place of `candidates`."""
    fields: Fields | None = None
    """Features to add to each shown item."""
    exclude: Ids | None = None
    include_seen: bool = False
    """Also show what the user has clicked or rated."""
    related_to: Id | None = None
    """The item being viewed. The list is of items to follow it."""
    recent: Recent | None = None
    """What the reader has just read, oldest first."""
    dry_run: bool = False
    """No decision is logged."""
    explain: Ids | None = None
    """Items to give reasons for. This makes the request a dry run."""

    @property
    def is_dry(self) -> bool:
        return self.dry_run or self.explain is not None


class ListRequest(_Request, kw_only=True):
    """What it leaves out is the page's."""

    module: Name | None = None
    k: Annotated[int, Meta(ge=1, le=MOST_SHOWN)] = 10
    candidates: Candidates | None = None
    given: Ids | None = None
    fields: Fields | None = None
    exclude: Ids | None = None
    include_seen: bool = False
    related_to: Id | None = None
    context: Id | None = None
    explain: Ids | None = None


class PageRequest(FromVisit, kw_only=True):
    lists: Annotated[list[ListRequest], Meta(max_length=20)]
    """Earlier ones choose first."""
    fields: Fields | None = None
    exclude: Ids | None = None
    recent: Recent | None = None
    dry_run: bool = False

    def requests(self) -> list[RecommendRequest]:
        shared = msgspec.structs.asdict(self)
        shared["dry_run"] |= any(each.explain is not None for each in shared.pop("lists"))
        requests = []
        for each in self.lists:
            own = {k: v for k, v in msgspec.structs.asdict(each).items() if v is not None}
            own["exclude"] = [*(self.exclude or ()), *(each.exclude or ())]
            requests.append(RecommendRequest(**shared | own))
        return requests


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


class Page(msgspec.Struct):
    lists: list[Recommendation]


class HeadlineRequest(_Request, kw_only=True):
    item: Id
    title: Annotated[str, Meta(max_length=500)]


class OverrideRequest(_Request, kw_only=True):
    item: Id
    action: Literal["pin", "boost", "ban"]
    position: Annotated[int, Meta(ge=1, le=MOST_SHOWN)] | None = None
    factor: Annotated[float, Meta(ge=0.01, le=100)] | None = None
    module: Name | None = None
    starts: Number | Name | None = None
    ends: Number | Name | None = None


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


class Accepted(msgspec.Struct, omit_defaults=True):
    accepted: int
    deleted: list[str] = []
    """Items that were passed over, as they stay deleted."""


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
