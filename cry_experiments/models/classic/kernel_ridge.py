"""Ridge regression with a Gaussian kernel, which tunes and calibrates itself on its training subjects."""

from typing import ClassVar

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from cry_experiments.common.progress import FitContext, ProgressEvent
from cry_experiments.data.rows import block_slices
from cry_experiments.models.base import EITHER_TASK, Model, Range, TrainingData, Weights
from cry_experiments.models.classic._leave_one_group_out import ROWS_AT_ONCE, best_ridge, slope_and_offsets


class KernelRidge(Model):
    tasks = EITHER_TASK
    search_space: ClassVar = {"gamma": Range(low=0.05, high=3, log=True)}

    gamma: PositiveFloat = Field(0.5, description="In units of one over the rows' total variance")
    n_components: PositiveInt = Field(2000, description="The most rows to keep. With more, Nyström's method is used")

    def fit(self, data: TrainingData, context: FitContext, start: Weights | None = None) -> Weights:
        train, weights = data.train, data.class_weights[data.train.labels]
        originals_first = np.random.default_rng(context.seed).random(len(train)) + (
            0 if train.augmented is None else train.augmented
        )
        kept = train.features[np.sort(originals_first.argsort()[: self.n_components])]
        centre, variance = kept.mean(axis=0), kept.var(axis=0).sum()
        basis = {"rows": kept - centre, "centre": centre, "gamma": np.array(self.gamma / (variance or 1))}
        variances, axes = np.linalg.eigh(_kernel(basis, kept))
        usable = variances > 1e-5  # the kernel's products are rounded to float32
        whitening = axes[:, usable] / variances[usable] ** 0.5
        mapped = _kernel_times(basis, train.features, whitening)

        targets = np.eye(len(train.classes))[train.labels] if train.values is None else train.values[:, None]
        ridge = best_ridge(mapped, targets.astype(float), weights, train.groups)
        slope, offsets = (
            slope_and_offsets(ridge.left_out, train.labels, weights, train.groups) if train.values is None else (1, 0)
        )
        errors = ((mapped @ ridge.coef + ridge.intercept - targets) ** 2).sum(axis=1)
        loss = np.average(errors, weights=weights) / (targets.var(axis=0).sum() or 1)
        context.observer(ProgressEvent(1, 1, {"train_loss": loss, "alpha": ridge.alpha}))
        return basis | {"coef": slope * whitening @ ridge.coef, "intercept": slope * ridge.intercept + offsets}

    def logits(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        return _kernel_times(weights, features, weights["coef"]) + weights["intercept"]


def _kernel(basis: Weights, features: np.ndarray) -> np.ndarray:
    """Gives a row for each of `features`, and a column for each kept row."""
    rows, features = basis["rows"], features - basis["centre"]
    squares = np.vecdot(features, features)[:, None] + np.vecdot(rows, rows) - 2 * (features @ rows.T)
    return np.exp(-basis["gamma"] * squares.astype(float).clip(min=0))


def _kernel_times(basis: Weights, features: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Never holds the whole kernel, which may be as large as the table."""
    product = np.empty((len(features), matrix.shape[1]))
    for block in block_slices(len(features), ROWS_AT_ONCE):
        product[block] = _kernel(basis, features[block]) @ matrix
    return product


MODEL = KernelRidge
