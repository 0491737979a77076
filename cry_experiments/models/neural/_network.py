"""What the neural networks share: their training settings, and the way from weights to scores.

torch takes seconds to import, so it waits until it is needed. A network with `outputs` of its own predicts without it.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from cry_experiments.common.progress import FitContext
from cry_experiments.data.rows import block_slices
from cry_experiments.models.base import (
    BOTH_TASKS,
    PREPROCESSING_SETTINGS,
    RECIPE_VALIDATION_SHARE,
    Model,
    TrainingData,
    Weights,
)
from cry_experiments.models.neural._torchmetrics import import_torchmetrics_lazily
from feature_store.errors import InputError
from feature_store.pretrained import require_working_torchvision
from feature_store.runtime.process import is_dedicated

if TYPE_CHECKING:
    from torch import Tensor, nn


EARLY_STOPPING = ("validation_share", "patience", "monitor")
_FEWEST_ROWS_FOR_A_RIVAL = 1000
_ROWS_FOR_EACH_FEATURE = 10


def is_tall(rows: int, features: int) -> bool:
    """Whether a table has rows enough to learn, without added noise, how its features interact."""
    return rows >= _ROWS_FOR_EACH_FEATURE * features


@dataclass(frozen=True)
class Stage:
    """Some epochs with one optimiser and one schedule."""

    network: nn.Module
    epochs: range
    rates: Sequence[tuple[Iterable[nn.Parameter], float]]
    train: Callable[[Tensor], Tensor]
    """From row numbers, the network's input."""
    validation: Callable[[Tensor], Tensor]
    shares: tuple[float, float] = (0, 1)
    """How much of the fit's work is done before it and after it."""
    mixed_precision: bool = False


class Network(Model):
    requirements: ClassVar[tuple[str, ...]] = ("torch",)
    tasks: ClassVar[tuple[str, ...]] = BOTH_TASKS
    architecture: ClassVar[tuple[str, ...]]
    """The settings that decide what the weights mean."""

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
    def _patience_has_something_to_watch(self) -> Self:
        if self.patience and not self.validation_share:
            raise ValueError("patience needs rows to validate on: also set validation_share, to 0.15 say")
        return self

    @abstractmethod
    def build(self, n_features: int, n_classes: int) -> nn.Module: ...

    def recipes(self, rows: int, features: int) -> dict[str, Mapping[str, Any]]:
        """Values of the adaptive settings that suit a large corpus of this shape, by the recipe's name."""
        return {}

    def rivals(self, rows: int, features: int) -> dict[str, Self]:
        if rows < _FEWEST_ROWS_FOR_A_RIVAL:
            return {}
        rivals = {}
        for name, recipe in self.recipes(rows, features).items():
            if self.epochs != "auto":
                recipe = {**recipe, "steps": self.steps}
            if self.with_recipe(recipe) != self.with_recipe():  # given settings may leave a recipe nothing to change
                rivals[name] = self._stopping_early(recipe, rows)
        return rivals

    def _stopping_early(self, recipe: Mapping[str, Any], rows: int) -> Self:
        """Settle on a recipe, with early stopping unless the user has turned validation off."""
        if "validation_share" not in self.unset_settings and not self.validation_share:
            return self.with_recipe(recipe)
        _, epochs = self.with_recipe(recipe).expected_iterations(rows)
        # One cycle gains most as its rate falls, so the patience must outlast the plateau at its peak.
        stopping = {
            "validation_share": RECIPE_VALIDATION_SHARE,
            "patience": math.ceil(epochs / 2),
            "monitor": "val_loss",
        }
        return self.with_recipe({**recipe, **stopping})

    def forward(self, network: nn.Module, features: Tensor) -> tuple[Tensor, Tensor | float]:
        """The logits, and any penalty to add to the loss."""
        return network(features), 0.0

    def rates(self, network: nn.Module) -> list[tuple[Iterable[nn.Parameter], float]]:
        """Groups of parameters, each with its learning rate. The last one's is logged."""
        return [(network.parameters(), self.learning_rate)]

    def stages(self, network: nn.Module, data: TrainingData, context: FitContext) -> Iterator[Stage]:
        import torch

        train, validation = (
            torch.from_numpy(rows.features).to(context.device)
            for rows in (data.train, data.validation or data.train[:0])
        )
        epochs = range(1, self.expected_iterations(len(data.train))[1] + 1)
        rates = self.rates(network)
        yield Stage(network, epochs, rates, partial(train.index_select, 0), partial(validation.index_select, 0))

    @property
    def holdout_share(self) -> float:
        return self.validation_share

    def device(self, asked: str) -> str:
        from cry_experiments.models.neural._devices import choose_device

        require_working_torchvision()
        return choose_device(asked)

    def batches(self, rows: int) -> list[int]:
        """Their sizes. None has a single row, which batch norm refuses."""
        count = max(1, min(math.ceil(rows / self.batch_size), rows // 2))
        if self.last_batch == "even":
            return [rows // count + (batch < rows % count) for batch in range(count)]
        full = max(rows - 2, 0) // self.batch_size
        return [self.batch_size] * full + [rows - full * self.batch_size]

    def automatic(self, rows: int, features: int) -> dict[str, Any]:
        return {"epochs": max(10, math.ceil(self.steps / len(self.batches(rows))))}

    def expected_iterations(self, rows: int) -> tuple[int, int]:
        most = self.resolved(rows, 0).get("epochs", self.epochs)
        return min(3 * self.patience, most) or most, most

    def with_iterations(self, length: int) -> Self:
        return self.changed({"epochs": length})

    def for_further_training(self, settings: Mapping[str, Any]) -> Self:
        changed = self.changed(settings)
        for name in (*PREPROCESSING_SETTINGS, *self.architecture):
            if getattr(changed, name) != getattr(self, name):
                raise InputError(f"The stored weights need {name} = {getattr(self, name)}. Leave that setting out.")
        return changed

    def load_libraries(self) -> None:
        if is_dedicated():
            import_torchmetrics_lazily()
        from cry_experiments.models.neural import _lightning  # noqa: F401

    def fit(self, data: TrainingData, context: FitContext, start: Weights | None = None) -> Weights:
        import torch

        from cry_experiments.models.neural._devices import forked_rng
        from cry_experiments.models.neural._lightning import train

        values = data.train.values
        shape = (math.prod(data.train.features.shape[1:]), len(data.train.classes) if values is None else 1)
        with forked_rng(context.device):
            torch.manual_seed(context.seed)
            network = self.restore(start) if start else self.build(*shape)
            for stage in self.stages(network, data, context):
                train(self, stage, data, context)
        weights = {"shape": np.array(shape)} | {
            name: value.cpu().numpy() for name, value in network.state_dict().items()
        }
        return (
            weights
            if values is None
            else weights | {"rescaling": self._rescaling(weights, data.train.features, values)}
        )

    def _rescaling(self, weights: Weights, features: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The line from outputs to labels. It undoes their standardising, and the shrinking that noise causes."""
        outputs = np.concatenate([self.logits(weights, features[block]) for block in block_slices(len(features), 512)])
        return np.linalg.lstsq(np.column_stack([outputs, np.ones(len(outputs))]), values)[0]

    def skeleton(self, weights: Weights) -> nn.Module:
        """A network that these weights fit."""
        return self.build(*weights["shape"].tolist())

    def restore(self, weights: Weights) -> nn.Module:
        import torch

        from cry_experiments.models.neural._devices import forked_rng

        with forked_rng("cpu"):
            network = self.skeleton(weights)
        network.load_state_dict(
            {name: torch.tensor(value) for name, value in weights.items() if name not in ("shape", "rescaling")}
        )
        return network

    def logits(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        outputs = self.outputs(weights, features)
        return np.polyval(weights["rescaling"], outputs.astype(float)) if "rescaling" in weights else outputs

    def outputs(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        """What the last layer gives, once training is over."""
        import torch

        with torch.no_grad():
            return self.forward(self.restore(weights).eval(), torch.from_numpy(features))[0].numpy()

    def importances(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        """Gradient times input, for the score of each row's answer."""
        import torch
        from threadpoolctl import threadpool_limits

        rows = torch.tensor(features, requires_grad=True)
        with threadpool_limits(1):  # on a busy machine, threads spend far longer waiting for each other than they save
            logits, _ = self.forward(self.restore(weights).eval(), rows)
            (gradient,) = torch.autograd.grad(logits.amax(dim=1).sum(), rows)
        return np.abs(gradient.numpy() * (features - features.mean(axis=0))).mean(axis=0)
