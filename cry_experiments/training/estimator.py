"""Our models and folds, for use in the user's own scikit-learn code."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from threadpoolctl import threadpool_limits

from cry_experiments.common.progress import FitContext
from cry_experiments.config import normalise_keys
from cry_experiments.data.corpus import Corpus
from cry_experiments.data.rows import Rows
from cry_experiments.evaluation.task import Classification
from cry_experiments.models import load_model
from cry_experiments.splitting.folds import Folds
from cry_experiments.training.fitting import fit_predictor
from feature_store.errors import InputError


class Classifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A model with its preprocessing and class weights. The model's settings are its parameters."""

    def __init__(
        self, model: Any = "tabnet", random_state: int | None = 0, device: str = "auto", **settings: Any
    ) -> None:
        self.model, self.random_state, self.device, self._settings = model, random_state, device, settings

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        given = self._settings | super().get_params(deep=False)
        with suppress(InputError):  # scikit-learn leaves it to `fit` to refuse a parameter
            return load_model(self.model, {}).settings | given
        return given

    def set_params(self, **params: Any) -> Self:
        own = {name: params.pop(name) for name in super().get_params(deep=False).keys() & params.keys()}
        self.__dict__.update(own)
        self._settings = self._settings | normalise_keys(params, self.get_params())
        return self

    def __repr__(self) -> str:
        defaults = load_model(self.model, {}).settings
        changed = [f", {name}={value!r}" for name, value in self._settings.items() if value != defaults.get(name)]
        return f"estimator({self.model!r}{''.join(changed)})"

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:  # noqa: N803
        """With `groups`, the rows that a model sets aside to validate on are of other subjects."""
        model = load_model(self.model, self._settings).with_pinned_weights()
        features, y = (_clips(X), np.asarray(y)) if model.frames else self._validated(X, y=y)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("There is only one class.")
        task = Classification(tuple(map(str, self.classes_)))
        rows = Rows(features, codes, np.arange(len(y)) if groups is None else np.asarray(groups), task.classes)
        with threadpool_limits(1):
            self.predictor_ = fit_predictor(
                model, task, rows, FitContext(self.random_state or 0, model.device(self.device))
            ).predictor
        return self

    def predict_proba(self, X: Any) -> np.ndarray:  # noqa: N803
        check_is_fitted(self)
        takes_frames = self.predictor_.model.frames
        return self.predictor_.probabilities(_clips(X) if takes_frames else self._validated(X, reset=False))

    def predict(self, X: Any) -> np.ndarray:  # noqa: N803
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(axis=1)]

    def _validated(self, features: Any, **options: Any) -> Any:
        return validate_data(
            self, features, dtype=np.float32, order="C", copy=True, ensure_all_finite="allow-nan", **options
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _clips(frames: Any) -> np.ndarray:
    return np.fromiter(frames, object)


class SubjectFolds(BaseCrossValidator):  # type: ignore[misc]
    """The folds that every run on a corpus uses, as positions among its development clips."""

    def __init__(self, folds: Folds) -> None:
        position = folds.development.index.get_indexer
        self._rows = len(folds.development)
        self._splits = [
            (position(folds.training(own).index), position(folds.held_out(own).index)) for own in folds.numbers
        ]

    def __repr__(self) -> str:
        return f"SubjectFolds({len(self._splits)} folds of {self._rows} clips)"

    def split(self, X: Any = None, y: Any = None, groups: Any = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:  # noqa: N803
        if X is not None and len(X) != self._rows:
            raise InputError(f"These folds are for the {self._rows:,} rows that were loaded, and this has {len(X):,}.")
        return iter(self._splits)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:  # noqa: N803
        return len(self._splits)


class Dataset(NamedTuple):
    """A corpus's development clips, by name."""

    features: pd.DataFrame | pd.Series
    """A column for each feature or, for a model of frames, each clip's frames."""
    labels: pd.Series
    subjects: pd.Series
    """Subjects that share a recording have the id of the first of them."""
    splitter: SubjectFolds

    @classmethod
    def of(cls, corpus: Corpus, folds: Folds) -> Self:
        values, clips = corpus.features[folds.development.index], folds.development.set_index("clip")
        features = (
            pd.DataFrame(values, clips.index, corpus.feature_names)
            if values.ndim == 2
            else pd.Series(values, clips.index)
        )
        return cls(features, clips["label"], clips.groupby("group")["subject"].transform("min"), SubjectFolds(folds))
