"""Fitting the covariates alone, and the covariates with the sound, on a run's own folds.

The sound joins as the model's answer, and not as thousands of features among which a few covariates would drown. That
is stacking. The answers that it learns from come from a cross-validation within each fold's training clips, so no
held-out label reaches it. Both models get the same columns for the covariates, so they differ by the sound alone.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from cry_experiments.data.labels import Unit, is_numeric
from cry_experiments.evaluation.predictions import COMBINED_PREFIX, COVARIATES, COVARIATES_PREFIX
from cry_experiments.evaluation.subjects import unit_of
from cry_experiments.evaluation.task import Task, task_from_predictions
from cry_experiments.splitting.folds import TEST

if TYPE_CHECKING:
    from sklearn.base import TransformerMixin

_MIN_PROBABILITY = 1e-6
_MAX_CATEGORIES = 20
_MAX_COLUMNS_TO_MULTIPLY = 8
_PRODUCT_SCALE = 0.15


class _Scales(NamedTuple):
    """Factors for the straight and the curved columns. The penalty shrinks a small column more."""

    straight: float
    curved: float


_STIFF_TO_FLEXIBLE = (_Scales(0.5, 0.1), _Scales(0.5, 1), _Scales(1, 3))


class _Inputs(NamedTuple):
    """The covariates' straight and curved columns and the sound's, with a row for each clip or subject."""

    straight: np.ndarray
    curved: np.ndarray
    sound: np.ndarray

    def clinical(self, scales: _Scales) -> np.ndarray:
        return np.hstack([scales.straight * self.straight, scales.curved * self.curved])


def add_covariate_answers(
    predictions: pd.DataFrame, inner: Mapping[int, pd.DataFrame], covariates: pd.DataFrame
) -> pd.DataFrame:
    """Return the predictions with the held-out answers of the covariates alone, and of those with the sound.

    `inner` has, for each fold and for `TEST`, the out-of-fold predictions within its training clips. `covariates` is
    indexed by the clips' names. Where the label belongs to the subject, so does each row that the models see.
    """
    task = task_from_predictions(predictions)
    unit = unit_of(predictions)
    held_out = predictions[predictions["part"].isin(["cv", "test"])]
    answers = []
    with threadpool_limits(1):
        for fold, rows in held_out.groupby(held_out["fold"].fillna(TEST)):
            answers.append(_answer_fold(task, inner[fold], rows, covariates, unit))
    return predictions.join(pd.concat(answers)).assign(**{COVARIATES: ",".join(covariates)})


def _answer_fold(
    task: Task, training: pd.DataFrame, held_out: pd.DataFrame, covariates: pd.DataFrame, unit: Unit
) -> pd.DataFrame:
    """Fit both models on the `training` predictions, and return their answers to the `held_out` ones."""
    from sklearn.preprocessing import StandardScaler

    # Knots and medians count a subject's value once, however many clips have it.
    values = covariates.loc[training["clip"]]
    is_repeat = pd.concat([values, training["group"].set_axis(values.index)], axis=1).duplicated()
    encoders = _fit_encoders(values[~is_repeat])
    inputs = _encode(task, training, covariates, encoders, unit)
    new_inputs = _encode(task, held_out, covariates, encoders, unit)

    units = training.drop_duplicates(unit)
    labels = units["label"].to_numpy()
    folds = units["fold"].to_numpy(int)
    scales = min(_STIFF_TO_FLEXIBLE, key=lambda scales: _cross_validate(task, inputs.clinical(scales), labels, folds))
    clinical = inputs.clinical(scales)
    new_clinical = new_inputs.clinical(scales)

    scaler = StandardScaler().fit(inputs.sound)
    combined = np.hstack([clinical, scaler.transform(inputs.sound)])
    new_combined = np.hstack([new_clinical, scaler.transform(new_inputs.sound)])

    alone = _as_answers(task, _fit_and_predict(task, clinical, labels, new_clinical))
    with_sound = _as_answers(task, _fit_and_predict(task, combined, labels, new_combined))
    answers = alone.add_prefix(COVARIATES_PREFIX).join(with_sound.add_prefix(COMBINED_PREFIX))
    return answers.set_axis(held_out[unit].unique()).loc[held_out[unit]].set_axis(held_out.index)


def _encode(
    task: Task, predictions: pd.DataFrame, covariates: pd.DataFrame, encoders: list["TransformerMixin"], unit: Unit
) -> _Inputs:
    """Return a row for each `unit`, in the order of the predictions. A subject's row is the mean of its clips'."""

    def pool(columns: np.ndarray) -> np.ndarray:
        return pd.DataFrame(columns).groupby(predictions[unit].to_numpy(), sort=False).mean().to_numpy()

    straight, curved = (pool(encoder.transform(covariates.loc[predictions["clip"]])) for encoder in encoders)
    if not task.classes:
        return _Inputs(straight, curved, pool(predictions[["predicted"]].to_numpy()))
    logs = np.log(pool(predictions[list(task.columns)].to_numpy()).clip(min=_MIN_PROBABILITY))
    return _Inputs(straight, curved, logs - logs.mean(axis=1, keepdims=True))


def _fit_encoders(covariates: pd.DataFrame) -> list["TransformerMixin"]:
    """Return two transformers: to straight columns with marks for gaps, and to splines and products.

    Without the second, a curved effect of age that the sound picks up would pass for a gain.
    """
    from sklearn.compose import make_column_transformer
    from sklearn.impute import MissingIndicator, SimpleImputer
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.preprocessing import (
        FunctionTransformer,
        OneHotEncoder,
        QuantileTransformer,
        SplineTransformer,
        StandardScaler,
    )

    numbers = [name for name, values in covariates.items() if is_numeric(values)]
    categories = [name for name in covariates if name not in numbers]
    measures = [name for name in numbers if covariates[name].nunique() > 2]

    impute = SimpleImputer(strategy="median", keep_empty_features=True)
    one_hot = OneHotEncoder(handle_unknown="ignore", max_categories=_MAX_CATEGORIES, sparse_output=False)
    columns = make_column_transformer((impute, numbers), (one_hot, categories))
    standardised = make_pipeline(columns, StandardScaler(), FunctionTransformer(lambda values: values.clip(-4, 4)))
    gaps = make_column_transformer((MissingIndicator(features="all"), numbers))

    # On ranks, the knots lie at quantiles, and a skewed covariate or a mistyped value does no harm.
    ranks = QuantileTransformer(n_quantiles=len(covariates), subsample=None)
    knots = np.linspace(0, 1, max(4, round(1.3 * len(covariates) ** (1 / 3))))
    spline = make_pipeline(impute, ranks, SplineTransformer(knots=np.tile(knots[:, None], len(measures))))
    splines = make_column_transformer((spline, measures))
    products = make_pipeline(standardised, FunctionTransformer(_multiply_pairs))
    return [make_union(standardised, gaps).fit(covariates), make_union(splines, products).fit(covariates)]


def _multiply_pairs(columns: np.ndarray) -> np.ndarray:
    """Return the product of each two columns, or no columns if they are many."""
    count = columns.shape[1] if columns.shape[1] <= _MAX_COLUMNS_TO_MULTIPLY else 0
    first, second = np.triu_indices(count, 1)
    return _PRODUCT_SCALE * columns[:, first] * columns[:, second]


def _cross_validate(task: Task, inputs: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> float:
    """Return the squared error of the out-of-fold numbers, or probabilities, with each class weighted equally."""
    targets = labels[:, None]
    weights = np.ones(len(labels))
    if task.classes:
        targets = targets == np.array(task.classes)
        weights = 1 / (targets @ targets.sum(axis=0))

    error = 0.0
    for fold in np.unique(folds):
        held_out = folds == fold
        if not held_out.all():
            outputs = _fit_and_predict(task, inputs[~held_out], labels[~held_out], inputs[held_out])
            error += weights[held_out] @ ((outputs - targets[held_out]) ** 2).sum(axis=1)
    return error


def _fit_and_predict(task: Task, inputs: np.ndarray, labels: np.ndarray, new_inputs: np.ndarray) -> np.ndarray:
    """Fit a penalised linear model. Return a column of numbers for the new inputs, or one for each class."""
    from sklearn.dummy import DummyClassifier
    from sklearn.linear_model import LogisticRegression, Ridge

    if not task.classes:
        return Ridge().fit(inputs, labels).predict(new_inputs)[:, None]

    codes = pd.Index(task.classes).get_indexer(labels)
    logistic = LogisticRegression(class_weight="balanced", max_iter=1000)
    model = (logistic if np.ptp(codes) else DummyClassifier()).fit(inputs, codes)
    probabilities = np.zeros((len(new_inputs), len(task.classes)))
    probabilities[:, model.classes_] = model.predict_proba(new_inputs)
    return probabilities


def _as_answers(task: Task, outputs: np.ndarray) -> pd.DataFrame:
    if not task.classes:
        return pd.DataFrame({"predicted": outputs[:, 0]})
    return pd.DataFrame(outputs, columns=task.columns).assign(predicted=np.array(task.classes)[outputs.argmax(axis=1)])
