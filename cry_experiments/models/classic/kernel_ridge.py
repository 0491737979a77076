"""Ridge regression with a Gaussian kernel, which tunes and calibrates itself on groups that it leaves out in turn."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
from pydantic import Field, PositiveFloat, PositiveInt
from scipy.optimize import minimize
from scipy.special import log_softmax

from cry_experiments.common.progress import FitContext, ProgressEvent
from cry_experiments.data.rows import Rows, block_slices
from cry_experiments.models.base import BOTH_TASKS, Model, Range, TrainingData, Weights

ALPHAS = np.array([0.01, 0.03, 0.1, 0.3, 1, 3, 10])
"""The penalties that are tried. They suit rows whose length is about 1."""

_BLOCK_ROWS = 1024
_DEFAULT_SLOPE = 4
_MIN_SLOPE = 0.1


class KernelRidge(Model):
    """Ridge regression on each row's kernel values with some of the training rows, which are its basis."""

    tasks = BOTH_TASKS
    search_space: ClassVar = {"gamma": Range(low=0.05, high=3, log=True)}

    gamma: PositiveFloat = Field(0.5, description="In units of one over the rows' total variance")
    n_components: PositiveInt = Field(2000, description="The most rows to keep. With more, Nyström's method is used")

    def fit(self, data: TrainingData, context: FitContext, start: Weights | None = None) -> Weights:
        train = data.train
        sample_weight = data.sample_weight

        kept = self._sample_basis_rows(train, context.seed)
        centre = kept.mean(axis=0)
        total_variance = (kept if train.weights is None else train.resampled().features).var(axis=0).sum()
        basis = {"rows": kept - centre, "centre": centre, "gamma": np.array(self.gamma / (total_variance or 1))}

        eigenvalues, eigenvectors = np.linalg.eigh(_kernel(basis, kept))
        usable = eigenvalues > 1e-5  # the kernel's products are rounded to float32
        whitening = eigenvectors[:, usable] / eigenvalues[usable] ** 0.5
        mapped = _kernel_times(basis, train.features, whitening)

        targets = np.eye(len(train.classes))[train.labels] if train.values is None else train.values[:, None]
        ridge = fit_ridge_by_group(mapped, targets.astype(float), sample_weight, train.groups)
        slope: float = 1
        offsets: np.ndarray | float = 0
        if train.values is None:
            slope, offsets = _calibrate(ridge.left_out, train.labels, sample_weight, train.groups)

        errors = ((mapped @ ridge.coef + ridge.intercept - targets) ** 2).sum(axis=1)
        loss = np.average(errors, weights=sample_weight) / (targets.var(axis=0).sum() or 1)
        context.observer(ProgressEvent(1, 1, {"train_loss": loss, "alpha": ridge.alpha}))
        return basis | {"coef": slope * whitening @ ridge.coef, "intercept": slope * ridge.intercept + offsets}

    def logits(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        return _kernel_times(weights, features, weights["coef"]) + weights["intercept"]

    def _sample_basis_rows(self, train: Rows, seed: int) -> np.ndarray:
        """Draw up to `n_components` rows. An augmented row is taken only once all the originals are."""
        order = np.random.default_rng(seed).random(len(train))
        if train.weights is not None:  # a heavier row comes earlier
            order **= train.weights
        if train.augmented is not None:
            order += train.augmented
        return train.features[np.sort(order.argsort()[: self.n_components])]


MODEL = KernelRidge


def _kernel(basis: Weights, features: np.ndarray) -> np.ndarray:
    """Compute the kernel, with a row for each of `features` and a column for each row of the basis."""
    rows = basis["rows"]
    centred = features - basis["centre"]
    squared_distances = np.vecdot(centred, centred)[:, None] + np.vecdot(rows, rows) - 2 * (centred @ rows.T)
    return np.exp(-basis["gamma"] * squared_distances.astype(float).clip(min=0))


def _kernel_times(basis: Weights, features: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Multiply the kernel by a matrix without holding the whole kernel, which may be as large as the table."""
    product = np.empty((len(features), matrix.shape[1]))
    for block in block_slices(len(features), _BLOCK_ROWS):
        product[block] = _kernel(basis, features[block]) @ matrix
    return product


@dataclass(frozen=True)
class RidgeFit:
    """A ridge regression at the penalty that was chosen."""

    alpha: float
    coef: np.ndarray
    intercept: np.ndarray
    left_out: np.ndarray
    """Each row's scores from the fit without its group."""


def fit_ridge_by_group(
    features: np.ndarray, targets: np.ndarray, sample_weight: np.ndarray, groups: np.ndarray
) -> RidgeFit:
    """Fit a ridge regression, with that one of `ALPHAS` which has the least squared error on left-out groups.

    No fit is repeated: a group's left-out residuals follow from its block of the hat matrix. scikit-learn's RidgeCV
    does that for single rows, and would choose a penalty that suits the training subjects.
    """
    feature_means = sample_weight @ features / sample_weight.sum()
    target_means = sample_weight @ targets / sample_weight.sum()
    root_weights = sample_weight[:, None] ** 0.5
    targets = root_weights * (targets - target_means)
    design = np.column_stack([features, np.ones(len(features))])  # the last column is the intercept's
    design[:, :-1] -= feature_means
    design *= root_weights

    # On the principal axes, each penalty's fit is one division. The first axis of the results is the penalty.
    variances, axes = np.linalg.eigh((design.T @ design)[:-1, :-1])
    for block in block_slices(len(design), _BLOCK_ROWS):
        design[block, :-1] = design[block, :-1] @ axes
    precisions = np.column_stack([1 / (variances + ALPHAS[:, None]), np.full(len(ALPHAS), 1 / sample_weight.sum())])
    coefs = precisions[:, :, None] * (design.T @ targets)
    residuals = targets - design @ coefs

    rows_by_group = pd.Series(groups).groupby(groups).indices
    if len(rows_by_group) > 1:
        for members in rows_by_group.values():
            basis, triangle = np.linalg.qr(design[members])  # a group may have far more rows than there are features
            hat = (triangle * precisions[:, None]) @ triangle.T
            projected = basis.T @ residuals[:, members]
            residuals[:, members] += basis @ (np.linalg.solve(np.eye(len(triangle)) - hat, projected) - projected)

    best = (residuals**2).sum(axis=(1, 2)).argmin()
    coef = axes @ coefs[best, :-1]
    return RidgeFit(
        alpha=ALPHAS[best],
        coef=coef,
        intercept=target_means - feature_means @ coef,
        left_out=target_means + (targets - residuals[best]) / root_weights,
    )


def _calibrate(
    scores: np.ndarray, labels: np.ndarray, sample_weight: np.ndarray, groups: np.ndarray
) -> tuple[float, np.ndarray]:
    """Fit the slope, and each class's offset, that turn left-out scores into logits.

    With more features than rows, a fit gets every training row right, so class weights hardly move it and new
    subjects go to the large classes. The offsets undo that.
    """
    offsets = np.zeros(scores.shape[1])
    # A class of one group is unknown to the fit without that group, so its scores say nothing.
    pairs = pd.DataFrame({"label": labels, "group": groups}).drop_duplicates()
    classes = np.flatnonzero(np.bincount(pairs["label"]) > 1)
    if len(classes) < 2:
        return _DEFAULT_SLOPE, offsets

    usable = np.isin(labels, classes)
    scores = scores[usable][:, classes]
    one_hot = labels[usable, None] == classes
    weights = sample_weight[usable]

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        """The parameters are the slope and then the offsets. The loss is a log loss with a ridge penalty."""
        log_probabilities = log_softmax(parameters[0] * scores + parameters[1:], axis=1)
        errors = weights[:, None] * (np.exp(log_probabilities) - one_hot)
        penalty_gradient = np.append(parameters[0] / 100, parameters[1:])
        loss = parameters @ penalty_gradient / 2 - weights @ log_probabilities[one_hot]
        return loss, penalty_gradient + np.append((errors * scores).sum(), errors.sum(axis=0))

    # Where there is nothing to learn, left-out scores tend to the wrong class. A negative slope would learn from that.
    bounds = [(_MIN_SLOPE, None)] + [(None, None)] * len(classes)
    fitted = minimize(loss_and_gradient, np.append(_DEFAULT_SLOPE, offsets[classes]), jac=True, bounds=bounds).x
    offsets[classes] = fitted[1:]
    return fitted[0], offsets
