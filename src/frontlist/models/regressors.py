"""Any scikit-learn regressor as a prior's mean, stored without pickle."""

import math
import warnings
from functools import cached_property
from importlib import import_module
from typing import Any

import msgspec
import numpy as np
from scipy import sparse

from frontlist.errors import InputError
from frontlist.numerics.arrays import Array, Floats, Ints
from frontlist.numerics.jit import kernel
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


class Trees(msgspec.Struct, frozen=True, tag="trees"):
    """The prediction is `start` plus the values of the leaf that a row reaches in each tree."""

    start: Array
    roots: Array
    columns: Array
    """For each node, the column that it tests, or a negative number for a leaf."""
    thresholds: Array
    children: Array
    values: Array

    def __post_init__(self) -> None:
        # Kernels do not check bounds, so a file must not get to disagree with itself.
        count, inner = len(self.columns), np.flatnonzero(self.columns >= 0)
        shapes = self.thresholds.shape, self.children.shape, self.values.shape
        if (
            shapes != ((count,), (count, 2), (count, len(self.start)))
            or not ((inner[:, None] < self.children[inner]) & (self.children[inner] < count)).all()
            or not ((self.roots >= 0) & (self.roots < count)).all()
        ):
            raise ValueError("the nodes do not form trees")

    @classmethod
    def of(cls, fitted: Any, targets: int) -> "Trees | None":
        """From a forest, or boosted trees for each target. Any other regressor gives `None`."""
        from sklearn import ensemble

        parts, unit = getattr(fitted, "estimators_", [None]), np.eye(targets)
        if type(fitted) in (ensemble.RandomForestRegressor, ensemble.ExtraTreesRegressor):
            start, weighted = np.zeros(targets), [(each.tree_, unit / len(parts)) for each in parts]
        elif type(parts[0]) is ensemble.GradientBoostingRegressor and parts[0].init is None:
            start = np.array([part.init_.constant_.item() for part in parts])
            weighted = [
                (each.tree_, part.learning_rate * unit[[target]])
                for target, part in enumerate(parts)
                for each in part.estimators_[:, 0]
            ]
        else:
            return None
        trees = [tree for tree, _ in weighted]
        roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
        children = (np.column_stack([tree.children_left, tree.children_right]) for tree in trees)
        return cls(
            start,
            roots,
            np.concatenate([tree.feature for tree in trees]).astype(np.int32),
            np.concatenate([tree.threshold for tree in trees]),
            np.concatenate(list(map(np.add, children, roots))).astype(np.int32),
            np.concatenate([tree.value[..., 0] @ mix for tree, mix in weighted], dtype=np.float32),
        )

    def predict(self, matrix: sparse.csr_array) -> Floats:
        sums = np.tile(self.start, (matrix.shape[0], 1))
        row = np.zeros(max(matrix.shape[1], self.columns.max() + 1), np.float32)
        rows = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data
        nodes = self.roots, self.columns, self.thresholds, self.children, self.values
        _add_leaves(*rows, *nodes, row, sums)
        return sums


@kernel
def _add_leaves(
    starts: Ints,
    filled: Ints,
    entries: Floats,
    roots: Ints,
    columns: Ints,
    thresholds: Floats,
    children: Ints,
    values: Floats,
    row: Floats,
    sums: Floats,
) -> None:
    for number in range(len(sums)):
        for n in range(starts[number], starts[number + 1]):
            row[filled[n]] = entries[n]
        for node in roots:
            while columns[node] >= 0:
                node = children[node, int(row[columns[node]] > thresholds[node])]
            for target in range(sums.shape[1]):
                sums[number, target] += values[node, target]
        for n in range(starts[number], starts[number + 1]):
            row[filled[n]] = 0


def regressor_for(choice: Any, features: Features, seed: int) -> Any:
    """An unfitted regressor of several targets, from a short name, a class name or an estimator."""
    from sklearn import ensemble, linear_model
    from sklearn.base import clone
    from sklearn.multioutput import MultiOutputRegressor
    from sklearn.utils import all_estimators, get_tags

    if isinstance(choice, dict):
        choice = from_document(choice)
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


def as_document(value: Any) -> Any:
    """An estimator's class and parameters as JSON, so that a loaded model refits the same way."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, list):
        return list(map(as_document, value))
    if isinstance(value, tuple):
        return {"tuple": as_document(list(value))}
    if isinstance(value, dict):
        return {"dict": as_document(list(value.items()))}
    kind = type(value)
    if not (hasattr(kind, "get_params") and kind.__module__.startswith("sklearn.")):
        return {"class": kind.__name__}
    # Private modules move between releases, and the public ones above them do not.
    module = kind.__module__.partition("._")[0]
    parameters = as_document(value.get_params(deep=False))
    return {"class": kind.__name__, "module": module, "parameters": parameters}


def from_document(document: Any) -> Any:
    """The inverse of `as_document`. It builds nothing but scikit-learn's estimators."""
    match document:
        case list():
            return list(map(from_document, document))
        case {"float": text}:
            return float(text)
        case {"tuple": members}:
            return tuple(from_document(members))
        case {"dict": pairs}:
            return dict(from_document(pairs))
        case {"class": name}:
            try:
                if not (module := document.get("module", "")).startswith("sklearn."):
                    raise TypeError("it is not one of scikit-learn's estimators")
                if not hasattr(kind := getattr(import_module(module), name), "get_params"):
                    raise TypeError("it is not an estimator")
                return kind(**from_document(document["parameters"]))
            except (ImportError, AttributeError, KeyError, TypeError) as error:
                raise InputError(
                    f"the regressor's {name} cannot be rebuilt from a model file: {error}. "
                    "Give the regressor again"
                ) from error
    return document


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
