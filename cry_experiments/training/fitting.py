"""From training rows to a predictor. Nothing here ever receives a held-out row."""

import time
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from cry_experiments.common.progress import TRAINING, FitContext, ProgressEvent
from cry_experiments.data.rows import Rows
from cry_experiments.evaluation.task import Task
from cry_experiments.models.base import RECIPE_VALIDATION_SHARE, Model, TrainingData, Weights
from cry_experiments.pipeline.predictor import Predictor, Preprocessing, preprocessor_class_for
from cry_experiments.splitting.group_kfold import group_holdout
from cry_experiments.training.contest import CHOICE, best_of, described


@dataclass(frozen=True)
class Fit:
    predictor: Predictor
    validating: np.ndarray
    """Marks the training rows that were set aside to validate on."""
    class_weights: dict[str, float]
    events: list[ProgressEvent]
    seconds: float
    predictions: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Those that a fold's job adds."""

    @cached_property
    def curves(self) -> pd.DataFrame:
        """A row for each epoch."""
        return self.stage(TRAINING)

    def stage(self, name: str) -> pd.DataFrame:
        rows = {event.number: event.metrics for event in self.events if event.stage == name}
        return pd.DataFrame.from_dict(rows, orient="index")

    @property
    def resolved_settings(self) -> dict[str, Any]:
        """Its settings that may be `auto`, as the values that it used."""
        model, columns = self.predictor.model, self.predictor.columns
        shape = int((~self.validating).sum()), 0 if columns is None else len(columns)
        return model.flat_settings([*model.adaptive, *model.automatic(*shape)]) | model.resolved(*shape)

    @property
    def choice(self) -> str | None:
        """A sentence on which recipe validation chose, if there was a choice."""
        return next((described(event.metrics) for event in self.events if event.stage == CHOICE), None)

    @property
    def converged(self) -> bool | None:
        """None if the model has no test of convergence."""
        return bool(self.curves["converged"].iloc[-1]) if "converged" in self.curves else None


def fit_predictor(model: Model, task: Task, rows: Rows, context: FitContext, start: Predictor | None = None) -> Fit:
    """Overwrites `rows.features`. The preprocessing of a `start` is kept, and any weights of it are trained further."""
    events, started = [], time.perf_counter()

    def record(event: ProgressEvent) -> None:
        events.extend([event] if event.metrics else [])
        context.observer(event)
        context.pruner(event)

    recorded = replace(context, observer=record)
    preprocessor, data, validating = prepare_training_data(model, rows, recorded, start.preprocessor if start else None)
    del rows  # after selection, most of it is no longer needed
    if start and start.weights:
        model = model.with_recipe()
        weights = model.fit(data, recorded, start.weights)
    else:
        model, weights, validating = _fit_best_recipe(model, data, validating, recorded)
    predictor = Predictor(model.with_scoring_device(context.device), preprocessor, weights, task)
    class_weights = dict(zip(task.classes, data.class_weights.tolist(), strict=False))
    return Fit(predictor, validating, class_weights, events, time.perf_counter() - started)


def _fit_best_recipe(
    model: Model, data: TrainingData, validating: np.ndarray, context: FitContext
) -> tuple[Model, Weights, np.ndarray]:
    """Fit a model's defaults, or a rival that validates better. Also give marks on the rows that it validated on."""
    train, chosen = data.train, model.with_recipe()
    clips = len(train) if train.augmented is None else np.count_nonzero(~train.augmented)
    rivals = {} if model.frames else model.rivals(int(clips), train.features.shape[1])
    if rivals and data.validation:
        return *best_of(chosen, rivals, data, context).accepted(context), validating
    if rivals and (set_aside := group_holdout(train.labels, train.groups, RECIPE_VALIDATION_SHARE)).any():
        rest, validation = _split_in_place(train, set_aside)
        winner = best_of(chosen, rivals, replace(data, train=rest, validation=validation), context)
        if winner.model.holdout_share:
            return *winner.accepted(context), set_aside
        chosen = winner.model
        _swap_marked_to_the_end(train.features, set_aside)  # swapping again puts the rows back
    return chosen, chosen.fit(data, context), validating


def prepare_training_data(
    model: Model, rows: Rows, context: FitContext, known: Preprocessing | None = None
) -> tuple[Preprocessing, TrainingData, np.ndarray]:
    """Gives the preprocessor, the preprocessed rows, and marks on those that are set aside to validate on.

    It overwrites `rows.features`, so that a fit holds one copy of them.
    """
    share = model.holdout_share
    validating = group_holdout(rows.labels, rows.groups, share) if share else np.zeros(len(rows), bool)
    train, validation = _split_in_place(rows, validating) if validating.any() else (rows, None)
    if known:
        preprocessor, features = known, known.transform_in_place(train.features)
    else:
        preprocessor, features = preprocessor_class_for(model).fit_transform_in_place(model, train, context)
    validation = validation and replace(validation, features=preprocessor.transform_in_place(validation.features))
    return (
        preprocessor,
        TrainingData(replace(train, features=features), validation, _class_weights(model, train)),
        validating,
    )


def _class_weights(model: Model, rows: Rows) -> np.ndarray:
    counts = rows.counts()
    if model.class_weight == "none" or rows.values is not None:
        return np.ones(len(counts))
    return np.divide(len(rows) / np.count_nonzero(counts), counts, out=np.ones(len(counts)), where=counts > 0)


def _split_in_place(rows: Rows, validating: np.ndarray) -> tuple[Rows, Rows]:
    """Give the rows to train on, and the marked ones without their altered copies. It reorders `rows.features`."""
    rows = replace(rows, **{name: values.copy() for name, values in rows.arrays.items() if name != "features"})
    for values in rows.arrays.values():
        _swap_marked_to_the_end(values, validating)
    boundary = np.count_nonzero(~validating)
    train, validation = rows[:boundary], rows[boundary:]
    return train, validation if validation.augmented is None else validation[~validation.augmented]


def _swap_marked_to_the_end(values: np.ndarray, marked: np.ndarray) -> None:
    boundary = np.count_nonzero(~marked)
    early, late = np.flatnonzero(marked[:boundary]), boundary + np.flatnonzero(~marked[boundary:])
    values[early], values[late] = values[late], values[early]
