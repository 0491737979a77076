"""What the training loop is told, and what it reports: its settings, its stages and an epoch's scores.

This file doesn't import torch, so that a stored network can be read without it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from cry_experiments.models.base import Model

if TYPE_CHECKING:
    from torch import Tensor, nn

_MIN_AUTO_EPOCHS = 10


class TrainingSettings(Model):
    """The settings of training by minibatches, and the batches and epochs that follow from them."""

    epochs: PositiveInt | Literal["auto"] = Field("auto", description="auto: enough for `steps`, and at least 10")
    steps: PositiveInt = 200
    batch_size: int = Field(128, ge=2)
    last_batch: Literal["even", "short"] = Field("even", description="even: all batches of near-equal size")
    learning_rate: float = Field(1e-3, gt=0)
    schedule: Literal["one_cycle", "constant", "step"] = "one_cycle"
    decay: float = Field(0.95, gt=0, le=1, description="What the `step` schedule multiplies the rate by")
    decay_epochs: PositiveInt = 20
    weight_decay: float = Field(0, ge=0)
    gradient_clip: float = Field(0, ge=0, description="The largest norm of a gradient; 0 for no limit")
    mixup: float = Field(0, ge=0, description="Both parameters of the beta distribution; 0 for no mixup")
    input_noise: float = Field(0, ge=0)
    validation_share: float = Field(0, ge=0, lt=1)
    patience: int = Field(0, ge=0, description="Epochs without a better `monitor` before stopping; 0 never stops")
    monitor: Literal["val_uar", "val_accuracy", "val_loss"] = "val_uar"

    @model_validator(mode="after")
    def _check_patience(self) -> Self:
        if self.patience and not self.validation_share:
            raise ValueError("patience needs rows to validate on: also set validation_share, to 0.15 say")
        return self

    @property
    def holdout_share(self) -> float:
        return self.validation_share

    def batch_sizes(self, rows: int) -> list[int]:
        """Return the sizes of an epoch's batches. None has a single row, which batch norm refuses."""
        if self.last_batch == "short":
            full_batches = max(rows - 2, 0) // self.batch_size
            return [self.batch_size] * full_batches + [rows - full_batches * self.batch_size]
        count = max(1, min(math.ceil(rows / self.batch_size), rows // 2))
        size, remainder = divmod(rows, count)
        return [size + 1] * remainder + [size] * (count - remainder)

    def automatic(self, rows: int, features: int) -> dict[str, Any]:
        return {"epochs": max(_MIN_AUTO_EPOCHS, math.ceil(self.steps / len(self.batch_sizes(rows))))}

    def max_epochs(self, rows: int) -> int:
        """Return the number of epochs on so many rows, unless training stops early."""
        return self.resolved(rows, features=0).get("epochs", self.epochs)

    def expected_iterations(self, rows: int) -> tuple[int, int]:
        most = self.max_epochs(rows)
        likely = min(3 * self.patience, most) if self.patience else most
        return likely, most

    def with_iterations(self, iterations: int) -> Self:
        return self.changed({"epochs": iterations})


class ParameterGroup(NamedTuple):
    """Parameters that share a learning rate."""

    parameters: Iterable[nn.Parameter]
    learning_rate: float


@dataclass(frozen=True)
class Stage:
    """A run of epochs with one optimiser and one schedule."""

    network: nn.Module
    epochs: range
    """Their numbers within the whole fit, which begins at 1."""
    parameter_groups: Sequence[ParameterGroup]
    """What is trained. The last group's learning rate is logged."""
    train_inputs: Callable[[Tensor], Tensor]
    """Returns the network's input, given the positions of training rows."""
    validation_inputs: Callable[[Tensor], Tensor]
    progress: tuple[float, float] = (0, 1)
    """The share of the fit's work that is done before this stage, and after it."""
    mixed_precision: bool = False


def epoch_scores(prefix: str, labels: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """Compute accuracy, and the means of precision, recall and F1 over the classes in `labels`."""
    classes = np.unique(labels)

    def count_by_class(values: np.ndarray) -> np.ndarray:
        return np.bincount(values, minlength=classes[-1] + 1)[classes]

    hits = count_by_class(labels[labels == predicted])
    true_counts = count_by_class(labels)
    predicted_counts = count_by_class(predicted)
    return {
        f"{prefix}_accuracy": float(hits.sum() / len(labels)),
        f"{prefix}_precision": float(np.mean(hits / predicted_counts.clip(min=1))),
        f"{prefix}_recall": float(np.mean(hits / true_counts)),
        f"{prefix}_f1": float(np.mean(2 * hits / (true_counts + predicted_counts))),
    }


def validation_metrics(loss: float, labels: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """Return all that a classifier reports of its validation rows after an epoch."""
    scores = epoch_scores("val", labels, predicted)
    return {"val_loss": loss, "val_uar": scores["val_recall"], **scores}
