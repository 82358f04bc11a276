"""Models by name."""

import os
from typing import Any

from frontlist.models.base import Model
from frontlist.models.file import read_model
from frontlist.models.popular import Popular
from frontlist.models.rlfm import RLFM

MODELS: dict[str, type[Model[Any]]] = {RLFM.name: RLFM, Popular.name: Popular}


def load(path: str | os.PathLike[str]) -> Model[Any]:
    """Open a file written by a model's `save`."""
    header, fitted = read_model(path, {name: kind.fitted_type for name, kind in MODELS.items()})
    model = MODELS[header.model](**header.settings)
    model.fitted = fitted
    return model
