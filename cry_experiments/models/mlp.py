"""A multilayer perceptron."""

from itertools import pairwise
from typing import Annotated

from pydantic import Field, PositiveInt
from torch import nn

from cry_experiments.config import CommaSeparated
from cry_experiments.models._network import Network

Rate = Annotated[float, Field(ge=0, lt=1)]


class Mlp(Network):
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
