"""What the torch networks share: how they are fitted, restored from their weights, and scored.

torch takes seconds to import, so it waits until it is needed. A network with `outputs` of its own predicts without it.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from cry_experiments.common.progress import FitContext
from cry_experiments.data.rows import block_slices
from cry_experiments.models.base import (
    BOTH_TASKS,
    PREPROCESSING_SETTINGS,
    RECIPE_VALIDATION_SHARE,
    TrainingData,
    Weights,
)
from cry_experiments.models.neural._torchmetrics import import_torchmetrics_lazily
from cry_experiments.models.neural._training import ParameterGroup, Stage, TrainingSettings
from feature_store.errors import InputError
from feature_store.pretrained import require_working_torchvision
from feature_store.runtime import is_dedicated

if TYPE_CHECKING:
    from torch import Tensor, nn

EARLY_STOPPING_SETTINGS = ("validation_share", "patience", "monitor")

_MIN_ROWS_FOR_RIVALS = 1000
_TALL_ROWS_PER_FEATURE = 10


class Network(TrainingSettings):
    """A model that trains a torch network. A subclass defines `build` and `architecture`.

    Its weights are the network's state dict, and the `shape` that `build` was given. In a regression they also hold
    `rescaling`: the slope and intercept that turn an output into the target's units.
    """

    requirements: ClassVar[tuple[str, ...]] = ("torch",)
    tasks: ClassVar[tuple[str, ...]] = BOTH_TASKS
    architecture: ClassVar[tuple[str, ...]]
    """The settings that decide what the weights mean."""

    # What a subclass defines or overrides

    @abstractmethod
    def build(self, n_features: int, n_classes: int) -> nn.Module:
        """Return a new, untrained network."""

    def build_for(self, weights: Weights) -> nn.Module:
        """Return a network that these weights can be loaded into."""
        return self.build(*weights["shape"].tolist())

    def forward(self, network: nn.Module, features: Tensor) -> tuple[Tensor, Tensor | float]:
        """Return the logits, and any penalty to add to the loss."""
        return network(features), 0.0

    def outputs(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        """Return what the trained network's last layer gives."""
        import torch

        with torch.no_grad():
            logits, _ = self.forward(self.restore(weights).eval(), torch.from_numpy(features))
        return logits.numpy()

    def parameter_groups(self, network: nn.Module) -> list[ParameterGroup]:
        """Return the parameters to train, with their learning rates."""
        return [ParameterGroup(network.parameters(), self.learning_rate)]

    def stages(self, network: nn.Module, data: TrainingData, context: FitContext) -> Iterator[Stage]:
        """Yield the stages of training, each once the one before has been trained. By default there is one."""
        import torch

        validation_rows = data.validation or data.train[:0]
        train = torch.from_numpy(data.train.features).to(context.device)
        validation = torch.from_numpy(validation_rows.features).to(context.device)
        yield Stage(
            network,
            epochs=range(1, self.max_epochs(len(data.train)) + 1),
            parameter_groups=self.parameter_groups(network),
            train_inputs=partial(train.index_select, 0),
            validation_inputs=partial(validation.index_select, 0),
        )

    def recipes(self, rows: int, features: int) -> dict[str, Mapping[str, Any]]:
        """Return values of the adaptive settings that suit a large corpus of this shape, by the recipe's name."""
        return {}

    # Fitting and predicting

    def fit(self, data: TrainingData, context: FitContext, start: Weights | None = None) -> Weights:
        import torch

        from cry_experiments.models.neural._devices import forked_rng
        from cry_experiments.models.neural._lightning import train_stage

        rows = data.train
        n_features = math.prod(rows.features.shape[1:])
        n_outputs = len(rows.classes) if rows.values is None else 1
        with forked_rng(context.device):
            torch.manual_seed(context.seed)
            network = self.restore(start) if start else self.build(n_features, n_outputs)
            for stage in self.stages(network, data, context):
                train_stage(stage, self, self.forward, data, context)

        weights = {"shape": np.array([n_features, n_outputs])}
        weights |= {name: value.cpu().numpy() for name, value in network.state_dict().items()}
        if rows.values is not None:
            weights["rescaling"] = self._fit_rescaling(weights, rows.features, rows.values)
        return weights

    def logits(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        outputs = self.outputs(weights, features)
        if "rescaling" in weights:
            return np.polyval(weights["rescaling"], outputs.astype(float))
        return outputs

    def importances(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        """Return gradient times input, for the score of each row's answer."""
        import torch
        from threadpoolctl import threadpool_limits

        inputs = torch.tensor(features, requires_grad=True)
        with threadpool_limits(1):  # on a busy machine, threads spend far longer waiting for each other than they save
            logits, _ = self.forward(self.restore(weights).eval(), inputs)
            (gradient,) = torch.autograd.grad(logits.amax(dim=1).sum(), inputs)
        return np.abs(gradient.numpy() * (features - features.mean(axis=0))).mean(axis=0)

    def restore(self, weights: Weights) -> nn.Module:
        """Return the torch network that these weights describe, leaving torch's random state as it was."""
        import torch

        from cry_experiments.models.neural._devices import forked_rng

        with forked_rng("cpu"):
            network = self.build_for(weights)
        state = {name: torch.tensor(value) for name, value in weights.items() if name not in ("shape", "rescaling")}
        network.load_state_dict(state)
        return network

    def device(self, asked: str) -> str:
        from cry_experiments.models.neural._devices import choose_device

        require_working_torchvision()
        return choose_device(asked)

    def load_libraries(self) -> None:
        if is_dedicated():
            import_torchmetrics_lazily()
        from cry_experiments.models.neural import _lightning  # noqa: F401

    def _fit_rescaling(self, weights: Weights, features: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Fit the line from outputs to targets. It undoes their standardising, and the shrinking that noise causes."""
        outputs = np.concatenate([self.outputs(weights, features[block]) for block in block_slices(len(features), 512)])
        return np.linalg.lstsq(np.column_stack([outputs, np.ones(len(outputs))]), values)[0]

    # Other settings of the same network

    def for_further_training(self, settings: Mapping[str, Any]) -> Self:
        changed = self.changed(settings)
        for name in (*PREPROCESSING_SETTINGS, *self.architecture):
            if getattr(changed, name) != getattr(self, name):
                raise InputError(f"The stored weights need {name} = {getattr(self, name)}. Leave that setting out.")
        return changed

    def rivals(self, rows: int, features: int) -> dict[str, Self]:
        if rows < _MIN_ROWS_FOR_RIVALS:
            return {}
        rivals = {}
        for name, recipe in self.recipes(rows, features).items():
            if self.epochs != "auto":
                recipe = {**recipe, "steps": self.steps}
            if self.with_recipe(recipe) != self.with_recipe():  # given settings may leave a recipe nothing to change
                rivals[name] = self._with_early_stopping(recipe, rows)
        return rivals

    def _with_early_stopping(self, recipe: Mapping[str, Any], rows: int) -> Self:
        """Return this model under a recipe, with early stopping unless the user has turned validation off."""
        if "validation_share" not in self.unset_settings and not self.validation_share:
            return self.with_recipe(recipe)
        # One cycle gains most as its rate falls, so the patience must outlast the plateau at its peak.
        patience = math.ceil(self.with_recipe(recipe).max_epochs(rows) / 2)
        stopping = {"validation_share": RECIPE_VALIDATION_SHARE, "patience": patience, "monitor": "val_loss"}
        return self.with_recipe({**recipe, **stopping})


def is_tall(rows: int, features: int) -> bool:
    """Return whether a table has rows enough to learn, without added noise, how its features interact."""
    return rows >= _TALL_ROWS_PER_FEATURE * features
