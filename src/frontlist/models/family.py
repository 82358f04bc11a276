"""Whether a log's responses are clicks or numbers."""

from frontlist.data.events import Events
from frontlist.errors import InputError
from frontlist.models.base import require_responses


def choose_family(events: Events, family: str = "auto") -> str:
    require_responses(events)
    counted = "views" in events.numbers
    for role in "weight", "views":
        if role in events.numbers and not events.numbers[role].any():
            raise InputError(f"the {role} column of {events.source.name} is 0 in every row")
    if family == "gaussian" and counted:
        raise InputError("counts of views need the logistic family. Or give --column views=")
    if family == "logistic":
        events.require_clicks()
    if family != "auto":
        return family
    return "gaussian" if events.not_clicks().any() else "logistic"
