"""What the filters share."""

import numpy as np

from cry_experiments.corpus.rows import Rows


def best(scores: np.ndarray, keep: int) -> np.ndarray:
    return np.sort(np.argsort(-scores, kind="stable")[:keep])


def fisher_ratios(rows: Rows) -> np.ndarray:
    """For each feature, the sum of squares between classes over the sum within them."""
    overall = rows.features.mean(axis=0, dtype=np.float64)
    between, within = np.zeros((2, len(overall)))
    for label in np.unique(rows.labels):
        members = rows.features[rows.labels == label]
        mean = members.mean(axis=0, dtype=np.float64)
        between += len(members) * (mean - overall) ** 2
        members -= mean.astype(members.dtype)
        within += np.einsum("ij,ij->j", members, members, dtype=np.float64)
    return between / np.maximum(within, 1e-30)
