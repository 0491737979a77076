"""pytorch-tabnet's forward pass, on its own modules, without the work that changes nothing."""

from typing import Any

import torch
from torch import Tensor


def forward(network: Any, features: Tensor) -> tuple[Tensor, Tensor]:
    """The logits and the masks' mean negative entropy, as `network(features)` gives them."""
    encoder = network.encoder
    features = encoder.initial_bn(features)
    state = encoder.initial_splitter(features)
    prior = torch.ones_like(features)
    decision = negative_entropy = features.new_zeros(())
    for attention, transformer in zip(encoder.att_transformers, encoder.feat_transformers, strict=True):
        scores = attention.bn(attention.fc(state[:, encoder.n_d :])) * prior
        mask = _sparsemax(scores) if encoder.mask_type == "sparsemax" else attention.selector(scores)
        negative_entropy = negative_entropy + (mask * (mask + encoder.epsilon).log()).sum() / len(mask)
        prior = prior * (encoder.gamma - mask)
        state = transformer(mask * features)
        decision = decision + state[:, : encoder.n_d].relu()
    return network.final_mapping(decision), negative_entropy / encoder.n_steps


def _sparsemax(scores: Tensor) -> Tensor:
    support = torch.ones_like(scores)
    with torch.no_grad():
        size = support.sum(1, keepdim=True)
        while True:
            threshold = ((scores * support).sum(1, keepdim=True) - 1) / size
            support *= scores > threshold
            size, before = support.sum(1, keepdim=True), size
            if size.equal(before):
                break
    return (scores - ((scores * support).sum(1, keepdim=True) - 1) / size) * support
