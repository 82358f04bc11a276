"""A recommender system for sites whose items are new every day."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from frontlist import explore, metrics, objectives
    from frontlist.cluster.fitting import fit_on_cluster
    from frontlist.data.dataset import Dataset, read
    from frontlist.data.movielens import movielens
    from frontlist.errors import ConvergenceWarning, InputError, InputWarning
    from frontlist.evaluation.experiments.checks import sample_size
    from frontlist.evaluation.experiments.experiment import experiment
    from frontlist.evaluation.offline.evaluate import evaluate
    from frontlist.evaluation.replaying.replay import replay
    from frontlist.evaluation.schemes.simulate import simulate
    from frontlist.evaluation.tradeoffs.tradeoff import tradeoff
    from frontlist.features.profiles import with_profiles
    from frontlist.models import baselines
    from frontlist.models.context import BST, CMF, LAT, SMF, Tensor, TimeModel
    from frontlist.models.flda import FLDA
    from frontlist.models.fobfm import FOBFM
    from frontlist.models.popular import Popular
    from frontlist.models.registry import load
    from frontlist.models.rlfm import RLFM
    from frontlist.recommender.buckets import Buckets
    from frontlist.recommender.decision import Decision
    from frontlist.recommender.recommender import Recommender
    from frontlist.recommender.related.settings import Related

__all__ = [
    "BST",
    "CMF",
    "FLDA",
    "FOBFM",
    "LAT",
    "RLFM",
    "SMF",
    "Buckets",
    "ConvergenceWarning",
    "Dataset",
    "Decision",
    "InputError",
    "InputWarning",
    "Popular",
    "Recommender",
    "Related",
    "Tensor",
    "TimeModel",
    "baselines",
    "evaluate",
    "experiment",
    "explore",
    "fit_on_cluster",
    "load",
    "metrics",
    "movielens",
    "objectives",
    "read",
    "replay",
    "sample_size",
    "simulate",
    "tradeoff",
    "with_profiles",
]

# Names load on first use, which keeps numba and Polars out of `frontlist --help`.
_HOMES = {
    **dict.fromkeys(("BST", "CMF", "LAT", "SMF", "Tensor", "TimeModel"), "models.context"),
    "Related": "recommender.related.settings",
    "ConvergenceWarning": "errors",
    "Dataset": "data.dataset",
    "Decision": "recommender.decision",
    "FLDA": "models.flda",
    "FOBFM": "models.fobfm",
    "InputError": "errors",
    "InputWarning": "errors",
    "Popular": "models.popular",
    "RLFM": "models.rlfm",
    "Recommender": "recommender.recommender",
    "fit_on_cluster": "cluster.fitting",
    "load": "models.registry",
    "read": "data.dataset",
    "tradeoff": "evaluation.tradeoffs.tradeoff",
    "with_profiles": "features.profiles",
    "Buckets": "recommender.buckets",
    "evaluate": "evaluation.offline.evaluate",
    "experiment": "evaluation.experiments.experiment",
    "movielens": "data.movielens",
    "replay": "evaluation.replaying.replay",
    "simulate": "evaluation.schemes.simulate",
    "sample_size": "evaluation.experiments.checks",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"frontlist.{_HOMES[name]}"), name)
    if name == "baselines":
        return import_module("frontlist.models.baselines")
    if name in __all__:
        return import_module(f"frontlist.{name}")
    raise AttributeError(f"module 'frontlist' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
