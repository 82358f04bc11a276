"""The models of a comparison, with any settings to choose among."""

import dataclasses
import itertools
import math
from typing import Any

from frontlist.errors import InputError
from frontlist.evaluation.naming import parse_named
from frontlist.models.base import Model
from frontlist.models.registry import create

MOST_VARIANTS = 200

ModelSource = str | Model[Any]
"""A model, whose settings are used and whose fit is not; or text such as `rlfm:rank=5/10`."""


def label_of(source: ModelSource) -> str:
    if not isinstance(source, Model):
        return str(source)
    settings = ((field, getattr(source, field.name)) for field in dataclasses.fields(source))
    changed = [f"{field.name}={value}" for field, value in settings if value != field.default]
    return source.name + (":" + ",".join(changed) if changed else "")


def variants_of(source: ModelSource, **if_it_has: Any) -> dict[str, Model[Any]]:
    """An unfitted model for each way to choose among values that `/` separates.

    >>> list(variants_of("rlfm:rank=2/5,sweeps=60"))
    ['rank=2', 'rank=5']
    """
    if isinstance(source, Model):
        return {"": source}
    name, given = parse_named(str(source), "a model like rlfm:rank=20,sweeps=60")
    choices = {key: [each.strip() for each in values.split("/")] for key, values in given.items()}
    if (count := math.prod(map(len, choices.values()))) > MOST_VARIANTS:
        raise InputError(f"{source!r} makes {count:,} fits, and the limit is {MOST_VARIANTS}")
    variants = {}
    for picked in itertools.product(*choices.values()):
        settings = dict(zip(choices, picked, strict=True))
        label = ",".join(f"{key}={value}" for key, value in settings.items() if choices[key][1:])
        variants[label] = create(name, settings, **if_it_has)
    return variants
