"""The bodies of requests and answers."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta

from frontlist.data.events import LARGEST
from frontlist.recommender.decision import Shown
from frontlist.recommender.rewards import CLICK, Visit

MOST_ROWS = 10_000
Id = Annotated[str, Meta(min_length=1, max_length=1000)] | int
Number = Annotated[float, Meta(gt=-LARGEST, lt=LARGEST)]
Count = Annotated[float, Meta(ge=0, lt=LARGEST)]


class _Request(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """A misspelt field is refused, since ignoring it would change the answer silently."""


class _FromVisit(_Request, kw_only=True):
    user: Id | None = None
    user_features: dict[str, Any] | None = None
    features: dict[str, Any] | None = None
    context: Id | None = None

    def visit(self) -> Visit:
        return Visit(
            user=None if self.user is None else str(self.user),
            user_features=self.user_features,
            features=self.features,
            context=None if self.context is None else str(self.context),
        )


class DescribedCandidate(_Request, kw_only=True):
    item: Id
    features: dict[str, Any] | None = None


class RecommendRequest(_FromVisit, kw_only=True):
    module: str | None = None
    k: Annotated[int, Meta(ge=1, le=1000)] = 10
    candidates: Annotated[list[Id | DescribedCandidate], Meta(max_length=MOST_ROWS)] | None = None
    exclude: Annotated[list[Id], Meta(max_length=MOST_ROWS)] = []


class Recommendation(msgspec.Struct):
    decision: str
    model: str
    bucket: str
    items: list[Shown]


class Feedback(_FromVisit, kw_only=True):
    """An outcome, which names its `decision`; or a complete event, which has a `response`."""

    item: Id
    id: Id | None = None
    decision: str | None = None
    type: str = CLICK
    value: Number | None = None
    response: Number | bool | None = None
    position: Annotated[int, Meta(ge=1, le=10**6)] = 1
    views: Count | None = None
    weight: Count = 1.0

    def __post_init__(self) -> None:
        if (self.decision is None) == (self.response is None):
            raise ValueError("give a decision, for an outcome, or a response, but not both")


class Refusal(msgspec.Struct):
    index: int
    reason: str


class FeedbackReceipt(msgspec.Struct):
    accepted: int = 0
    late: int = 0
    """Of those accepted, how many were stored but came too late to be learned online."""
    duplicate: int = 0
    refused: list[Refusal] = []
