"""TabNet (Arik and Pfister, 2021), as the network of pytorch-tabnet.

The defaults suit corpora of hundreds of clips, where sparse masks lock onto a few features before anything is learnt.
A larger corpus also tries a recipe with learnt masks and several steps, and validation chooses between the two.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor

from cry_experiments.common.progress import FitContext
from cry_experiments.data.rows import Rows
from cry_experiments.models.base import Range, TrainingData, Weights
from cry_experiments.models.neural import _tabnet_numpy
from cry_experiments.models.neural._network import EARLY_STOPPING, Network, Stage, is_tall

if TYPE_CHECKING:
    from torch import Tensor, nn

_TALL: dict[str, Any] = {
    "n_d": 16,
    "n_a": 16,
    "n_steps": 3,
    "gamma": 1.5,
    "n_independent": 1,
    "lambda_sparse": 0.02,
    "mask_gain": "gradual",
    "steps": 800,
    "batch_size": 256,
    "virtual_batch_size": 256,
    "learning_rate": 0.04,
    "weight_decay": 0.2,
    "mixup": 0,
    "input_noise": 0,
}
"""For a table with many rows for each feature."""
_WIDE = _TALL | {
    "n_d": 32,
    "n_a": 8,
    "gamma": 1.3,
    "lambda_sparse": 1e-3,
    "steps": 300,
    "learning_rate": 0.03,
    "weight_decay": 0.35,
    "mixup": 1,
    "input_noise": 0.5,
}
"""For a large table with thousands of features, which a network overfits without noise."""
_SHALLOW: dict[str, Any] = {
    "keep": 2048,
    "n_independent": 0,
    "mask_gain": 1e-4,
    "steps": 250,
    "learning_rate": 0.02,
    "mixup": 0.2,
    "input_noise": 0.7,
    "residual_noise": 2,
}
"""Nearly a linear discriminant, which is hard to beat on hundreds of clips."""
_OF_THE_LIBRARY = (
    *("n_d", "n_a", "n_steps", "gamma", "n_independent", "n_shared"),
    *("virtual_batch_size", "momentum", "mask_type"),
)
_ROWS_FOR_AN_UPDATE = 15
_FEATURES_AT_FULL_PACE = 16


class TabNet(Network):
    requirements = ("torch", "pytorch-tabnet")
    architecture = ("n_d", "n_a", "n_steps", "gamma", "n_independent", "n_shared", "mask_type", "mask_gain")
    adaptive = (*_TALL, *EARLY_STOPPING)
    search_space: ClassVar = {
        "n_d": Range(low=8, high=128, log=True),
        "n_a": Range(low=2, high=128, log=True),
        "n_steps": Range(low=1, high=10, log=True),
        "gamma": Range(low=1, high=2),
        "n_shared": Range(low=1, high=2),
        "n_independent": Range(low=0, high=2),
        "lambda_sparse": [0, 1e-6, 1e-4, 1e-3, 0.005, 0.02, 0.1],
        "mask_type": ["sparsemax", "entmax"],
        "mask_gain": [1e-4, 5e-4, 0.002, 0.01, "gradual", "learnt"],
        "steps": Range(low=100, high=5000, log=True),
        "batch_size": Range(low=64, high=4096, log=True),
        "virtual_batch_size": Range(low=64, high=1024, log=True),
        "learning_rate": Range(low=0.005, high=0.15, log=True),
        "weight_decay": Range(low=0, high=0.5),
        "mixup": [0, 0.2, 0.5, 1, 2],
        "input_noise": [0, 0.1, 0.3, 0.5, 0.7, 1, 1.5, 2],
        "residual_noise": [0, 1, 2, 3],
        "keep": Range(low=256, high=8192, log=True),
    }
    starting_points = (
        _SHALLOW,
        _TALL,
        _SHALLOW | {"keep": 1024, "n_d": 64, "steps": 400, "residual_noise": 1},
        {"n_steps": 2, "keep": 2048, "steps": 250, "input_noise": 0.7, "residual_noise": 1},
        _TALL | {"n_steps": 5, "mask_gain": "learnt", "lambda_sparse": 0.005, "steps": 1500},
    )

    select: str = "anova"
    keep: PositiveInt = 4096
    n_d: PositiveInt = 32
    n_a: PositiveInt = 4
    n_steps: PositiveInt = 1
    gamma: float = Field(1.3, ge=1)
    n_independent: int = Field(2, ge=0)
    n_shared: int = Field(1, ge=0)
    lambda_sparse: float = Field(0, ge=0)
    mask_type: Literal["sparsemax", "entmax"] = "sparsemax"
    mask_gain: float | Literal["learnt", "gradual"] = Field(
        0.0005, description="A number holds the attention's batch norm at that gain; the lower, the flatter the masks"
    )
    virtual_batch_size: int = Field(128, ge=2)
    momentum: float = Field(0.1, gt=0, le=1)
    steps: PositiveInt = 150
    learning_rate: float = Field(0.08, gt=0)
    weight_decay: float = Field(0.2, ge=0)
    mixup: float = Field(1, ge=0)
    input_noise: float = Field(1, ge=0)
    residual_noise: float = Field(0, ge=0, description="Noise that is shaped like the spread within classes")

    @model_validator(mode="after")
    def _has_a_layer(self) -> Self:
        if not self.n_shared + self.n_independent:
            raise ValueError("n_shared and n_independent can't both be 0")
        return self

    def recipes(self, rows: int, features: int) -> dict[str, Mapping[str, Any]]:
        if is_tall(rows, features):
            return {"tall": _TALL | {"steps": max(_TALL["steps"], rows // _ROWS_FOR_AN_UPDATE)}}
        return {"wide": _WIDE} if rows >= features else {}

    @property
    def learns_masks(self) -> bool:
        return isinstance(self.mask_gain, str)

    def build(self, n_features: int, n_classes: int) -> nn.Module:
        import torch
        from pytorch_tabnet.tab_network import TabNetNoEmbeddings

        network = TabNetNoEmbeddings(
            n_features,
            n_classes,
            **{name: getattr(self, name) for name in _OF_THE_LIBRARY},
            # Only its shape is read. The library would otherwise build an identity matrix of 160 MB.
            group_attention_matrix=torch.empty(n_features, n_features, device="meta"),
        )
        for norm in _attention_norms(network):
            if self.mask_gain == "gradual":
                torch.nn.init.constant_(norm.weight, _pace(n_features))
            elif self.mask_gain != "learnt":
                norm.requires_grad_(False).weight.fill_(self.mask_gain)
        return network

    def rates(self, network: nn.Module) -> list[tuple[Iterable[nn.Parameter], float]]:
        if self.mask_gain != "gradual":
            return super().rates(network)
        norms = _attention_norms(network)
        slow = [parameter for norm in norms for parameter in norm.parameters()]
        others = [parameter for parameter in network.parameters() if all(parameter is not other for other in slow)]
        return [(slow, self.learning_rate * _pace(norms[0].num_features)), (others, self.learning_rate)]

    def stages(self, network: nn.Module, data: TrainingData, context: FitContext) -> Iterator[Stage]:

        for stage in super().stages(network, data, context):
            if self.residual_noise:
                stage = replace(stage, train=with_residual_noise(stage.train, data.train, self.residual_noise))
            yield stage

    def forward(self, network: nn.Module, features: Tensor) -> tuple[Tensor, Tensor | float]:
        from cry_experiments.models.neural._tabnet_forward import forward, negative_entropy

        logits, masks = forward(network, features)
        return logits, -self.lambda_sparse * negative_entropy(masks) if self.lambda_sparse else 0

    def outputs(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        return _tabnet_numpy.forward(weights, features, self.n_steps, self.gamma, self.mask_type)[0]

    def masks(self, weights: Weights, features: np.ndarray) -> list[np.ndarray]:
        return _tabnet_numpy.forward(weights, features, self.n_steps, self.gamma, self.mask_type)[1]


def _attention_norms(network: Any) -> list[Any]:
    return [attention.bn.bn for attention in network.encoder.att_transformers]


def _pace(features: int) -> float:
    """The first gain of gradual masks, and the factor on its learning rate.

    A mask keeps fewer features as the gain times their number grows. So at any width, these masks start broad, and
    narrow only as far as the loss gains by it.
    """
    return min(1, _FEATURES_AT_FULL_PACE / features)


MODEL = TabNet


def with_residual_noise(inputs: Callable[[Tensor], Tensor], rows: Rows, deviation: float) -> Callable[[Tensor], Tensor]:
    """Give `inputs` that add to each row a random multiple of another row's difference from its class's mean."""
    classes, positions = np.unique(rows.labels, return_inverse=True)
    means = torch.from_numpy(np.stack([rows.features[rows.labels == label].mean(axis=0) for label in classes]))
    mean_of_row = torch.from_numpy(positions)

    def noisy(batch: Tensor) -> Tensor:
        others = torch.randint(len(rows), batch.shape)
        residuals = inputs(others.to(batch.device)) - means[mean_of_row[others]].to(batch.device)
        return inputs(batch) + deviation * torch.randn_like(residuals[:, :1]) * residuals

    return noisy
