"""Ridge regression with a Gaussian kernel, which tunes and calibrates itself on its training subjects."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
from pydantic import Field, PositiveFloat, PositiveInt
from scipy.optimize import minimize
from scipy.special import log_softmax

from cry_experiments.common.progress import FitContext, ProgressEvent
from cry_experiments.data.rows import block_slices
from cry_experiments.models.base import BOTH_TASKS, Model, Range, TrainingData, Weights


class KernelRidge(Model):
    tasks = BOTH_TASKS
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
        ridge = fit_ridge_by_group(mapped, targets.astype(float), weights, train.groups)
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


ALPHAS = np.array([0.01, 0.03, 0.1, 0.3, 1, 3, 10])
"""For rows whose length is about 1."""
ROWS_AT_ONCE = 1024
_USUAL_SLOPE, _LEAST_SLOPE = 4, 0.1


@dataclass(frozen=True)
class Solution:
    alpha: float
    coef: np.ndarray
    intercept: np.ndarray
    left_out: np.ndarray
    """Each row's scores from the fit without its group."""


def fit_ridge_by_group(features: np.ndarray, targets: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> Solution:
    """Takes the penalty with the least squared error on left-out groups. `weights` are those of the rows.

    No fit is repeated: a group's left-out residuals follow from its block of the hat matrix. scikit-learn's RidgeCV
    does that for single rows, and would choose a penalty that suits subjects it has heard.
    """
    centre, level = weights @ features / weights.sum(), weights @ targets / weights.sum()
    rows, roots = np.c_[features, np.ones(len(features))], weights[:, None] ** 0.5
    rows[:, :-1] -= centre
    rows *= roots
    targets = roots * (targets - level)
    variances, axes = np.linalg.eigh((rows.T @ rows)[:-1, :-1])
    for block in block_slices(len(rows), ROWS_AT_ONCE):
        rows[block, :-1] = rows[block, :-1] @ axes
    precisions = np.c_[1 / (variances + ALPHAS[:, None]), np.full(len(ALPHAS), 1 / weights.sum())]
    coefs = precisions[:, :, None] * (rows.T @ targets)
    residuals = targets - rows @ coefs
    members = pd.Series(groups).groupby(groups).indices.values()
    for own in members if len(members) > 1 else ():
        basis, triangle = np.linalg.qr(rows[own])  # a group may have far more rows than there are features
        hat, within = (triangle * precisions[:, None]) @ triangle.T, basis.T @ residuals[:, own]
        residuals[:, own] += basis @ (np.linalg.solve(np.eye(len(triangle)) - hat, within) - within)
    best = (residuals**2).sum(axis=(1, 2)).argmin()
    coef = axes @ coefs[best, :-1]
    return Solution(ALPHAS[best], coef, level - centre @ coef, level + (targets - residuals[best]) / roots)


def slope_and_offsets(
    scores: np.ndarray, labels: np.ndarray, weights: np.ndarray, groups: np.ndarray
) -> tuple[float, np.ndarray]:
    """Gives the slope, and each class's offset, that turn left-out scores into logits.

    With more features than rows, a fit gets every training row right, so class weights hardly move it and new
    subjects go to the large classes. The offsets undo that.
    """
    offsets = np.zeros(scores.shape[1])
    # A class of one group is unknown to the fit without that group, so its scores say nothing.
    classes = np.flatnonzero(np.bincount(pd.DataFrame({0: labels, 1: groups}).drop_duplicates()[0]) > 1)
    if len(classes) < 2:
        return _USUAL_SLOPE, offsets
    known = np.isin(labels, classes)
    scores, truth, weights = scores[known][:, classes], labels[known, None] == classes, weights[known]

    def loss(own: np.ndarray) -> tuple[float, np.ndarray]:
        log_p = log_softmax(own[0] * scores + own[1:], axis=1)
        errors, shrunk = weights[:, None] * (np.exp(log_p) - truth), np.r_[own[0] / 100, own[1:]]
        return own @ shrunk / 2 - weights @ log_p[truth], shrunk + np.r_[(errors * scores).sum(), errors.sum(axis=0)]

    # Where there is nothing to learn, left-out scores tend to the wrong class. A negative slope would learn from that.
    bounds = [(_LEAST_SLOPE, None)] + [(None, None)] * len(classes)
    fitted = minimize(loss, np.r_[_USUAL_SLOPE, offsets[classes]], jac=True, bounds=bounds).x
    offsets[classes] = fitted[1:]
    return fitted[0], offsets
