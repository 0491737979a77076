"""A pattern recognition network: tanh layers, mean squared error, and full-batch scaled conjugate gradient."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count, islice, pairwise
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt

from cry_experiments.common.progress import FitContext, ProgressEvent
from cry_experiments.config import CommaSeparated
from cry_experiments.data.rows import Rows
from cry_experiments.models.base import Model, Range, TrainingData, Weights
from cry_experiments.models.neural._training import epoch_scores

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
    def holdout_share(self) -> float:
        return self.validation_share

    def expected_iterations(self, rows: int) -> tuple[int, int]:
        return min(3 * self.patience, self.epochs), self.epochs

    def with_iterations(self, length: int) -> Self:
        return self.changed({"epochs": length})

    def fit(self, data: TrainingData, context: FitContext, start: Weights | None = None) -> Weights:
        train = replace(data.train, features=data.train.features.astype(np.float64))
        first = self._first_layers([train.features.shape[1], *self.hidden, len(train.classes)], context.seed)

        def layers(point: np.ndarray) -> list[np.ndarray]:
            pieces = np.split(point, np.cumsum([layer.size for layer in first[:-1]]))
            return [piece.reshape(layer.shape) for piece, layer in zip(pieces, first, strict=True)]

        best, best_epoch, lowest = np.concatenate(first, axis=None), 0, np.inf
        steps = scaled_conjugate_gradient(
            lambda point: error_and_gradient(layers(point), train, data.class_weights), best
        )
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


_PROBE, _FIRST_DAMPING = 5e-5, 1e-6
_LONGEST_STEP = 1
"""Møller has no such limit. Without it, one long step can saturate tanh units for good."""
_LEAST_GRADIENT, _MOST_DAMPING = 1e-10, 1e20

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""From a point, the error and its gradient."""


def scaled_conjugate_gradient(objective: Objective, point: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
    """The point and its error after each step that succeeds, until the gradient vanishes."""
    error, gradient = objective(point)
    direction, damping = -gradient, _FIRST_DAMPING
    for steps in count(1):
        if np.linalg.norm(gradient) < _LEAST_GRADIENT:
            return
        square, slope = direction @ direction, -direction @ gradient
        probe = _PROBE / np.sqrt(square)
        curvature = direction @ (objective(point + probe * direction)[1] - gradient) / probe
        while True:
            if curvature + damping * square <= 0:
                damping = -2 * curvature / square
            damping = max(damping, (abs(slope) * np.sqrt(square) / _LONGEST_STEP - curvature) / square)
            damped = curvature + damping * square
            candidate = point + slope / damped * direction
            new_error, new_gradient = objective(candidate)
            as_predicted = 2 * damped * (error - new_error) / slope**2
            if as_predicted >= 0.75:
                damping /= 4
            elif as_predicted < 0.25:
                damping += damped * (1 - as_predicted) / square
            if as_predicted >= 0:
                break
            if np.isnan(as_predicted) or damping >= _MOST_DAMPING:
                return
        kept = 0 if steps % len(point) == 0 else new_gradient @ (new_gradient - gradient) / slope
        point, error, gradient, direction = candidate, new_error, new_gradient, kept * direction - new_gradient
        yield point, error
