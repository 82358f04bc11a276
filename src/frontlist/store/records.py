"""What the log holds. Applying its records in order rebuilds the service's state."""

from typing import Any, Literal

import msgspec

from frontlist.feedback.events import Impression, Outcome, Response

Side = Literal["item", "user", "context"]


class _Record(msgspec.Struct, tag_field="kind", omit_defaults=True, gc=False):
    """The tags and the names of fields are the stored format."""

    time: float


class Pool(_Record, tag="pool"):
    """Items that were on offer together. Decisions name it by its key, to stay small."""

    key: str
    items: list[str]


class Decided(_Record, tag="decided"):
    shown: Impression
    probabilities: list[float]
    model: str
    pool: str
    left_out: list[str] = []
    """The items of the pool that this visit could not be shown."""


class Credit(msgspec.Struct, array_like=True, gc=False):
    """The list that earned a click. It may have left memory by the time that the click comes."""

    bucket: str
    module: str | None
    cell: str | None


class Reported(_Record, tag="reported"):
    outcomes: list[Outcome] = []
    responses: list[Response] = []
    receipts: list[int] = []
    """What marks a repeat of these events. The store forgets them along with the record."""
    credits: list[Credit] = []


class Settled(_Record, tag="settled"):
    """The leader's word that the wait is over for all decisions up to a number."""

    through: int


class Put(_Record, tag="put"):
    side: Side
    rows: list[dict[str, Any]]
    digests: dict[str, str] = {}
    """Of each item's features, if a request described them as candidates. That lists no item."""


class Removed(_Record, tag="removed"):
    item: str


class Linked(_Record, tag="linked"):
    logins: dict[str, str]
    """For each cookie."""


class Forgotten(_Record, tag="forgotten"):
    users: list[str]
    """A login and its cookies."""


class Blank(_Record, tag="blank"):
    """What is left of a record that was about a deleted user."""


Record = Pool | Decided | Reported | Settled | Put | Removed | Linked | Forgotten | Blank

# A record's text starts with its tag, so a reader can pass over it without decoding it.
DECIDED, FORGOTTEN = b'{"kind":"decided"', b'{"kind":"forgotten"'

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder(Record).decode
