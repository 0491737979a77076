"""Ridge regression that chooses its own penalty, and calibrates its scores, on groups that it leaves out in turn."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import log_softmax

from cry_experiments.data.rows import block_slices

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


def best_ridge(features: np.ndarray, targets: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> Solution:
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
