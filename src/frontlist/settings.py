"""Settings given by name, as a command line or a TOML file gives them."""

import dataclasses
from collections.abc import Mapping
from typing import Any, get_type_hints

import msgspec

from frontlist.errors import InputError


def convert_settings(kind: type[Any], settings: Mapping[str, Any], owner: str) -> dict[str, Any]:
    """`settings` as the types of the dataclass `kind`'s fields. `owner` names it in messages."""
    hints, values = get_type_hints(kind), {}
    known = [field.name for field in dataclasses.fields(kind)]
    for setting, value in settings.items():
        if setting not in known:
            raise InputError(f"{owner} has no {setting}. It has: {', '.join(known)}")
        try:
            values[setting] = msgspec.convert(value, hints[setting], strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"{setting} cannot be {value!r}: {error}") from error
    return values
