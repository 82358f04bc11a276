"""Checking a model's settings, and choosing its family. `None` always passes."""

from collections.abc import Sequence

import numpy as np

from frontlist.data.events import Events
from frontlist.errors import InputError
from frontlist.numerics.arrays import Floats
from frontlist.numerics.team import ALONE, Team

MOST_LEVELS = 21


def require_choice(model: object, **choices: Sequence[str]) -> None:
    for setting, allowed in choices.items():
        if (value := getattr(model, setting)) not in allowed:
            raise InputError(f"{setting} must be one of {', '.join(allowed)}, not {value!r}")


def require_whole(model: object, **limits: tuple[int, int]) -> None:
    for setting, (low, high) in limits.items():
        if (value := getattr(model, setting)) is not None:
            if not isinstance(value, int | np.integer) or not low <= value <= high:
                raise InputError(f"{setting} must be a whole number from {low} to {high}")
            setattr(model, setting, int(value))


def require_numbers(model: object, **limits: tuple[float, float]) -> None:
    for setting, (low, high) in limits.items():
        if (value := getattr(model, setting)) is not None:
            if not isinstance(value, int | float | np.number) or not low <= value <= high:
                raise InputError(f"{setting} must be a number from {low:g} to {high:g}")
            setattr(model, setting, float(value))


def choose_family(family: str, events: Events, team: Team = ALONE) -> str:
    """Resolve `auto`, and refuse a log that the family cannot fit."""
    name = events.source.name
    for role in "weight", "views":
        if role in events.numbers and not team.any(events.numbers[role].any()):
            raise InputError(f"the {role} column of {name} is 0 in every row")
    if family == "implicit" or (family == "auto" and team.all(events.is_positive_only)):
        return "implicit"
    if "views" not in events.numbers and team.all((events.responses == 1).all()):
        raise InputError(f"every response in {name} is 1, which needs the implicit family")
    if family in ("gaussian", "ordinal") and "views" in events.numbers:
        raise InputError("counts of views need the logistic family. Or give --column views=")
    if family == "logistic":
        events.require_clicks()
    if family == "ordinal" and not 2 <= (count := len(levels_of(events, team))) <= MOST_LEVELS:
        raise InputError(
            f"the ordinal family takes 2 to {MOST_LEVELS} levels, and {name} has {count:,}"
        )
    if family != "auto":
        return family
    return "gaussian" if are_ratings(events, team) else "logistic"


def levels_of(events: Events, team: Team) -> Floats:
    return team.union(np.unique(events.responses))


def are_ratings(events: Events, team: Team) -> bool:
    return team.any(events.not_clicks().any())


def shown_family(family: str, events: Events, team: Team = ALONE) -> str:
    """The same, for a model that learns only from what was shown."""
    if team.all(events.is_positive_only):
        raise InputError(
            f"{events.source.name} has no response other than 1, and this model needs ratings or "
            "non-clicks as well. Log what was shown, or use the rlfm model"
        )
    return choose_family(family, events, team)
