"""From training rows to a predictor, in two steps. Nothing here ever receives a held-out row."""

from dataclasses import dataclass, replace

import numpy as np

from cry_experiments.corpus.dealing import hold_out
from cry_experiments.corpus.rows import Rows
from cry_experiments.job import Job
from cry_experiments.models import Model, Task, Weights
from cry_experiments.training.predictor import Predictor
from cry_experiments.training.preprocessing import Preprocessing, preprocessing_of


@dataclass(frozen=True)
class Prepared:
    preprocessor: Preprocessing
    train: Rows
    validation: Rows | None
    validating: np.ndarray
    """Which of the given rows went to `validation`."""


def prepare(model: Model, rows: Rows, job: Job, known: Preprocessing | None = None) -> Prepared:
    """Overwrites `rows.features`, so that a fit holds one copy of them. A `known` preprocessor is used as it is."""
    validating = hold_out(rows.labels, rows.units, model.held_back) if model.held_back else np.zeros(len(rows), bool)
    train, validation = _parted_in_place(rows, validating) if validating.any() else (rows, None)
    if known:
        preprocessor, features = known, known.overwriting(train.features)
    else:
        preprocessor, features = preprocessing_of(model).fit_overwriting(model, train, job)
    validation = validation and replace(validation, features=preprocessor.overwriting(validation.features))
    return Prepared(preprocessor, replace(train, features=features), validation, validating)


def fit(model: Model, prepared: Prepared, job: Job, start: Weights | None = None) -> Predictor:
    task = Task(prepared.train, prepared.validation, class_weights(model, prepared.train))
    weights = model.fit(task, job, start)
    return Predictor(model.placed(job.device), prepared.preprocessor, weights, prepared.train.classes)


def class_weights(model: Model, rows: Rows) -> np.ndarray:
    counts = rows.counts()
    if model.class_weight == "none":
        return np.ones(len(counts))
    return np.divide(len(rows) / np.count_nonzero(counts), counts, out=np.ones(len(counts)), where=counts > 0)


def _parted_in_place(rows: Rows, to_second: np.ndarray) -> tuple[Rows, Rows]:
    """Swaps rows until those marked are at the end."""
    boundary = np.count_nonzero(~to_second)
    early, late = np.flatnonzero(to_second[:boundary]), boundary + np.flatnonzero(~to_second[boundary:])
    rows = replace(rows, labels=rows.labels.copy(), units=rows.units.copy())
    for values in (rows.features, rows.labels, rows.units):
        values[early], values[late] = values[late], values[early]
    return rows[:boundary], rows[boundary:]
