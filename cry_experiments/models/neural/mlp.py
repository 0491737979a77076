"""A multilayer perceptron."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
from pydantic import Field, PositiveInt

from cry_experiments.config import CommaSeparated
from cry_experiments.models.base import Range, Weights
from cry_experiments.models.neural._network import EARLY_STOPPING_SETTINGS, Network, is_tall

if TYPE_CHECKING:
    from torch import nn

DropoutRate = Annotated[float, Field(ge=0, lt=1)]

_MODULES_PER_LAYER = 3
"""Linear, ReLU and dropout. The weights are named by their module's position."""

_TALL_RECIPE: dict[str, Any] = {
    "dropout": (0.1,),
    "steps": 1200,
    "batch_size": 256,
    "learning_rate": 0.005,
    "weight_decay": 1,
    "input_noise": 0,
}
"""For a table with many rows for each feature."""


class Mlp(Network):
    """Fully connected layers, with ReLU and dropout between them."""

    architecture = ("hidden",)
    adaptive = (*_TALL_RECIPE, *EARLY_STOPPING_SETTINGS)
    search_space: ClassVar = {
        "hidden": [(128,), (512,), (128, 128), (256, 256), (512, 256)],
        "dropout": [(0.0,), (0.1,), (0.3,), (0.5,)],
        "steps": Range(low=100, high=3000, log=True),
        "learning_rate": Range(low=1e-4, high=0.01, log=True),
        "batch_size": [64, 128, 256],
        "weight_decay": Range(low=1e-3, high=1, log=True),
        "mixup": Range(low=0, high=1),
        "input_noise": Range(low=0, high=2),
    }
    starting_points = (_TALL_RECIPE, {"hidden": (512,), "steps": 400, "mixup": 0.4})

    hidden: Annotated[tuple[PositiveInt, ...], CommaSeparated] = (256, 256)
    dropout: Annotated[tuple[DropoutRate, ...], CommaSeparated] = Field(
        (0.3,), min_length=1, description="After each hidden layer; the last value serves for any further ones"
    )
    logit_dropout: DropoutRate = 0
    input_noise: float = Field(0.5, ge=0)
    weight_decay: float = Field(0.01, ge=0)

    def recipes(self, rows: int, features: int) -> dict[str, Mapping[str, Any]]:
        return {"tall": _TALL_RECIPE} if is_tall(rows, features) else {}

    def build(self, n_features: int, n_classes: int) -> nn.Module:
        from torch import nn

        widths = [n_features, *self.hidden]
        layers: list[nn.Module] = []
        for depth, (inputs, outputs) in enumerate(pairwise(widths)):
            rate = self.dropout[min(depth, len(self.dropout) - 1)]
            layers += [nn.Linear(inputs, outputs), nn.ReLU(), nn.Dropout(rate)]
        return nn.Sequential(*layers, nn.Linear(widths[-1], n_classes), nn.Dropout(self.logit_dropout))

    def outputs(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        values = features
        for depth in range(len(self.hidden) + 1):
            if depth > 0:
                values = values.clip(min=0)
            module = _MODULES_PER_LAYER * depth
            values = values @ weights[f"{module}.weight"].T + weights[f"{module}.bias"]
        return values


MODEL = Mlp
