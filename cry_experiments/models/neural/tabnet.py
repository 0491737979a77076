"""TabNet (Arik and Pfister, 2021), as the network of pytorch-tabnet.

The defaults suit corpora of hundreds of clips, where sparse masks lock onto a few features before anything is learnt.
A larger corpus also tries a recipe with learnt masks and several steps, and validation chooses between the two.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator
from scipy.special import expit

from cry_experiments.common.progress import FitContext
from cry_experiments.data.rows import Rows
from cry_experiments.models.base import Range, TrainingData, Weights
from cry_experiments.models.neural._network import EARLY_STOPPING_SETTINGS, Network, is_tall
from cry_experiments.models.neural._training import ParameterGroup, Stage

if TYPE_CHECKING:
    from torch import Tensor, nn

_TALL_RECIPE: dict[str, Any] = {
    "n_d": 16,
    "n_a": 16,
    "n_steps": 3,
    "gamma": 1.5,
    "n_independent": 1,
    "lambda_sparse": 0.02,
    "mask_gain": "gradual",
    "steps": 800,
    "batch_size": 256,
    "virtual_batch_size": 256,
    "learning_rate": 0.04,
    "weight_decay": 0.2,
    "mixup": 0,
    "input_noise": 0,
}
"""For a table with many rows for each feature."""
_WIDE_RECIPE = _TALL_RECIPE | {
    "n_d": 32,
    "n_a": 8,
    "gamma": 1.3,
    "lambda_sparse": 1e-3,
    "steps": 300,
    "learning_rate": 0.03,
    "weight_decay": 0.35,
    "mixup": 1,
    "input_noise": 0.5,
}
"""For a large table with thousands of features, which a network overfits without noise."""
_SHALLOW_RECIPE: dict[str, Any] = {
    "n_independent": 0,
    "mask_gain": 1e-4,
    "steps": 250,
    "learning_rate": 0.02,
    "mixup": 0.2,
    "input_noise": 0.7,
    "residual_noise": 2,
}
"""Nearly a linear discriminant, which is hard to beat on hundreds of clips."""

_TALL_ROWS_PER_STEP = 15
"""On a very tall table, the recipe takes one step for this many rows."""
_MAX_FEATURES_AT_FULL_GAIN = 16
_BATCH_NORM_EPSILON = 1e-5


class TabNet(Network):
    """A network that attends to a few of a row's features at each of several decision steps."""

    requirements = ("torch", "pytorch-tabnet")
    architecture = ("n_d", "n_a", "n_steps", "gamma", "n_independent", "n_shared", "mask_type", "mask_gain")
    adaptive = (*_TALL_RECIPE, *EARLY_STOPPING_SETTINGS)
    search_space: ClassVar = {
        "n_d": Range(low=8, high=128, log=True),
        "n_a": Range(low=2, high=128, log=True),
        "n_steps": Range(low=1, high=10, log=True),
        "gamma": Range(low=1, high=2),
        "n_shared": Range(low=1, high=2),
        "n_independent": Range(low=0, high=2),
        "lambda_sparse": [0, 1e-6, 1e-4, 1e-3, 0.005, 0.02, 0.1],
        "mask_type": ["sparsemax", "entmax"],
        "mask_gain": [1e-4, 5e-4, 0.002, 0.01, "gradual", "learnt"],
        "steps": Range(low=100, high=5000, log=True),
        "batch_size": Range(low=64, high=4096, log=True),
        "virtual_batch_size": Range(low=64, high=1024, log=True),
        "learning_rate": Range(low=0.005, high=0.15, log=True),
        "weight_decay": Range(low=0, high=0.5),
        "mixup": [0, 0.2, 0.5, 1, 2],
        "input_noise": [0, 0.1, 0.3, 0.5, 0.7, 1, 1.5, 2],
        "residual_noise": [0, 1, 2, 3],
        "keep": Range(low=256, high=8192, log=True),
    }
    starting_points = (
        _SHALLOW_RECIPE,
        _TALL_RECIPE,
        _SHALLOW_RECIPE | {"keep": 1024, "n_d": 64, "steps": 400, "residual_noise": 1},
        {"n_steps": 2, "steps": 250, "input_noise": 0.7, "residual_noise": 1},
        _TALL_RECIPE | {"n_steps": 5, "mask_gain": "learnt", "lambda_sparse": 0.005, "steps": 1500},
    )

    select: str = "anova"
    keep: PositiveInt = 2048
    n_d: PositiveInt = 32
    n_a: PositiveInt = 4
    n_steps: PositiveInt = 1
    gamma: float = Field(1.3, ge=1)
    n_independent: int = Field(2, ge=0)
    n_shared: int = Field(1, ge=0)
    lambda_sparse: float = Field(0, ge=0)
    mask_type: Literal["sparsemax", "entmax"] = "sparsemax"
    mask_gain: float | Literal["learnt", "gradual"] = Field(
        0.0005, description="A number holds the attention's batch norm at that gain; the lower, the flatter the masks"
    )
    virtual_batch_size: int = Field(128, ge=2)
    momentum: float = Field(0.1, gt=0, le=1)
    steps: PositiveInt = 150
    learning_rate: float = Field(0.08, gt=0)
    weight_decay: float = Field(0.2, ge=0)
    mixup: float = Field(1, ge=0)
    input_noise: float = Field(1, ge=0)
    residual_noise: float = Field(0, ge=0, description="Noise that is shaped like the spread within classes")

    @model_validator(mode="after")
    def _check_layers(self) -> Self:
        if self.n_shared == 0 and self.n_independent == 0:
            raise ValueError("n_shared and n_independent can't both be 0")
        return self

    def build(self, n_features: int, n_classes: int) -> nn.Module:
        import torch
        from pytorch_tabnet.tab_network import TabNetNoEmbeddings

        network = TabNetNoEmbeddings(
            n_features,
            n_classes,
            n_d=self.n_d,
            n_a=self.n_a,
            n_steps=self.n_steps,
            gamma=self.gamma,
            n_independent=self.n_independent,
            n_shared=self.n_shared,
            virtual_batch_size=self.virtual_batch_size,
            momentum=self.momentum,
            mask_type=self.mask_type,
            # Only its shape is read. The library would otherwise build an identity matrix of 160 MB.
            group_attention_matrix=torch.empty(n_features, n_features, device="meta"),
        )
        for norm in _attention_norms(network):
            if self.mask_gain == "gradual":
                torch.nn.init.constant_(norm.weight, _gradual_gain(n_features))
            elif self.mask_gain != "learnt":
                norm.requires_grad_(False)
                norm.weight.fill_(self.mask_gain)
        return network

    def forward(self, network: nn.Module, features: Tensor) -> tuple[Tensor, Tensor | float]:
        from cry_experiments.models.neural._tabnet_forward import forward, negative_entropy

        logits, masks = forward(network, features)
        if not self.lambda_sparse:
            return logits, 0
        return logits, -self.lambda_sparse * negative_entropy(masks)

    def outputs(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        logits, _ = _forward_in_numpy(self, weights, features)
        return logits

    @property
    def learns_masks(self) -> bool:
        return self.mask_gain in ("learnt", "gradual")

    def masks(self, weights: Weights, features: np.ndarray) -> list[np.ndarray]:
        _, masks = _forward_in_numpy(self, weights, features)
        return masks

    def parameter_groups(self, network: nn.Module) -> list[ParameterGroup]:
        if self.mask_gain != "gradual":
            return super().parameter_groups(network)
        norms = _attention_norms(network)
        slow = [parameter for norm in norms for parameter in norm.parameters()]
        slow_ids = {id(parameter) for parameter in slow}
        others = [parameter for parameter in network.parameters() if id(parameter) not in slow_ids]
        slow_rate = self.learning_rate * _gradual_gain(norms[0].num_features)
        return [ParameterGroup(slow, slow_rate), ParameterGroup(others, self.learning_rate)]

    def stages(self, network: nn.Module, data: TrainingData, context: FitContext) -> Iterator[Stage]:
        for stage in super().stages(network, data, context):
            if self.residual_noise:
                noisy_inputs = with_residual_noise(stage.train_inputs, data.train, self.residual_noise)
                stage = replace(stage, train_inputs=noisy_inputs)
            yield stage

    def recipes(self, rows: int, features: int) -> dict[str, Mapping[str, Any]]:
        if is_tall(rows, features):
            steps = max(_TALL_RECIPE["steps"], rows // _TALL_ROWS_PER_STEP)
            return {"tall": _TALL_RECIPE | {"steps": steps}}
        if rows >= features:
            return {"wide": _WIDE_RECIPE}
        return {}


MODEL = TabNet


def with_residual_noise(inputs: Callable[[Tensor], Tensor], rows: Rows, deviation: float) -> Callable[[Tensor], Tensor]:
    """Wrap `inputs`, so that it adds to each row a random multiple of another row's difference from its class's mean.

    Acoustic features move together from one voice or room to the next. Independent noise averages out over thousands
    of them, but this noise doesn't, so a network learns to discount such shifts.
    """
    import torch

    drawn = replace(rows, features=np.arange(len(rows))).resampled().features  # every subject's voice as often
    classes, positions = np.unique(rows.labels, return_inverse=True)
    by_class = [drawn[rows.labels[drawn] == label] for label in classes]
    class_means = torch.from_numpy(np.stack([rows.features[members].mean(axis=0) for members in by_class]))
    class_of_row = torch.from_numpy(positions)

    def noisy_inputs(batch: Tensor) -> Tensor:
        others = torch.from_numpy(drawn)[torch.randint(len(drawn), batch.shape)]
        residuals = inputs(others.to(batch.device)) - class_means[class_of_row[others]].to(batch.device)
        return inputs(batch) + deviation * torch.randn_like(residuals[:, :1]) * residuals

    return noisy_inputs


def _attention_norms(network: Any) -> list[Any]:
    return [attention.bn.bn for attention in network.encoder.att_transformers]


def _gradual_gain(n_features: int) -> float:
    """Return the first gain of gradual masks, which is also the factor on its learning rate.

    A mask keeps fewer features as the gain times their number grows. So at any width, these masks start broad, and
    narrow only as far as the loss gains by it.
    """
    return min(1, _MAX_FEATURES_AT_FULL_GAIN / n_features)


# pytorch-tabnet's forward pass on the stored arrays, so that predicting needs no torch. A `module` is the path of one
# of the library's modules, which begins the names of its arrays.


def _forward_in_numpy(model: TabNet, weights: Weights, features: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the logits, and each decision step's mask."""
    final_mapping = weights["final_mapping.weight"]
    n_d = final_mapping.shape[1]
    features = _batch_norm(weights, "encoder.initial_bn", features)
    state = _feature_transformer(weights, "encoder.initial_splitter", features)

    prior = np.ones_like(features)
    decision = np.zeros_like(state[:, :n_d])
    masks = []
    for step in range(model.n_steps):
        scores = _linear_and_norm(weights, f"encoder.att_transformers.{step}", state[:, n_d:])
        mask = _scores_to_mask(prior * scores, model.mask_type)
        prior *= model.gamma - mask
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
