"""From training rows to a predictor, in two steps. Nothing here ever receives a held-out row."""

from dataclasses import dataclass, replace

import numpy as np

from cry_experiments.fit_context import FitContext
from cry_experiments.models import Model, TrainingData, Weights
from cry_experiments.pipeline.predictor import Predictor
from cry_experiments.pipeline.preprocessing import Preprocessing, preprocessing_of
from cry_experiments.rows import Rows
from cry_experiments.splitting.group_kfold import group_holdout


@dataclass(frozen=True)
class Prepared:
    preprocessor: Preprocessing
    train: Rows
    validation: Rows | None
    validating: np.ndarray
    """Which of the given rows went to `validation`."""


def prepare(model: Model, rows: Rows, context: FitContext, known: Preprocessing | None = None) -> Prepared:
    """Overwrites `rows.features`, so that a fit holds one copy of them. A `known` preprocessor is used as it is."""
    validating = (
        group_holdout(rows.labels, rows.groups, model.share_to_validate)
        if model.share_to_validate
        else np.zeros(len(rows), bool)
    )
    train, validation = _parted_in_place(rows, validating) if validating.any() else (rows, None)
    if known:
        preprocessor, features = known, known.overwriting(train.features)
    else:
        preprocessor, features = preprocessing_of(model).fit_overwriting(model, train, context)
    validation = validation and replace(validation, features=preprocessor.overwriting(validation.features))
    return Prepared(preprocessor, replace(train, features=features), validation, validating)


def fit(model: Model, prepared: Prepared, context: FitContext, start: Weights | None = None) -> Predictor:
    task = TrainingData(prepared.train, prepared.validation, class_weights(model, prepared.train))
    weights = model.fit(task, context, start)
    return Predictor(model.scoring_on(context.device), prepared.preprocessor, weights, prepared.train.classes)


def class_weights(model: Model, rows: Rows) -> np.ndarray:
    counts = rows.counts()
    if model.class_weight == "none":
        return np.ones(len(counts))
    return np.divide(len(rows) / np.count_nonzero(counts), counts, out=np.ones(len(counts)), where=counts > 0)


def _parted_in_place(rows: Rows, to_second: np.ndarray) -> tuple[Rows, Rows]:
    """Swaps rows until those marked are at the end."""
    boundary = np.count_nonzero(~to_second)
    early, late = np.flatnonzero(to_second[:boundary]), boundary + np.flatnonzero(~to_second[boundary:])
    rows = replace(rows, labels=rows.labels.copy(), groups=rows.groups.copy())
    for values in (rows.features, rows.labels, rows.groups):
        values[early], values[late] = values[late], values[early]
    return rows[:boundary], rows[boundary:]
