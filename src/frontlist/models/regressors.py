"""Any scikit-learn regressor as a prior's mean, stored without pickle."""

import warnings
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
from scipy import sparse

from frontlist.errors import InputError
from frontlist.models.trees import Trees
from frontlist.numerics.arrays import Floats
from frontlist.numerics.stored import Array
from frontlist.sampler.priors import Features

FOLDS = 3
# skops itself trusts scikit-learn's estimators. These are the parts of them that it asks about.
TRUSTED = [
    "sklearn.tree._tree.Tree",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.neighbors._kd_tree.KDTree",
    "sklearn.neighbors._ball_tree.BallTree",
    "sklearn.metrics._dist_metrics.EuclideanDistance64",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "numpy.dtype",
]


def regressor_for(choice: Any, features: Features, seed: int) -> Any:
    """An unfitted regressor of several targets, from a short name, a class name or an estimator."""
    from sklearn import ensemble, linear_model
    from sklearn.base import clone
    from sklearn.multioutput import MultiOutputRegressor
    from sklearn.utils import all_estimators, get_tags

    if isinstance(choice, str):
        is_small = min(features.matrix.shape) < 1000
        named = {
            "ridge": linear_model.RidgeCV(np.geomspace(0.3, 3e4, 11), alpha_per_target=True)
            if is_small
            else linear_model.Ridge(5.0),
            "lasso": linear_model.Lasso(1e-3),
            "forest": ensemble.RandomForestRegressor(40, min_samples_leaf=10, max_features=0.3),
            "boosting": ensemble.GradientBoostingRegressor(n_estimators=40, max_features=0.3),
        }
        classes = {} if choice in named else dict(all_estimators("regressor"))
        try:
            choice = named[choice] if choice in named else classes[choice]()
        except (KeyError, TypeError) as error:
            raise InputError(
                f"regressor must be {', '.join(named)} or a scikit-learn regressor, not {choice!r}"
            ) from error
    elif not hasattr(choice, "__sklearn_tags__") or not hasattr(choice, "predict"):
        raise InputError(f"regressor must be a scikit-learn regressor, not {choice!r}")
    estimator = clone(choice)
    unseeded = [name for name, value in estimator.get_params().items() if value is None]
    estimator.set_params(
        **{name: seed % 2**32 for name in unseeded if name.endswith("random_state")}
    )
    is_multiple = get_tags(estimator).target_tags.multi_output
    return estimator if is_multiple else MultiOutputRegressor(estimator)


def out_of_fold(estimator: Any, features: Features, targets: Floats) -> Floats:
    inputs, predicted = _inputs(estimator, features.matrix[:, 1:]), np.zeros_like(targets)
    if _can_fit(features):
        for fold in range(FOLDS):
            held = np.arange(len(targets)) % FOLDS == fold
            fitted = _fit(estimator, inputs[~held], targets[~held])
            predicted[held] = fitted.predict(inputs[held]).reshape(held.sum(), -1)
    return predicted


class Estimator(msgspec.Struct, frozen=True, dict=True, tag="estimator"):
    """A skops document. Loading it builds only the types that skops and `TRUSTED` name."""

    document: Array

    @cached_property
    def estimator(self) -> Any:
        import skops.io

        try:
            return skops.io.loads(self.document.tobytes(), trusted=TRUSTED)
        except Exception as error:  # skops fails in many ways, each with its own type.
            cause = str(error).splitlines()[0]
            raise InputError(f"the regressor cannot be read back safely: {cause}") from error

    def predict(self, matrix: sparse.csr_array) -> Floats:
        return self.estimator.predict(_inputs(self.estimator, matrix)).reshape(matrix.shape[0], -1)


StoredRegressor = Trees | Estimator


def predict_stored(regressor: StoredRegressor, features: Features) -> Floats:
    """A row without any feature gets 0, the mean of the targets."""
    is_described = np.diff(features.matrix.indptr) > 1
    return regressor.predict(features.matrix[:, 1:]) * is_described[:, None]


def fit_for_keeps(
    estimator: Any, features: Features, blocks: Floats
) -> tuple[Floats, StoredRegressor | None]:
    """Linear coefficients, and what to add to them. A linear regressor needs only the first."""
    coefficients = np.zeros((features.matrix.shape[1], blocks.shape[1]))
    coefficients[0] = blocks.mean(axis=0)
    if not _can_fit(features):
        return coefficients, None
    fitted = _fit(estimator, _inputs(estimator, features.matrix[:, 1:]), blocks - coefficients[0])
    if hasattr(fitted, "coef_") and type(fitted).__module__.startswith("sklearn.linear_model"):
        coefficients[0] += fitted.intercept_
        coefficients[1:] = np.atleast_2d(fitted.coef_).T
        return coefficients, None
    if trees := Trees.of(fitted, blocks.shape[1]):
        return coefficients, trees
    import skops.io

    return coefficients, Estimator(np.frombuffer(skops.io.dumps(fitted), np.uint8))


def _can_fit(features: Features) -> bool:
    return features.matrix.shape[1] > 1 and features.matrix.shape[0] >= 4 * FOLDS


def _fit(estimator: Any, inputs: Any, targets: Floats) -> Any:
    from sklearn.base import clone

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "A column-vector y")  # as at rank 0
        return clone(estimator).fit(inputs, targets)


def _inputs(estimator: Any, matrix: sparse.csr_array) -> Any:
    from sklearn.utils import get_tags

    if matrix.shape[1] <= 200 or not get_tags(estimator).input_tags.sparse:
        return matrix.toarray().astype(np.float64)
    layout = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return sparse.csr_array((matrix.data.astype(np.float64), *layout), matrix.shape)
