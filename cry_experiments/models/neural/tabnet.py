"""TabNet (Arik and Pfister, 2021), as the network of pytorch-tabnet.

The defaults suit corpora of hundreds of clips, where sparse masks lock onto a few features before anything is learnt.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from cry_experiments.models.base import Range, Weights
from cry_experiments.models.neural import _tabnet_numpy
from cry_experiments.models.neural._network import Network

if TYPE_CHECKING:
    from torch import Tensor, nn


class TabNet(Network):
    requirements = ("torch", "pytorch-tabnet")
    architecture = ("n_d", "n_a", "n_steps", "gamma", "n_independent", "n_shared", "mask_type", "mask_gain")
    search_space: ClassVar = {
        "n_d": Range(low=8, high=48, log=True),
        "n_a": Range(low=2, high=16, log=True),
        "n_steps": Range(low=1, high=2),
        "gamma": Range(low=1, high=2),
        "lambda_sparse": [0, 1e-4, 1e-3],
        "mask_type": ["sparsemax", "entmax"],
        "mask_gain": Range(low=1e-4, high=1e-2, log=True),
        "learning_rate": Range(low=0.02, high=0.15, log=True),
        "batch_size": [64, 128],
        "virtual_batch_size": [64, 128],
        "weight_decay": Range(low=0, high=0.5),
        "mixup": Range(low=0.2, high=2),
        "input_noise": Range(low=0.5, high=2),
        "keep": Range(low=1024, high=4096, log=True),
    }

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
    mask_gain: float | Literal["learnt"] = Field(
        0.0005, description="Holds the attention's batch norm at this gain; the lower, the flatter the masks"
    )
    virtual_batch_size: int = Field(128, ge=2)
    momentum: float = Field(0.1, gt=0, le=1)
    steps: PositiveInt = 150
    learning_rate: float = Field(0.08, gt=0)
    weight_decay: float = Field(0.2, ge=0)
    mixup: float = Field(1, ge=0)
    input_noise: float = Field(1, ge=0)

    @model_validator(mode="after")
    def _has_a_layer(self) -> Self:
        if not self.n_shared + self.n_independent:
            raise ValueError("n_shared and n_independent can't both be 0")
        return self

    def build(self, n_features: int, n_classes: int) -> nn.Module:
        import torch
        from pytorch_tabnet.tab_network import TabNetNoEmbeddings

        network = TabNetNoEmbeddings(
            n_features,
            n_classes,
            **self.model_dump(include={"n_d", "n_a", "n_steps", "gamma", "n_independent", "n_shared"}),
            **self.model_dump(include={"virtual_batch_size", "momentum", "mask_type"}),
            # Only its shape is read. The library would otherwise build an identity matrix of 160 MB.
            group_attention_matrix=torch.empty(n_features, n_features, device="meta"),
        )
        if self.mask_gain != "learnt":
            for attention in network.encoder.att_transformers:
                norm = attention.bn.bn.requires_grad_(False)
                norm.weight.fill_(self.mask_gain)
        return network

    def forward(self, network: nn.Module, features: Tensor) -> tuple[Tensor, Tensor | float]:
        from cry_experiments.models.neural._tabnet_forward import forward, negative_entropy

        logits, masks = forward(network, features)
        return logits, -self.lambda_sparse * negative_entropy(masks) if self.lambda_sparse else 0

    def outputs(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        return _tabnet_numpy.logits(weights, features, self.n_steps, self.gamma, self.mask_type)


MODEL = TabNet
