"""A pattern recognition network: tanh layers, mean squared error, and full-batch scaled conjugate gradient.

A layer is a matrix whose last row holds its biases. The optimiser sees all layers as one vector, which is a `point`.
"""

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
from cry_experiments.models.neural._training import validation_metrics

_LOGIT_SCALE = 5
"""Outputs of 1 and 0 then stand for near certainty, until calibration says better."""

_PROBE_DISTANCE = 5e-5
_INITIAL_DAMPING = 1e-6
_MAX_DAMPING = 1e20
_MIN_GRADIENT = 1e-10
_MAX_STEP_LENGTH = 1
"""Møller has no such limit. Without it, one long step can saturate tanh units for good."""


class PatternNet(Model):
    """A small tanh network in NumPy, which keeps the epoch with the lowest validation error."""

    search_space: ClassVar = {
        "hidden": [(10,), (26,), (64,), (128,)],
        "patience": Range(low=6, high=120, log=True),
        "clip": Range(low=1, high=5),
    }

    hidden: Annotated[tuple[PositiveInt, ...], CommaSeparated] = (26,)
    first_weights: Literal["small", "uniform"] = Field("small", description="uniform: from 0 to 1")
    epochs: PositiveInt = 1000
    validation_share: float = Field(0.15, ge=0, lt=1)
    patience: PositiveInt = Field(20, description="Epochs in a row without a lower validation error before stopping")

    def fit(self, data: TrainingData, context: FitContext, start: Weights | None = None) -> Weights:
        train = replace(data.train, features=data.train.features.astype(np.float64))
        widths = [train.features.shape[1], *self.hidden, len(train.classes)]
        shapes = [(inputs + 1, outputs) for inputs, outputs in pairwise(widths)]

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            return error_and_gradient(_unflatten(point, shapes), train, data.class_weights)

        best_point = self._initial_point(shapes, context.seed)
        best_epoch = 0
        best_error = np.inf
        steps = islice(scaled_conjugate_gradient(objective, best_point), self.epochs)
        for epoch, (point, error) in enumerate(steps, start=1):
            metrics = {"train_loss": error}
            if data.validation:
                outputs = _activations(_unflatten(point, shapes), data.validation.features)[-1]
                error, _ = _squared_error(outputs, data.validation, data.class_weights)
                metrics |= validation_metrics(error, data.validation.labels, outputs.argmax(axis=1))
            if error < best_error:
                best_point = point
                best_epoch = epoch
                best_error = error
            context.observer(ProgressEvent(epoch, self.epochs, metrics | {"best_epoch": best_epoch}))
            if epoch - best_epoch >= self.patience:
                break
        return {f"layer{depth}": layer for depth, layer in enumerate(_unflatten(best_point, shapes))}

    def logits(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        layers = [weights[f"layer{depth}"] for depth in range(len(weights))]
        return _LOGIT_SCALE * _activations(layers, features)[-1]

    @property
    def holdout_share(self) -> float:
        return self.validation_share

    def expected_iterations(self, rows: int) -> tuple[int, int]:
        return min(3 * self.patience, self.epochs), self.epochs

    def with_iterations(self, iterations: int) -> Self:
        return self.changed({"epochs": iterations})

    def _initial_point(self, shapes: list[tuple[int, int]], seed: int) -> np.ndarray:
        rng = np.random.default_rng(seed)
        if self.first_weights == "uniform":
            layers = [rng.uniform(size=shape) for shape in shapes]
        else:
            layers = [rng.normal(scale=0.3 / shape[0] ** 0.5, size=shape) for shape in shapes]
        return np.concatenate(layers, axis=None)


MODEL = PatternNet


def error_and_gradient(layers: Sequence[np.ndarray], rows: Rows, class_weights: np.ndarray) -> tuple[float, np.ndarray]:
    """Compute the network's error on the rows and, by backpropagation, its gradient as one vector."""
    activations = _activations(layers, rows.features)
    error, delta = _squared_error(activations[-1], rows, class_weights)
    gradients: list[np.ndarray] = []
    for depth in reversed(range(len(layers))):
        delta = delta * (1 - activations[depth + 1] ** 2)
        gradients.insert(0, np.vstack([activations[depth].T @ delta, delta.sum(axis=0)]))
        if depth > 0:
            delta = delta @ layers[depth][:-1].T
    return error, np.concatenate(gradients, axis=None)


def scaled_conjugate_gradient(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]], point: np.ndarray
) -> Iterator[tuple[np.ndarray, float]]:
    """Yield the point and its error after each step that succeeds, until the gradient vanishes.

    `objective` returns a point's error and gradient. The method (Møller, 1993) needs neither a learning rate nor a
    line search.
    """
    error, gradient = objective(point)
    direction = -gradient
    damping = _INITIAL_DAMPING
    for step in count(1):
        if np.linalg.norm(gradient) < _MIN_GRADIENT:
            return
        squared_norm = direction @ direction
        slope = -direction @ gradient
        probe = _PROBE_DISTANCE / np.sqrt(squared_norm)
        _, probed_gradient = objective(point + probe * direction)
        curvature = direction @ (probed_gradient - gradient) / probe

        # Raise the damping until a step lowers the error.
        while True:
            if curvature + damping * squared_norm <= 0:
                damping = -2 * curvature / squared_norm
            damping = max(damping, (abs(slope) * np.sqrt(squared_norm) / _MAX_STEP_LENGTH - curvature) / squared_norm)
            damped_curvature = curvature + damping * squared_norm
            candidate = point + slope / damped_curvature * direction
            new_error, new_gradient = objective(candidate)

            gain_ratio = 2 * damped_curvature * (error - new_error) / slope**2  # the actual gain over the predicted
            if gain_ratio >= 0.75:
                damping /= 4
            elif gain_ratio < 0.25:
                damping += damped_curvature * (1 - gain_ratio) / squared_norm
            if gain_ratio >= 0:
                break
            if np.isnan(gain_ratio) or damping >= _MAX_DAMPING:
                return

        restart = step % len(point) == 0
        beta = 0 if restart else new_gradient @ (new_gradient - gradient) / slope
        direction = beta * direction - new_gradient
        point = candidate
        error = new_error
        gradient = new_gradient
        yield point, error


def _unflatten(point: np.ndarray, shapes: list[tuple[int, int]]) -> list[np.ndarray]:
    ends = np.cumsum([inputs * outputs for inputs, outputs in shapes])
    return [values.reshape(shape) for values, shape in zip(np.split(point, ends[:-1]), shapes, strict=True)]


def _activations(layers: Sequence[np.ndarray], features: np.ndarray) -> list[np.ndarray]:
    """Return the input, and then each layer's output."""
    activations = [features]
    for layer in layers:
        activations.append(np.tanh(activations[-1] @ layer[:-1] + layer[-1]))
    return activations


def _squared_error(outputs: np.ndarray, rows: Rows, class_weights: np.ndarray) -> tuple[float, np.ndarray]:
    """Compute the mean squared distance from one-hot targets, and its gradient by each output."""
    residuals = outputs - np.eye(outputs.shape[1])[rows.labels]
    weighted = residuals * rows.sample_weight(class_weights)[:, None] / residuals.size
    return float((weighted * residuals).sum()), 2 * weighted
