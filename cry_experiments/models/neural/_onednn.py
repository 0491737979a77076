"""A linear layer through oneDNN, which uses AVX-512 on any processor. torch's usual MKL does so on Intel's alone.

torch has no public call for this on ordinary tensors. `_matmul` is the only user of its private operator, and
`tests/models/test_tabnet_forward.py` fails if that operator changes.
"""

from typing import Any

import torch
from torch import Tensor

_ONEDNN_IS_QUICKER = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return what `torch.nn.functional.linear` does, through oneDNN where that is quicker."""
    if _ONEDNN_IS_QUICKER and inputs.is_cpu and inputs.dtype == torch.float32:
        return _Linear.apply(inputs, weight, bias)
    return torch.nn.functional.linear(inputs, weight, bias)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(inputs, weight)
        return _matmul(inputs, weight.T, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor | None]:
        inputs, weight = context.saved_tensors
        inputs_need_gradient, _, bias_needs_gradient = context.needs_input_grad
        inputs_gradient = _matmul(gradient, weight) if inputs_need_gradient else None
        # A left factor is copied to be transposed, so the smaller one goes there.
        is_narrowing = len(weight) < inputs.shape[1]
        weight_gradient = _matmul(gradient.T, inputs) if is_narrowing else _matmul(inputs.T, gradient).T
        bias_gradient = gradient.sum(dim=0) if bias_needs_gradient else None
        return inputs_gradient, weight_gradient, bias_gradient


def _matmul(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `left @ right + bias`. The operator's last three arguments ask for no activation after it."""
    return torch.ops.mkldnn._linear_pointwise.default(left, right.T, bias, "none", [], "")
