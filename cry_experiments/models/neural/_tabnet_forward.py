"""pytorch-tabnet's forward pass, on its own modules, without the work that changes nothing.

1. The library multiplies every mask by a features × features identity matrix. That is left out.
2. Attention scores are a batch norm of a linear map of `n_a` values. Their variances therefore follow from an
   n_a × n_a covariance, and any one score can be computed alone.
3. A sparse mask keeps about ten features of a row. They are found without gradients, and only they are computed with
   gradients, masked, and fed to the next layer.

Outputs, gradients and batch-norm statistics are the library's. The one difference: a last ghost batch of one row,
on which the library raises, joins the batch before it.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F  # noqa: N812

from cry_experiments.models.neural._onednn import linear

_RESIDUAL_SCALE = torch.tensor(0.5).sqrt()  # in float32, as in the library
_EPSILON = 1e-15
_POWERS = {"sparsemax": 1, "entmax": 2}
_MOST_NEWTON_STEPS = 50
_FIRST_WIDTH, _GROUP = 32, 12
_SPARSE_SHARE = 1 / 8
"""A mask that keeps more of the features than this is quicker to compute whole."""
_FLAT_GAIN = 0.1
"""Below this attention gain, masks are too flat for a search of their support to pay."""


def forward(network: Any, features: Tensor) -> tuple[Tensor, list[Tensor]]:
    """The logits, as `network(features)` gives them, and the values of each step's mask."""
    encoder, norm = network.encoder, network.encoder.initial_bn
    ghosts = _ghost_sizes(len(features), encoder.virtual_batch_size) if network.training else [len(features)]
    # The input's gain and bias are applied later, to fewer values, so no gradient has the size of the whole batch.
    standard = F.batch_norm(features, norm.running_mean, norm.running_var, None, None, norm.training, norm.momentum)
    norm.num_batches_tracked.add_(norm.training)

    layers = _glu_layers(encoder.initial_splitter)
    weight = layers[0].fc.weight
    state = _transform(layers, linear(standard, weight * norm.weight, weight @ norm.bias), ghosts)
    inputs = _Input(standard, norm)
    masks: list[_Mask] = []
    decision = features.new_zeros(())
    for attention, transformer in zip(encoder.att_transformers, encoder.feat_transformers, strict=True):
        mask = _attend(attention, state[:, encoder.n_d :], masks, encoder, ghosts)
        layers = _glu_layers(transformer)
        state = _transform(layers, _project(mask, inputs, layers[0].fc.weight), ghosts)
        decision = decision + state[:, : encoder.n_d].relu()
        masks.append(mask)
    return network.final_mapping(decision), [mask.values for mask in masks]


def negative_entropy(masks: list[Tensor]) -> Tensor:
    """The mean over rows and steps. The logarithm needs no gradient, because a mask's sum can't change."""
    sums = [mask.flatten() @ (mask.detach() + _EPSILON).log_().flatten() for mask in masks]
    return torch.stack(sums).mean() / len(masks[0])


@dataclass(frozen=True)
class _Mask:
    values: Tensor
    columns: Tensor | None
    """For each row, the sorted features that `values` are for. None means all of them."""

    def at(self, columns: Tensor | None, width: int) -> Tensor:
        if self.columns is None:
            return self.values if columns is None else self.values.gather(1, columns)
        if columns is None:
            return self.values.new_zeros(len(self.values), width).scatter(1, self.columns, self.values)
        place = torch.searchsorted(self.columns, columns).clamp(max=self.columns.shape[1] - 1)
        return self.values.gather(1, place) * (self.columns.gather(1, place) == columns)


def _attend(attention: Any, state: Tensor, earlier: list[_Mask], encoder: Any, ghosts: list[int]) -> _Mask:
    weight, width = attention.fc.weight, encoder.input_dim
    transposed = weight.T.contiguous()  # products with a few long rows are several times quicker
    pieces, scales, bias = _folded_norm(attention.bn.bn, transposed, _split(state, ghosts))
    columns = None
    if _SPARSE_SHARE * width >= _FIRST_WIDTH and attention.bn.bn.weight.abs().mean() >= _FLAT_GAIN:
        columns = _support(attention, pieces, scales, bias, earlier, encoder)

    if columns is None:
        by_ghost = [linear(piece, (transposed * scale).T, bias) for piece, scale in zip(pieces, scales, strict=True)]
        scores = _joined(by_ghost)
    else:
        ghost = torch.repeat_interleave(torch.tensor(ghosts, device=state.device))[:, None]
        products = (_rows(weight, columns) * torch.cat(pieces)[:, None]).sum(dim=2)
        scores = products * _rows(scales.flatten(), ghost * width + columns) + _rows(bias, columns)
    for mask in earlier:
        scores = scores * (encoder.gamma - mask.at(columns, width))
    return _Mask(_select(scores, encoder.mask_type), columns)


def _folded_norm(norm: Any, transposed: Tensor, pieces: tuple[Tensor, ...]) -> tuple[list[Tensor], Tensor, Tensor]:
    """Pieces, scales and a bias with which `norm(piece @ transposed)` is `(piece @ transposed) * scale + bias`."""
    if not norm.training:
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        return list(pieces), scale[None], norm.bias - norm.running_mean * scale
    means = torch.stack([piece.mean(dim=0) for piece in pieces])
    centred = [piece - mean for piece, mean in zip(pieces, means, strict=True)]
    covariances = torch.stack([piece.T @ piece / len(piece) for piece in centred])
    variances = (covariances @ transposed * transposed).sum(dim=1).relu()
    with torch.no_grad():
        for piece, mean, variance in zip(pieces, means @ transposed, variances, strict=True):
            norm.running_mean.lerp_(mean, norm.momentum)
            norm.running_var.lerp_(variance * (len(piece) / (len(piece) - 1)), norm.momentum)
        norm.num_batches_tracked.add_(len(pieces))
    return centred, norm.weight * (variances + norm.eps).rsqrt(), norm.bias


@torch.no_grad()
def _support(
    attention: Any, pieces: list[Tensor], scales: Tensor, bias: Tensor, earlier: list[_Mask], encoder: Any
) -> Tensor | None:
    """For each row, columns that include all that its mask keeps. None if those are too many."""
    gamma, prior = encoder.gamma, encoder.gamma ** len(earlier)
    # Padded to a multiple of _GROUP, with scores that are never among the highest.
    padding = -len(bias) % _GROUP
    offsets = F.pad(bias * prior, (0, padding), value=torch.finfo(bias.dtype).min)
    weight, scales = F.pad(attention.fc.weight.T, (0, padding)), F.pad(scales * prior, (0, padding))
    scores = bias.new_empty(sum(map(len, pieces)), len(offsets))
    for piece, scale, out in zip(pieces, scales, scores.split(list(map(len, pieces))), strict=True):
        torch.mm(F.pad(piece, (0, 1), value=1), torch.vstack([weight * scale, offsets]), out=out)
    for mask in earlier:
        if mask.columns is None:
            scores[:, : len(bias)] *= 1 - mask.values / gamma
        else:
            scores.scatter_(1, mask.columns, scores.gather(1, mask.columns) * (1 - mask.values / gamma))
    # The k highest scores lie in the k groups with the highest maxima, which are quick to find.
    maxima = scores.unflatten(1, (_GROUP, -1)).amax(dim=1)
    members = maxima.shape[1] * torch.arange(_GROUP, device=scores.device)
    width = _FIRST_WIDTH
    while width <= _SPARSE_SHARE * len(bias):
        groups = maxima.topk(min(width, maxima.shape[1]), sorted=False).indices
        candidates = (groups[:, :, None] + members).flatten(1)
        highest, places = scores.gather(1, candidates).topk(width)
        kept = int(_select(highest, encoder.mask_type).count_nonzero(dim=1).max())
        if kept < width:
            return candidates.gather(1, places[:, : kept + 1]).sort().values
        width *= 3
    return None


class _Projection(torch.autograd.Function):
    """Sparsemax (power 1) or 1.5-entmax (2), whose threshold takes a few Newton steps where the library sorts."""

    @staticmethod
    def forward(context: Any, scores: Tensor, power: int) -> Tensor:
        if_all_are_kept = scores.mean(dim=1, keepdim=True) - power * scores.shape[1] ** (-1 / power)
        # Both bounds lie below the threshold, and so does every step. What is cut off therefore stays so.
        excess = (scores - torch.maximum(if_all_are_kept, scores.amax(dim=1, keepdim=True) - power)).relu_()
        slopes, tolerance = torch.empty_like(excess), torch.finfo(scores.dtype).eps ** 0.5
        for _ in range(_MOST_NEWTON_STEPS):
            if power == 1:
                surplus, slope = excess.sum(dim=1) - 1, torch.gt(excess, 0, out=slopes).sum(dim=1)
            else:
                surplus, slope = torch.mul(excess, excess, out=slopes).sum(dim=1) / 4 - 1, excess.sum(dim=1) / 2
            excess.sub_((surplus / slope).relu_()[:, None]).relu_()
            if not surplus.max() > tolerance:  # that step has squared the error
                break
        context.save_for_backward(torch.gt(excess, 0, out=slopes) if power == 1 else excess.mul_(0.5))
        return excess if power == 1 else torch.mul(excess, excess, out=slopes)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (slopes,) = context.saved_tensors
        gradient = gradient * slopes
        mean = gradient.sum(dim=1, keepdim=True) / slopes.sum(dim=1, keepdim=True)
        return gradient.addcmul_(slopes, mean, value=-1), None


def _select(scores: Tensor, mask_type: str) -> Tensor:
    return _Projection.apply(scores, _POWERS[mask_type])


@dataclass(frozen=True)
class _Input:
    """The batch, normalised. Under sparse masks, its gain and bias are applied to the values that are kept alone."""

    standard: Tensor
    norm: Any

    @cached_property
    def whole(self) -> Tensor:
        return torch.addcmul(self.norm.bias, self.standard, self.norm.weight)

    def at(self, columns: Tensor) -> Tensor:
        return self.standard.gather(1, columns) * _rows(self.norm.weight, columns) + _rows(self.norm.bias, columns)


def _project(mask: _Mask, inputs: _Input, weight: Tensor) -> Tensor:
    """The first layer's product with the masked input."""
    if mask.columns is None:
        return linear(mask.values * inputs.whole, weight)
    kept = mask.values * inputs.at(mask.columns)
    return F.embedding_bag(mask.columns, weight.T.contiguous(), mode="sum", per_sample_weights=kept)


def _transform(layers: list[Any], projected: Tensor, ghosts: list[int]) -> Tensor:
    """A feature transformer, from its first layer's product on."""

    def gated(layer: Any, values: Tensor) -> Tensor:
        norm = layer.bn.bn
        state = norm.weight, norm.bias, norm.running_mean, norm.running_var, norm.training, norm.momentum, norm.eps
        norm.num_batches_tracked.add_(len(ghosts) * norm.training)
        return F.glu(_joined([torch.batch_norm(piece, *state, False) for piece in _split(values, ghosts)]))

    state = gated(layers[0], projected)
    for layer in layers[1:]:
        state = (state + gated(layer, F.linear(state, layer.fc.weight))) * _RESIDUAL_SCALE
    return state


def _glu_layers(transformer: Any) -> list[Any]:
    blocks = (transformer.shared, transformer.specifics)
    return [layer for block in blocks for layer in getattr(block, "glu_layers", ())]


def _ghost_sizes(rows: int, most: int) -> list[int]:
    sizes = [len(chunk) for chunk in torch.empty(rows).chunk(math.ceil(rows / most))]
    return [*sizes[:-2], sizes[-2] + 1] if len(sizes) > 1 and sizes[-1] == 1 else sizes


def _split(values: Tensor, ghosts: list[int]) -> tuple[Tensor, ...]:
    return values.split(ghosts) if len(ghosts) > 1 else (values,)


def _joined(pieces: list[Tensor]) -> Tensor:
    return torch.cat(pieces) if len(pieces) > 1 else pieces[0]


def _rows(table: Tensor, positions: Tensor) -> Tensor:
    """`table[positions]`, with a quicker backward pass."""
    return table.index_select(0, positions.flatten()).unflatten(0, positions.shape)
