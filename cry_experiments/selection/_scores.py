"""What the filters share."""

import numpy as np

from cry_experiments.data.rows import Rows, block_slices


def best(scores: np.ndarray, keep: int) -> np.ndarray:
    return np.sort(np.argsort(-scores, kind="stable")[:keep])


def fisher_ratios(rows: Rows) -> np.ndarray:
    """For each feature, the sum of squares between classes over the sum within them."""
    membership = np.eye(len(rows.classes))[:, rows.labels]
    origin = rows.features[0].astype(np.float64)
    sums, squares = np.zeros((len(membership), len(origin))), np.zeros(len(origin))
    for block in block_slices(len(rows)):
        piece = rows.features[block] - origin
        sums += membership[:, block] @ piece
        squares += np.einsum("ij,ij->j", piece, piece)
    explained = (sums**2 / np.maximum(rows.counts(), 1)[:, None]).sum(axis=0)
    return (explained - sums.sum(axis=0) ** 2 / len(rows)) / np.maximum(squares - explained, 1e-30)


def unit_columns(features: np.ndarray) -> np.ndarray:
    """Centred and of length 1, so that the product of two is their correlation. A constant column is all 0."""
    centred = features - features[0]
    centred -= centred.mean(axis=0)
    lengths = np.sqrt(np.einsum("ij,ij->j", centred, centred, dtype=np.float64))
    centred /= np.where(lengths > 0, lengths, 1).astype(np.float32)
    return centred
