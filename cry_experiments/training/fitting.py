"""Fitting a predictor on training rows. Nothing here ever receives a held-out row."""

import time
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cry_experiments.common.progress import TRAINING, FitContext, ProgressEvent
from cry_experiments.data.rows import Rows
from cry_experiments.evaluation.task import Task
from cry_experiments.models.base import RECIPE_VALIDATION_SHARE, Model, TrainingData, Weights
from cry_experiments.pipeline.predictor import Predictor, Preprocessing, preprocessor_class_for
from cry_experiments.splitting import group_holdout
from cry_experiments.training.contest import CHOICE_STAGE, choose_recipe, describe_choice


@dataclass(frozen=True)
class Fit:
    """A fitted predictor, with the record of its training.

    `fit_predictor` makes one, and `fit_fold` adds its predictions. It can be pickled, so a worker can return it.

    Attributes:
        predictor: The fitted preprocessing, the model and its weights.
        validating: A mask of the training rows that were set aside to validate on.
        class_weights: Each class's weight in the loss. It is empty in a regression.
        events: Every event with metrics that the fit reported, such as its epochs and a selector's generations.
        seconds: How long preprocessing and training took.
        predictions: A row for each held-out clip. The final fit also has one for each scored training clip.
    """

    predictor: Predictor
    validating: np.ndarray
    class_weights: dict[str, float]
    events: list[ProgressEvent]
    seconds: float
    predictions: pd.DataFrame = field(default_factory=pd.DataFrame)

    @cached_property
    def curves(self) -> pd.DataFrame:
        """The metrics of the model's training, with a row for each epoch."""
        return self.stage(TRAINING)

    def stage(self, name: str) -> pd.DataFrame:
        """Return the metrics of one stage, with a row for each of its events."""
        rows = {event.number: event.metrics for event in self.events if event.stage == name}
        return pd.DataFrame.from_dict(rows, orient="index")

    @property
    def resolved_settings(self) -> dict[str, Any]:
        """The settings that may be `auto`, with the values that this fit used."""
        model = self.predictor.model
        n_rows = int((~self.validating).sum())
        n_features = 0 if self.predictor.columns is None else len(self.predictor.columns)
        names = [*model.adaptive, *model.automatic(n_rows, n_features)]
        return model.flat_settings(names) | model.resolved(n_rows, n_features)

    @property
    def choice(self) -> str | None:
        """A sentence on which recipe validation chose, or None if there was no choice."""
        for event in self.events:
            if event.stage == CHOICE_STAGE:
                return describe_choice(event.metrics)
        return None

    @property
    def converged(self) -> bool | None:
        """Whether the solver converged, or None if the model has no test of that."""
        if "converged" not in self.curves:
            return None
        return bool(self.curves["converged"].iloc[-1])


class PreparedData(NamedTuple):
    """A fitted preprocessor, the rows that it has preprocessed, and a mask of those set aside to validate on."""

    preprocessor: Preprocessing
    data: TrainingData
    validating: np.ndarray


class _FittedModel(NamedTuple):
    """A model with all of its settings chosen, its weights, and a mask of the rows that it validated on."""

    model: Model
    weights: Weights
    validating: np.ndarray


def fit_predictor(model: Model, task: Task, rows: Rows, context: FitContext, start: Predictor | None = None) -> Fit:
    """Fit the preprocessing and the model on these rows. This overwrites `rows.features`.

    The preprocessing of a `start` is kept, and its weights, if it has any, are trained further.
    """
    events = []
    started = time.perf_counter()

    def record(event: ProgressEvent) -> None:
        if event.metrics:
            events.append(event)
        context.observer(event)
        context.pruner(event)

    recording_context = replace(context, observer=record)
    preprocessor = start.preprocessor if start else None
    preprocessor, data, validating = prepare_training_data(model, rows, recording_context, preprocessor)
    del rows  # after selection, most of it is no longer needed

    if start and start.weights:
        model = model.with_recipe()
        weights = model.fit(data, recording_context, start.weights)
    else:
        model, weights, validating = _fit_best_recipe(model, data, validating, recording_context)

    predictor = Predictor(model.with_scoring_device(context.device), preprocessor, weights, task)
    class_weights = dict(zip(task.classes, data.class_weights.tolist(), strict=False))
    return Fit(predictor, validating, class_weights, events, time.perf_counter() - started)


def prepare_training_data(
    model: Model, rows: Rows, context: FitContext, preprocessor: Preprocessing | None = None
) -> PreparedData:
    """Set aside any rows to validate on, fit a preprocessor on the others unless one is given, and apply it.

    This overwrites `rows.features`, so that a fit holds them only once.
    """
    if model.holdout_share:
        validating = group_holdout(rows.labels, rows.groups, model.holdout_share)
    else:
        validating = np.zeros(len(rows), bool)

    train = rows
    validation = None
    if validating.any():
        train, validation = _split_in_place(rows, validating)

    if preprocessor:
        features = preprocessor.transform_in_place(train.features)
    else:
        preprocessor, features = preprocessor_class_for(model).fit_transform_in_place(model, train, context)
    if validation:
        validation = replace(validation, features=preprocessor.transform_in_place(validation.features))

    data = TrainingData(replace(train, features=features), validation, _compute_class_weights(model, train))
    return PreparedData(preprocessor, data, validating)


def _fit_best_recipe(model: Model, data: TrainingData, validating: np.ndarray, context: FitContext) -> _FittedModel:
    """Fit a model's defaults, or a rival recipe that validates better."""
    train = data.train
    chosen = model.with_recipe()
    n_clips = len(train) if train.augmented is None else int(np.count_nonzero(~train.augmented))
    rivals = {} if model.frames else model.rivals(n_clips, train.features.shape[1])

    if rivals and data.validation:
        winner = choose_recipe(chosen, rivals, data, context)
        winner.report_epochs(context)
        return _FittedModel(winner.model, winner.weights, validating)

    if rivals:
        set_aside = group_holdout(train.labels, train.groups, RECIPE_VALIDATION_SHARE)
        if set_aside.any():
            rest, validation = _split_in_place(train, set_aside)
            winner = choose_recipe(chosen, rivals, replace(data, train=rest, validation=validation), context)
            if winner.model.holdout_share:
                winner.report_epochs(context)
                return _FittedModel(winner.model, winner.weights, set_aside)
            # The winner needs no rows to validate on, so it is fitted again on all of them.
            chosen = winner.model
            _swap_masked_to_end(train.features, set_aside)  # swapping again puts the rows back

    return _FittedModel(chosen, chosen.fit(data, context), validating)


def _compute_class_weights(model: Model, rows: Rows) -> np.ndarray:
    counts = rows.counts()
    if model.class_weight == "none" or rows.values is not None:
        return np.ones(len(counts))
    mean_count = len(rows) / np.count_nonzero(counts)
    return np.divide(mean_count, counts, out=np.ones(len(counts)), where=counts > 0)


def _split_in_place(rows: Rows, validating: np.ndarray) -> tuple[Rows, Rows]:
    """Return the rows to train on, and the masked ones without their augmentations. This reorders `rows.features`."""
    rows = replace(rows, **{name: values.copy() for name, values in rows.arrays.items() if name != "features"})
    for values in rows.arrays.values():
        _swap_masked_to_end(values, validating)

    boundary = np.count_nonzero(~validating)
    validation = rows[boundary:]
    if validation.augmented is not None:
        validation = validation[~validation.augmented]
    return rows[:boundary], validation


def _swap_masked_to_end(values: np.ndarray, mask: np.ndarray) -> None:
    boundary = np.count_nonzero(~mask)
    early = np.flatnonzero(mask[:boundary])
    late = boundary + np.flatnonzero(~mask[boundary:])
    values[early], values[late] = values[late], values[early]
