"""From training rows to a predictor, in two steps. Nothing here ever receives a held-out row."""

from dataclasses import dataclass, replace

import numpy as np

from cry_experiments.corpus.dealing import hold_out
from cry_experiments.corpus.rows import Job, Rows
from cry_experiments.models import Model, Task, Weights
from cry_experiments.training.predictor import Predictor
from cry_experiments.training.preprocessing import Preprocessor


@dataclass(frozen=True)
class Prepared:
    preprocessor: Preprocessor
    train: Rows
    validation: Rows | None
    validating: np.ndarray
    """Which of the given rows went to `validation`."""


def prepare(model: Model, rows: Rows, job: Job) -> Prepared:
    validating = hold_out(rows.labels, rows.units, model.held_back) if model.held_back else np.zeros(len(rows), bool)
    if not validating.any():
        return Prepared(*Preprocessor.fit_transform(model, rows, job), None, validating)
    preprocessor, train = Preprocessor.fit_transform(model, rows[~validating], job)
    validation = rows[validating]
    return Prepared(preprocessor, train, replace(validation, features=preprocessor(validation.features)), validating)


def fit(model: Model, prepared: Prepared, job: Job, start: Weights | None = None) -> Predictor:
    task = Task(prepared.train, prepared.validation, class_weights(model, prepared.train))
    return Predictor(model, prepared.preprocessor, model.fit(task, job, start), prepared.train.classes)


def class_weights(model: Model, rows: Rows) -> np.ndarray:
    if model.class_weight == "none":
        return np.ones(len(rows.classes))
    return len(rows) / (len(rows.classes) * rows.counts())
