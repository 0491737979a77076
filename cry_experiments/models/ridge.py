"""Ridge regression in NumPy, because importing scikit-learn's takes longer than a run's fits."""

import numpy as np


def fit_ridge(
    features: np.ndarray, targets: np.ndarray, penalty: float, sample_weight: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients and the intercepts, with a column for each column of `targets`."""
    weights = np.ones(len(features)) if sample_weight is None else sample_weight
    feature_means = weights @ features / weights.sum()
    target_means = weights @ targets / weights.sum()

    root_weights = np.sqrt(weights)[:, None]
    features = features - feature_means
    features *= root_weights
    targets = root_weights * (targets - target_means)

    if features.shape[1] > len(features):  # the dual problem is the smaller one
        coef = features.T @ _solve_penalised(features @ features.T, penalty, targets)
    else:
        coef = _solve_penalised(features.T @ features, penalty, features.T @ targets)
    return coef, target_means - feature_means @ coef


def _solve_penalised(gram: np.ndarray, penalty: float, right_side: np.ndarray) -> np.ndarray:
    gram[np.diag_indices_from(gram)] += penalty
    return np.linalg.solve(gram, right_side)
