"""The features with the highest Pearson correlation with the class."""

import numpy as np

from cry_experiments.common.progress import FitContext
from cry_experiments.data.rows import Rows
from cry_experiments.selection import Selection
from cry_experiments.selection._scores import best, unit_columns


def select(rows: Rows, selection: Selection, context: FitContext) -> np.ndarray:
    """Classes have no order, so each is set against the rest, and their correlations are weighted by their sizes."""
    membership = np.eye(len(rows.classes), dtype=np.float32)[rows.labels]
    return best(rows.counts() @ np.abs(unit_columns(membership).T @ unit_columns(rows.features)), selection.keep)
