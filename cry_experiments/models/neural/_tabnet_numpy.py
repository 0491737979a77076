"""A trained TabNet's logits and masks from its stored arrays, as pytorch-tabnet gives them, without importing torch."""

import numpy as np
from scipy.special import expit

from cry_experiments.models.base import Weights

_NORM_EPSILON = 1e-5


def forward(
    weights: Weights, features: np.ndarray, steps: int, gamma: float, mask_type: str
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The logits, and each step's mask."""
    final = weights["final_mapping.weight"]
    n_d = final.shape[1]
    features = _normalised(weights, "encoder.initial_bn", features)
    state = _transformed(weights, "encoder.initial_splitter", features)
    prior, decision = np.ones_like(features), np.zeros_like(state[:, :n_d])
    masks = []
    for step in range(steps):
        mask = _mask(prior * _layer(weights, f"encoder.att_transformers.{step}", state[:, n_d:]), mask_type)
        prior *= gamma - mask
        state = _transformed(weights, f"encoder.feat_transformers.{step}", mask * features)
        decision += state[:, :n_d].clip(min=0)
        masks.append(mask)
    return decision @ final.T, masks


def _normalised(weights: Weights, name: str, values: np.ndarray) -> np.ndarray:
    mean, variance, gain, bias = (weights[f"{name}.{own}"] for own in ("running_mean", "running_var", "weight", "bias"))
    return (values - mean) * (gain / np.sqrt(variance + _NORM_EPSILON)) + bias


def _layer(weights: Weights, name: str, values: np.ndarray) -> np.ndarray:
    return _normalised(weights, f"{name}.bn.bn", values @ weights[f"{name}.fc.weight"].T)


def _transformed(weights: Weights, name: str, state: np.ndarray) -> np.ndarray:
    """Gated linear units, the shared ones first. All but the first add to their input."""
    layers = [
        layer
        for block in ("shared", "specifics")
        for number in range(len(weights))
        if f"{(layer := f'{name}.{block}.glu_layers.{number}')}.fc.weight" in weights
    ]
    for depth, layer in enumerate(layers):
        values, gates = np.hsplit(_layer(weights, layer, state), 2)
        gated = values * expit(gates)
        state = (state + gated) * 0.5**0.5 if depth else gated
    return state


def _mask(scores: np.ndarray, mask_type: str) -> np.ndarray:
    """Sparsemax or 1.5-entmax. It keeps as many of the highest scores as lie above their own threshold."""
    scores = (scores - scores.max(axis=1, keepdims=True)) / (1 if mask_type == "sparsemax" else 2)
    ordered, counts = np.sort(scores)[:, ::-1].astype(float), np.arange(1, scores.shape[1] + 1)
    means = ordered.cumsum(axis=1) / counts
    if mask_type == "sparsemax":
        thresholds = means - 1 / counts
    else:
        variances = (ordered**2).cumsum(axis=1) / counts - means**2
        thresholds = means - np.sqrt((1 / counts - variances).clip(min=0))
    kept = np.count_nonzero(thresholds <= ordered, axis=1, keepdims=True)
    excess = (scores - np.take_along_axis(thresholds, kept - 1, axis=1)).clip(min=0).astype(scores.dtype)
    return excess if mask_type == "sparsemax" else excess**2
