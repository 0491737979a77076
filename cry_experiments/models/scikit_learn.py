"""Any scikit-learn estimator as a model: its class weights, its scores, and its stored form."""

import warnings
from abc import abstractmethod
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from scipy.special import log_softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from cry_experiments.common.progress import FitContext, ProgressEvent
from cry_experiments.common.text import abbreviate
from cry_experiments.models.base import Model, TrainingData, Weights, vote_logits
from feature_store.errors import InputError, NotStorableError
from feature_store.runtime import user_code

_FILE = "estimator.skops"
_LEAST_PROBABILITY = 1e-9
_NO_ESTIMATORS = ("sklearn.datasets", "sklearn.externals", "sklearn.utils._testing", "sklearn.conftest")


class ScikitLearnModel(Model):
    requirements: ClassVar[tuple[str, ...]] = ("scikit-learn", "skops")

    @abstractmethod
    def estimator(self, n_features: int) -> Any:
        """Gives a new, unfitted estimator."""

    def regressor(self, n_features: int) -> Any:
        """Gives one for a numeric target, if `tasks` has regression."""
        return self.estimator(n_features)

    def fit(self, data: TrainingData, context: FitContext, start: Weights | None = None) -> Weights:
        rows = data.train
        estimator = (self.estimator if rows.values is None else self.regressor)(rows.features.shape[1])
        unseeded = [
            name for name, value in estimator.get_params().items() if name.endswith("random_state") and value is None
        ]
        estimator.set_params(**dict.fromkeys(unseeded, context.seed))
        arguments, offsets = _weigh_classes(estimator, data) if rows.values is None else ({}, None)
        with warnings.catch_warnings(record=True, action="always", category=ConvergenceWarning) as caught:
            try:
                estimator.fit(rows.features, rows.labels if rows.values is None else rows.values, **arguments)
            except (ValueError, TypeError) as error:
                raise InputError(f"{self.short_name} can't be fitted on {len(rows):,} rows: {error}") from error
        weights = {"estimator": estimator, "offsets": offsets}
        metrics = {"train_loss": _loss(self.logits(weights, rows.features), data)}
        unconverged = any(issubclass(own.category, ConvergenceWarning) for own in caught)
        context.observer(ProgressEvent(1, 1, metrics | ({"converged": 0} if unconverged else {})))
        return weights

    def logits(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        estimator, offsets = weights["estimator"], weights["offsets"]
        if offsets is None:
            return estimator.predict(features).reshape(-1, 1)
        if hasattr(estimator, "predict_proba"):
            return np.log(estimator.predict_proba(features).clip(min=_LEAST_PROBABILITY)) + offsets
        if not hasattr(estimator, "decision_function"):
            return vote_logits(np.eye(len(offsets))[estimator.predict(features)])
        scores = estimator.decision_function(features)
        return np.column_stack([-scores, scores]) if scores.ndim == 1 else scores

    def importances(self, weights: Weights, features: np.ndarray) -> np.ndarray | None:
        if hasattr(weights["estimator"], "coef_"):
            return np.abs(np.atleast_2d(weights["estimator"].coef_)).mean(axis=0) * features.std(axis=0)
        return getattr(weights["estimator"], "feature_importances_", None)

    def save_weights(self, weights: Weights, folder: Path) -> None:
        from skops.io import dumps, get_untrusted_types, loads  # slow, as it imports all of scikit-learn

        try:
            content = dumps(weights)
            types = get_untrusted_types(data=content)
            if nameless := [name for name in types if name.startswith("__main__.") or "<" in name]:
                raise TypeError(
                    f"no other process could find {abbreviate(nameless)}; define it by name in a file of its own"
                )
            loads(content, trusted=types)
        except Exception as error:
            raise NotStorableError(f"skops can't store this estimator: {error}") from error
        user_code.GIVEN.update(dict.fromkeys(types))
        (folder / _FILE).write_bytes(content)

    def load_weights(self, folder: Path) -> Weights:
        from skops.io import get_untrusted_types, load

        types = get_untrusted_types(file=folder / _FILE)
        for name in types:
            if not (name in user_code.GIVEN or _is_of_scikit_learn(name)):
                user_code.import_trusted(name.rpartition(".")[0], name)
        return load(folder / _FILE, trusted=types)


def _loss(outputs: np.ndarray, data: TrainingData) -> float:
    """The weighted log loss, or the squared error as a share of the variance."""
    rows = data.train
    if rows.values is not None:
        return float(np.mean((outputs[:, 0] - rows.values) ** 2) / rows.values.var())
    log_p = log_softmax(outputs, axis=1)[np.arange(len(rows)), rows.labels]
    return -float(np.average(log_p, weights=data.class_weights[rows.labels]))


def _weigh_classes(estimator: Any, data: TrainingData) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Sets the class weights, or gives them as arguments for `fit`, or else as what to add to the logits.

    An estimator that comes with class weights or priors of its own keeps those.
    """
    last, prefix = estimator, ""
    while isinstance(last, Pipeline):
        prefix, last = f"{prefix}{last.steps[-1][0]}__", last[-1]
    own, no_offsets = last.get_params(deep=False), np.zeros(len(data.class_weights))
    if isinstance(named := own.get("class_weight"), dict):
        last.set_params(
            class_weight={code: named.get(name, named.get(code, 1)) for code, name in enumerate(data.train.classes)}
        )
    elif "class_weight" in own and named is None:
        last.set_params(class_weight=dict(enumerate(data.class_weights.tolist())))
    elif named is None and own.get("priors") is None:
        if has_fit_parameter(last, "sample_weight"):
            return {f"{prefix}sample_weight": data.class_weights[data.train.labels]}, no_offsets
        return {}, np.log(data.class_weights)
    return {}, no_offsets


def _is_of_scikit_learn(name: str) -> bool:
    """Whether scikit-learn itself defines it, and doesn't merely import it. Its downloaders are out."""
    module, _, attribute = name.rpartition(".")
    if not module.startswith("sklearn.") or module.startswith(_NO_ESTIMATORS) or ".tests" in module:
        return name in ("numpy.dtype", "functools.partial")  # the function of a partial is checked in its turn
    try:
        return getattr(import_module(module), attribute).__module__ == module
    except (ImportError, AttributeError):
        return False
