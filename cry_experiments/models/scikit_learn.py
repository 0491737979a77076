"""Any scikit-learn estimator as a model: its class weights, its scores, and its stored form."""

import warnings
from abc import abstractmethod
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from scipy.special import log_softmax
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from cry_experiments.common.progress import FitContext, ProgressEvent
from cry_experiments.common.text import abbreviate
from cry_experiments.models.base import Model, TrainingData, Weights, vote_logits
from feature_store.errors import InputError, NotStorableError
from feature_store.runtime import user_code

_ESTIMATOR_FILE = "estimator.skops"
_MIN_PROBABILITY = 1e-9
_UNTRUSTED_MODULES = ("sklearn.datasets", "sklearn.externals", "sklearn.utils._testing", "sklearn.conftest")
"""The parts of scikit-learn that hold no estimators, such as its downloaders."""


class ScikitLearnModel(Model):
    """A model that fits a scikit-learn estimator. A subclass defines `estimator`.

    Its weights hold the fitted `estimator`, and the `offsets` to add to each class's log probability. In a regression
    the offsets are None.
    """

    requirements: ClassVar[tuple[str, ...]] = ("scikit-learn", "skops")

    @abstractmethod
    def estimator(self, n_features: int) -> Any:
        """Return a new, unfitted estimator."""

    def regressor(self, n_features: int) -> Any:
        """Return a new estimator for a numeric target, if `tasks` has regression."""
        return self.estimator(n_features)

    def fit(self, data: TrainingData, context: FitContext, start: Weights | None = None) -> Weights:
        n_features = data.train.features.shape[1]
        estimator = self.estimator(n_features) if data.train.values is None else self.regressor(n_features)
        if not _takes_subject_weights(estimator):
            data = data.resampled()

        rows = data.train
        if rows.values is None:
            fit_params, offsets = _apply_class_weights(estimator, data)
            targets = rows.labels
        else:
            fit_params = {}
            offsets = None
            targets = rows.values
        if rows.weights is not None:
            fit_params.setdefault("sample_weight", rows.weights)
        _seed(estimator, context.seed)

        with warnings.catch_warnings(record=True, action="always", category=ConvergenceWarning) as caught:
            try:
                estimator.fit(rows.features, targets, **fit_params)
            except (ValueError, TypeError) as error:
                raise InputError(f"{self.short_name} can't be fitted on {len(rows):,} rows: {error}") from error

        weights = {"estimator": estimator, "offsets": offsets}
        metrics = {"train_loss": _training_loss(self.logits(weights, rows.features), data)}
        if any(issubclass(warning.category, ConvergenceWarning) for warning in caught):
            metrics["converged"] = 0
        context.observer(ProgressEvent(1, 1, metrics))
        return weights

    def logits(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        estimator = weights["estimator"]
        offsets = weights["offsets"]
        if offsets is None:
            return estimator.predict(features).reshape(-1, 1)
        if hasattr(estimator, "predict_proba"):
            return np.log(estimator.predict_proba(features).clip(min=_MIN_PROBABILITY)) + offsets
        if hasattr(estimator, "decision_function"):
            scores = estimator.decision_function(features)
            return np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
        return vote_logits(np.eye(len(offsets))[estimator.predict(features)])

    def importances(self, weights: Weights, features: np.ndarray) -> np.ndarray | None:
        estimator = weights["estimator"]
        if hasattr(estimator, "coef_"):
            return np.abs(np.atleast_2d(estimator.coef_)).mean(axis=0) * features.std(axis=0)
        return getattr(estimator, "feature_importances_", None)

    def save_weights(self, weights: Weights, folder: Path) -> None:
        from skops.io import dumps, get_untrusted_types, loads  # slow, as it imports all of scikit-learn

        try:
            content = dumps(weights)
            types = get_untrusted_types(data=content)
            unimportable = [name for name in types if name.startswith("__main__.") or "<" in name]
            if unimportable:
                raise TypeError(
                    f"no other process could find {abbreviate(unimportable)}; define it by name in a file of its own"
                )
            loads(content, trusted=types)
        except Exception as error:
            raise NotStorableError(f"skops can't store this estimator: {error}") from error
        user_code.GIVEN.update(dict.fromkeys(types))
        (folder / _ESTIMATOR_FILE).write_bytes(content)

    def load_weights(self, folder: Path) -> Weights:
        from skops.io import get_untrusted_types, load

        types = get_untrusted_types(file=folder / _ESTIMATOR_FILE)
        for name in types:
            if name not in user_code.GIVEN and not _is_trusted_by_default(name):
                module = name.rpartition(".")[0]
                user_code.import_trusted(module, name)
        return load(folder / _ESTIMATOR_FILE, trusted=types)


def _seed(estimator: Any, seed: int) -> None:
    """Set every `random_state` that has no value yet, in the steps of a pipeline too."""
    params = estimator.get_params()
    unseeded = [name for name, value in params.items() if name.endswith("random_state") and value is None]
    estimator.set_params(**dict.fromkeys(unseeded, seed))


def _takes_subject_weights(estimator: Any) -> bool:
    """Return whether `sample_weight` reaches all that the estimator learns.

    It doesn't reach a pipeline's earlier steps, and an estimator that balances classes itself may count their rows.
    """
    if isinstance(estimator, TransformedTargetRegressor):
        estimator = estimator.regressor
    if isinstance(getattr(estimator, "class_weight", None), str):
        return False
    return bool(has_fit_parameter(estimator, "sample_weight"))


def _apply_class_weights(estimator: Any, data: TrainingData) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Weight the classes in the best way that the estimator has. Return arguments for `fit`, and offsets for logits.

    The ways are its `class_weight`, or else a `sample_weight`, or else the offsets. An estimator that comes with class
    weights or priors of its own keeps those.
    """
    final_step = estimator
    prefix = ""
    while isinstance(final_step, Pipeline):
        step_name, final_step = final_step.steps[-1]
        prefix += f"{step_name}__"

    params = final_step.get_params(deep=False)
    given_weights = params.get("class_weight")
    no_offsets = np.zeros(len(data.class_weights))
    if isinstance(given_weights, dict):
        # The user may name a class, but the estimator sees only its position.
        by_position = {
            position: given_weights.get(name, given_weights.get(position, 1))
            for position, name in enumerate(data.train.classes)
        }
        final_step.set_params(class_weight=by_position)
        return {}, no_offsets
    if "class_weight" in params and given_weights is None:
        final_step.set_params(class_weight=dict(enumerate(data.class_weights.tolist())))
        return {}, no_offsets
    if given_weights is not None or params.get("priors") is not None:
        return {}, no_offsets
    if has_fit_parameter(final_step, "sample_weight"):
        return {f"{prefix}sample_weight": data.sample_weight}, no_offsets
    return {}, np.log(data.class_weights)


def _training_loss(outputs: np.ndarray, data: TrainingData) -> float:
    """Compute the weighted log loss or, in a regression, the squared error as a share of the variance."""
    rows = data.train
    if rows.values is not None:
        return float(np.mean((outputs[:, 0] - rows.values) ** 2) / rows.values.var())
    log_probabilities = log_softmax(outputs, axis=1)[np.arange(len(rows)), rows.labels]
    return -float(np.average(log_probabilities, weights=data.sample_weight))


def _is_trusted_by_default(name: str) -> bool:
    """Return whether a stored type needs no consent: scikit-learn itself defines it, and doesn't merely import it."""
    if name in ("numpy.dtype", "functools.partial"):  # the function of a partial is checked in its turn
        return True
    module, _, attribute = name.rpartition(".")
    if not module.startswith("sklearn.") or module.startswith(_UNTRUSTED_MODULES) or ".tests" in module:
        return False
    try:
        return getattr(import_module(module), attribute).__module__ == module
    except (ImportError, AttributeError):
        return False
