"""A trained TabNet's logits and masks from its stored arrays, as pytorch-tabnet gives them, without importing torch.

A `module` here is the path of one of the library's modules, which begins the names of its arrays.
"""

import numpy as np
from scipy.special import expit

from cry_experiments.models.base import Weights

_BATCH_NORM_EPSILON = 1e-5


def forward(
    weights: Weights, features: np.ndarray, steps: int, gamma: float, mask_type: str
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the logits, and each decision step's mask."""
    final_mapping = weights["final_mapping.weight"]
    n_d = final_mapping.shape[1]
    features = _batch_norm(weights, "encoder.initial_bn", features)
    state = _feature_transformer(weights, "encoder.initial_splitter", features)

    prior = np.ones_like(features)
    decision = np.zeros_like(state[:, :n_d])
    masks = []
    for step in range(steps):
        scores = _linear_and_norm(weights, f"encoder.att_transformers.{step}", state[:, n_d:])
        mask = _scores_to_mask(prior * scores, mask_type)
        prior *= gamma - mask
        state = _feature_transformer(weights, f"encoder.feat_transformers.{step}", mask * features)
        decision += state[:, :n_d].clip(min=0)
        masks.append(mask)
    return decision @ final_mapping.T, masks


def _batch_norm(weights: Weights, module: str, values: np.ndarray) -> np.ndarray:
    scale = weights[f"{module}.weight"] / np.sqrt(weights[f"{module}.running_var"] + _BATCH_NORM_EPSILON)
    return (values - weights[f"{module}.running_mean"]) * scale + weights[f"{module}.bias"]


def _linear_and_norm(weights: Weights, module: str, values: np.ndarray) -> np.ndarray:
    return _batch_norm(weights, f"{module}.bn.bn", values @ weights[f"{module}.fc.weight"].T)


def _feature_transformer(weights: Weights, module: str, state: np.ndarray) -> np.ndarray:
    """Apply gated linear units, the shared ones first. All but the first add to their input."""
    layers = _glu_layers(weights, f"{module}.shared") + _glu_layers(weights, f"{module}.specifics")
    for depth, layer in enumerate(layers):
        values, gates = np.hsplit(_linear_and_norm(weights, layer, state), 2)
        gated = values * expit(gates)
        state = gated if depth == 0 else (state + gated) * 0.5**0.5
    return state


def _glu_layers(weights: Weights, module: str) -> list[str]:
    layers: list[str] = []
    while f"{module}.glu_layers.{len(layers)}.fc.weight" in weights:
        layers.append(f"{module}.glu_layers.{len(layers)}")
    return layers


def _scores_to_mask(scores: np.ndarray, mask_type: str) -> np.ndarray:
    """Apply sparsemax or 1.5-entmax. It keeps as many of the highest scores as lie above their own threshold."""
    scores = scores - scores.max(axis=1, keepdims=True)
    if mask_type == "entmax":
        scores = scores / 2

    descending = np.sort(scores)[:, ::-1].astype(float)
    counts = np.arange(1, scores.shape[1] + 1)
    means = descending.cumsum(axis=1) / counts
    if mask_type == "entmax":
        variances = (descending**2).cumsum(axis=1) / counts - means**2
        thresholds = means - np.sqrt((1 / counts - variances).clip(min=0))
    else:
        thresholds = means - 1 / counts

    kept = np.count_nonzero(thresholds <= descending, axis=1, keepdims=True)
    threshold = np.take_along_axis(thresholds, kept - 1, axis=1)
    excess = (scores - threshold).clip(min=0).astype(scores.dtype)
    return excess**2 if mask_type == "entmax" else excess
