"""TabNet (Arik and Pfister, 2021), as the network of pytorch-tabnet.

The defaults suit corpora of hundreds of clips, where sparse masks lock onto a few features before anything is learnt.
"""

from typing import Literal

import torch
from pydantic import Field, PositiveInt
from pytorch_tabnet.tab_network import TabNetNoEmbeddings
from torch import Tensor, nn

from cry_experiments.models import _tabnet_forward
from cry_experiments.models._network import Network


class TabNet(Network):
    requirements = ("torch", "pytorch-tabnet")

    select: str = "anova"
    n_d: PositiveInt = 32
    n_a: PositiveInt = 8
    n_steps: PositiveInt = 3
    gamma: float = Field(1.3, ge=1)
    n_independent: int = Field(2, ge=0)
    n_shared: PositiveInt = 2
    lambda_sparse: float = Field(0, ge=0)
    mask_type: Literal["sparsemax", "entmax"] = "sparsemax"
    mask_gain: float | Literal["learnt"] = Field(
        0.002, description="Holds the attention's batch norm at this gain; the lower, the flatter the masks"
    )
    virtual_batch_size: int = Field(128, ge=2)
    momentum: float = Field(0.1, gt=0, le=1)
    learning_rate: float = Field(0.02, gt=0)
    mixup: float = Field(0.4, ge=0)
    input_noise: float = Field(1, ge=0)

    def build(self, n_features: int, n_classes: int) -> nn.Module:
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
                nn.init.constant_(norm.weight, self.mask_gain)
        return network

    def forward(self, network: nn.Module, features: Tensor) -> tuple[Tensor, Tensor]:
        logits, negative_entropy = _tabnet_forward.forward(network, features)
        return logits, -self.lambda_sparse * negative_entropy


MODEL = TabNet
