"""The project's models, folds and corpora, for use in the user's own scikit-learn code."""

from collections.abc import Iterator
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
    """A model with its preprocessing and class weights, as a scikit-learn classifier.

    The model's settings are its parameters, beside `model`, `random_state` and `device`.

    Attributes:
        classes_: The labels that `fit` saw, in the order of the columns of `predict_proba`.
        predictor_: The fitted preprocessing and weights.
    """

    def __init__(
        self, model: Any = "tabnet", random_state: int | None = 0, device: str = "auto", **settings: Any
    ) -> None:
        self.model = model
        self.random_state = random_state
        self.device = device
        self._settings = settings

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's parameters and all of the model's settings."""
        given = self._settings | super().get_params(deep=False)
        try:
            return load_model(self.model, {}).settings | given
        except InputError:  # scikit-learn leaves it to `fit` to refuse a parameter
            return given

    def set_params(self, **params: Any) -> Self:
        """Set any of the constructor's parameters and of the model's settings."""
        for name in super().get_params(deep=False):
            if name in params:
                setattr(self, name, params.pop(name))
        self._settings = self._settings | normalise_keys(params, self.get_params())
        return self

    def __repr__(self) -> str:
        defaults = load_model(self.model, {}).settings
        changed = [f"{name}={value!r}" for name, value in self._settings.items() if value != defaults.get(name)]
        return f"estimator({', '.join([repr(self.model), *changed])})"

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:  # noqa: N803
        """Fit the preprocessing and the model.

        With `groups`, the rows that a model sets aside to validate on are of other subjects. If each group has
        one label, all groups count alike, however many rows they have.
        """
        model = load_model(self.model, self._settings).with_pinned_weights()
        if model.frames:
            features = _as_array_of_clips(X)
            y = np.asarray(y)
        else:
            features, y = self._validate_table(X, y=y)

        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("There is only one class.")

        task = Classification(tuple(map(str, self.classes_)))
        groups = np.arange(len(y)) if groups is None else np.asarray(groups)
        has_one_label = pd.Series(codes).groupby(groups).nunique() == 1
        rows = Rows(features, codes, groups, task.classes, subjects=groups if has_one_label.all() else None)
        with threadpool_limits(1):
            context = FitContext(self.random_state or 0, model.device(self.device))
            self.predictor_ = fit_predictor(model, task, rows, context).predictor
        return self

    def predict_proba(self, X: Any) -> np.ndarray:  # noqa: N803
        """Return each row's probability of each class."""
        check_is_fitted(self)
        if self.predictor_.model.frames:
            return self.predictor_.probabilities(_as_array_of_clips(X))
        return self.predictor_.probabilities(self._validate_table(X, reset=False))

    def predict(self, X: Any) -> np.ndarray:  # noqa: N803
        """Return each row's likeliest class."""
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(axis=1)]

    def _validate_table(self, features: Any, **options: Any) -> Any:
        return validate_data(
            self, features, dtype=np.float32, order="C", copy=True, ensure_all_finite="allow-nan", **options
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _as_array_of_clips(frames: Any) -> np.ndarray:
    """Return an array of objects, with one clip's frames in each, even if all clips are equally long."""
    return np.fromiter(frames, object)


class SubjectFolds(BaseCrossValidator):  # type: ignore[misc]
    """The folds that every run on a corpus uses, as a scikit-learn splitter of its development clips."""

    def __init__(self, folds: Folds) -> None:
        find_positions = folds.development.index.get_indexer
        self._rows = len(folds.development)
        self._splits = [
            (find_positions(folds.training(fold).index), find_positions(folds.held_out(fold).index))
            for fold in folds.numbers
        ]

    def __repr__(self) -> str:
        return f"SubjectFolds({len(self._splits)} folds of {self._rows} clips)"

    def split(self, X: Any = None, y: Any = None, groups: Any = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:  # noqa: N803
        """Return the positions of each fold's training rows and held-out rows."""
        if X is not None and len(X) != self._rows:
            raise InputError(f"These folds are for the {self._rows:,} rows that were loaded, and this has {len(X):,}.")
        return iter(self._splits)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:  # noqa: N803
        return len(self._splits)


class Dataset(NamedTuple):
    """A corpus's development clips, indexed by their names. This is what `cry.load` returns.

    Attributes:
        features: A column for each feature or, for a model of frames, each clip's frames.
        subjects: Each clip's subject. Subjects that share a recording have the id of the first of them.
        splitter: The corpus's folds, to pass as `cv`.
    """

    features: pd.DataFrame | pd.Series
    labels: pd.Series
    subjects: pd.Series
    splitter: SubjectFolds

    @classmethod
    def of(cls, corpus: Corpus, folds: Folds) -> Self:
        """Return the clips of a corpus that are outside the test part of these folds."""
        values = corpus.features[folds.development.index]
        clips = folds.development.set_index("clip")
        if values.ndim == 2:
            features = pd.DataFrame(values, clips.index, corpus.feature_names)
        else:
            features = pd.Series(values, clips.index)
        subjects = clips.groupby("group")["subject"].transform("min")
        return cls(features, clips["label"], subjects, SubjectFolds(folds))
