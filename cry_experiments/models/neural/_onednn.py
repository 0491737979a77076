"""A linear layer through oneDNN, which uses AVX-512 on any processor. torch's usual MKL does so on Intel's alone."""

from typing import Any

import torch
from torch import Tensor

_IS_QUICKER = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Gives what `torch.nn.functional.linear` does."""
    if _IS_QUICKER and inputs.is_cpu and inputs.dtype == torch.float32:
        return _Linear.apply(inputs, weight, bias)
    return torch.nn.functional.linear(inputs, weight, bias)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(inputs, weight)
        return _product(inputs, weight.T, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor | None]:
        inputs, weight = context.saved_tensors
        for_inputs, _, for_bias = context.needs_input_grad
        narrowing = len(weight) < inputs.shape[1]  # a left factor is copied to be transposed, so it is the smaller
        return (
            _product(gradient, weight) if for_inputs else None,
            _product(gradient.T, inputs) if narrowing else _product(inputs.T, gradient).T,
            gradient.sum(dim=0) if for_bias else None,
        )


def _product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(left, right.T, bias, "none", [], "")
