"""Choosing between a model's default recipe and its rivals, on training subjects that are set aside to validate on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from scipy.special import log_softmax

from cry_experiments.common.progress import FitContext, ProgressEvent
from cry_experiments.data.rows import Rows, block_slices
from cry_experiments.models.base import Model, TrainingData, Weights

CHOICE_STAGE = "choice"
"""The stage of the event that reports each recipe's loss, and which one won."""
_DEFAULT_RECIPE = "small"
_TEMPERATURES = np.geomspace(0.1, 10, 41)
_ROWS_AT_ONCE = 512


@dataclass(frozen=True)
class FittedRecipe:
    """One recipe's model, with the weights that it learnt and the epochs that it reported."""

    model: Model
    weights: Weights
    epochs: list[ProgressEvent]

    def report_epochs(self, context: FitContext) -> None:
        """Report its epochs as those of the fit itself."""
        for epoch in self.epochs:
            context.observer(epoch)


def choose_recipe(
    defaults: Model, rivals: Mapping[str, Model], data: TrainingData, context: FitContext
) -> FittedRecipe:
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


def describe_choice(metrics: Mapping[str, float]) -> str:
    """Return a sentence on the metrics that `choose_recipe` has reported."""
    names = [key.removesuffix("_loss") for key in metrics if key.endswith("_loss")]
    winner = max(names, key=lambda name: metrics[f"{name}_won"])
    losses = ", ".join(f"{name} {metrics[f'{name}_loss']:.3f}" for name in names)
    return f"Validation on training subjects chose the {winner} recipe (losses: {losses})."


def _fit_recipe(name: str, model: Model, data: TrainingData, context: FitContext) -> FittedRecipe:
    """Fit one recipe. Only its validation loss is reported for now, as a stage with the recipe's name."""
    epochs = []

    def observe(epoch: ProgressEvent) -> None:
        epochs.append(epoch)
        context.observer(ProgressEvent(epoch.number, epoch.of, {"val_loss": epoch.metrics["val_loss"]}, name))

    checkpoints = context.checkpoints / name if context.checkpoints else None
    weights = model.fit(data, replace(context, observer=observe, checkpoints=checkpoints))
    return FittedRecipe(model, weights, epochs)


def _compute_row_losses(recipe: FittedRecipe, rows: Rows, row_weights: np.ndarray) -> np.ndarray:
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
