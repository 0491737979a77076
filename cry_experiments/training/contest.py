"""Chooses between a model's defaults and their rivals, on training subjects that are set aside."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from scipy.special import log_softmax

from cry_experiments.common.progress import FitContext, ProgressEvent
from cry_experiments.data.rows import Rows, block_slices
from cry_experiments.models.base import Model, TrainingData, Weights

CHOICE = "choice"
"""The stage under which each recipe's loss is reported."""
DEFAULTS = "small"
"""The name of the recipe that a model's defaults make."""
_TEMPERATURES = np.geomspace(0.1, 10, 41)


@dataclass(frozen=True)
class Entrant:
    """One recipe's fit."""

    model: Model
    weights: Weights
    epochs: list[ProgressEvent]

    def accepted(self, context: FitContext) -> tuple[Model, Weights]:
        """Report its epochs as those of the fit itself, and give what it has learnt."""
        for epoch in self.epochs:
            context.observer(epoch)
        return self.model, self.weights


def best_of(defaults: Model, rivals: Mapping[str, Model], data: TrainingData, context: FitContext) -> Entrant:
    """Fit each on the training rows. A rival wins if its validation loss is lower by more than a standard error."""
    validation = cast(Rows, data.validation)
    shares = data.class_weights[validation.labels] / data.class_weights[validation.labels].sum()
    entrants = {name: _entrant(name, model, data, context) for name, model in {DEFAULTS: defaults, **rivals}.items()}
    losses = {
        name: _row_losses(entrant.model, entrant.weights, validation, shares) for name, entrant in entrants.items()
    }
    winner = max(entrants, key=lambda name: _sure_gain(losses[DEFAULTS] - losses[name], shares, validation.groups))
    metrics = {f"{name}_loss": float(loss.sum()) for name, loss in losses.items()}
    metrics |= {f"{name}_won": float(name == winner) for name in entrants}
    context.observer(ProgressEvent(1, 1, metrics, CHOICE))
    return entrants[winner]


def described(metrics: Mapping[str, float]) -> str:
    """Put into words what `best_of` has reported."""
    names = [key.removesuffix("_loss") for key in metrics if key.endswith("_loss")]
    winner = max(names, key=lambda name: metrics[f"{name}_won"])
    losses = ", ".join(f"{name} {metrics[f'{name}_loss']:.3f}" for name in names)
    return f"Validation on training subjects chose the {winner} recipe (losses: {losses})."


def _entrant(name: str, model: Model, data: TrainingData, context: FitContext) -> Entrant:
    epochs = []

    def observe(epoch: ProgressEvent) -> None:
        epochs.append(epoch)
        context.observer(ProgressEvent(epoch.number, epoch.of, {"val_loss": epoch.metrics["val_loss"]}, name))

    checkpoints = context.checkpoints / name if context.checkpoints else None
    return Entrant(model, model.fit(data, replace(context, observer=observe, checkpoints=checkpoints)), epochs)


def _row_losses(model: Model, weights: Weights, rows: Rows, shares: np.ndarray) -> np.ndarray:
    """Each row's squared error or log loss, times its share.

    The log loss is taken at its best temperature. Noise and mixup make a model sound unsure, which calibration mends.
    """
    logits = np.concatenate([model.logits(weights, rows.features[block]) for block in block_slices(len(rows), 512)])
    if rows.values is not None:
        return shares * (logits[:, 0] - rows.values) ** 2
    truth = np.arange(len(rows)), rows.labels
    return min(
        (-shares * log_softmax(logits / temperature, axis=1)[truth] for temperature in _TEMPERATURES), key=np.sum
    )


def _sure_gain(gains: np.ndarray, shares: np.ndarray, groups: np.ndarray) -> float:
    """The rows' total gain, less its standard error over subjects."""
    deviations = np.bincount(np.unique(groups, return_inverse=True)[1], gains - shares * gains.sum())
    return float(gains.sum() - np.linalg.norm(deviations))
