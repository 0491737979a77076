"""Fitting a predictor on training rows. Nothing here ever receives a held-out row.

Where a model has rival recipes, training subjects that are set aside to validate on choose among them.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from cry_experiments.common.progress import TRAINING, FitContext, ProgressEvent
from cry_experiments.data.rows import Rows, block_slices
from cry_experiments.evaluation.task import Task
from cry_experiments.models.base import RECIPE_VALIDATION_SHARE, Model, TrainingData, Weights
from cry_experiments.pipeline.predictor import Predictor, Preprocessing, preprocessor_class_for
from cry_experiments.splitting import group_holdout

CHOICE_STAGE = "choice"
"""The stage of the event that reports each recipe's loss, and which one won."""
_DEFAULT_RECIPE = "small"
_TEMPERATURES = np.geomspace(0.1, 10, 41)
_ROWS_AT_ONCE = 512


@dataclass(frozen=True)
class Fit:
    """A fitted predictor, with the record of its training.

    `fit_predictor` makes one, and `fit_fold` adds its predictions. It can be pickled, so a worker can return it.

    Attributes:
        validating: A mask of the training rows that were set aside to validate on.
        class_weights: Each class's weight in the loss. It is empty in a regression.
        events: Every event with metrics that the fit reported, such as its epochs and a selector's generations.
        seconds: How long preprocessing and training took.
        predictions: A row for each held-out clip. The final fit also has one for each scored training clip.
        inner_predictions: If its job asked for them, the out-of-fold predictions within its training clips.
    """

    predictor: Predictor
    validating: np.ndarray
    class_weights: dict[str, float]
    events: list[ProgressEvent]
    seconds: float
    predictions: pd.DataFrame = field(default_factory=pd.DataFrame)
    inner_predictions: pd.DataFrame = field(default_factory=pd.DataFrame)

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
                return _describe_choice(event.metrics)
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
        (model, weights, epochs), validating = _fit_best_recipe(model, data, validating, recording_context)
        for epoch in epochs:
            record(epoch)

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


def _compute_class_weights(model: Model, rows: Rows) -> np.ndarray:
    counts = rows.weighted_counts()
    if model.class_weight == "none" or rows.values is not None:
        return np.ones(len(counts))
    mean_count = counts.sum() / np.count_nonzero(counts)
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
    return rows[:boundary], validation.resampled()  # so that no score on them needs weights


def _swap_masked_to_end(values: np.ndarray, mask: np.ndarray) -> None:
    boundary = np.count_nonzero(~mask)
    early = np.flatnonzero(mask[:boundary])
    late = boundary + np.flatnonzero(~mask[boundary:])
    values[early], values[late] = values[late], values[early]


# Choosing among recipes


class _FittedRecipe(NamedTuple):
    """One recipe's model, with the weights that it learnt and any epochs that are still to be reported."""

    model: Model
    weights: Weights
    epochs: list[ProgressEvent]


def _fit_best_recipe(
    model: Model, data: TrainingData, validating: np.ndarray, context: FitContext
) -> tuple[_FittedRecipe, np.ndarray]:
    """Fit a model's defaults, or a rival that validates better. Also return a mask of the rows that it validated on."""
    train = data.train
    chosen = model.with_recipe()
    n_clips = len(train) if train.augmented is None else int(np.count_nonzero(~train.augmented))
    rivals = {} if model.frames else model.rivals(n_clips, train.features.shape[1])

    if rivals and data.validation:
        return _choose_recipe(chosen, rivals, data, context), validating

    if rivals:
        set_aside = group_holdout(train.labels, train.groups, RECIPE_VALIDATION_SHARE)
        if set_aside.any():
            rest, validation = _split_in_place(train, set_aside)
            winner = _choose_recipe(chosen, rivals, replace(data, train=rest, validation=validation), context)
            if winner.model.holdout_share:
                return winner, set_aside
            # The winner needs no rows to validate on, so it is fitted again on all of them.
            chosen = winner.model
            _swap_masked_to_end(train.features, set_aside)  # swapping again puts the rows back

    return _FittedRecipe(chosen, chosen.fit(data, context), epochs=[]), validating


def _choose_recipe(
    defaults: Model, rivals: Mapping[str, Model], data: TrainingData, context: FitContext
) -> _FittedRecipe:
    """Fit the defaults and each rival on the training rows, and return the winner.

    A rival wins only if its validation loss is lower than that of the defaults by more than a standard error.
    """
    validation = cast(Rows, data.validation)
    row_weights = data.class_weights[validation.labels] / data.class_weights[validation.labels].sum()
    models = {_DEFAULT_RECIPE: defaults, **rivals}
    recipes = {name: _fit_recipe(name, model, data, context) for name, model in models.items()}
    losses = {name: _compute_row_losses(recipe, validation, row_weights) for name, recipe in recipes.items()}

    def gain_over_defaults(name: str) -> float:
        return _gain_less_standard_error(losses[_DEFAULT_RECIPE] - losses[name], row_weights, validation.groups)

    winner = max(recipes, key=gain_over_defaults)
    metrics = {f"{name}_loss": float(loss.sum()) for name, loss in losses.items()}
    metrics |= {f"{name}_won": float(name == winner) for name in recipes}
    context.observer(ProgressEvent(1, 1, metrics, CHOICE_STAGE))
    return recipes[winner]


def _describe_choice(metrics: Mapping[str, float]) -> str:
    """Return a sentence on the metrics that `_choose_recipe` has reported."""
    names = [key.removesuffix("_loss") for key in metrics if key.endswith("_loss")]
    winner = max(names, key=lambda name: metrics[f"{name}_won"])
    losses = ", ".join(f"{name} {metrics[f'{name}_loss']:.3f}" for name in names)
    return f"Validation on training subjects chose the {winner} recipe (losses: {losses})."


def _fit_recipe(name: str, model: Model, data: TrainingData, context: FitContext) -> _FittedRecipe:
    """Fit one recipe. Only its validation loss is reported for now, as a stage with the recipe's name."""
    epochs = []

    def observe(epoch: ProgressEvent) -> None:
        epochs.append(epoch)
        context.observer(ProgressEvent(epoch.number, epoch.of, {"val_loss": epoch.metrics["val_loss"]}, name))

    checkpoints = context.checkpoints / name if context.checkpoints else None
    weights = model.fit(data, replace(context, observer=observe, checkpoints=checkpoints))
    return _FittedRecipe(model, weights, epochs)


def _compute_row_losses(recipe: _FittedRecipe, rows: Rows, row_weights: np.ndarray) -> np.ndarray:
    """Return each row's weighted squared error or log loss.

    The log loss is taken at its best temperature. Noise and mixup make a model sound unsure, which calibration mends.
    """
    blocks = block_slices(len(rows), _ROWS_AT_ONCE)
    logits = np.concatenate([recipe.model.logits(recipe.weights, rows.features[block]) for block in blocks])
    if rows.values is not None:
        return row_weights * (logits[:, 0] - rows.values) ** 2

    true_class = np.arange(len(rows)), rows.labels
    losses = [-row_weights * log_softmax(logits / temperature, axis=1)[true_class] for temperature in _TEMPERATURES]
    return min(losses, key=np.sum)


def _gain_less_standard_error(gains: np.ndarray, row_weights: np.ndarray, groups: np.ndarray) -> float:
    """Return the rows' total gain, less its standard error over subjects."""
    _, group_codes = np.unique(groups, return_inverse=True)
    deviations = np.bincount(group_codes, gains - row_weights * gains.sum())
    return float(gains.sum() - np.linalg.norm(deviations))
