"""Ridge regression in a few lines, because importing scikit-learn's takes longer than a run's fits."""

import numpy as np


def fit_ridge(
    features: np.ndarray, targets: np.ndarray, penalty: float, sample_weight: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Gives the coefficients and the intercepts, with a column for each column of `targets`."""
    weights = np.ones(len(features)) if sample_weight is None else sample_weight
    centre, level = weights @ features / weights.sum(), weights @ targets / weights.sum()
    roots, features = np.sqrt(weights)[:, None], features - centre
    features *= roots
    targets, wide = roots * (targets - level), features.shape[1] > len(features)
    gram = features @ features.T if wide else features.T @ features
    gram[np.diag_indices_from(gram)] += penalty
    coef = features.T @ np.linalg.solve(gram, targets) if wide else np.linalg.solve(gram, features.T @ targets)
    return coef, level - centre @ coef
