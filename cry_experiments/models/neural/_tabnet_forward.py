"""pytorch-tabnet's forward pass, on its own modules, without the work that changes nothing.

1. The library multiplies every mask by a features × features identity matrix. That is left out.
2. Attention scores are a batch norm of a linear map of `n_a` values. Their variances therefore follow from an
   n_a × n_a covariance, and any one score can be computed alone.
3. A sparse mask keeps about ten features of a row. They are found without gradients, and only they are computed with
   gradients, masked, and fed to the next layer.

Outputs, gradients and batch-norm statistics are the library's, and `tests/models/test_tabnet_forward.py` checks that.
The one difference: a last ghost batch of one row, on which the library raises, joins the batch before it.

A ghost batch is a part of a batch that is normalised by itself. `ghost_sizes` are the numbers of their rows.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F  # noqa: N812

_RESIDUAL_SCALE = torch.tensor(0.5).sqrt()  # in float32, as in the library
_EPSILON = 1e-15
_POWERS = {"sparsemax": 1, "entmax": 2}
_MAX_NEWTON_STEPS = 50
_INITIAL_TOP_K = 32
"""The search for a mask's support begins with this many of each row's highest scores."""
_BUCKET_SIZE = 12
_MAX_SPARSE_SHARE = 1 / 8
"""A mask that keeps more of the features than this is quicker to compute whole."""
_MIN_SPARSE_GAIN = 0.1
"""Below this attention gain, masks are too flat for a search of their support to pay."""

_ONEDNN_IS_QUICKER = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def forward(network: Any, features: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Return the logits, as `network(features)` gives them, and the values of each step's mask."""
    encoder = network.encoder
    ghost_sizes = _ghost_sizes(len(features), encoder.virtual_batch_size) if network.training else [len(features)]

    # The input's gain and bias are applied later, to fewer values, so no gradient has the size of the whole batch.
    norm = encoder.initial_bn
    standardised = F.batch_norm(
        features, norm.running_mean, norm.running_var, training=norm.training, momentum=norm.momentum
    )
    if norm.training:
        norm.num_batches_tracked.add_(1)
    inputs = _Input(standardised, norm)

    layers = _glu_layers(encoder.initial_splitter)
    weight = layers[0].fc.weight
    state = _feature_transformer(layers, linear(standardised, weight * norm.weight, weight @ norm.bias), ghost_sizes)

    masks: list[_Mask] = []
    decision = features.new_zeros(())
    for attention, transformer in zip(encoder.att_transformers, encoder.feat_transformers, strict=True):
        mask = _attend(attention, state[:, encoder.n_d :], masks, encoder, ghost_sizes)
        layers = _glu_layers(transformer)
        state = _feature_transformer(layers, _masked_linear(mask, inputs, layers[0].fc.weight), ghost_sizes)
        decision = decision + state[:, : encoder.n_d].relu()
        masks.append(mask)
    return network.final_mapping(decision), [mask.values for mask in masks]


def negative_entropy(masks: list[Tensor]) -> Tensor:
    """Return the masks' negative entropy, as a mean over rows and steps."""
    # The logarithm needs no gradient, because a mask's sum can't change.
    sums = [mask.flatten() @ (mask.detach() + _EPSILON).log_().flatten() for mask in masks]
    return torch.stack(sums).mean() / len(masks[0])


# Attention


@dataclass(frozen=True)
class _Mask:
    """One step's mask, either whole or as the few values of each row that may not be zero."""

    values: Tensor
    columns: Tensor | None
    """For each row, the sorted features that `values` are for. None means all of them."""

    def at(self, columns: Tensor | None, n_features: int) -> Tensor:
        """Return its values at these features of each row or, for None, at all of them."""
        if self.columns is None:
            return self.values if columns is None else self.values.gather(1, columns)
        if columns is None:
            return self.values.new_zeros(len(self.values), n_features).scatter(1, self.columns, self.values)
        positions = torch.searchsorted(self.columns, columns).clamp(max=self.columns.shape[1] - 1)
        return self.values.gather(1, positions) * (self.columns.gather(1, positions) == columns)


class _FoldedNorm(NamedTuple):
    """An attention's batch norm, folded so that a ghost batch's scores are `(ghost @ weight.T) * scale + bias`."""

    ghosts: list[Tensor]
    scales: Tensor
    """A row for each ghost batch."""
    bias: Tensor


def _attend(attention: Any, state: Tensor, earlier: list[_Mask], encoder: Any, ghost_sizes: list[int]) -> _Mask:
    """Compute one step's mask, given the masks of the steps before it."""
    weight = attention.fc.weight
    norm = attention.bn.bn
    n_features = encoder.input_dim
    transposed = weight.T.contiguous()  # products with a few long rows are several times quicker
    folded = _fold_norm(norm, transposed, _split(state, ghost_sizes))

    columns = None
    if _MAX_SPARSE_SHARE * n_features >= _INITIAL_TOP_K and norm.weight.abs().mean() >= _MIN_SPARSE_GAIN:
        columns = _find_support(_padded_scores(weight, folded, earlier, encoder.gamma), n_features, encoder.mask_type)

    if columns is None:
        pairs = zip(folded.ghosts, folded.scales, strict=True)
        scores = _join([linear(ghost, (transposed * scale).T, folded.bias) for ghost, scale in pairs])
    else:
        ghost_of_row = torch.repeat_interleave(torch.tensor(ghost_sizes, device=state.device))[:, None]
        products = (_take(weight, columns) * torch.cat(folded.ghosts)[:, None]).sum(dim=2)
        scales = _take(folded.scales.flatten(), ghost_of_row * n_features + columns)
        scores = products * scales + _take(folded.bias, columns)

    for mask in earlier:
        scores = scores * (encoder.gamma - mask.at(columns, n_features))
    return _Mask(_SparseSoftmax.apply(scores, _POWERS[encoder.mask_type]), columns)


def _fold_norm(norm: Any, transposed: Tensor, ghosts: tuple[Tensor, ...]) -> _FoldedNorm:
    """Fold `norm(ghost @ transposed)`, and in training update the norm's running statistics as it would."""
    if not norm.training:
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        return _FoldedNorm(list(ghosts), scale[None], norm.bias - norm.running_mean * scale)

    means = torch.stack([ghost.mean(dim=0) for ghost in ghosts])
    centred = [ghost - mean for ghost, mean in zip(ghosts, means, strict=True)]
    covariances = torch.stack([ghost.T @ ghost / len(ghost) for ghost in centred])
    variances = (covariances @ transposed * transposed).sum(dim=1).relu()
    with torch.no_grad():
        for ghost, mean, variance in zip(ghosts, means @ transposed, variances, strict=True):
            norm.running_mean.lerp_(mean, norm.momentum)
            norm.running_var.lerp_(variance * (len(ghost) / (len(ghost) - 1)), norm.momentum)
        norm.num_batches_tracked.add_(len(ghosts))
    return _FoldedNorm(centred, norm.weight * (variances + norm.eps).rsqrt(), norm.bias)


@torch.no_grad()
def _padded_scores(weight: Tensor, folded: _FoldedNorm, earlier: list[_Mask], gamma: float) -> Tensor:
    """Compute all attention scores, padded to a multiple of `_BUCKET_SIZE` with scores that are never the highest."""
    n_features = len(folded.bias)
    padding = (0, -n_features % _BUCKET_SIZE)
    prior = gamma ** len(earlier)  # of a feature that no earlier mask kept
    bias = F.pad(folded.bias * prior, padding, value=torch.finfo(folded.bias.dtype).min)
    scales = F.pad(folded.scales * prior, padding)
    transposed = F.pad(weight.T, padding)

    ghost_sizes = [len(ghost) for ghost in folded.ghosts]
    scores = bias.new_empty(sum(ghost_sizes), len(bias))
    for ghost, scale, out in zip(folded.ghosts, scales, scores.split(ghost_sizes), strict=True):
        with_constant = F.pad(ghost, (0, 1), value=1)
        torch.mm(with_constant, torch.vstack([transposed * scale, bias]), out=out)

    for mask in earlier:
        if mask.columns is None:
            scores[:, :n_features] *= 1 - mask.values / gamma
        else:
            scores.scatter_(1, mask.columns, scores.gather(1, mask.columns) * (1 - mask.values / gamma))
    return scores


@torch.no_grad()
def _find_support(scores: Tensor, n_features: int, mask_type: str) -> Tensor | None:
    """Return, for each row, columns that include all that its mask keeps. Return None if those are too many."""
    # The k highest scores lie in the k buckets with the highest maxima, which are quick to find.
    maxima = scores.unflatten(1, (_BUCKET_SIZE, -1)).amax(dim=1)
    n_buckets = maxima.shape[1]
    member_offsets = n_buckets * torch.arange(_BUCKET_SIZE, device=scores.device)

    k = _INITIAL_TOP_K
    while k <= _MAX_SPARSE_SHARE * n_features:
        buckets = maxima.topk(min(k, n_buckets), sorted=False).indices
        candidates = (buckets[:, :, None] + member_offsets).flatten(1)
        highest, positions = scores.gather(1, candidates).topk(k)
        kept = int(_SparseSoftmax.apply(highest, _POWERS[mask_type]).count_nonzero(dim=1).max())
        if kept < k:
            return candidates.gather(1, positions[:, : kept + 1]).sort().values
        k *= 3
    return None


class _SparseSoftmax(torch.autograd.Function):
    """Sparsemax (power 1) or 1.5-entmax (power 2), whose threshold takes a few Newton steps where the library sorts."""

    @staticmethod
    def forward(context: Any, scores: Tensor, power: int) -> Tensor:
        # Both bounds lie below the threshold, and so does every step. What is cut off therefore stays so.
        bound_if_all_kept = scores.mean(dim=1, keepdim=True) - power * scores.shape[1] ** (-1 / power)
        bound_if_one_kept = scores.amax(dim=1, keepdim=True) - power
        excess = (scores - torch.maximum(bound_if_all_kept, bound_if_one_kept)).relu_()

        buffer = torch.empty_like(excess)
        tolerance = torch.finfo(scores.dtype).eps ** 0.5
        for _ in range(_MAX_NEWTON_STEPS):
            if power == 1:
                surplus = excess.sum(dim=1) - 1
                slope = torch.gt(excess, 0, out=buffer).sum(dim=1)
            else:
                surplus = torch.mul(excess, excess, out=buffer).sum(dim=1) / 4 - 1
                slope = excess.sum(dim=1) / 2
            excess.sub_((surplus / slope).relu_()[:, None]).relu_()
            if not surplus.max() > tolerance:  # that step has squared the error; a NaN ends the loop too
                break

        if power == 1:
            context.save_for_backward(torch.gt(excess, 0, out=buffer))
            return excess
        root = excess.mul_(0.5)
        context.save_for_backward(root)
        return torch.mul(root, root, out=buffer)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (slopes,) = context.saved_tensors
        gradient = gradient * slopes
        mean = gradient.sum(dim=1, keepdim=True) / slopes.sum(dim=1, keepdim=True)
        return gradient.addcmul_(slopes, mean, value=-1), None


# Feature transformers


@dataclass(frozen=True)
class _Input:
    """The batch, standardised. Under sparse masks, the norm's gain and bias are applied to the kept values alone."""

    standardised: Tensor
    norm: Any

    @cached_property
    def whole(self) -> Tensor:
        return torch.addcmul(self.norm.bias, self.standardised, self.norm.weight)

    def at(self, columns: Tensor) -> Tensor:
        return self.standardised.gather(1, columns) * _take(self.norm.weight, columns) + _take(self.norm.bias, columns)


def _masked_linear(mask: _Mask, inputs: _Input, weight: Tensor) -> Tensor:
    """Compute the first layer's product with the masked input."""
    if mask.columns is None:
        return linear(mask.values * inputs.whole, weight)
    kept = mask.values * inputs.at(mask.columns)
    return F.embedding_bag(mask.columns, weight.T.contiguous(), mode="sum", per_sample_weights=kept)


def _feature_transformer(layers: list[Any], first_product: Tensor, ghost_sizes: list[int]) -> Tensor:
    """Apply a feature transformer, from its first layer's product on."""
    state = _norm_and_gate(layers[0].bn.bn, first_product, ghost_sizes)
    for layer in layers[1:]:
        gated = _norm_and_gate(layer.bn.bn, F.linear(state, layer.fc.weight), ghost_sizes)
        state = (state + gated) * _RESIDUAL_SCALE
    return state


def _norm_and_gate(norm: Any, values: Tensor, ghost_sizes: list[int]) -> Tensor:
    """Apply a batch norm to each ghost batch, and then a gated linear unit."""
    if norm.training:
        norm.num_batches_tracked.add_(len(ghost_sizes))
    arguments = (norm.weight, norm.bias, norm.running_mean, norm.running_var, norm.training, norm.momentum, norm.eps)
    normalised = [torch.batch_norm(ghost, *arguments, cudnn_enabled=False) for ghost in _split(values, ghost_sizes)]
    return F.glu(_join(normalised))


def _glu_layers(transformer: Any) -> list[Any]:
    """Return a feature transformer's layers, the shared ones first. A block of no layers has no `glu_layers`."""
    return [*getattr(transformer.shared, "glu_layers", ()), *getattr(transformer.specifics, "glu_layers", ())]


# Ghost batches and indexing


def _ghost_sizes(rows: int, max_size: int) -> list[int]:
    sizes = [len(chunk) for chunk in torch.empty(rows).chunk(math.ceil(rows / max_size))]
    if len(sizes) > 1 and sizes[-1] == 1:
        sizes.pop()
        sizes[-1] += 1
    return sizes


def _split(values: Tensor, ghost_sizes: list[int]) -> tuple[Tensor, ...]:
    return values.split(ghost_sizes) if len(ghost_sizes) > 1 else (values,)


def _join(ghosts: list[Tensor]) -> Tensor:
    return torch.cat(ghosts) if len(ghosts) > 1 else ghosts[0]


def _take(table: Tensor, positions: Tensor) -> Tensor:
    """Return `table[positions]`, with a quicker backward pass."""
    return table.index_select(0, positions.flatten()).unflatten(0, positions.shape)


# A linear layer through oneDNN, which uses AVX-512 on any processor. torch's usual MKL does so on Intel's alone.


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
    """Compute `left @ right + bias`. The operator's last three arguments ask for no activation after it.

    torch has no public call for this on ordinary tensors. `tests/models/test_tabnet_forward.py` fails if it changes.
    """
    return torch.ops.mkldnn._linear_pointwise.default(left, right.T, bias, "none", [], "")
