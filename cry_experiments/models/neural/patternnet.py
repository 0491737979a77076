"""A pattern recognition network: tanh layers, mean squared error, and full-batch scaled conjugate gradient."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice, pairwise
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt

from cry_experiments.common.progress import FitContext, ProgressEvent
from cry_experiments.config import CommaSeparated
from cry_experiments.data.rows import Rows
from cry_experiments.models.base import Model, Range, TrainingData, Weights
from cry_experiments.models.neural._conjugate_gradient import descend
from cry_experiments.models.neural._epoch_scores import epoch_scores

_LOGITS_IN_AN_OUTPUT = 5
"""Outputs of 1 and 0 then stand for near certainty, until calibration says better."""


class PatternNet(Model):
    search_space: ClassVar = {
        "hidden": ["10", "26", "64", "128"],
        "patience": Range(low=6, high=120, log=True),
        "clip": Range(low=1, high=5),
    }

    hidden: Annotated[tuple[PositiveInt, ...], CommaSeparated] = (26,)
    first_weights: Literal["small", "uniform"] = Field("small", description="uniform: from 0 to 1")
    epochs: PositiveInt = 1000
    validation_share: float = Field(0.15, ge=0, lt=1)
    patience: PositiveInt = Field(20, description="Epochs in a row without a lower validation error before stopping")

    @property
    def share_to_validate(self) -> float:
        return self.validation_share

    def lengths(self, rows: int) -> tuple[int, int]:
        return min(3 * self.patience, self.epochs), self.epochs

    def shortened(self, length: int) -> Self:
        return self.changed({"epochs": length})

    def fit(self, data: TrainingData, context: FitContext, start: Weights | None = None) -> Weights:
        train = replace(data.train, features=data.train.features.astype(np.float64))
        first = self._first_layers([train.features.shape[1], *self.hidden, len(train.classes)], context.seed)

        def layers(point: np.ndarray) -> list[np.ndarray]:
            pieces = np.split(point, np.cumsum([layer.size for layer in first[:-1]]))
            return [piece.reshape(layer.shape) for piece, layer in zip(pieces, first, strict=True)]

        best, best_epoch, lowest = np.concatenate(first, axis=None), 0, np.inf
        steps = descend(lambda point: error_and_gradient(layers(point), train, data.class_weights), best)
        for epoch, (point, error) in enumerate(islice(steps, self.epochs), start=1):
            metrics = {"train_loss": error}
            if rows := data.validation:
                outputs = _activations(layers(point), rows.features)[-1]
                error, _ = _error(outputs, rows.labels, data.class_weights)
                scores = epoch_scores("val", rows.labels, outputs.argmax(axis=1))
                metrics |= {"val_loss": error, "val_uar": scores["val_recall"], **scores}
            if error < lowest:
                best, best_epoch, lowest = point, epoch, error
            context.observer(ProgressEvent(epoch, self.epochs, metrics | {"best_epoch": best_epoch}))
            if epoch - best_epoch >= self.patience:
                break
        return {f"layer{depth}": layer for depth, layer in enumerate(layers(best))}

    def logits(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        layers = [weights[f"layer{depth}"] for depth in range(len(weights))]
        return _LOGITS_IN_AN_OUTPUT * _activations(layers, features)[-1]

    def _first_layers(self, widths: list[int], seed: int) -> list[np.ndarray]:
        """The last row of each holds its biases."""
        rng, shapes = np.random.default_rng(seed), [(inputs + 1, outputs) for inputs, outputs in pairwise(widths)]
        if self.first_weights == "uniform":
            return [rng.uniform(size=shape) for shape in shapes]
        return [rng.normal(scale=0.3 / shape[0] ** 0.5, size=shape) for shape in shapes]


def error_and_gradient(layers: Sequence[np.ndarray], rows: Rows, class_weights: np.ndarray) -> tuple[float, np.ndarray]:
    activations = _activations(layers, rows.features)
    error, slope = _error(activations[-1], rows.labels, class_weights)
    gradients: list[np.ndarray] = []
    for depth in reversed(range(len(layers))):
        slope = slope * (1 - activations[depth + 1] ** 2)
        gradients.insert(0, np.vstack([activations[depth].T @ slope, slope.sum(axis=0)]))
        slope = slope @ layers[depth][:-1].T if depth else slope
    return error, np.concatenate(gradients, axis=None)


def _activations(layers: Sequence[np.ndarray], features: np.ndarray) -> list[np.ndarray]:
    activations = [features]
    for layer in layers:
        activations.append(np.tanh(activations[-1] @ layer[:-1] + layer[-1]))
    return activations


def _error(outputs: np.ndarray, labels: np.ndarray, class_weights: np.ndarray) -> tuple[float, np.ndarray]:
    """The mean squared distance from one-hot targets, and its slope along each output."""
    misses = outputs - np.eye(outputs.shape[1])[labels]
    weighted = misses * class_weights[labels, None] / misses.size
    return float((weighted * misses).sum()), 2 * weighted


MODEL = PatternNet
