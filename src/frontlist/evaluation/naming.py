"""Names for the models or policies of a comparison."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from frontlist.errors import InputError


def labelled(given: Any, label_of: Callable[[Any], str], noun: str) -> dict[str, Any]:
    """One thing, several, or a mapping that names them. A repeated label gets a number.

    >>> labelled([1, 2, 1], str, "number")
    {'1': 1, '2': 2, '1 #2': 1}
    """
    if isinstance(given, Mapping):
        named = {str(name): each for name, each in given.items()}
    else:
        named = {}
        for each in (
            given if isinstance(given, Sequence) and not isinstance(given, str) else [given]
        ):
            label = name = label_of(each)
            copies = 1
            while name in named:
                copies += 1
                name = f"{label} #{copies}"
            named[name] = each
    if not named:
        raise InputError(f"name at least one {noun}")
    return named


def parse_named(text: str, usage: str) -> tuple[str, dict[str, str]]:
    """A name and its settings. A comma that starts no new setting is part of a value.

    >>> parse_named("Blend:members=als,bm25,seed=1", "")
    ('blend', {'members': 'als,bm25', 'seed': '1'})
    """
    name, _, listed = text.partition(":")
    settings = {}
    for pair in filter(str.strip, re.split(r",(?=[^,]*=|$)", listed)):
        setting, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"write {usage}, not {text!r}")
        settings[setting.strip().lower().replace("-", "_")] = value.strip()
    return name.strip().lower(), settings
