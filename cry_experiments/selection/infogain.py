"""The features that give the most information about the class, once cut into bins of equal frequency."""

import numpy as np
from scipy.special import xlogy

from cry_experiments.common.progress import FitContext
from cry_experiments.data.rows import Rows, block_slices
from cry_experiments.selection import Selection
from cry_experiments.selection._scores import best

_MOST_BINS, _ROWS_IN_A_CELL = 10, 10


def select(rows: Rows, selection: Selection, context: FitContext) -> np.ndarray:
    bins = int(np.clip(len(rows) // (_ROWS_IN_A_CELL * len(rows.classes)), 2, _MOST_BINS))
    blocks = block_slices(rows.features.shape[1], 256)
    return best(np.concatenate([gains(rows.features[:, block], rows.labels, bins) for block in blocks]), selection.keep)


def gains(features: np.ndarray, labels: np.ndarray, bins: int) -> np.ndarray:
    """In nats."""
    membership = np.eye(labels.max() + 1, dtype=np.float32)[:, labels]
    ordered = np.sort(features, axis=0)
    # The last edge takes in every row. An edge at the greatest value would too, and part nothing.
    below_greatest = np.where(ordered < ordered[-1], ordered, ordered[0]).max(axis=0)
    edges = [*np.minimum(ordered[np.arange(1, bins) * len(labels) // bins - 1], below_greatest), ordered[-1]]
    cells = np.diff([membership @ (features <= edge) for edge in edges], axis=0, prepend=0) / len(labels)
    return _entropy(cells.sum(axis=0)) + _entropy(cells.sum(axis=1)) - _entropy(cells.reshape(-1, features.shape[1]))


def _entropy(shares: np.ndarray) -> np.ndarray:
    return -xlogy(shares, shares).sum(axis=0)
