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
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F  # noqa: N812

_RESIDUAL_SCALE = torch.tensor(0.5).sqrt().item()  # rounded to float32, as in the library
_POWERS = {"sparsemax": 1, "entmax": 2}
_FIRST_WIDTH, _GROUP = 32, 12
_SPARSE_SHARE = 1 / 8
"""A mask that keeps more of the features than this is quicker to compute whole."""
_FLAT_GAIN = 0.1
"""Below this attention gain, masks are too flat for a search of their support to pay."""


def forward(network: Any, features: Tensor) -> tuple[Tensor, Tensor]:
    """The logits and the masks' mean negative entropy, as `network(features)` gives them."""
    encoder, norm = network.encoder, network.encoder.initial_bn
    ghosts = _ghost_sizes(len(features), encoder.virtual_batch_size) if network.training else [len(features)]
    # The input's gain and bias are applied later, to fewer values, so no gradient has the size of the whole batch.
    standard = F.batch_norm(features, norm.running_mean, norm.running_var, None, None, norm.training, norm.momentum)
    norm.num_batches_tracked += int(norm.training)

    layers = _glu_layers(encoder.initial_splitter)
    weight = layers[0].fc.weight
    state = _transform(layers, F.linear(standard, weight * norm.weight, weight @ norm.bias), ghosts)
    masks: list[_Mask] = []
    decision = features.new_zeros(())
    for attention, transformer in zip(encoder.att_transformers, encoder.feat_transformers, strict=True):
        mask = _attend(attention, state[:, encoder.n_d :], masks, encoder, ghosts)
        layers = _glu_layers(transformer)
        state = _transform(layers, _project(mask, standard, norm, layers[0].fc.weight), ghosts)
        decision = decision + state[:, : encoder.n_d].relu()
        masks.append(mask)
    entropies = torch.stack([(mask.values * (mask.values + encoder.epsilon).log()).sum() for mask in masks])
    return network.final_mapping(decision), entropies.mean() / len(features)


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
    pieces, scales, bias = _folded_norm(attention.bn.bn, weight, state.split(ghosts))
    columns = None
    if _SPARSE_SHARE * width >= _FIRST_WIDTH and attention.bn.bn.weight.abs().mean() >= _FLAT_GAIN:
        columns = _support(attention, pieces, scales, bias, earlier, encoder)

    if columns is None:
        by_ghost = [F.linear(piece, weight * scale[:, None], bias) for piece, scale in zip(pieces, scales, strict=True)]
        scores = torch.cat(by_ghost)
    else:
        ghost = torch.repeat_interleave(torch.tensor(ghosts, device=state.device))[:, None]
        products = (_rows(weight, columns) * torch.cat(pieces)[:, None]).sum(dim=2)
        scores = products * _rows(scales.flatten(), ghost * width + columns) + _rows(bias, columns)
    for mask in earlier:
        scores = scores * (encoder.gamma - mask.at(columns, width))
    return _Mask(_select(scores, _POWERS[encoder.mask_type]), columns)


def _folded_norm(norm: Any, weight: Tensor, pieces: tuple[Tensor, ...]) -> tuple[list[Tensor], Tensor, Tensor]:
    """Pieces, scales and a bias with which `norm(piece @ weight.T)` is `(piece @ weight.T) * scale + bias`."""
    if not norm.training:
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        return list(pieces), scale[None], norm.bias - norm.running_mean * scale
    means = torch.stack([piece.mean(dim=0) for piece in pieces])
    centred = [piece - mean for piece, mean in zip(pieces, means, strict=True)]
    covariances = torch.stack([piece.T @ piece / len(piece) for piece in centred])
    transposed = weight.T.contiguous()
    variances = (covariances @ transposed * transposed).sum(dim=1).clamp(min=0)
    with torch.no_grad():
        for piece, mean, variance in zip(pieces, means @ transposed, variances, strict=True):
            norm.running_mean.lerp_(mean, norm.momentum)
            norm.running_var.lerp_(variance * (len(piece) / (len(piece) - 1)), norm.momentum)
        norm.num_batches_tracked += len(pieces)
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
        kept = int(_select(highest, _POWERS[encoder.mask_type]).count_nonzero(dim=1).max())
        if kept < width:
            return candidates.gather(1, places[:, : kept + 1]).sort().values
        width *= 3
    return None


def _select(scores: Tensor, power: int) -> Tensor:
    """Sparsemax (power 1) or 1.5-entmax (2), whose threshold takes a few Newton steps where the library sorts."""
    scores = (scores - scores.detach().amax(dim=1, keepdim=True)) / power

    def newton_step(threshold: Tensor) -> Tensor:
        excess = (scores - threshold).relu()
        slope = excess.detach().sign() if power == 1 else 2 * excess.detach()
        return (excess.pow(power).sum(dim=1, keepdim=True) - 1) / slope.sum(dim=1, keepdim=True)

    with torch.no_grad():
        threshold = (scores.mean(dim=1, keepdim=True) - scores.shape[1] ** (-1 / power)).clamp(min=-1)
        while ((step := newton_step(threshold)) > -8 * torch.finfo(scores.dtype).eps * threshold).any():
            threshold += step.clamp(min=0)
    # At the root, one more step changes no value, and gives the threshold its exact gradient.
    return (scores - (threshold + newton_step(threshold))).relu().pow(power)


def _project(mask: _Mask, standard: Tensor, norm: Any, weight: Tensor) -> Tensor:
    """The first layer's product with the masked input."""
    if mask.columns is None:
        return F.linear(mask.values * torch.addcmul(norm.bias, standard, norm.weight), weight)
    kept = standard.gather(1, mask.columns) * _rows(norm.weight, mask.columns) + _rows(norm.bias, mask.columns)
    return F.embedding_bag(mask.columns, weight.T.contiguous(), mode="sum", per_sample_weights=mask.values * kept)


def _transform(layers: list[Any], projected: Tensor, ghosts: list[int]) -> Tensor:
    """A feature transformer, from its first layer's product on."""

    def gated(layer: Any, values: Tensor) -> Tensor:
        if len(ghosts) == 1:
            return F.glu(layer.bn.bn(values))
        return F.glu(torch.cat([layer.bn.bn(piece) for piece in values.split(ghosts)]))

    state = gated(layers[0], projected)
    for layer in layers[1:]:
        state = (state + gated(layer, layer.fc(state))) * _RESIDUAL_SCALE
    return state


def _glu_layers(transformer: Any) -> list[Any]:
    blocks = (transformer.shared, transformer.specifics)
    return [layer for block in blocks for layer in getattr(block, "glu_layers", ())]


def _ghost_sizes(rows: int, most: int) -> list[int]:
    sizes = [len(chunk) for chunk in torch.empty(rows).chunk(math.ceil(rows / most))]
    return [*sizes[:-2], sizes[-2] + 1] if len(sizes) > 1 and sizes[-1] == 1 else sizes


def _rows(table: Tensor, positions: Tensor) -> Tensor:
    """`table[positions]`, with a quicker backward pass."""
    return table.index_select(0, positions.flatten()).unflatten(0, positions.shape)
