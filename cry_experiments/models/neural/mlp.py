"""A multilayer perceptron."""

from itertools import pairwise
from typing import Annotated, ClassVar

from pydantic import Field, PositiveInt
from torch import nn

from cry_experiments.config import CommaSeparated
from cry_experiments.models.base import Range
from cry_experiments.models.neural._network import Network

Rate = Annotated[float, Field(ge=0, lt=1)]


class Mlp(Network):
    architecture = ("hidden",)
    search_space: ClassVar = {
        "hidden": ["128", "512", "128,128", "256,256", "512,256"],
        "dropout": ["0", "0.1", "0.3", "0.5"],
        "learning_rate": Range(low=1e-4, high=5e-3, log=True),
        "batch_size": [64, 128, 256],
        "weight_decay": Range(low=1e-3, high=1, log=True),
        "mixup": Range(low=0, high=1),
        "input_noise": Range(low=0, high=2),
    }

    hidden: Annotated[tuple[PositiveInt, ...], CommaSeparated] = (256, 256)
    dropout: Annotated[tuple[Rate, ...], CommaSeparated] = Field(
        (0.3,), min_length=1, description="After each hidden layer; the last value serves for any further ones"
    )
    logit_dropout: Rate = 0
    input_noise: float = Field(0.5, ge=0)
    weight_decay: float = Field(0.01, ge=0)

    def build(self, n_features: int, n_classes: int) -> nn.Module:
        widths = [n_features, *self.hidden]
        layers: list[nn.Module] = []
        for depth, (inputs, outputs) in enumerate(pairwise(widths)):
            rate = self.dropout[min(depth, len(self.dropout) - 1)]
            layers += [nn.Linear(inputs, outputs), nn.ReLU(), nn.Dropout(rate)]
        return nn.Sequential(*layers, nn.Linear(widths[-1], n_classes), nn.Dropout(self.logit_dropout))


MODEL = Mlp
