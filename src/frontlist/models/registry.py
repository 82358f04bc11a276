"""Models by name."""

import dataclasses
import os
from collections.abc import Mapping
from importlib import import_module
from itertools import chain
from typing import Any

from msgspec.structs import force_setattr

from frontlist.errors import InputError
from frontlist.models.base import Model
from frontlist.models.file import read_model
from frontlist.settings import convert_settings

# Each is imported on first use, so that a command pays only for the model that it runs.
MODELS = {
    "rlfm": "rlfm.RLFM",
    "popular": "popular.Popular",
    "flda": "flda.FLDA",
    "unsup-lda": "flda.UnsupervisedLDA",
    "constant": "baselines.Constant",
    "item-mean": "baselines.ItemMean",
    "cosine": "baselines.Cosine",
    "jaccard": "baselines.Jaccard",
    "bm25": "baselines.BM25",
    "language-model": "baselines.LanguageModel",
    "bilinear": "baselines.Bilinear",
    "item-knn": "baselines.ItemNeighbours",
    "user-knn": "baselines.UserNeighbours",
    "als": "baselines.ALS",
    "sgd": "baselines.SGD",
    "feature-only": "baselines.FeatureOnly",
    "factor-only": "baselines.FactorOnly",
    "filterbot": "baselines.FilterBot",
    "blend": "baselines.Blend",
    "stack": "baselines.Stack",
    "fobfm": "fobfm.FOBFM",
    "online-uu": "online_baselines.OnlineUserUser",
    "online-plsi": "online_baselines.OnlinePLSI",
    "tensor": "context.Tensor",
    "bst": "context.BST",
    "lat": "context.LAT",
    "smf": "context.SMF",
    "cmf": "context.CMF",
    "time": "context.TimeModel",
}


def model_class(name: str) -> type[Model[Any]]:
    if name not in MODELS:
        raise InputError(f"the model must be one of {', '.join(MODELS)}, not {name!r}")
    module, _, attribute = MODELS[name].rpartition(".")
    return getattr(import_module(f"frontlist.models.{module}"), attribute)


def create(name: str, settings: Mapping[str, Any], **if_it_has: Any) -> Model[Any]:
    """An unfitted model. `settings` may be text, as a command line gives them.

    >>> create("rlfm", {"rank": "3"}, seed=1, colour="red").rank
    3
    """
    kind = model_class(name)
    known = {field.name for field in dataclasses.fields(kind)}
    values = {setting: value for setting, value in if_it_has.items() if setting in known}
    return kind(**values | convert_settings(kind, settings, f"the {name} model"))


def load(path: str | os.PathLike[str]) -> Model[Any]:
    """Open a file written by a model's `save`."""
    header, fitted = read_model(path, lambda name: model_class(name).fitted_type)
    model = model_class(header.model)(**header.settings)
    vocabulary = fitted.vocabulary
    if header.format_version == 1 and any(
        name.endswith(".0") for name in chain(vocabulary.users, vocabulary.items)
    ):
        force_setattr(vocabulary.layout, "keeps_decimal_ids", True)
    model.fitted = fitted
    return model
